"""The filtered emphysema and Perc15: the low end of the histogram, without noise and airways."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.measure.bands import ATTENUATION_BANDS
from pneumoct.measure.density import BINS_HU, by_lobe_and_bin, perc15_hu, share_percent, whole_hu
from pneumoct.measure.distribution import Periphery
from pneumoct.measure.regions import CELLS, Region, third_of
from pneumoct.measure.severity import LabelRuns
from pneumoct.volume.geometry import Array

EMPHYSEMA = ATTENUATION_BANDS["laa_950"]
# An airway is air that a wall parts from the lung around it. Emphysema has no walls.
_LUMEN_BELOW_HU, _WALL_FROM_HU = -900, -700
# A wide trachea has this cross-section.
_LARGEST_AIRWAY_MM2 = 600.0
# Some lung masks include the trachea, which lies this near the middle of the lungs.
_TRACHEA_WITHIN_MM = 25.0

# Of a larger scan the histograms take evenly spaced slices, no farther apart than this.
_MOST_VOXELS, _WIDEST_STEP_MM = 5_000_000, 6.0

# More leaves false emphysema, and less erases small holes: see recipes/emphysema_noise.py.
TARGET_NOISE_HU = 15.0
# The width in pixels of each median filter in turn. A median keeps the edges of air spaces, and
# is moved neither by vessels nor by the clipping of the scan's lowest values.
_MEDIAN_WIDTHS = (3, 5, 5, 5, 5)

_SAMPLED_SLICES = 6
# Nearer pixels share their noise.
_PAIR_MM = 3.0
_AERATED_BELOW_HU = -750
_LEAST_PAIRS = 200
# The mean of the smaller half of the differences between two draws of a Gaussian, in its SDs.
_SMALLER_HALF_SDS = 0.459


@dataclass(frozen=True, eq=False)
class FilteredCounts:
    """The histograms of the filtered scan, by `CELLS`."""

    histograms: Array
    noise_filter: NoiseFilter

    @classmethod
    def of(
        cls, hu: Array, lobes: Array, periphery: Periphery, spacing_mm: tuple[float, ...]
    ) -> FilteredCounts:
        """The arrays are cut to the lungs' box."""
        noise_filter = NoiseFilter.of(hu, lobes, spacing_mm)
        histograms = np.zeros((*CELLS, len(BINS_HU)))
        stride = min(
            math.ceil(hu.size / _MOST_VOXELS), max(1, int(_WIDEST_STEP_MM / spacing_mm[0]))
        )
        off_midline_mm = np.abs(np.arange(hu.shape[2]) - (hu.shape[2] - 1) / 2) * spacing_mm[2]
        by_trachea = off_midline_mm < _TRACHEA_WITHIN_MM
        for index in range(0, len(hu), stride):
            counted = lobes[index] > 0
            filtered = noise_filter.applied(whole := whole_hu(hu[index]))
            inner = periphery.centre(index) | (counted & by_trachea)
            counted.flat[_airways(whole, filtered, inner, spacing_mm)] = False
            histograms[third_of(index, len(hu))] += by_lobe_and_bin(
                filtered[counted], lobes[index][counted]
            )
        return cls(histograms, noise_filter)

    def figures(self, region: Region) -> dict[str, float]:
        if not (histogram := region.total(self.histograms)).any():
            return {}
        return {
            "emphysema_percent": share_percent(histogram, EMPHYSEMA),
            "perc15_hu": perc15_hu(histogram),
        }


def _airways(plane: Array, filtered: Array, inner: Array, spacing_mm: tuple[float, ...]) -> Array:
    """The flat indices of one slice's air that lies in small walled pockets.

    Only the `inner` lung is searched: a lung's tip is such a pocket too, and so is a bulla.
    """
    air = np.flatnonzero(inner & (filtered < _LUMEN_BELOW_HU))
    if not len(air):
        return air
    # The unfiltered slice, since a median filter breaks thin walls.
    count, pockets = cv2.connectedComponents((plane < _WALL_FROM_HU).view(np.uint8), connectivity=4)
    small = LabelRuns(pockets, count).counts() <= _LARGEST_AIRWAY_MM2 / np.prod(spacing_mm[1:])
    small[0] = False
    return air[small[pockets.ravel()[air]]]


@dataclass(frozen=True)
class NoiseFilter:
    """Filters a scan just enough that its noise no longer passes for emphysema.

    `noise_hu` is the scan's noise before filtering, or None if too little lung is aerated.
    `passes` counts median filters. Its fraction blends the last one in, so that a little more
    noise never makes a jump in the figures.
    """

    noise_hu: float | None
    passes: float

    @classmethod
    def of(cls, hu: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> NoiseFilter:
        """`hu` and `lungs` are cut to the lungs' box."""
        sampled = np.unique((np.arange(_SAMPLED_SLICES) + 1) * len(hu) // (_SAMPLED_SLICES + 1))
        planes, inside = [whole_hu(hu[index]) for index in sampled], lungs[sampled] > 0
        gap = max(1, round(_PAIR_MM / spacing_mm[2]))
        first = before = _noise_hu(np.stack(planes), inside, gap)
        if before is None or before <= TARGET_NOISE_HU:
            return cls(first, 0.0)
        for done, width in enumerate(_MEDIAN_WIDTHS):
            planes = [cv2.medianBlur(plane, width) for plane in planes]
            after = _noise_hu(np.stack(planes), inside, gap) or 0.0
            if after <= TARGET_NOISE_HU:
                return cls(first, done + (before - TARGET_NOISE_HU) / (before - after))
            before = after
        return cls(first, float(len(_MEDIAN_WIDTHS)))

    def applied(self, plane: Array) -> Array:
        """One slice of whole HU, filtered."""
        for done, width in enumerate(_MEDIAN_WIDTHS[: int(np.ceil(self.passes))]):
            filtered, share = cv2.medianBlur(plane, width), self.passes - done
            plane = cv2.addWeighted(filtered, share, plane, 1 - share, 0) if share < 1 else filtered
        return plane


def _noise_hu(planes: Array, lungs: Array, gap: int) -> float | None:
    """The SD in aerated lung. The larger differences are left out, since vessels cause them."""
    paired = lungs[..., gap:] & lungs[..., :-gap]
    one, other = (
        shifted[paired].astype(np.float32) for shifted in (planes[..., gap:], planes[..., :-gap])
    )
    differences = np.abs(one - other)[one + other < 2 * _AERATED_BELOW_HU]
    if len(differences) < _LEAST_PAIRS:
        return None
    smaller_half = np.sort(differences)[: len(differences) // 2]
    return float(smaller_half.mean(dtype=np.float64)) / _SMALLER_HALF_SDS
