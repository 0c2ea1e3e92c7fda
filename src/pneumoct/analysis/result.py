"""A result, fresh or stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pneumoct.analysis.document import NOTICE, LobeFigures, ResultDocument, StoredNote
from pneumoct.analysis.rows import figures_by_region
from pneumoct.analysis.tables import lobe_table, number, side_table
from pneumoct.classify.answer import Classification
from pneumoct.drawing import DisplayVolume, data_url
from pneumoct.errors import InputError
from pneumoct.measure.aeration import Aeration
from pneumoct.measure.bands import AERATION_BANDS, STANDARD_BANDS, Band, band_title
from pneumoct.measure.density import LungFigures
from pneumoct.measure.distribution import Distribution
from pneumoct.measure.foci import Foci
from pneumoct.measure.severity import Severity
from pneumoct.measure.sides import SideFigures
from pneumoct.measure.trees.figures import AirwayFigures, VesselFigures
from pneumoct.notes import Code, Note
from pneumoct.radiomics.row import Features
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.geometry import blank_labels, bounding_box
from pneumoct.volume.images import CTVolume, LabelMap

_NOTEBOOK_PIXELS = 256
_CODES = {code.value: code for code in Code}
_NOTEBOOK_PAGE = """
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


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC):
    """The figures of one scan. `document` is result.json as a typed model.

    What its attributes hand out is a copy or read-only, so a result never changes.

    >>> from pneumoct import analyze
    >>> from pneumoct.demo.simulation import small_sample
    >>> analyze(small_sample()).rows()[-1]["region"]
    'both_lungs'
    """

    document: ResultDocument

    if TYPE_CHECKING:
        # A field of `Analysis`, which a property here would shadow.
        @property
        def radiomics(self) -> Features | None: ...

    @property
    @abstractmethod
    def masks(self) -> dict[str, LabelMap]:
        """Each structure's mask, read-only, on the input's own grid."""

    @property
    def edited(self) -> frozenset[str]:
        """The structures whose masks have changed since the figures were measured."""
        return frozenset()

    @property
    def severity(self) -> Severity:
        return deepcopy(self.document.severity)

    @property
    def lungs(self) -> LungFigures:
        return self.document.lungs

    @property
    def sides(self) -> dict[str, SideFigures]:
        return dict(self.document.sides)

    @property
    def lobes(self) -> dict[str, LobeFigures]:
        return deepcopy(self.document.lobes)

    @property
    def thirds(self) -> dict[str, LungFigures] | None:
        """The upper, middle and lower third of the height of both lungs."""
        return self.document.thirds and dict(self.document.thirds)

    @property
    def bands(self) -> dict[str, Band]:
        """The ranges of HU that each region's `density` counts: the standard ones, then yours."""
        return STANDARD_BANDS | self.document.provenance.settings.bands

    @property
    def distribution(self) -> Distribution | None:
        """Where the opacity lies."""
        return self.document.distribution

    @property
    def foci(self) -> Foci | None:
        """How many separate foci of opacity there are, and the largest."""
        return self.document.foci

    @property
    def airways(self) -> AirwayFigures | None:
        """The bronchial tree's figures, if it was asked for."""
        return deepcopy(self.document.airways)

    @property
    def vessels(self) -> VesselFigures | None:
        """The figures of the lungs' vessels, if they were asked for."""
        return deepcopy(self.document.vessels)

    @property
    def findings(self) -> list[str] | None:
        """The figures in a few sentences, for a radiologist's report."""
        return deepcopy(self.document.findings)

    @property
    def classification(self) -> Classification | None:
        return deepcopy(self.document.classification)

    @property
    def notes(self) -> tuple[Note, ...]:
        # A code of another release stays text, which compares as the members of `Code` do.
        return tuple(
            Note(cast(Code, _CODES.get(note.code, note.code)), note.message)
            for note in self.document.notes
        )

    def to_dict(self) -> dict[str, Any]:
        """The content of result.json, without its list of files."""
        return self.document.model_dump(mode="json", exclude={"files"})

    def rows(self, *, zones: bool = False) -> list[dict[str, Any]]:
        """A row for each lobe, each lung and both, as `pandas.DataFrame` takes them.

        `zones` adds the thirds, and the four regions of the histograms.
        """
        regions = figures_by_region(self.document, zones=zones)
        empty = dict.fromkeys(column for figures in regions.values() for column in figures)
        return [{"region": name} | empty | figures for name, figures in regions.items()]

    def __repr__(self) -> str:
        score, lungs = self.severity.score, self.lungs
        return (
            f"<{type(self).__name__}: score "
            f"{'withheld' if score is None else f'{score} / {self.severity.maximum}'}, "
            f"{lungs.opacity_percent or 0:.1f}% of {lungs.volume_ml:,.0f} ml opaque, "
            f"{len(self.notes)} note(s)>"
        )

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from jinja2 import Template

        score, maximum = self.severity.score, self.severity.maximum
        return Template(_NOTEBOOK_PAGE, autoescape=True).render(
            result=self.document,
            score="withheld" if score is None else f"{score} / {maximum}",
            tables=(lobe_table(self), side_table(self)),
            number=number,
            images=self._key_images(),
            notice=NOTICE,
        )

    @abstractmethod
    def _key_images(self) -> dict[str, str]:
        """Data URLs by caption."""


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """Everything measured on one scan, with the scan. `analyze` gives one.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> result.masks["lungs"].names
    {1: 'Right lung', 2: 'Left lung'}
    >>> right_lung = result.ct.aligned(result.masks["lungs"]) == 1
    >>> round(float(result.ct.hu[right_lung].mean()), -2)
    -800.0
    """

    ct: CTVolume
    segmentation: Segmentation
    aeration: Aeration
    radiomics: Features | None = None
    classifier_folder: Path | None = None

    @property
    def masks(self) -> dict[str, LabelMap]:
        """Each structure's mask, read-only, on the input's own grid."""
        return {
            name: replace(
                self.ct.to_input_grid(mask.labels), names=dict(mask.names), made_by=mask.made_by
            )
            for name, mask in self.segmentation.masks.items()
        }

    def band_mask(self, *names: str) -> LabelMap:
        """The lung that lies in some of the `bands`, numbered from 1, on the input's own grid.

        By default they are the four of aeration. Where bands overlap, the later one counts.
        """
        names, bands, lungs = names or tuple(AERATION_BANDS), self.bands, self.segmentation.lungs
        if unknown := [name for name in names if name not in bands]:
            raise InputError(f"There is no band {unknown[0]!r}. The bands are {', '.join(bands)}.")
        labels, box = blank_labels(lungs.shape), bounding_box(lungs)
        for plane, hu, sides in zip(labels[box], self.ct.hu[box], lungs[box], strict=True):
            for label, name in enumerate(names, 1):
                plane[(sides > 0) & bands[name].holds(hu)] = label
        titles = dict(enumerate(map(band_title, names), 1))
        return replace(self.ct.to_input_grid(labels), names=titles)

    def _key_images(self) -> dict[str, str]:
        images = DisplayVolume.of(self.ct, self.segmentation, _NOTEBOOK_PIXELS).key_images
        return {caption: data_url(picture) for caption, picture in images.items()}

    def whole_lung_features(self) -> Features:
        """The radiomics, for uses that cannot carry the doubt of a withheld score."""
        if self.radiomics is None or self.severity.withheld:
            raise InputError(self.severity.withheld or "The scan was analysed without radiomics.")
        return self.radiomics

    def revised(self, **changes: object) -> Analysis:
        """The same analysis with other values for some fields of its document."""
        return replace(self, document=self.document.model_copy(update=changes))

    def with_provenance(self, **changes: object) -> Analysis:
        """As `revised`, for some fields of its provenance."""
        return self.revised(provenance=self.document.provenance.model_copy(update=changes))


def stored_notes(notes: Iterable[Note]) -> list[StoredNote]:
    return [
        StoredNote.model_validate(vars(note) | {"level": note.level})
        for note in dict.fromkeys(notes)
    ]
