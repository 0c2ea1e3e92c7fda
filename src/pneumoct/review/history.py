"""The masks under a reader's hands, and the steps that lead back and forth."""

import zlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pneumoct.io.output import text_sha256
from pneumoct.review.codes import LOBE, VoxelChange, counted
from pneumoct.segment.lobes.fissure_clicks import ClickedFissure
from pneumoct.volume.geometry import Array

Move = Literal["edit", "undo", "redo"]
Fissures = dict[str, ClickedFissure]


@dataclass(frozen=True, eq=False)
class Step:
    """`fissures` has all clicks afterwards, if it changes them. `tool` is its request."""

    change: VoxelChange
    fissures: Fissures | None = None
    tool: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Snapshot:
    digest: str
    codes: Array
    fissures: Fissures


class History:
    """The clicks on fissures go back and forth with the voxels that they moved.

    `counts` has the voxels of each code. Equal masks and clicks have an equal `digest`, however
    they came about.
    """

    def __init__(self, saved: Array, fissures: Fissures | None = None) -> None:
        self.codes, self.fissures, self.counts = saved.copy(), fissures or {}, counted(saved)
        self._checksums = [zlib.crc32(plane) for plane in self.codes]
        self.saved = Snapshot(self.digest, saved, self.fissures)
        self.undoable: list[Step] = []
        self.redoable: list[Step] = []

    @property
    def digest(self) -> str:
        clicks = sorted((name, fissure.clicks) for name, fissure in self.fissures.items())
        return text_sha256(f"{self._checksums}{clicks}")

    def snapshot(self) -> Snapshot:
        return Snapshot(self.digest, self.codes.copy(), self.fissures)

    def leaves_lung(self, change: VoxelChange) -> bool:
        lost = np.count_nonzero(LOBE[self.codes.take(change.indices)])
        return bool(lost < self.counts[LOBE > 0].sum() or LOBE[change.codes].any())

    def apply(self, step: Step, move: Move) -> None:
        indices, after = step.change.indices, step.change.codes
        before = self.codes.take(indices)
        back = replace(step, change=VoxelChange(indices, before))
        if step.fissures is not None:
            back, self.fissures = replace(back, fissures=self.fissures), step.fissures
        self.counts = self.counts + counted(after) - counted(before)
        self.codes.put(indices, after)
        for index in np.flatnonzero(np.bincount(indices // self.codes[0].size)):
            self._checksums[index] = zlib.crc32(self.codes[index])
        # A draft that is replayed may undo what was done before the last save.
        if move == "undo":
            del self.undoable[-1:]
        elif move == "redo":
            del self.redoable[-1:]
        else:
            self.redoable.clear()
        (self.redoable if move == "undo" else self.undoable).append(back)
