"""How far foci lie from the pleura, and which of them are rounded or hold a rounded solid part."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from pneumoct.measure.kinds import CONSOLIDATION_FROM_HU
from pneumoct.measure.pieces import Pieces
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.components import labelled
from pneumoct.volume.filters import grown
from pneumoct.volume.geometry import Array, Box, Geometry, bounding_box, filled_slices, widened

# Rounded means near an ellipsoid whose shortest axis is at least half of its longest. The fill is
# the volume over that of the ellipsoid with the same moments: 1 for a ball, and from 0.84 for the
# lung tumours on which the limit was set.
ROUNDED_AXIS_RATIO, ROUNDED_FILL = 0.5, 0.8
# What is thinner cannot be told from a vessel's cross-section.
LEAST_ROUNDED_MM = 6.0
# A rounded part of a focus is at least this thick and this large: any patchy consolidation has
# smaller lumps. At most this share of what surrounds it is solid too.
LEAST_PART_MM, LEAST_PART_ML, MOST_SOLID_CONTACT = 10.0, 1.0, 0.25
# On average it is airless. The densest patch of ground glass is not.
PART_FROM_HU = -100
# A part is cut off at necks that are this much of its thickness, and thinner by more than a voxel.
_NECK_SHARES, _LEAST_PROMINENCE_VOXELS = (0.7, 0.85), 1.2
_PART_VOXEL_MM = 2.0
_MOST_PARTS_TRIED = 24
_PLEURA_PIXEL_MM = 1.4
# Smaller holes in a slice of the lungs are bronchi or vessels. The diaphragm's dome is larger.
_LARGEST_HOLE_MM2 = 300
_NEIGHBOURS = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])


def is_rounded(pieces: Pieces) -> Array:
    axes_mm = pieces.ellipsoid_axes_mm()
    fill = 1000 * pieces.volumes_ml / (np.pi / 6 * axes_mm.prod(axis=1))
    least_mm = np.maximum(ROUNDED_AXIS_RATIO * axes_mm[:, 2], LEAST_ROUNDED_MM)
    return (axes_mm[:, 0] >= least_mm) & (fill >= ROUNDED_FILL)


def pleura_distances_mm(pieces: Pieces, numbers: Array, lungs: Array, box: Box) -> Array:
    """The gap between some pieces and the lungs' surface. The pieces' grid is `box` of `lungs`.

    Where the scan ends before the lungs do, there is no surface.
    """
    outer, inner = widened(box, (2, 0, 0), lungs.shape)
    slice_mm, *pixels_mm = pieces.geometry.spacing_mm
    pixel_mm = min(pixels_mm) * max(round(_PLEURA_PIXEL_MM / min(pixels_mm)), 1)
    stride = max(int(_PLEURA_PIXEL_MM / slice_mm), 1)
    scales = np.divide(pixels_mm, pixel_mm)
    size = np.maximum(np.rint(scales * pieces.geometry.shape[1:]), 1).astype(int)
    planes = lungs[outer][::stride]
    depths = np.empty((len(planes), *size + 2), np.float32)
    for plane, of_plane in zip(planes, depths, strict=True):
        cv2.distanceTransform(_filled(plane, size, pixel_mm), cv2.DIST_L2, 5, of_plane)
    depths = depths.reshape(len(planes), -1)

    def cells(voxels: Array) -> tuple[Array, Array]:
        rows, columns = ((voxels[:, 1:] + 0.5) * size / pieces.geometry.shape[1:]).astype(int).T
        return (voxels[:, 0] + inner[0].start) // stride, (rows + 1) * (size[1] + 2) + columns + 1

    # Most opacity touches the pleura, which the beginnings of its runs are enough to show.
    best_mm = np.full(pieces.count, np.inf, np.float32)
    np.minimum.at(best_mm, pieces.pieces, depths[cells(pieces.starts)] * np.float32(pixel_mm))
    best_mm[np.isin(np.arange(pieces.count), numbers, invert=True)] = 0
    voxels, runs = pieces.voxels(np.flatnonzero(best_mm[pieces.pieces] > 1.01 * pixel_mm))
    (slices, pixels), of_voxel = cells(voxels), pieces.pieces[runs]
    for apart in range(len(depths)):
        apart_mm = np.float32(apart * stride * slice_mm)
        if apart > 1:
            hopeful = best_mm[of_voxel] > apart_mm
            slices, pixels, of_voxel = slices[hopeful], pixels[hopeful], of_voxel[hopeful]
        if not len(slices):
            break
        above, below = np.minimum(slices + apart, len(depths) - 1), np.maximum(slices - apart, 0)
        across_mm = np.minimum(depths[above, pixels], depths[below, pixels]) * np.float32(pixel_mm)
        found_mm = np.hypot(across_mm, apart_mm)
        np.minimum.at(best_mm, of_voxel, found_mm * (across_mm > 0) if apart == 1 else found_mm)
    return np.maximum(best_mm[numbers].astype(float) - pixel_mm, 0)


def _filled(lungs: Array, size: Array, pixel_mm: float) -> Array:
    """One slice of the lungs at `size`, with a border and without its small holes."""
    inside = cv2.copyMakeBorder(_resized(lungs, size), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    outlines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # A hole's outline runs the other way round, which gives it a positive area.
    holes = [
        line
        for line in outlines
        if 0 < cv2.contourArea(line, True) * pixel_mm**2 < _LARGEST_HOLE_MM2
    ]
    return cv2.fillPoly(inside, holes, 1)


def rounded_parts(hu: Array, lesions: Array, grid: Geometry) -> Iterator[tuple[Box, Array]]:
    """The rounded solid lumps that touch little other solid opacity, each as a mask in a box."""
    shape = np.rint(np.multiply(grid.shape, grid.spacing_mm) / _PART_VOXEL_MM).clip(1).astype(int)
    # For each voxel along each axis, its cell of the coarse grid, which has a border.
    cells = [_cells(fine, coarse) + 1 for fine, coarse in zip(grid.shape, shape, strict=True)]
    solid = np.zeros(shape + 2, bool)
    for plane, index in zip(solid[1:-1], _cells(shape[0], len(hu)), strict=True):
        plane[1:-1, 1:-1] = _is_solid(*(_resized(a[index], shape[1:]) for a in (hu, lesions)))
    depths, taken = _depths(solid), np.zeros_like(solid)
    for centre in _compact_peaks(depths):
        if taken[centre]:
            continue
        radius = float(depths[centre])
        around, within = widened(_one_voxel(centre), 3 * radius + 2, solid.shape)
        for neck in sorted(
            {min(s * radius, radius - _LEAST_PROMINENCE_VOXELS) for s in _NECK_SHARES}
        ):
            cores, _ = labelled(depths[around] > neck)
            core = cores == cores[within]
            beyond = _depths(~core, limit=neck + 3) - neck
            shell = solid[around][(beyond > 1.5) & (beyond < 2.9)]
            if shell.sum() >= MOST_SOLID_CONTACT * len(shell):
                continue
            # The lump's surface is followed a voxel further, but not into what it touches.
            lump = (beyond < 1) & ~grown(solid[around] & (beyond >= 1))
            box, inside = _on_scan(lump, around, cells)
            inside &= _is_solid(hu[box], lesions[box])
            if hu[box][inside].sum(dtype=float) <= PART_FROM_HU * inside.sum():
                continue
            part = Pieces(enumerate(inside), grid.cropped(box))
            if not (is_rounded(part) & (part.volumes_ml >= LEAST_PART_ML)).any():
                continue
            # A lump that goes on past the box, or into another, is no shape of its own.
            if not (taken[around] & core).any() and _is_enclosed(core):
                taken[around] |= lump
                yield box, inside
                break


def _is_solid(hu: Array, lesions: Array) -> Array:
    # The label alone reaches a few millimetres into the ground glass around a solid lesion.
    return (lesions == Lesion.CONSOLIDATION.value) & (hu >= CONSOLIDATION_FROM_HU)


def _is_enclosed(mask: Array) -> bool:
    return np.count_nonzero(mask[1:-1, 1:-1, 1:-1]) == np.count_nonzero(mask)


def _one_voxel(index: tuple[int, ...]) -> Box:
    return tuple(slice(at, at + 1) for at in index)


def _cells(count: int, cell_count: int) -> Array:
    """The cell that holds each of `count` voxels' centres, when both span the same length."""
    return ((np.arange(count) + 0.5) * cell_count / count).astype(int)


