"""The blur between the lungs and what they rest on, which a network takes for ground glass.

A slice that grazes the diaphragm mixes lung with tissue, and so does every slice through which the
diaphragm or the heart moved during the scan. The density then falls steadily from the tissue to the
clear lung above. True opacity keeps its density for a stretch, and has an edge below or above it.
"""

import numpy as np

from pneumoct.measure.pieces import Pieces
from pneumoct.volume.geometry import Array, Geometry

# A piece of opacity with more than this share in the lungs' lowest slice grazes their floor.
GRAZING_SHARE = 0.6
# Motion leaves a sheet that is at most this high, and this many times as wide as it is high.
HIGHEST_SHEET_MM, LEAST_WIDTH_TO_HEIGHT = 30.0, 3.5
# In most of the sheet the density falls at least this fast. It has no edge, which would be over
# half of the whole fall within two slices.
LEAST_FALL_HU_PER_MM, EDGE_SHARE = 12.0, 0.5
# A profile is the mean of these lines around it, in pixels, against the noise.
_AROUND = np.array([(0, 0), (-2, 0), (2, 0), (0, -2), (0, 2)])
# Contrast and bone are no more airless than tissue.
_TISSUE_HU = 50


def floor_blur(opaque: Array, lungs: Array, hu: Array, spacing_mm: tuple[float, ...]) -> Array:
    """The part of the `opaque` voxels that is blur. The first axis runs to the head."""
    grid, blur = Geometry.from_spacing(hu.shape, spacing_mm), np.zeros(hu.shape, bool)
    floor = np.flatnonzero(lungs[1:] > lungs[:-1]) + lungs[0].size
    pieces = Pieces(enumerate(opaque), grid)
    lying = np.bincount(pieces.at(_indices(floor, grid)) + 1, minlength=pieces.count + 1)[1:]
    grazing = lying > GRAZING_SHARE * pieces.total(pieces.lengths)
    blur[*pieces.voxels(np.flatnonzero(grazing[pieces.pieces]))[0].T] = True
    blur.flat[_swept(opaque, lungs, hu, floor, grid)] = True
    return blur


def _indices(voxels: Array, grid: Geometry) -> Array:
    return np.column_stack(np.unravel_index(voxels, grid.shape))


def _swept(opaque: Array, lungs: Array, hu: Array, floor: Array, grid: Geometry) -> Array:
    """The sheets that motion has left, which may adjoin true opacity. Voxels are flat indices."""
    slab_mm, row_mm, column_mm = grid.spacing_mm
    # A line of voxels goes up from each place of the floor.
    lines = floor[:, None] + np.arange(round(HIGHEST_SHEET_MM / slab_mm) + 1) * hu[0].size
    lines = lines[opaque.take(lines, mode="clip").any(axis=1)]
    in_lung = np.logical_and.accumulate(lungs.take(lines, mode="clip"), axis=1)
    marked = opaque.take(lines, mode="clip") & in_lung & (lines < hu.size)
    low = marked.any(axis=1) & ~marked[:, -1]
    lines, marked = lines[low], marked[low]
    mask = np.zeros(hu.shape, bool)
    mask.flat[lines[marked]] = True
    sheets = Pieces(enumerate(mask), grid)
    of_voxel = sheets.at(_indices(lines[marked], grid))

    def total(values: Array) -> Array:
        """For each sheet, the sum over its voxels of a value by line, or by line and height."""
        return np.bincount(of_voxel, np.broadcast_to(values, marked.shape)[marked], sheets.count)

    sizes, columns = total(marked), total(1 / marked.sum(axis=1, keepdims=True))
    width_mm = 2 * np.sqrt(columns * row_mm * column_mm / np.pi)
    flat = width_mm * columns >= LEAST_WIDTH_TO_HEIGHT * sizes * slab_mm
    profiles = _profiles(hu, lines)
    falls = -np.diff(profiles[:, 2:], append=profiles[:, -1:]) > LEAST_FALL_HU_PER_MM * slab_mm
    # The lowest and the highest slice of any opacity are mixed with what lies beyond them.
    inner = marked & np.roll(marked, -1, axis=1) & (np.arange(marked.shape[1]) > 0)
    steady = 2 * total(inner & falls) >= total(inner)
    lowest = np.minimum.accumulate(profiles, axis=1)
    steepest = (lowest[:, :-2] - lowest[:, 2:]).max(axis=1, keepdims=True)
    edgeless = 2 * total(steepest < EDGE_SHARE * (lowest[:, :1] - lowest[:, -1:])) > sizes
    return lines[marked][(flat & steady & edgeless)[of_voxel]]


def _profiles(hu: Array, lines: Array) -> Array:
    """The density along each line, from two slices beneath it."""
    slices, pixels = np.divmod(lines[:, :1], hu[0].size)
    slices = (slices + np.arange(-2, lines.shape[1])).clip(0, len(hu) - 1)
    voxels = slices * hu[0].size + pixels
    around = [hu.take(voxels + step, mode="clip") for step in _AROUND @ (hu.shape[2], 1)]
    return np.minimum(np.mean(around, axis=0), _TISSUE_HU)
