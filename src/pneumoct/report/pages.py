"""Rendering the HTML templates. Everything that is put into them is escaped."""

import re
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pneumoct.analysis.document import NOTICE
from pneumoct.analysis.tables import number
from pneumoct.drawing import data_url
from pneumoct.report.facts import with_options
from pneumoct.version import __version__

TEMPLATES = Path(__file__).with_name("templates")


def _css_text(text: str) -> str:
    """Text for a CSS string, in which no sign can end the string or the style sheet."""
    return re.sub(r"[^\w.,:-]", lambda sign: f"\\{ord(sign[0]):06x} ", text)


def _message(text: str | None) -> Markup:
    """An error or a note, which names a setting as `hu_offset`, with the command's spelling."""
    return Markup(with_options(escape(text or ""), "<code>{}</code>"))


def render(template: str, **values: object) -> str:
    return environment().get_template(template).render(notice=NOTICE, version=__version__, **values)


def compile_templates(*names: str) -> None:
    """Ahead of `render`, so that it can be done while other threads draw."""
    for name in names:
        environment().get_template(name)


@cache
def environment() -> Environment:
    """One for the process, since it keeps the templates that it has compiled."""
    jinja = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"number": number, "data_url": data_url}
    jinja.filters |= {"css_text": _css_text, "message": _message}
    jinja.globals["script_text"] = _script_text
    return jinja


def _script_text(name: str) -> Markup:
    """A script as it is written, which Jinja must not read as a template."""
    return Markup((TEMPLATES / name).read_text("utf-8"))
