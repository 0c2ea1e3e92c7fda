"""Histograms of the lungs' four subdivisions (upper or lower, front or dorsal) on the 3 mm grid.

Stepped and clipped HU are accounted for.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box, filled_slices
from pneumoct.volume.resample import source_positions

# Indexed by 2 * dorsal + lower.
SUBDIVISIONS = ("upper_front", "lower_front", "upper_dorsal", "lower_dorsal")

SLICE_MM = 3.0
BIN_HU = 5
EDGES_HU = np.arange(-1020, 181, BIN_HU)
# A whole number stands for the half unit to each side, so the bin from -950 to -945, which
# holds the values -950 to -946, has its centre at -948.
CENTRES_HU = EDGES_HU[:-1] + (BIN_HU - 1) / 2

# Values are first counted in fine cells, and past both ends, so that steps can be spread.
_CELLS_PER_HU = 5
_MARGIN_CELLS = 40 * _CELLS_PER_HU
_CELLS = len(CENTRES_HU) * BIN_HU * _CELLS_PER_HU + 2 * _MARGIN_CELLS
_FIRST_CELL_HU = int(EDGES_HU[0]) - 0.5 - _MARGIN_CELLS / _CELLS_PER_HU
_STEP_RANGE_HU = (1.3, 20)


@dataclass(frozen=True, eq=False)
class Subdivisions:
    """Slices from `first_upper` on are upper; pixels under `dorsal` are dorsal in every slice."""

    first_upper: int
    dorsal: Array

    @classmethod
    def of(cls, lungs: Array) -> Subdivisions:
        """Halve the volume at the central slice, then cut along the line through the two
        lungs' centroids in that slice. With one lung the line is level."""
        below = np.cumsum([np.count_nonzero(plane) for plane in lungs])
        central = int(np.searchsorted(below, below[-1] / 2))
        first_upper = int(np.abs(np.r_[0, below] - below[-1] / 2).argmin())
        pixels = (np.argwhere(lungs[central] == side.value) for side in Side)
        centroids = [found.mean(axis=0) for found in pixels if len(found)]
        centroids = centroids or [np.zeros(2)]
        (row, column), (rise, run) = centroids[0], centroids[-1] - centroids[0]
        rows, columns = np.ogrid[: lungs.shape[1], : lungs.shape[2]]
        return cls(first_upper, rows > row + (columns - column) * (rise / run if run else 0.0))

    def numbers_in(self, index: int) -> Array:
        """For each pixel of a slice, the position of its subdivision in `SUBDIVISIONS`."""
        return 2 * self.dorsal.view(np.uint8) + np.uint8(index < self.first_upper)


@dataclass(frozen=True, eq=False)
class Histograms:
    """Counts by subdivision, lobe and bin; voxels by subdivision and lobe, in range or not.

    `floor_bins` is how many of the lowest bins are touched by the scan's clipping.
    """

    counts: Array
    voxels: Array
    floor_bins: int


@dataclass(frozen=True)
class _ValueSteps:
    """The evenly spaced values to which a converted scan is limited."""

    size_hu: float
    origin_hu: float

    @classmethod
    def of(cls, levels: Array) -> _ValueSteps | None:
        common = levels[(levels > -1000) & (levels < -500)].astype(float)
        if len(common) < 8:
            return None
        gaps = np.diff(common)
        rough_hu = gaps[gaps < 1.6 * np.median(gaps)].mean()
        if not _STEP_RANGE_HU[0] < rough_hu <= _STEP_RANGE_HU[1]:
            return None
        numbers = np.r_[0, np.rint(gaps / rough_hu).cumsum()]
        size_hu, origin_hu = np.polyfit(numbers, common, 1)
        even = np.abs(origin_hu + size_hu * numbers - common).max() < 0.75
        return cls(float(size_hu), float(origin_hu)) if even else None

    def unrounded(self, hu: Array) -> Array:
        """Steps such as 1500 / 255, once rounded to whole HU, would ripple the histogram."""
        return np.rint((hu - self.origin_hu) / self.size_hu) * self.size_hu + self.origin_hu

    def spread(self, cells: Array) -> Array:
        """Each count spread evenly over its step, which removes the comb of empty bins."""
        half = self.size_hu * _CELLS_PER_HU / 2
        weights = np.clip(half + 0.5 - np.abs(np.arange(-int(half) - 1, int(half) + 2)), 0, 1)
        return np.apply_along_axis(np.convolve, -1, cells, weights / weights.sum(), "same")


