"""Well-aerated volume (WAVE) and the histogram metrics of the radiomics paper.

A Gaussian stands for well-aerated lung in a histogram (Berta et al. 2021). One is fitted in each of
the four subdivisions. The lobes and both lungs are sums of parts of those, so the whole always lies
among its parts.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pneumoct.measure.bands import AERATION_BANDS
from pneumoct.measure.histogram import BIN_HU, CENTRES_HU, SUBDIVISIONS, lung_histograms
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, Geometry, read_only

Method = Literal["fit", "borrowed", "threshold"]

BOTH_LUNGS = "both_lungs"
REGIONS = (BOTH_LUNGS, *SUBDIVISIONS)
WAVE_RANGE_HU = (-950, -700)
PERCENTILES = (25, 50, 75, 90)
_STATISTICS = ("mean_hu", "sd_hu", "skewness", "kurtosis", *(f"p{p}_hu" for p in PERCENTILES))
# The 20 quantitative metrics of each region.
METRICS = (
    "volume_ml",
    "wave_th_percent",
    "wave_f_percent",
    "fit_centre_hu",
    *_STATISTICS,
    *(f"ill_{name}" for name in _STATISTICS),
)
_HALVES = (("upper", "lower"), ("front", "dorsal"))
FEATURE_NAMES = (
    *(f"aeration_{region}_{metric}" for region in REGIONS for metric in METRICS),
    *(f"aeration_{top}_{bottom}_ratio" for top, bottom in _HALVES),
)

# These follow the paper's authors' own program, CLEARLUNG.
FIT_FROM_HU = -950
PEAK_BELOW_HU = -700
BINS_PAST_PEAK = 6
CENTRE_BELOW_HU = -750
WIDTH_RANGE_HU = (5, 150)
_MEDIAN_BINS = 7
# CLEARLUNG stops at -950. Deep inspiration and emphysema move the peak below that.
CENTRE_ABOVE_HU = -1005
_LOW_PEAK_HEIGHT = 0.5

# A curve is part of the histogram, so it may not stand far above it.
_MAXIMUM_OVERSHOOT = 0.06
_MINIMUM_VOXELS = 200
# Emphysema beside healthy lung makes two peaks, and the kernel decides which one the fit finds. On
# the upper one, it leaves at least this share of a subdivision under `FIT_FROM_HU`.
_LOWER_PEAK_SHARE = 0.1
# On the lower one, its centre is this low, and it leaves nearly as much again just above it.
_LOW_CENTRE_HU, _NEXT_PEAK_WITHIN_HU, _NEXT_PEAK_RATIO = -940, 125, 0.75


@dataclass(frozen=True, eq=False)
class RegionAeration:
    """A histogram, its well-aerated part, and how that was found: fit, borrowed or threshold.

    There is no `method`, and no such part, if the region is empty or WAVE.f is withheld.
    `counts` is the histogram that was fitted, which for a noisy scan is filtered. WAVE.th and the
    statistics of the whole histogram are of `unfiltered`.
    """

    volume_ml: float
    unfiltered: Array = field(repr=False)
    counts: Array = field(repr=False)
    aerated: Array = field(repr=False)
    method: Method | None
    peak: Gaussian | None

    def __post_init__(self) -> None:
        for name in ("unfiltered", "counts", "aerated"):
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @property
    def ill(self) -> Array:
        return (self.counts - self.aerated).clip(0) * bool(self.method)

    @property
    def wave_th_percent(self) -> float | None:
        return _percent(self.unfiltered[_within(*WAVE_RANGE_HU)], self.unfiltered)

    @property
    def wave_f_percent(self) -> float | None:
        return _percent(self.aerated, self.counts) if self.method else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "volume_ml": self.volume_ml,
            "wave_th_percent": self.wave_th_percent,
            "wave_f_percent": self.wave_f_percent,
            "fit_centre_hu": self.peak and self.peak.centre_hu,
            "fit_width_hu": self.peak and self.peak.width_hu,
            **_statistics(self.unfiltered),
            **{f"ill_{name}": value for name, value in _statistics(self.ill).items()},
            **{
                f"{name}_percent": _percent(
                    self.unfiltered[band.holds(CENTRES_HU)], self.unfiltered
                )
                for name, band in AERATION_BANDS.items()
            },
        }


def _percent(part: Array, whole: Array) -> float | None:
    return min(100.0, float(100 * part.sum() / whole.sum())) if whole.any() else None


@dataclass(frozen=True)
class Aeration:
    regions: dict[str, RegionAeration]
    lobes: dict[str, RegionAeration]

    @property
    def ratios(self) -> dict[str, float | None]:
        """Well-aerated millilitres by WAVE.th in one half of the lungs, over those in the other."""

        def aerated_ml(half: str) -> float:
            parts = (self.regions[name] for name in SUBDIVISIONS if half in name)
            return sum((part.wave_th_percent or 0) * part.volume_ml for part in parts)

        return {
            f"{top}_{bottom}_ratio": aerated_ml(top) / below
            if (below := aerated_ml(bottom))
            else None
            for top, bottom in _HALVES
        }

    def to_dict(self) -> dict[str, Any]:
        return {name: region.to_dict() for name, region in self.regions.items()} | self.ratios

    def to_features(self) -> dict[str, float | None]:
        """The paper's 102 quantitative metrics, named for a table's columns."""
        by_region = {name: region.to_dict() for name, region in self.regions.items()}
        values = [by_region[region][metric] for region in REGIONS for metric in METRICS]
        return dict(zip(FEATURE_NAMES, (*values, *self.ratios.values()), strict=True))


def measure_aeration(hu: Array, lungs: Array, lobes: Array, geometry: Geometry) -> Aeration:
    histograms = lung_histograms(hu, lungs, lobes, geometry.spacing_mm)
    counts, voxels, floor_bins = histograms.denoised, histograms.voxels, histograms.floor_bins
    # Shares come from the 3 mm grid, and the total from the scan's own, so that volumes agree.
    volumes_ml = voxels * np.count_nonzero(lungs) * geometry.voxel_ml / max(voxels.sum(), 1)
    by_part = counts.sum(axis=1)
    methods, peaks = zip(*_healthy_peaks(by_part, floor_bins), strict=True)
    if all(peaks):
        curves = [peak.curve(part, floor_bins) for peak, part in zip(peaks, by_part, strict=True)]
        # Each voxel of a subdivision has the same part in its curve as the others of its density.
        shares = np.divide(curves, by_part, out=np.zeros_like(by_part), where=by_part > 0)
        # A borrowed curve was not checked against the histogram, and may stand far above it.
        np.minimum(shares, 1, out=shares, where=np.equal(methods, "borrowed")[:, None])
        aerated = counts * shares[:, None]
    else:
        counts = histograms.counts
        aerated = counts * _within(*WAVE_RANGE_HU)
    withheld = any(map(_has_two_peaks, counts.sum(axis=1), aerated.sum(axis=1), peaks))

    def measured(parts: slice, lobes: slice) -> RegionAeration:
        weights = counts[parts, lobes].sum(axis=(1, 2))
        by_method = Counter[Method]()
        for method, weight in zip(methods[parts], weights, strict=True):
            by_method[method] += weight
        unfiltered, fitted, healthy = (
            each[parts, lobes].sum(axis=(0, 1)) for each in (histograms.counts, counts, aerated)
        )
        volume_ml = float(volumes_ml[parts, lobes].sum())
        if withheld or not weights.any():
            return RegionAeration(volume_ml, unfiltered, fitted, 0 * fitted, None, None)
        commonest, peak = by_method.most_common(1)[0][0], _mean_peak(peaks[parts], weights)
        return RegionAeration(volume_ml, unfiltered, fitted, healthy, commonest, peak)

    every = np.s_[:]
    regions = {name: measured(np.s_[n : n + 1], every) for n, name in enumerate(SUBDIVISIONS)}
    return Aeration(
        {BOTH_LUNGS: measured(every, every), **regions},
        {lobe.key: measured(every, np.s_[lobe - 1 : lobe]) for lobe in Lobe},
    )


def _healthy_peaks(by_part: Array, floor_bins: int) -> Iterator[tuple[Method, Gaussian | None]]:
    """For each subdivision's histogram. Either all have a peak, or none."""
    fits = [fit_healthy_peak(counts, floor_bins) for counts in by_part]
    lender = _mean_peak(fits, by_part.sum(axis=1))
    lender = lender or fit_healthy_peak(by_part.sum(axis=0), floor_bins)
    for counts, fit in zip(by_part, fits, strict=True):
        if fit:
            yield "fit", fit
        elif lender:
            yield "borrowed", borrow_peak(counts, floor_bins, lender)
        else:
            yield "threshold", None


