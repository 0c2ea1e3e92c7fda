"""What the lungs are made of: their mass, gas and tissue, and the low end of their histogram."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from pneumoct.measure.distribution import Periphery
from pneumoct.measure.severity import LabelRuns, Opacity, Percent
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU

# The usual threshold of emphysema in inspiration (Gevenois et al. 1995).
EMPHYSEMA_BELOW_HU = -950
LOW_PERCENTILE = 15
# An airway is air that a wall parts from the lung around it. Emphysema has no walls.
_LUMEN_BELOW_HU, _WALL_FROM_HU = -900, -700
# A wide trachea has this cross-section.
_LARGEST_AIRWAY_MM2 = 600.0
# Some lung masks include the trachea, which lies this near the middle of the lungs.
_TRACHEA_WITHIN_MM = 25.0

# Of a larger scan the histograms take evenly spaced slices, no farther apart than this.
_MOST_VOXELS, _WIDEST_STEP_MM = 5_000_000, 6.0
_LOWEST_HU, _BINS = -1536, 2048
_LABELS = len(Lobe) + 1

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


@dataclass(frozen=True, kw_only=True)
class Density:
    """Gas and tissue add up to a region's volume. `emphysema_percent` is the share below -950 HU,
    and `perc15_hu` the density at or below which 15% lies, both without noise and airways."""

    mass_g: float | None = None
    gas_ml: float | None = None
    tissue_ml: float | None = None
    emphysema_percent: Percent | None = None
    perc15_hu: float | None = None


@dataclass(frozen=True)
class LungFigures(Density, Opacity):
    """One lung or both."""


@dataclass(frozen=True, eq=False)
class DensityCounts:
    """By lobe label: a histogram in bins of 1 HU, and the grams by which the voxels that are
    denser than water outweigh it."""

    histograms: Array
    excess_g: Array
    noise_filter: NoiseFilter

    @classmethod
    def of(cls, hu: Array, lobes: Array, periphery: Periphery, geometry: Geometry) -> DensityCounts:
        """The arrays are cut to the lungs' box."""
        spacing_mm = geometry.spacing_mm
        noise_filter = NoiseFilter.of(hu, lobes, spacing_mm)
        histograms, excess_hu = np.zeros(_LABELS * _BINS), np.zeros(_LABELS)
        stride = min(
            math.ceil(hu.size / _MOST_VOXELS), max(1, int(_WIDEST_STEP_MM / spacing_mm[0]))
        )
        off_midline_mm = np.abs(np.arange(hu.shape[2]) - (hu.shape[2] - 1) / 2) * spacing_mm[2]
        by_trachea = off_midline_mm < _TRACHEA_WITHIN_MM
        for index, (plane, labels) in enumerate(zip(hu, lobes, strict=True)):
            counted = labels > 0
            dense = counted & (plane > 0)
            excess_hu += np.bincount(labels[dense], plane[dense], _LABELS)
            if index % stride:
                continue
            filtered = noise_filter.applied(whole := whole_hu(plane))
            inner = periphery.centre(index) | (counted & by_trachea)
            counted.flat[_airways(whole, filtered, inner, spacing_mm)] = False
            cells = filtered[counted].clip(_LOWEST_HU, _LOWEST_HU + _BINS - 1) - _LOWEST_HU
            cells += labels[counted] * np.int16(_BINS)
            histograms += np.bincount(cells, minlength=len(histograms))
        excess_g = excess_hu / -AIR_HU * geometry.voxel_ml
        return cls(histograms.reshape(_LABELS, _BINS), excess_g, noise_filter)

    def density(self, region: Opacity, lobes: Iterable[Lobe]) -> Density:
        """Of a region that is made of these lobes."""
        labels = list(lobes)
        if region.mean_hu is None:
            return Density(mass_g=0.0, gas_ml=0.0, tissue_ml=0.0)
        # Air weighs nothing and water, at 0 HU, one gram a millilitre.
        mass_g = region.volume_ml * max(region.mean_hu - AIR_HU, 0) / -AIR_HU
        # A voxel that is denser than water is still only one voxel of tissue.
        tissue_ml = float(np.clip(mass_g - self.excess_g[labels].sum(), 0, region.volume_ml))
        make_up = Density(mass_g=mass_g, gas_ml=region.volume_ml - tissue_ml, tissue_ml=tissue_ml)
        if not (histogram := self.histograms[labels].sum(axis=0)).any():
            return make_up
        at_or_below = 100 * histogram.cumsum() / histogram.sum()
        return replace(
            make_up,
            emphysema_percent=float(at_or_below[EMPHYSEMA_BELOW_HU - 1 - _LOWEST_HU]),
            perc15_hu=float(np.searchsorted(at_or_below, LOW_PERCENTILE) + _LOWEST_HU),
        )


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


def whole_hu(plane: Array) -> Array:
    """A slice as int16, rounded down so that what was below a threshold stays below it."""
    if plane.dtype == np.int16:
        return np.ascontiguousarray(plane)
    return np.floor(plane.clip(-(2**15), 2**15 - 1)).astype(np.int16)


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
