"""The masks as they are being edited, with undo and redo."""

import numpy as np

from pneumoct.results.draft import Move, VoxelChange
from pneumoct.review.codes import LOBE, counted, lung_voxels
from pneumoct.volume.geometry import Array


class History:
    """`counts` has the voxels of each code, and `unsaved` how many differ from the saved ones."""

    def __init__(self, saved: Array) -> None:
        self.saved, self.codes = saved, saved.copy()
        self.counts, self.unsaved = counted(saved), 0
        self.undoable: list[VoxelChange] = []
        self.redoable: list[VoxelChange] = []

    def leaves_lung(self, change: VoxelChange) -> bool:
        lost = np.count_nonzero(LOBE.of(self.codes.take(change.indices)))
        return bool(lost < lung_voxels(self.counts) or LOBE.of(change.codes).any())

    def apply(self, change: VoxelChange, move: Move) -> None:
        before, saved = self.codes.take(change.indices), self.saved.take(change.indices)
        self.counts = self.counts + counted(change.codes) - counted(before)
        self.unsaved += int(np.count_nonzero(change.codes != saved))
        self.unsaved -= int(np.count_nonzero(before != saved))
        self.codes.put(change.indices, change.codes)
        # A draft that is replayed may undo what was done before the last save.
        if move == "undo":
            del self.undoable[-1:]
        elif move == "redo":
            del self.redoable[-1:]
        else:
            self.redoable.clear()
        (self.redoable if move == "undo" else self.undoable).append(
            VoxelChange(change.indices, before)
        )

    def mark_saved(self) -> None:
        self.saved, self.unsaved = self.codes.copy(), 0