def _has_two_peaks(counts: Array, aerated: Array, peak: Gaussian | None) -> bool:
    ill, centre_hu = (counts - aerated).clip(0), peak.centre_hu if peak else np.inf
    lower = ill[_within(-np.inf, min(centre_hu, FIT_FROM_HU))].sum()
    higher = ill[_within(centre_hu, centre_hu + _NEXT_PEAK_WITHIN_HU)].sum()
    return counts.sum() >= _MINIMUM_VOXELS and (
        lower > _LOWER_PEAK_SHARE * counts.sum()
        or (centre_hu < _LOW_CENTRE_HU and higher > _NEXT_PEAK_RATIO * aerated.sum())
    )


def _mean_peak(peaks: Sequence[Gaussian | None], weights: Array) -> Gaussian | None:
    weighted = [
        (peak, weight) for peak, weight in zip(peaks, weights, strict=True) if peak and weight
    ]
    if not weighted:
        return None
    shapes = [astuple(peak) for peak, _ in weighted]
    return Gaussian(*np.average(shapes, axis=0, weights=[w for _, w in weighted]).tolist())


def _within(low_hu: float, high_hu: float) -> Array:
    return (low_hu <= CENTRES_HU) & (high_hu > CENTRES_HU)


def _statistics(counts: Array) -> dict[str, float | None]:
    """Kurtosis is not excess: a Gaussian has 3, as in the radiomics features."""
    if counts.sum() < 1:
        return dict.fromkeys(_STATISTICS)
    mean = np.average(CENTRES_HU, weights=counts)
    variance, third, fourth = (
        np.average((CENTRES_HU - mean) ** n, weights=counts) for n in (2, 3, 4)
    )
    shape = (third / variance**1.5, fourth / variance**2) if variance > 1e-9 else (0.0, 0.0)
    edges = np.r_[CENTRES_HU[0] - BIN_HU / 2, CENTRES_HU + BIN_HU / 2]
    percentiles = np.interp(PERCENTILES, np.r_[0, 100 * counts.cumsum() / counts.sum()], edges)
    values = (mean, np.sqrt(variance), *shape, *percentiles)
    return {name: float(value) for name, value in zip(_STATISTICS, values, strict=True)}