def lung_histograms(hu: Array, lungs: Array, lobes: Array, slice_mm: float) -> Histograms:
    """Reslice as the paper does: cubic interpolation for HU, nearest neighbour for masks."""
    box = bounding_box(lungs)
    hu, lungs, lobes = (volume[:, box[1], box[2]] for volume in (hu, lungs, lobes))
    every = max(1, len(hu) // 16)
    # Floats sort five times as fast as int16.
    sample = hu[::every][lungs[::every] > 0].astype(np.result_type(hu, np.float32))
    levels, tallies = np.unique(sample, return_counts=True)
    steps = _ValueSteps.of(levels)

    positions = source_positions(len(hu), max(1, round(len(hu) * slice_mm / SLICE_MM)))
    nearest = np.floor(positions + 0.5).astype(int)
    resliced = lungs[nearest]
    subdivisions = Subdivisions.of(resliced)
    cells = np.zeros((len(SUBDIVISIONS), len(Lobe), _CELLS))
    for index in filled_slices(resliced).tolist():
        inside = resliced[index] > 0
        values = _interpolated(hu, positions[index], inside, steps)
        places = ((values - _FIRST_CELL_HU) * _CELLS_PER_HU).clip(0, _CELLS - 1).astype(np.intp)
        regions = (subdivisions.numbers_in(index) * len(Lobe) + lobes[nearest[index]])[inside] - 1
        places += regions * np.intp(_CELLS)
        np.add.at(cells.reshape(-1), places, 1.0)

    in_range = (steps.spread(cells) if steps else cells)[..., _MARGIN_CELLS:-_MARGIN_CELLS]
    counts = in_range.reshape(*cells.shape[:2], len(CENTRES_HU), -1).sum(axis=-1)
    return Histograms(counts, cells.sum(axis=-1), _floor_bins(levels, tallies, steps))


def _interpolated(hu: Array, position: float, inside: Array, steps: _ValueSteps | None) -> Array:
    """Part of one slice by Catmull-Rom interpolation, which is ImageJ's bicubic."""
    below, t = int(position), position % 1
    weights = (-t * (1 - t) ** 2, 2 - 5 * t**2 + 3 * t**3, t + 4 * t**2 - 3 * t**3, t**3 - t**2)
    total = np.zeros(inside.shape, np.float32)
    for index, weight in enumerate(weights, below - 1):
        if abs(weight) > 1e-6:
            plane = hu[min(max(index, 0), len(hu) - 1)].astype(np.float32)
            cv2.scaleAdd(steps.unrounded(plane) if steps else plane, weight / 2, total, total)
    return total[inside]


def _floor_bins(levels: Array, tallies: Array, steps: _ValueSteps | None) -> int:
    """A spike is a value at the air end that is far more common than those just above it."""
    spikes = [
        levels[index]
        for index in np.flatnonzero(
            (levels[:-3] <= -990) & (levels[:-3] >= -1030) & (tallies[:-3] > 20)
        )
        if tallies[index] > 2 * tallies[index + 1 : index + 4].mean() + 20
    ]
    # Interpolation smears the spike by a bin or two.
    reach_hu = BIN_HU + (steps.size_hu / 2 if steps else 0)
    return int(np.searchsorted(EDGES_HU, max(spikes) + reach_hu, "right")) if spikes else 0
