"""Histograms of the lungs' four subdivisions (upper or lower, front or dorsal) on the 3 mm grid.

Stepped and clipped HU are accounted for. A noisy scan gets a second set, with less noise.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pneumoct.measure.noise import NoiseFilter, noise_hu, sampled_slices
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box, filled_slices
from pneumoct.volume.images import AIR_HU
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

# Noise widens the peak of healthy lung until it swallows the vessels and the ground glass, and
# runs into the scan's clipping. So it is brought down to that of a smooth kernel. A deep breath
# narrows the peak, so the target is a share of the lungs' median density above that of air.
TARGET_NOISE_SHARE, TARGET_NOISE_RANGE_HU = 0.25, (15.0, 30.0)
_MOST_PASSES = 3
# The filter takes pixels about this far apart, which share little of their noise.
_FILTERED_PIXEL_MM = 1.4
# How far below a scan's floor its clipped values lay, on average, in SDs of the noise.
_CLIPPED_SDS = 0.55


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

    `denoised` is `counts` itself for a smooth scan, and else is of a filtered sample of the voxels.
    `floor_bins` is how many of the lowest bins are touched by the scan's clipping.
    """

    counts: Array
    denoised: Array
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


def lung_histograms(
    hu: Array, lungs: Array, lobes: Array, spacing_mm: tuple[float, ...]
) -> Histograms:
    """Reslice as the paper does: cubic interpolation for HU, nearest neighbour for masks."""
    box = bounding_box(lungs)
    hu, lungs, lobes = (volume[:, box[1], box[2]] for volume in (hu, lungs, lobes))
    every = max(1, len(hu) // 16)
    # Floats sort five times as fast as int16.
    sample = hu[::every][lungs[::every] > 0].astype(np.result_type(hu, np.float32))
    levels, tallies = np.unique(sample, return_counts=True)
    steps, floor_hu = _ValueSteps.of(levels), _floor_hu(levels, tallies)
    denoiser = _Denoiser.of(hu[box[0]], lungs[box[0]], spacing_mm[2], floor_hu)

    positions = source_positions(len(hu), max(1, round(len(hu) * spacing_mm[0] / SLICE_MM)))
    nearest = np.floor(positions + 0.5).astype(int)
    resliced = lungs[nearest]
    subdivisions = Subdivisions.of(resliced)
    cells = np.zeros((2 if denoiser else 1, len(SUBDIVISIONS), len(Lobe), _CELLS))
    for index in filled_slices(resliced).tolist():
        inside = resliced[index] > 0
        regions = subdivisions.numbers_in(index) * len(Lobe) + lobes[nearest[index]]
        _count(cells[0], _interpolated(hu, positions[index], inside, steps), regions[inside])
        if denoiser:
            inside, regions = inside[denoiser.pixels], regions[denoiser.pixels]
            _count(cells[1], denoiser.applied(hu[nearest[index]])[inside], regions[inside])

    in_range = (steps.spread(cells) if steps else cells)[..., _MARGIN_CELLS:-_MARGIN_CELLS]
    counts = in_range.reshape(*cells.shape[:-1], len(CENTRES_HU), -1).sum(axis=-1)
    # Interpolation smears the floor's spike by a bin or two.
    reach_hu = BIN_HU + (steps.size_hu / 2 if steps else 0)
    floor_bins = 0 if floor_hu is None else np.searchsorted(EDGES_HU, floor_hu + reach_hu, "right")
    return Histograms(counts[0], counts[-1], cells[0].sum(axis=-1), int(floor_bins))


def _count(cells: Array, values: Array, regions: Array) -> None:
    """`regions` are numbered from 1, through the first two axes of `cells`."""
    places = ((values - _FIRST_CELL_HU) * _CELLS_PER_HU).clip(0, _CELLS - 1).astype(np.intp)
    places += (regions - 1) * np.intp(_CELLS)
    np.add.at(cells.reshape(-1), places, 1.0)


@dataclass(frozen=True, eq=False)
class _Denoiser:
    """Takes some `pixels` of a slice, and filters them. Values at `floor_hu` were clipped, and
    are first replaced by `unclipped`: their spike would else be smeared into a false peak."""

    pixels: tuple[slice, slice]
    floor_hu: float
    unclipped: Array
    noise_filter: NoiseFilter

    @classmethod
    def of(
        cls, hu: Array, lungs: Array, pixel_mm: float, floor_hu: float | None
    ) -> _Denoiser | None:
        """None for a scan that is smooth enough. The arrays are cut to the lungs' box."""
        stride = max(1, round(_FILTERED_PIXEL_MM / pixel_mm))
        pixels, sampled = np.s_[::stride, ::stride], sampled_slices(len(hu))
        planes, inside = list(hu[sampled]), lungs[sampled, *pixels]
        first_hu = noise_hu([plane[pixels] for plane in planes], inside, stride * pixel_mm)
        if first_hu is None:
            return None
        median_hu = np.median(hu[sampled, *pixels][inside > 0])
        target_hu = float(
            np.clip(TARGET_NOISE_SHARE * (median_hu - AIR_HU), *TARGET_NOISE_RANGE_HU)
        )
        if first_hu <= target_hu:
            return None
        floor_hu = -np.inf if floor_hu is None else floor_hu
        depths_hu = np.random.default_rng(0).exponential(_CLIPPED_SDS * first_hu, inside.shape[1:])
        unfiltered = cls(
            pixels, floor_hu, floor_hu - depths_hu.astype(np.float32), NoiseFilter(None)
        )
        noise_filter = NoiseFilter.of(
            [unfiltered.applied(plane) for plane in planes],
            inside,
            stride * pixel_mm,
            [_bilateral] * _MOST_PASSES,
            target_hu,
        )
        return replace(unfiltered, noise_filter=noise_filter)

    def applied(self, plane: Array) -> Array:
        values = plane[self.pixels].astype(np.float32, order="C")
        np.copyto(values, self.unclipped, where=values == self.floor_hu)
        return self.noise_filter.applied(values)


def _bilateral(plane: Array, noise_hu: float) -> Array:
    """It averages only what differs by no more than noise does, so vessels are not blurred."""
    return cv2.bilateralFilter(plane, 5, 2 * noise_hu, 1.5)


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


def _floor_hu(levels: Array, tallies: Array) -> float | None:
    """Where the scan was clipped: a value at the air end, far more common than those above it."""
    candidates = (levels >= -1030) & ((levels <= -990) | (levels == levels.min(initial=-950)))
    spikes = [
        levels[index]
        for index in np.flatnonzero(candidates[:-3])
        if tallies[index] > 2 * tallies[index + 1 : index + 4].mean() + 20
    ]
    return float(max(spikes)) if spikes else None
