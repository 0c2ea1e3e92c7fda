"""Parting a user's binary lung mask into right and left, also where the lungs touch."""

import cv2
import numpy as np

from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.volume.anatomy import Side
from pneumoct.volume.components import labelled
from pneumoct.volume.geometry import Array, bounding_box, filled_slices
from pneumoct.volume.resample import source_positions

# Costs for each pixel of the seam, where crossing aerated lung costs up to 1.3.
_COST_PER_MM_OFF_MIDLINE = 0.0015
_COST_OF_SIDESTEP = 0.02
_SIDESTEPS = np.array([0, -1, 1, -2, 2])
# A piece whose cut face is this large for its size (area over volume to the power 2/3) was
# sliced off the other lung. Two touching lungs stay under 0.3; half a ball has 1.9.
_SLICED_OFF_CONTACT = 0.7
_SPECK_SHARE = 0.01
_NEAR = np.ones((5, 5), np.uint8)


def label_sides(lungs: Array, grid: WorkingGrid, working_hu: Array) -> Array:
    """A binary mask on the scan's grid, numbered by side."""
    left = _left_half(grid.from_source(lungs) > 0.5, working_hu, grid.spacing_mm)
    slices, rows, columns = (
        np.pad(
            np.rint(source_positions(size, box.stop - box.start)).astype(int),
            (box.start, whole - box.stop),
            "edge",
        )
        for size, box, whole in zip(grid.shape, grid.box, lungs.shape, strict=True)
    )
    halves = np.where(left, np.uint8(Side.LEFT), np.uint8(Side.RIGHT))
    labels = np.zeros(lungs.shape, np.uint8)
    for index in filled_slices(lungs):
        plane = halves[slices[index]].take(columns, axis=1).take(rows, axis=0)
        np.multiply(plane, lungs[index], out=labels[index])
    return labels


def _left_half(lungs: Array, hu: Array, spacing_mm: tuple[float, ...]) -> Array:
    columns = np.arange(lungs.shape[2])
    with_lung = lungs.any(axis=(1, 2))
    body = ((hu[with_lung] > -500) | lungs[with_lung]).sum(axis=(0, 1))
    midline = np.average(columns, weights=body + 1e-9)
    # Where the lungs touch, the junction line between them is a little denser than either.
    cost = lungs * (0.3 + np.clip(-hu / 1000, 0, 1) ** 2)
    cost += _COST_PER_MM_OFF_MIDLINE * spacing_mm[2] * np.abs(columns - midline).astype(np.float32)
    left = columns > _cheapest_seams(cost)[:, :, None]
    for is_left in sorted((False, True), key=lambda side: (lungs & (left == side)).sum()):
        _return_sliced_pieces(lungs, left, is_left, spacing_mm)
    if min((lungs & left).sum(), (lungs & ~left).sum()) < _SPECK_SHARE * lungs.sum():
        return np.full(left.shape, 2 * (lungs & left).sum() > lungs.sum())
    # The scan's own grid has lung a little beyond this one's, which goes with its neighbours.
    near_left, near_right = (
        np.stack([cv2.dilate(plane, _NEAR) for plane in (lungs & half).view(np.uint8)]) > 0
        for half in (left, ~left)
    )
    return np.where(near_left == near_right, left, near_left)


def _cheapest_seams(cost: Array) -> Array:
    """For each slice and row, the column of the cheapest path from front to back."""
    slices, rows, columns = cost.shape
    reach, penalties = _SIDESTEPS.max(), _COST_OF_SIDESTEP * np.abs(_SIDESTEPS)
    totals = np.full((rows, slices, columns + 2 * reach), np.inf)
    totals[0, :, reach:-reach] = cost[:, 0]
    for row in range(1, rows):
        best = totals[row, :, reach:-reach]
        for start, penalty in zip(reach + _SIDESTEPS, penalties, strict=True):
            np.minimum(best, totals[row - 1, :, start : start + columns] + penalty, out=best)
        best += cost[:, row]
    seams = np.empty((slices, rows), int)
    seams[:, -1] = totals[-1, :, reach:-reach].argmin(axis=1)
    for row in range(rows - 1, 0, -1):
        before = np.take_along_axis(totals[row - 1], seams[:, row, None] + reach + _SIDESTEPS, 1)
        seams[:, row - 1] = seams[:, row] + _SIDESTEPS[(before + penalties).argmin(axis=1)]
    return seams


def _return_sliced_pieces(
    lungs: Array, left: Array, is_left: bool, spacing_mm: tuple[float, ...]
) -> None:
    """A lung can bulge far over the midline, above all when the other has been removed."""
    side, other = lungs & (left == is_left), lungs & (left != is_left)
    if not side.any():
        return
    box, other_voxels = bounding_box(side, margin=1), other.sum()
    side, other, left = side[box], other[box], left[box]
    pieces, count = labelled(side)
    voxel_mm3 = np.prod(spacing_mm)
    contact_mm2 = np.zeros(count + 1)
    for axis in range(3):
        lower, upper = (
            tuple(s if a == axis else slice(None) for a in range(3))
            for s in (slice(None, -1), slice(1, None))
        )
        for here, there in ((lower, upper), (upper, lower)):
            touching = pieces[here][side[here] & other[there]]
            contact_mm2 += np.bincount(touching, minlength=count + 1) * voxel_mm3 / spacing_mm[axis]
    sizes = np.bincount(pieces[side], minlength=count + 1)
    sliced = contact_mm2 > _SLICED_OFF_CONTACT * (sizes * voxel_mm3) ** (2 / 3)
    sliced &= sizes < 0.5 * other_voxels
    left[sliced[pieces]] = not is_left