@dataclass(frozen=True)
class Gaussian:
    height: float
    centre_hu: float
    width_hu: float

    def at(self, hu: Array) -> Array:
        return self.height * np.exp(-0.5 * ((hu - self.centre_hu) / self.width_hu) ** 2)

    def curve(self, counts: Array, floor_bins: int) -> Array:
        """The curve over the bins. Its tail lies where the scan's clipping has piled it up."""
        curve = self.at(CENTRES_HU)
        if (piled := counts[:floor_bins].sum()) > 0:
            edge = (CENTRES_HU[floor_bins] - BIN_HU / 2 - self.centre_hu) / self.width_hu
            share_below = math.erfc(-edge / math.sqrt(2)) / 2
            tail = self.height * self.width_hu * np.sqrt(2 * np.pi) / BIN_HU * share_below
            curve[:floor_bins] = counts[:floor_bins] * min(1.0, tail / piled)
        return curve


def fit_healthy_peak(counts: Array, floor_bins: int) -> Gaussian | None:
    """The Gaussian on the first peak, or None if there is no peak of healthy lung."""
    found = _first_peak(counts, floor_bins)
    if found is None or counts.sum() < _MINIMUM_VOXELS:
        return None
    foot, peak = found
    # A peak near or under -950 needs points on its left flank too, but none from the spike.
    start = min(int(np.searchsorted(CENTRES_HU, FIT_FROM_HU)), peak - BINS_PAST_PEAK)
    window = slice(max(start, foot), peak + BINS_PAST_PEAK + 1)
    fitted = _least_squares(CENTRES_HU[window], counts[window], CENTRES_HU[peak])
    if (
        fitted is None
        or not CENTRE_ABOVE_HU <= fitted.centre_hu <= CENTRE_BELOW_HU
        or not WIDTH_RANGE_HU[0] <= fitted.width_hu <= WIDTH_RANGE_HU[1]
    ):
        return None
    overshoot = np.clip(fitted.curve(counts, floor_bins) - _smoothed(counts), 0, None)[floor_bins:]
    return fitted if overshoot.sum() <= _MAXIMUM_OVERSHOOT * counts.sum() else None


