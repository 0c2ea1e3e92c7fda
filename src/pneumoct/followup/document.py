"""What change.json holds, and reading it back."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from pneumoct.analysis.document import NOTICE, Digests, ResultDocument, StoredNote
from pneumoct.followup.registration.similarity import RegistrationQuality
from pneumoct.io.stored_json import stored_json
from pneumoct.models.document import Document

CHANGE = "change.json"
CHANGE_MAP = "change.nii.gz"
FORMAT = "pneumoct-change"
FORMAT_VERSION = 1

_PIECE = "The largest focus that lies mostly here. A thin rim along other opacity is no focus."
_COVERED = "The part that both scans cover, if any fluid or air lies outside one of them."
_MOSTLY_ROUNDED = 0.75

Course = Literal["worse", "better", "mixed", "unchanged", "withheld"]
FocusCourse = Literal["new", "grown", "shrunk", "gone", "unchanged", "not_compared"]


class Difference(Document):
    """One figure in both scans. `change` is None unless both have it."""

    before: float | None
    after: float | None
    change: float | None

    @classmethod
    def of(cls, before: float | None, after: float | None) -> "Difference":
        change = None if before is None or after is None else after - before
        return cls(before=before, after=after, change=change)

    @property
    def relative_percent(self) -> float | None:
        return None if self.change is None or not self.before else 100 * self.change / self.before


Figures = dict[str, Difference]


def _one_protocol(name: str) -> str:
    return f"The figures of a result's `{name}`, as far as `{name}_withheld` allows."


class MapFigures(Document):
    """Volumes in the later scan, which are all None if the map is withheld.

    The later opacity is `new_ml + persistent_ml + not_compared_ml`, and its change is
    `new_ml - resolved_ml + other_ml`.
    """

    new_ml: float | None = Field(None, description="Opacity in tissue that was clear.")
    resolved_ml: float | None = Field(None, description="Clear lung that was opaque.")
    persistent_ml: float | None = Field(None, description="The rest of the later opacity.")
    denser_ml: float | None = Field(None, description="Persistent opacity that has grown denser.")
    fainter_ml: float | None = Field(None, description="Persistent opacity that has grown fainter.")
    consolidated_ml: float | None = Field(
        None, description="The part of the denser opacity that went from ground glass to solid."
    )
    not_compared_ml: float | None = Field(None, description="Outside the earlier scan.")
    other_ml: float | None = Field(
        None, description="Due to the breath, the masks' edges and what one scan does not cover."
    )
    largest_new_ml: float | None = Field(None, description=_PIECE)
    largest_resolved_ml: float | None = Field(None, description=_PIECE)


class RegionChange(MapFigures):
    """A lobe, a lung or both. A lobe has no effusion or pneumothorax."""

    verdict: Course
    noise_ml: float | None = Field(
        description="What new and denser, or resolved and fainter opacity must exceed to count."
    )
    score: Difference
    opacity_ml: Difference
    opacity_percent: Difference
    opacity_mass_percent: Difference = Field(description="The opacity's share by weight.")
    ground_glass_percent: Difference
    consolidation_percent: Difference
    volume_ml: Difference
    mass_g: Difference
    mean_hu: Difference
    effusion_ml: Difference | None = None
    pneumothorax_ml: Difference | None = None
    covered_effusion_ml: Difference | None = Field(None, description=_COVERED)
    covered_pneumothorax_ml: Difference | None = Field(None, description=_COVERED)
    density: Figures | None = Field(None, description=_one_protocol("density"))
    airways: Figures | None = Field(None, description=_one_protocol("airways"))
    vessels: Figures | None = Field(None, description=_one_protocol("vessels"))


class FocusChange(Document):
    """A focus in both scans. Foci that have merged or split are followed together.

    Their volumes are then added up, and the diameter is that of the largest.
    """

    course: FocusCourse = Field(
        description="`unchanged` also where only one mask has the focus but the density has not "
        "changed. `not_compared` where its place lies outside the other scan's lungs."
    )
    before: list[int] = Field(description="Its rows of the earlier foci.csv, from 1.")
    after: list[int] = Field(description="Its rows of the later foci.csv.")
    lobe: str
    volume_ml: Difference
    longest_diameter_mm: Difference
    mean_hu: Difference
    rounded_solid_diameter_mm: Difference = Field(
        description="Of its largest rounded solid part, which may be all of it."
    )
    voxel: list[int] = Field(description="Its place in the later masks, fastest axis first.")
    position_mm: list[float] = Field(description="The same place, as DICOM's LPS.")

    @property
    def has_changed(self) -> bool:
        return self.course not in ("unchanged", "not_compared")

    @property
    def is_rounded_solid(self) -> bool:
        """For the most part: in the later scan or, if it is no longer there, in the earlier one."""
        rounded_mm, longest_mm = (
            (figure.after if self.after else figure.before) or 0
            for figure in (self.rounded_solid_diameter_mm, self.longest_diameter_mm)
        )
        return rounded_mm > _MOSTLY_ROUNDED * longest_mm


class Regions(NamedTuple):
    lungs: RegionChange
    sides: dict[str, RegionChange]
    lobes: dict[str, RegionChange]


class ChangeDocument(Document):
    """change.json. Later releases may add keys without raising `format_version`.

    >>> list(ChangeDocument.model_fields)[3:6]
    ['summary', 'verdict', 'days']
    """

    format: Literal["pneumoct-change"] = "pneumoct-change"
    format_version: Literal[1] = 1
    notice: str = NOTICE
    summary: str
    verdict: Course
    days: float | None
    verdict_withheld: str | None
    map_withheld: str | None
    lungs: RegionChange
    sides: dict[str, RegionChange]
    lobes: dict[str, RegionChange]
    foci: list[FocusChange] | None = Field(
        None, description="Those that changed come first. Null without a map."
    )
    foci_summary: str | None = Field(None, description="How many foci took each course.")
    density_withheld: str | None = Field(None, description="Why densities are not compared.")
    airways_withheld: str | None = Field(None, description="The same, if a scan has airways.")
    vessels_withheld: str | None = Field(None, description="The same, if a scan has vessels.")
    alignment: RegistrationQuality = Field(description="How well the registration fits.")
    notes: list[StoredNote]
    before: ResultDocument
    after: ResultDocument
    version: str
    files: Digests = Field(default_factory=dict, description="The folder's other files.")


def read_change(folder: str | os.PathLike[str]) -> ChangeDocument:
    """The figures of a stored comparison, as the `document` of a fresh one has them.

    Args:
        folder: The folder that `write_change` wrote, or its change.json.

    >>> read_change("nowhere")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    pneumoct.errors.InputError: nowhere/change.json cannot be read
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder) / CHANGE
    with stored_json(path, FORMAT, FORMAT_VERSION, "a comparison of two scans") as stored:
        return ChangeDocument.model_validate(stored)