def _resized(plane: Array, size: Array) -> Array:
    return cv2.resize(plane, size[::-1].tolist(), interpolation=cv2.INTER_NEAREST_EXACT)


def _on_scan(mask: Array, around: Box, cells: list[Array]) -> tuple[Box, Array]:
    """A mask in a box of the coarse grid, as one in a box of the scan's."""
    box = []
    for axis, (filled, side) in enumerate(zip(bounding_box(mask), around, strict=True)):
        of_voxel = cells[axis] - side.start
        box.append(slice(*np.searchsorted(of_voxel, (filled.start, filled.stop)).tolist()))
        mask = mask.take(of_voxel[box[-1]], axis)
    return tuple(box), mask


def _depths(mask: Array, limit: float = np.inf) -> Array:
    """The distance from each voxel of a binary mask to the nearest outside it, up to a limit."""
    in_plane = np.zeros(mask.shape, np.float32)
    for index in filled_slices(mask):
        cv2.distanceTransform(mask[index].view(np.uint8), cv2.DIST_L2, 5, in_plane[index])
    flat = np.minimum(in_plane, limit, out=in_plane).ravel()
    depths, voxels = flat.copy(), np.flatnonzero(flat > 1)
    for apart in range(1, len(mask)):
        if not len(voxels := voxels[depths[voxels] > apart]):
            break
        # Past the first or last slice, a corner of the volume is read, which is the farthest out.
        above, below = (flat.take(voxels + n * mask[0].size, mode="clip") for n in (apart, -apart))
        across = np.minimum(above, below)
        depths[voxels] = np.minimum(depths[voxels], np.sqrt(across * across + apart * apart))
    return depths.reshape(mask.shape)


def _compact_peaks(depths: Array) -> list[tuple[int, ...]]:
    """The middles of the thickest lumps around which little is solid, the thickest first."""
    voxels = np.flatnonzero(depths >= LEAST_PART_MM / 2 / _PART_VOXEL_MM)
    flat = depths.ravel()
    for step in _NEIGHBOURS @ depths.strides // depths.itemsize:
        voxels = voxels[flat[voxels] >= flat[voxels + step]]
    peaks, radii = np.column_stack(np.unravel_index(voxels, depths.shape)), flat[voxels]
    directions = _NEIGHBOURS / np.linalg.norm(_NEIGHBOURS, axis=1, keepdims=True)
    probes = np.rint(peaks[:, None] + 2 * radii[:, None, None] * directions).astype(int)
    contact = (flat[np.ravel_multi_index(probes.T, depths.shape, mode="clip")] > 0).mean(axis=0)
    order = np.argsort(-radii, kind="stable")
    order = order[contact[order] <= 1.5 * MOST_SOLID_CONTACT]
    chosen: list[tuple[int, ...]] = []
    while len(order) and len(chosen) < _MOST_PARTS_TRIED:
        chosen.append(tuple(peaks[order[0]].tolist()))
        order = order[np.linalg.norm(peaks[order] - chosen[-1], axis=1) > radii[order[0]]]
    return chosen