def borrow_peak(counts: Array, floor_bins: int, lender: Gaussian) -> Gaussian:
    """The lender's centre and width, as tall as fits under this histogram's left flank."""
    unit = replace(lender, height=1.0)
    # Disease adds to the right of the peak, so the left flank is the cleanest part.
    from_centre = (CENTRES_HU - unit.centre_hu) / unit.width_hu
    flank = (from_centre > -2) & (from_centre < 0)
    flank[:floor_bins] = False
    flank[floor_bins : floor_bins + 3] |= flank.sum() < 3
    shape = unit.at(CENTRES_HU[flank])
    return replace(unit, height=float(counts[flank].sum() / shape.sum()))


def _smoothed(counts: Array) -> Array:
    return _neighbourhoods(counts, 3).mean(axis=1)


def _neighbourhoods(counts: Array, width: int) -> Array:
    return sliding_window_view(np.pad(counts, width // 2, mode="edge"), width)


def _first_peak(counts: Array, start: int) -> tuple[int, int] | None:
    """Where the first peak's rise begins, and its top. It must stand clear of the noise."""
    level = np.sort(_neighbourhoods(counts[start:], _MEDIAN_BINS))[:, _MEDIAN_BINS // 2]
    highest = np.maximum.accumulate(level)
    fallen = np.flatnonzero(level < highest - _noise(highest))
    if not len(fallen):
        return None
    # The median flattens the top; its middle is the peak.
    top = int(np.median(np.flatnonzero(level[: fallen[0]] == highest[fallen[0]])))
    if CENTRES_HU[start + top] > PEAK_BELOW_HU:
        return None
    if CENTRES_HU[start + top] >= FIT_FROM_HU or level[top] >= _LOW_PEAK_HEIGHT * level.max():
        return start, start + top
    # A small peak under -950 is a bulla or airway, not the lung. Go on from the dip after it.
    lowest = np.minimum.accumulate(level[top:])
    risen = np.flatnonzero(level[top:] > lowest + _noise(lowest))
    return (
        _first_peak(counts, start + top + int(lowest[: risen[0]].argmin())) if len(risen) else None
    )


def _noise(counts: Array) -> Array:
    return 0.015 * counts + 2 * np.sqrt(counts)


def _least_squares(hu: Array, counts: Array, peak_hu: float) -> Gaussian | None:
    """Gauss-Newton on the coefficients of the parabola that is the curve's logarithm.

    SciPy's solver gives the same to 1e-5 HU, but importing it would add 0.3 s to every scan.
    """
    if np.count_nonzero(counts) < 4:
        return None
    basis = np.vander(hu - peak_hu, 3)
    scaled = counts / counts.max()
    start = np.log(np.maximum(scaled, 1e-9))
    terms = np.linalg.lstsq(basis * scaled[:, None], start * scaled, rcond=None)[0]
    for _ in range(12):
        curve = np.exp(np.minimum(basis @ terms, 5))
        terms += (step := np.linalg.lstsq(basis * curve[:, None], scaled - curve, rcond=None)[0])
        if np.abs(basis @ step).max() < 1e-9:
            break
    square, linear, constant = terms
    if not square < -1e-7 or abs(offset := -linear / (2 * square)) > 200:
        return None
    height = counts.max() * np.exp(min(constant + linear * offset / 2, 5))
    return Gaussian(float(height), float(peak_hu + offset), float(np.sqrt(-0.5 / square)))
