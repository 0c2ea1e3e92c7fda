"""A case's masks as one volume, so that an edit changes them together and they never disagree.

Each voxel has one byte, its code, for all of its labels. The lungs are the lobes. Opacity lies
inside them and pleura outside, so those two share a digit. Airways and vessels may lie anywhere.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from pneumoct.segment.user_masks.numbering import relabelled
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.geometry import Array

# What each label adds to a code.
_VALUES = {
    name: np.array(values, np.uint8)
    for name, values in {
        "lobes": range(6),
        "lesions": (0, 6, 12),
        "pleura": (0, 18, 24),
        "airways": (0, 30, 60),
        "vessels": (0, 90),
    }.items()
}
CODE_COUNT = 180
_CODES = np.arange(CODE_COUNT, dtype=np.uint8)
# Each structure's label for each code.
LABELS = {
    "lobes": _CODES % 6,
    "lesions": np.array([0, 1, 2, 0, 0], np.uint8)[_CODES // 6 % 5],
    "pleura": np.array([0, 0, 0, 1, 2], np.uint8)[_CODES // 6 % 5],
    "airways": _CODES // 30 % 3,
    "vessels": _CODES // 90,
}
LOBE, LESION, PLEURA = LABELS["lobes"], LABELS["lesions"], LABELS["pleura"]
SIDE = SIDE_OF_LOBE[LOBE]


def with_labels(codes: Array, labels: Mapping[str, Array | int]) -> Array:
    """The codes with other labels of some structures."""
    changed = codes.copy()
    for name, label in labels.items():
        changed -= _VALUES[name][LABELS[name]][codes]
        changed += _VALUES[name][label]
    return changed


def packed(masks: Mapping[str, Array]) -> Array:
    codes = np.array(masks["lobes"], np.uint8, order="C")
    for name in _VALUES.keys() & masks.keys() - {"lobes"}:
        codes += relabelled(masks[name], _VALUES[name])
    return codes


def unpacked(
    codes: Array, names: Iterable[str] = ("lobes", "lesions", "pleura")
) -> dict[str, Array]:
    return {"lungs": relabelled(codes, SIDE)} | {n: relabelled(codes, LABELS[n]) for n in names}


def counted(codes: Array) -> Array:
    """How many voxels have each code but 0."""
    counts = np.zeros(CODE_COUNT, np.int64)
    for part in codes if codes.ndim == 3 else [codes]:
        counts += np.bincount(part[part > 0], minlength=CODE_COUNT)
    return counts


@dataclass(frozen=True, eq=False)
class VoxelChange:
    """New codes for some voxels, by their flat indices, which ascend."""

    indices: Array
    codes: Array

    @classmethod
    def between(cls, before: Array, after: Array) -> "VoxelChange":
        indices = np.flatnonzero(before != after)
        return cls(indices, after.take(indices))

    def where_it_alters(self, codes: Array) -> "VoxelChange":
        return self._part(codes.take(self.indices) != self.codes)

    def sparing(self, codes: Array, structures: Collection[str]) -> "VoxelChange":
        """Without the voxels in which it would alter one of these."""
        before, kept = codes.take(self.indices), np.ones(len(self.indices), bool)
        for name in structures:
            kept &= LABELS[name][before] == LABELS[name][self.codes]
        return self._part(kept)

    def _part(self, kept: Array) -> "VoxelChange":
        return VoxelChange(self.indices[kept].astype(np.uint32), self.codes[kept])
