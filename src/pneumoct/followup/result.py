"""What changed between two scans, with the scans and how one lies over the other."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pneumoct.analysis.result import Analysis
from pneumoct.errors import InputError
from pneumoct.followup.change_map import Fate, Tally
from pneumoct.followup.document import ChangeDocument, Course, RegionChange
from pneumoct.followup.registration.register import Correspondence
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, read_only
from pneumoct.volume.images import LabelMap


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What `measure_change` returns. `document` is change.json as a typed model.

    `before` and `after` are the two analyses, in the order of time.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> pneumoct.measure_change(result, result).lobes["left_lower"].score.change
    0.0
    """

    document: ChangeDocument
    before: Analysis
    after: Analysis
    correspondence: Correspondence
    tally: Tally | None

    @property
    def verdict(self) -> Course:
        return self.document.verdict

    @property
    def summary(self) -> str:
        return self.document.summary

    @property
    def days(self) -> float | None:
        return self.document.days

    @property
    def lungs(self) -> RegionChange:
        return self.document.lungs

    @property
    def sides(self) -> dict[str, RegionChange]:
        return dict(self.document.sides)

    @property
    def lobes(self) -> dict[str, RegionChange]:
        return dict(self.document.lobes)

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(Note(Code(note.code), note.message) for note in self.document.notes)

    @property
    def map(self) -> LabelMap | None:
        """1 new, 2 resolved and 3 persistent, on the later input's own grid. None if withheld."""
        if self.tally is None:
            return None
        labels = self.after.ct.to_input_grid(read_only(self.tally.labels))
        names = {fate.value: fate.name.capitalize() for fate in Fate}
        return replace(labels, names=names, made_by="network")

    def earlier_positions(self, points_mm: ArrayLike) -> Array:
        """Where points in the later scan's lungs lay in the earlier scan, both in LPS mm."""
        if self.document.map_withheld:
            raise InputError(self.document.map_withheld)
        return self.correspondence(np.asarray(points_mm, float))

    def to_dict(self) -> dict[str, Any]:
        """The content of change.json, without its list of files."""
        no_files: Any = {"files": True, "before": {"files"}, "after": {"files"}}
        return self.document.model_dump(mode="json", exclude=no_files)

    def __repr__(self) -> str:
        return f"<Change: {self.summary}>"
