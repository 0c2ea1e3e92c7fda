"""Lung histograms on the 3 mm grid, with stepped and clipped HU accounted for."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pneumoct.measure.regions import SUBDIVISIONS, Subdivisions
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, bounding_box
from pneumoct.volume.resample import source_positions

SLICE_MM = 3.0
BIN_HU = 5
EDGES_HU = np.arange(-1020, 181, BIN_HU)
# A whole number stands for the half unit to each side, so the bin from -950 to -945, which
# holds the values -950 to -946, has its centre at -948.
CENTRES_HU = EDGES_HU[:-1] + (BIN_HU - 1) / 2

# Counted to the unit and past both ends first, so that steps can be spread before binning.
_MARGIN_HU = 40
_FINE_FROM_HU = int(EDGES_HU[0]) - _MARGIN_HU
_FINE_BINS = int(EDGES_HU[-1] - EDGES_HU[0]) + 2 * _MARGIN_HU
_LARGEST_STEP_HU = 20


@dataclass(frozen=True, eq=False)
class Histograms:
    """Counts by subdivision, lobe and bin; voxels by subdivision and lobe, in range or not.

    `floor_bins` is how many of the lowest bins are touched by the scan's clipping.
    """

    counts: Array
    voxels: Array
    floor_bins: int


def lung_histograms(hu: Array, lungs: Array, lobes: Array, slice_mm: float) -> Histograms:
    """Reslice as the paper does: cubic interpolation for HU, nearest neighbour for masks."""
    positions = source_positions(len(hu), max(1, round(len(hu) * slice_mm / SLICE_MM)))
    box = bounding_box(lungs)
    hu, lungs, lobes = (volume[:, box[1], box[2]] for volume in (hu, lungs, lobes))
    nearest = np.floor(positions + 0.5).astype(int)
    resliced = lungs[nearest]
    regions = len(SUBDIVISIONS) * len(Lobe)
    fine = np.zeros(regions * _FINE_BINS)
    if not resliced.any():
        return Histograms(
            np.zeros((len(SUBDIVISIONS), len(Lobe), len(CENTRES_HU))),
            np.zeros((len(SUBDIVISIONS), len(Lobe))),
            0,
        )
    subdivisions = Subdivisions.of(resliced)
    for index in np.flatnonzero(resliced.any(axis=(1, 2))):
        inside = resliced[index] > 0
        values = _interpolated(hu, positions[index])[inside]
        units = np.rint(values - _FINE_FROM_HU).clip(0, _FINE_BINS - 1).astype(np.intp)
        region = (subdivisions.numbers_in(index) * len(Lobe) + lobes[nearest[index]])[inside] - 1
        fine += np.bincount(region * np.intp(_FINE_BINS) + units, minlength=len(fine))
    by_region = fine.reshape(len(SUBDIVISIONS), len(Lobe), _FINE_BINS)
    every = max(1, len(hu) // 24)
    levels, tallies = np.unique(hu[::every][lungs[::every] > 0], return_counts=True)
    step_hu = _step_hu(levels)
    in_range = _spread(by_region, step_hu)[..., _MARGIN_HU:-_MARGIN_HU]
    counts = in_range.reshape(*in_range.shape[:2], -1, BIN_HU).sum(axis=-1)
    return Histograms(counts, by_region.sum(axis=-1), _floor_bins(levels, tallies, step_hu))


def _interpolated(hu: Array, position: float) -> Array:
    """One slice by Catmull-Rom interpolation, which is ImageJ's bicubic."""
    below, t = int(position), position % 1
    if t < 1e-6:
        return hu[below].astype(np.float32)
    weights = (-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, t**3 - t**2)
    plane = np.zeros(hu.shape[1:], np.float32)
    for index, weight in zip(
        np.clip(below + np.arange(-1, 3), 0, len(hu) - 1), weights, strict=True
    ):
        plane += np.float32(weight / 2) * hu[index]
    return plane


def _step_hu(levels: Array) -> float:
    """The distance between the values that occur: 1 for a scanner's own data."""
    common = levels[(levels > -1000) & (levels < -500)].astype(float)
    if len(common) < 8:
        return 1.0
    gaps = np.diff(common)
    step = float(gaps[gaps < 1.6 * np.median(gaps)].mean())
    return step if 1.3 < step <= _LARGEST_STEP_HU else 1.0


def _spread(fine: Array, step_hu: float) -> Array:
    """Each count spread evenly over its step, which removes the comb of empty bins."""
    reach = int(np.ceil(step_hu / 2))
    shifts = np.arange(-reach, reach + 1)
    weights = np.clip(step_hu / 2 + 0.5 - np.abs(shifts), 0, 1) / step_hu
    spread = np.zeros_like(fine)
    for shift, weight in zip(shifts, weights, strict=True):
        spread[..., reach:-reach] += (
            weight * fine[..., reach + shift : fine.shape[-1] - reach + shift]
        )
    return spread


def _floor_bins(levels: Array, tallies: Array, step_hu: float) -> int:
    """A spike is a value at the air end that is far more common than those just above it."""
    ends = [
        levels[index]
        for index in np.flatnonzero(levels[:-3] <= -990)
        if levels[index] >= -1030
        and tallies[index] > 2 * tallies[index + 1 : index + 4].mean() + 20
    ]
    # Interpolation smears the spike by a bin or two.
    return int(np.searchsorted(EDGES_HU, max(ends) + step_hu / 2 + BIN_HU, "right")) if ends else 0
