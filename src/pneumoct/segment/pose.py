"""How the patient lies in a scan, read from the whole chest and not from its air."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from pneumoct.segment.chest_grid import POSE_STRIDE, VOXEL_MM, coarse_shape, padded_input
from pneumoct.segment.slices import Predictor
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resized

POSE_VOXELS = 32
# A direction is one long where the network is sure of it. Shorter than this, it is not acted on.
SURE_LENGTH = 0.45
# The networks were taught patients who lean this far.
_LEANING_DEGREES = 15
_FACE_DOWN_DEGREES = 135
# In shorter slabs of real chests the angle was up to 42 degrees off, and in narrower crops 24.
_SHORTEST_MM, _NARROWEST_MM = 150, 230
_MARGIN_VOXELS = 3


@dataclass(frozen=True, eq=False)
class Pose:
    """The directions of the head and the back, by (slice, row, column). Doubt shortens them.

    `is_partial` says that the scan shows too little of the chest to tell its angle.
    """

    head: Array
    back: Array
    is_partial: bool

    @property
    def upside_down(self) -> bool:
        return bool(self.head[0] < -SURE_LENGTH)

    @property
    def crosswise(self) -> bool:
        """The slices that the header calls axial are coronal or sagittal."""
        return bool(np.hypot(*self.head[1:]) > max(SURE_LENGTH, 2 * abs(self.head[0])))

    @property
    def back_to_front(self) -> bool:
        return abs(self._roll_degrees) > _FACE_DOWN_DEGREES

    @property
    def turn_degrees(self) -> float:
        """The turn that lays the patient supine: a whole number of quarters where that will do.

        None is made for a chest that is back to front, since that may be mirrored as well.
        """
        if self.back_to_front:
            return 0.0
        quarters = 90.0 * round(self._roll_degrees / 90)
        near = abs(self._roll_degrees - quarters) < _LEANING_DEGREES
        return quarters if near or self.is_partial else float(round(self._roll_degrees))

    @property
    def _roll_degrees(self) -> float:
        _, down, across = self.back
        sure = np.hypot(down, across) > SURE_LENGTH
        return float(np.degrees(np.arctan2(across, down))) if sure else 0.0


def find_pose(
    network: Predictor, grid: WorkingGrid, working_hu: Array, part: tuple[float, float] = (0, 1)
) -> Pose:
    """The mean over the eight mirror images, so that the network's own leanings cancel.

    `part` is the stretch of the scan to look at, in shares of its length.
    """
    hu = resized(working_hu, coarse_shape(grid, VOXEL_MM * POSE_STRIDE))
    first, last = (int(share * len(hu)) for share in part)
    hu = hu[max(first - _MARGIN_VOXELS, 0) : last + _MARGIN_VOXELS]
    spare = np.maximum(POSE_VOXELS - np.array(hu.shape), 0)
    image = padded_input(hu, list(zip(spare // 2, spare - spare // 2, strict=True)))
    signs = np.array(list(product((1, -1), repeat=3)))
    mirrored = np.stack([image[:, ::up, ::back, ::left] for up, back, left in signs])
    found = np.concatenate(in_threads(network, np.split(mirrored, 2)))
    head, back = (found.reshape(-1, 2, 3) * signs[:, None]).mean(axis=0)
    is_short = len(hu) * VOXEL_MM * POSE_STRIDE < _SHORTEST_MM
    # A body that fills so narrow an image has been cropped. A child has air around it.
    is_narrow = np.multiply(grid.shape, grid.spacing_mm) < _NARROWEST_MM
    is_cropped = (is_narrow & np.equal(grid.box_shape, grid.source.shape))[1:].any()
    return Pose(head, back, is_short or bool(is_cropped))
