"""The regions that have figures: each lobe, each lung, each third of the height, and both lungs.

Voxels are counted once, into an array by third and lobe label. A region is a block of that array.
"""

from typing import NamedTuple

from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array

THIRDS = ("upper", "middle", "lower")
LOBE_LABELS = len(Lobe) + 1
CELLS = (len(THIRDS), LOBE_LABELS)


def third_of(index: int, slices: int) -> int:
    """A slice's place in `THIRDS`. The lungs' slices run from the base to the apex."""
    return len(THIRDS) - 1 - int(len(THIRDS) * (index + 0.5) / slices)


class Region(NamedTuple):
    """Both are runs of consecutive numbers."""

    thirds: tuple[int, ...] = tuple(range(len(THIRDS)))
    lobes: tuple[Lobe, ...] = tuple(Lobe)

    def total(self, counts: Array) -> Array:
        """The region's sum of an array whose first two axes are `CELLS`."""
        return counts[tuple(slice(run[0], run[-1] + 1) for run in self)].sum(axis=(0, 1))


BOTH = Region()
OF_LOBE = {lobe.key: Region(lobes=(lobe,)) for lobe in Lobe}
OF_SIDE = {
    side.key: Region(lobes=tuple(lobe for lobe in Lobe if lobe.side is side)) for side in Side
}
OF_THIRD = {name: Region(thirds=(place,)) for place, name in enumerate(THIRDS)}
