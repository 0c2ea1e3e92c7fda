"""A case's masks as one volume, so that an edit changes them together and they never disagree.

Each voxel's code has its lobe in the lowest three bits, its opacity in the next two, and its
pleural finding in two more. The lungs are the lobes. Opacity lies inside them, pleura outside.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pneumoct.results.reader_work import CODE_COUNT, Move, VoxelChange
from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.geometry import Array


class BitField(NamedTuple):
    shift: int
    mask: int

    def of(self, codes: Array) -> Array:
        return (codes >> self.shift) & self.mask

    def code(self, label: int) -> int:
        return int(label) << self.shift


LOBE, LESION, PLEURA = BitField(0, 7), BitField(3, 3), BitField(5, 3)
FIELDS = {"lobes": LOBE, "lesions": LESION, "pleura": PLEURA}
ALL_CODES = np.arange(CODE_COUNT, dtype=np.uint8)


def packed(masks: Mapping[str, Array]) -> Array:
    codes = np.array(masks["lobes"], np.uint8, order="C")
    for name in ("lesions", "pleura"):
        for plane, labels in zip(codes, masks[name], strict=True):
            # A product, since NumPy shifts bytes one at a time.
            plane |= labels * np.uint8(FIELDS[name].code(1))
    return codes


def unpacked(codes: Array) -> dict[str, Array]:
    masks = {name: relabelled(codes, FIELDS[name].of(ALL_CODES)) for name in FIELDS}
    return {"lungs": relabelled(masks["lobes"], SIDE_OF_LOBE)} | masks


def counted(codes: Array) -> Array:
    """How many voxels have each code but 0."""
    counts = np.zeros(CODE_COUNT, np.int64)
    for part in codes if codes.ndim == 3 else [codes]:
        counts += np.bincount(part[part > 0], minlength=CODE_COUNT)
    return counts


class History:
    """`counts` has the voxels of each code, and `unsaved` how many differ from the saved ones."""

    def __init__(self, saved: Array) -> None:
        self.saved, self.codes = saved, saved.copy()
        self.counts, self.unsaved = counted(saved), 0
        self.undoable: list[VoxelChange] = []
        self.redoable: list[VoxelChange] = []

    def leaves_lung(self, change: VoxelChange) -> bool:
        lost = np.count_nonzero(LOBE.of(self.codes.take(change.indices)))
        lung_voxels = self.counts[LOBE.of(ALL_CODES) > 0].sum()
        return bool(lost < lung_voxels or LOBE.of(change.codes).any())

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
