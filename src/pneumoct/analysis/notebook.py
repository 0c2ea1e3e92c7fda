"""A result as a notebook shows it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jinja2 import Template

from pneumoct.analysis.document import NOTICE
from pneumoct.analysis.tables import lobe_table, number, side_table

if TYPE_CHECKING:
    from pneumoct.analysis.result import Result

_PAGE = """
<div>
  <p>{{ result.heading }} · <b>Severity score: {{ score }}</b></p>
  <p>{{ (result.findings or [])|join(" ") }}</p>
  {% for table in tables %}
  <table>
    <tr><th>{{ table.corner }}</th>
      {% for column in table.columns %}<th>{{ column.title }}<br>{{ column.unit }}</th>{% endfor %}
    </tr>
    {% for title, row in table.rows.items() %}
    <tr><th>{{ title }}</th>
      {% for column in table.columns %}
      <td>{{ number(row[column.key], column.digits) }}</td>
      {% endfor %}
    </tr>
    {% endfor %}
  </table>
  {% endfor %}
  {% if result.classification %}<p>Classifier: {{ result.classification.verdict }}</p>{% endif %}
  {% for caption, url in images.items() %}
  <img src="{{ url }}" alt="{{ caption }}" style="display: inline; height: 170px">
  {% endfor %}
  {% for note in result.notes if note.level == "warning" %}<p>{{ note.message }}</p>{% endfor %}
  <p>{{ notice }}</p>
</div>
"""


def result_html(result: Result, images: dict[str, str]) -> str:
    """`images` has data URLs by caption."""
    severity = result.severity
    return Template(_PAGE, autoescape=True).render(
        result=result.document,
        score="withheld" if severity.score is None else f"{severity.score} / {severity.maximum}",
        tables=(lobe_table(result), side_table(result)),
        number=number,
        images=images,
        notice=NOTICE,
    )
