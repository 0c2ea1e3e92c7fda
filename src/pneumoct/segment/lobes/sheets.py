"""Finding a fissure in a stack that has been flattened along its expected course.

It shows as a faint bright sheet. A stack's axes are (across, along, depth): two within the sheet,
and its normal in steps of 1 mm.
"""

from functools import reduce
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pneumoct.volume.components import large_pieces
from pneumoct.volume.filters import box_maximum, box_minimum, box_opened
from pneumoct.volume.geometry import Array

STEP_MM = 2.0
# The sheet's depth is found once for this many samples a side.
CELL = 3
_PATCH_REACH = 6
_SLOPES = (-0.5, -0.25, 0.0, 0.25, 0.5)
_FLANK_MM = 2
# A vessel must count for no more than a fissure does.
_FULL_CONTRAST_HU = 8.0
_VESSEL_FROM_HU, _VESSEL_COST = 60.0, 1.5
_BESIDE = np.array([[1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]])
_WIDEST_VESSEL = np.ones((1, 9), np.uint8)
_LARGEST_STEP_MM = 4
_STEP_COST, _COST_AT_FULL_DEPTH = 0.25, 1.2
# In standard deviations of the evidence, and in cells of 36 mm2.
_SEEN_FROM, _SEEN_CELLS = 2.8, 22


def find_sheet(hu: Array, inside: Array) -> tuple[Array, Array]:
    """Each cell's depth from the stack's middle, and whether a sheet really shows there."""
    evidence = _evidence(hu, inside)
    depths = np.arange(hu.shape[2], dtype=np.float32) - hu.shape[2] // 2
    cost = _COST_AT_FULL_DEPTH * (depths / depths[-1]) ** 2 - evidence.clip(0, 2.5 * _SEEN_FROM)
    cheapest = (_path_costs(cost, 0) + _path_costs(cost, 1)).argmin(axis=2)
    best, strength = depths[cheapest], np.take_along_axis(evidence, cheapest[..., None], 2)[..., 0]
    # One sheet: strong, unbroken, and wider than any vessel.
    even = box_maximum(best, 2) - box_minimum(best, 2) <= 2 * _LARGEST_STEP_MM
    return best, large_pieces(box_opened((strength > _SEEN_FROM) & even, 2), voxels=_SEEN_CELLS)


def _evidence(hu: Array, inside: Array) -> Array:
    """How far the best of 25 tilted patches is brighter than both its sides."""
    middle, flanks = np.s_[..., _FLANK_MM:-_FLANK_MM], 2 * _FLANK_MM
    valid = inside[..., flanks:] & inside[..., :-flanks]
    ridge = (hu[middle] - np.maximum(hu[..., flanks:], hu[..., :-flanks])) / _FULL_CONTRAST_HU
    ridge = ridge.clip(-1, 1) - _VESSEL_COST * _vessels_beside(hu)[middle]
    ridge = (ridge - ridge[valid].mean()) * valid if valid.any() else 0 * ridge
    ridge = np.pad(ridge, ((0, 0), (0, 0), (_FLANK_MM, _FLANK_MM)))
    patches = (patch for strip in _strips(ridge, 0) for patch in _strips(strip, 1))
    sums = reduce(np.maximum, patches)
    if not (within := sums[inside[::CELL, ::CELL]]).size:
        return 0 * sums
    low, usual, high = np.percentile(within, (16, 50, 84))
    return (sums - usual) / max((high - low) / 2, 1)


def _vessels_beside(hu: Array) -> Array:
    """No vessel crosses a fissure, and few come close. This tells it from a fan of vessels."""
    vessels = _vessels(hu).reshape(-1, hu.shape[2])
    return cv2.filter2D(vessels, -1, _BESIDE / _BESIDE.sum()).reshape(hu.shape)


def _vessels(hu: Array) -> Array:
    above_lung = cv2.morphologyEx(hu.reshape(-1, hu.shape[2]), cv2.MORPH_TOPHAT, _WIDEST_VESSEL)
    return (above_lung / _VESSEL_FROM_HU - 1).clip(0, 1).reshape(hu.shape)


def _strips(values: Array, axis: int) -> list[Array]:
    """For each slope, the sum along a short line through every cell."""
    values, margin = np.moveaxis(values, axis, 0), round(_PATCH_REACH * STEP_MM * max(_SLOPES))
    count, width, depth = values.shape
    padded = np.zeros((count + 2 * _PATCH_REACH, width, depth + 2 * margin), np.float32)
    padded[_PATCH_REACH:-_PATCH_REACH, :, margin:-margin] = values
    # With its margins each row is one long run, in which a change of depth is a plain shift.
    rows = padded.reshape(len(padded), -1)
    length = rows.shape[1] - 2 * margin
    strips = []
    for slope in _SLOPES:
        strip = np.zeros((len(values[::CELL]), rows.shape[1]), np.float32)
        for offset in range(2 * _PATCH_REACH + 1):
            shift = margin + round((offset - _PATCH_REACH) * STEP_MM * slope)
            strip[:, :length] += rows[offset : offset + count : CELL, shift : shift + length]
        strips.append(np.moveaxis(strip.reshape(len(strip), width, -1)[..., :depth], 0, axis))
    return strips


def _path_costs(cost: Array, axis: int) -> Array:
    """The cheapest smooth path to each depth from both sides, as in semi-global stereo matching."""
    lines = np.moveaxis(cost, (axis, 2), (0, 1))
    # By (line, depth, place in the line), with the second half walked from the far side.
    paths = np.concatenate([lines, lines[::-1]], axis=2, dtype=np.float32).copy()
    depths, places = paths.shape[1:]
    steps = np.arange(-_LARGEST_STEP_MM, _LARGEST_STEP_MM + 1, dtype=np.float32)
    step_costs = (_STEP_COST * steps**2)[:, None, None]
    padded = np.full((depths + 2 * _LARGEST_STEP_MM, places), np.inf, np.float32)
    stepped = sliding_window_view(padded, (depths, places))[:, 0]
    for before, line in pairwise(paths):
        padded[_LARGEST_STEP_MM:-_LARGEST_STEP_MM] = before
        reached = (stepped + step_costs).min(axis=0)
        line += reached - reached.min(axis=0)
    forward, backward = np.split(paths, 2, axis=2)
    return np.moveaxis(forward + backward[::-1], (0, 1), (axis, 2))
