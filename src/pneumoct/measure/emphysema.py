"""The filtered emphysema and Perc15: the low end of the histogram, without noise and airways."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from pneumoct.measure.bands import ATTENUATION_BANDS
from pneumoct.measure.density import BINS_HU, by_lobe_and_bin, perc15_hu, share_percent, whole_hu
from pneumoct.measure.distribution import Periphery
from pneumoct.measure.noise import NoiseFilter, sampled_slices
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


def _median(plane: Array, noise_hu: float, *, width: int) -> Array:
    return cv2.medianBlur(plane, width)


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
        sampled = sampled_slices(len(hu))
        medians = [partial(_median, width=width) for width in _MEDIAN_WIDTHS]
        noise_filter = NoiseFilter.of(
            list(whole_hu(hu[sampled])), lobes[sampled], spacing_mm[2], medians, TARGET_NOISE_HU
        )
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
