"""The trachea and main bronchi, which are no lung however thin the wall between them is."""

import numpy as np

from pneumoct.segment.cavities import Cavities
from pneumoct.segment.slices import CERTAIN_LOGIT, Predictor, main_pieces
from pneumoct.segment.working_grid import PIXEL_MM, WorkingGrid
from pneumoct.volume.filters import blurred, box_opened, grown
from pneumoct.volume.geometry import Array, Box
from pneumoct.volume.resample import interpolated, resize_planes, resized

# The network learnt at 1 mm. At 2 mm it finds wide airways as well, in an eighth of the time.
_VOXEL_MM = 2.0
# The box that is searched, from just above the lungs' apex to below the carina.
_BOX_MM, _ABOVE_APEX_MM = np.array((160, 96, 128)), 6
SIZE_MULTIPLE = 16
# Bronchi narrower than this cube run within the lung, and stay part of it.
_NARROWEST_VOXELS = 3
# The network may miss the edge of a very wide lumen, which is then followed as far as its wall.
_LUMEN_BELOW_HU, _MOST_MISSED_PIXELS = -900, 5


def network_input(hu: Array) -> Array:
    return (hu.clip(-1100, 300).astype(np.float32)[None, None] + 500) / 300


def central_airways(
    network: Predictor, cavities: Cavities, grid: WorkingGrid, working_hu: Array
) -> Array:
    """Logits on the working grid, of the airways' lumen and wall."""
    logits = np.full(grid.shape, -CERTAIN_LOGIT, np.float32)
    if cavities.inside.max() <= 0:
        return logits
    # A small body is enlarged as it is on the working grid.
    spacing_mm = np.divide(grid.spacing_mm, min(grid.spacing_mm[2] / PIXEL_MM, 1))
    box = _around_trachea(cavities, grid.shape, spacing_mm)
    hu = working_hu[box]
    shape = tuple(np.ceil(spacing_mm * hu.shape / _VOXEL_MM - 0.5).clip(1).astype(int))
    padding = [(0, -size % SIZE_MULTIPLE) for size in shape]
    cubic = np.pad(interpolated(resize_planes(hu, shape[1:]), shape), padding, "edge")
    found = network(network_input(cubic))[0, 0][tuple(map(slice, shape))] > 0
    wide = main_pieces(box_opened(found, _NARROWEST_VOXELS))
    lumen = resized(found & grown(wide, 2), hu.shape) > 0.5
    lumen = grown(lumen, _MOST_MISSED_PIXELS, in_plane=True, within=hu < _LUMEN_BELOW_HU)
    walled = grown(lumen, in_plane=True)
    logits[box] = CERTAIN_LOGIT * (2 * blurred(walled, (0, 0.7)) - 1)
    return logits


def _around_trachea(cavities: Cavities, shape: tuple[int, ...], spacing_mm: Array) -> Box:
    """It lies between the lungs' upper halves or, with one lung, along its inner edge."""
    slices, rows, columns = np.nonzero(cavities.inside > 0)
    upper = slices >= np.median(slices)
    left = cavities.leftness[slices, rows, columns] > 0
    inner_edges = [
        np.percentile(columns[side], percent)
        for side, percent in ((upper & ~left, 99), (upper & left, 1))
        if np.count_nonzero(side) > 0.1 * np.count_nonzero(upper)
    ]
    apex = np.add((slices.max(), rows[upper].mean(), np.mean(inner_edges)), 0.5)
    from_apex_mm = (_ABOVE_APEX_MM, 0, 0) - _BOX_MM * (1, 0.5, 0.5)
    start = apex * shape / cavities.inside.shape + from_apex_mm / spacing_mm
    sizes = np.clip((_BOX_MM / spacing_mm).astype(int), 1, shape)
    first = np.clip(np.rint(start).astype(int), 0, shape - sizes)
    return tuple(map(slice, first, first + sizes))
