"""Well-aerated volume (WAVE) and the histogram metrics of the radiomics paper."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from pneumoct.measure.gaussian import Gaussian, borrow_peak, fit_healthy_peak
from pneumoct.measure.histogram import BIN_HU, CENTRES_HU, SUBDIVISIONS, lung_histograms
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array, Geometry, read_only

Method = Literal["fit", "borrowed", "threshold"]

BOTH_LUNGS = "both_lungs"
REGIONS = (BOTH_LUNGS, *SUBDIVISIONS)
WAVE_RANGE_HU = (-950, -700)
# The bands of quantitative CT in acute lung injury.
BANDS_HU = {
    "over_inflated": (-1000, -900),
    "normally_aerated": (-900, -500),
    "poorly_aerated": (-500, -100),
    "non_aerated": (-100, 100),
}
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


@dataclass(frozen=True, eq=False)
class RegionAeration:
    """A histogram, its well-aerated part, and how that was found: fit, borrowed or threshold."""

    volume_ml: float
    counts: Array = field(repr=False)
    aerated: Array = field(repr=False)
    method: Method | None
    peak: Gaussian | None

    def __post_init__(self) -> None:
        for name in ("counts", "aerated"):
            object.__setattr__(self, name, read_only(getattr(self, name)))

    @property
    def ill(self) -> Array:
        return np.clip(self.counts - self.aerated, 0, None)

    @property
    def wave_th_percent(self) -> float | None:
        return self._percent(self.counts[_within(*WAVE_RANGE_HU)])

    @property
    def wave_f_percent(self) -> float | None:
        return self._percent(self.aerated)

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "volume_ml": self.volume_ml,
            "wave_th_percent": self.wave_th_percent,
            "wave_f_percent": self.wave_f_percent,
            "fit_centre_hu": self.peak and self.peak.centre_hu,
            "fit_width_hu": self.peak and self.peak.width_hu,
            **_statistics(self.counts),
            **{f"ill_{name}": value for name, value in _statistics(self.ill).items()},
            **{
                f"{b}_percent": self._percent(self.counts[_within(*hu)])
                for b, hu in BANDS_HU.items()
            },
        }

    def _percent(self, part: Array) -> float | None:
        total = self.counts.sum()
        return min(100.0, float(100 * part.sum() / total)) if total else None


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
    histograms = lung_histograms(hu, lungs, lobes, geometry.spacing_mm[0])
    counts, floor_bins = histograms.counts, histograms.floor_bins
    # Shares come from the 3 mm grid, and the total from the scan's own, so that volumes agree.
    voxels = histograms.voxels
    volumes_ml = voxels * np.count_nonzero(lungs) * geometry.voxel_ml / max(voxels.sum(), 1)
    regions = {BOTH_LUNGS: (volumes_ml.sum(), counts.sum(axis=(0, 1)))}
    regions |= dict(
        zip(SUBDIVISIONS, zip(volumes_ml.sum(axis=1), counts.sum(axis=1), strict=True), strict=True)
    )
    by_lobe = {
        lobe.key: (volumes_ml[:, lobe - 1].sum(), counts[:, lobe - 1].sum(axis=0)) for lobe in Lobe
    }
    fits = {
        name: fit_healthy_peak(histogram, floor_bins)
        for name, (_, histogram) in (regions | by_lobe).items()
    }
    lenders = [(fit, regions[name][0]) for name in SUBDIVISIONS if (fit := fits[name])]
    lenders = lenders or [(fit, 1.0) for fit in (fits[BOTH_LUNGS],) if fit]

    def measured(name: str, volume_ml: float, histogram: Array) -> RegionAeration:
        if not histogram.any():
            return RegionAeration(float(volume_ml), histogram, histogram, None, None)
        if not fits[name] and not lenders:
            return RegionAeration(
                float(volume_ml), histogram, histogram * _within(*WAVE_RANGE_HU), "threshold", None
            )
        peak = fits[name] or borrow_peak(histogram, floor_bins, lenders)
        method: Method = "fit" if fits[name] else "borrowed"
        return RegionAeration(
            float(volume_ml), histogram, peak.curve(histogram, floor_bins), method, peak
        )

    return Aeration(
        *({n: measured(n, *part) for n, part in group.items()} for group in (regions, by_lobe))
    )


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
