"""Densitometry: plain counts of the scan's own voxels, and the lungs' mass, gas and tissue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from pydantic import ConfigDict

from pneumoct.measure.bands import (
    AERATION_BANDS,
    ATTENUATION_BANDS,
    HIGHEST_HU,
    LOWEST_HU,
    Band,
)
from pneumoct.measure.regions import BOTH, CELLS, LOBE_LABELS, Region, third_of
from pneumoct.measure.severity import Opacity, OpacityCounts, Percent
from pneumoct.models.document import Document
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import AIR_HU

LOW_PERCENTILE = 15
# Perc15 is adjusted to lungs of this volume, which is near an adult's at full inspiration on CT.
REFERENCE_LUNGS_ML = 5000.0
BINS_HU = np.arange(LOWEST_HU, HIGHEST_HU + 1)


class Density(Document):
    """Plain counts of a region's voxels, with no filter. Each band of the user's adds NAME_percent,
    NAME_ml and NAME_g. `perc15_adjusted_hu` is the Perc15 that lungs of the same mass would have at
    5 litres, or null if part of the lungs is lacking."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None]

    laa_950_percent: Percent | None
    laa_910_percent: Percent | None
    laa_856_percent: Percent | None
    haa_percent: Percent | None
    perc15_unfiltered_hu: float | None
    perc15_adjusted_hu: float | None
    over_inflated_percent: Percent | None
    over_inflated_ml: float
    over_inflated_g: float
    normally_aerated_percent: Percent | None
    normally_aerated_ml: float
    normally_aerated_g: float
    poorly_aerated_percent: Percent | None
    poorly_aerated_ml: float
    poorly_aerated_g: float
    non_aerated_percent: Percent | None
    non_aerated_ml: float
    non_aerated_g: float

    def __getitem__(self, key: str) -> float | None:
        return dict(self)[key]


@dataclass(frozen=True, kw_only=True)
class MakeUp:
    """Gas and tissue add up to a region's volume. `emphysema_percent` is the share below -950 HU,
    and `perc15_hu` the density at or below which 15% lies, both after noise and airways are
    filtered out. The unfiltered figures are in `density`. `rim_corrected_mass_g` gives the clear
    lung at the surface the density of that within, and so depends less on kernel and slices."""

    mass_g: float | None = None
    rim_corrected_mass_g: float | None = None
    gas_ml: float | None = None
    tissue_ml: float | None = None
    emphysema_percent: Percent | None = None
    perc15_hu: float | None = None
    density: Density | None = None


@dataclass(frozen=True)
class LungFigures(MakeUp, Opacity):
    """One lung, both, or a third of their height."""


@dataclass(frozen=True, eq=False)
class DensityCounts:
    """By `CELLS` and `BINS_HU`: the number of voxels, and the sum of their HU."""

    voxels: Array
    hu_sums: Array
    voxel_ml: float

    @classmethod
    def of(cls, hu: Array, lobes: Array, voxel_ml: float) -> DensityCounts:
        """The arrays are cut to the lungs' box."""
        voxels, fractions = np.zeros((2, *CELLS, len(BINS_HU)))
        for index, (plane, labels) in enumerate(zip(hu, lobes, strict=True)):
            third, inside = third_of(index, len(hu)), labels > 0
            values, lobe_of = plane[inside], labels[inside]
            voxels[third] += by_lobe_and_bin(whole := whole_hu(values), lobe_of)
            if hu.dtype.kind == "f":
                fractions[third] += by_lobe_and_bin(whole, lobe_of, values - whole)
        return cls(voxels, voxels * BINS_HU + fractions, voxel_ml)

    def make_up(self, region: Region, opacities: OpacityCounts) -> dict[str, float]:
        """Air weighs nothing and water, at 0 HU, one gram a millilitre."""
        opacity = opacities.opacity(region)
        volume_ml, mean_hu = opacity.volume_ml, opacity.mean_hu or 0
        # A voxel that is denser than water holds no gas, and is still only one voxel of tissue.
        gas_hu = region.total(self.hu_sums)[BINS_HU < 0].sum()
        gas_ml = min(abs(float(gas_hu / AIR_HU)) * self.voxel_ml, volume_ml)
        mass_g = volume_ml * max(1 - mean_hu / AIR_HU, 0)
        return {
            "mass_g": mass_g,
            "rim_corrected_mass_g": max(0.0, mass_g - opacities.rim_excess_g(region)),
            "gas_ml": gas_ml,
            "tissue_ml": volume_ml - gas_ml,
        }

    def density(self, region: Region, bands: Mapping[str, Band], *, whole: bool) -> Density:
        """`bands` are the user's. `whole` tells whether all of the lungs was counted."""
        voxels = region.total(self.voxels)
        grams = (voxels - region.total(self.hu_sums) / AIR_HU) * self.voxel_ml
        present = voxels.any()
        figures: dict[str, float | None] = {}
        for name, band in {**ATTENUATION_BANDS, **AERATION_BANDS, **bands}.items():
            figures[f"{name}_percent"] = share_percent(voxels, band) if present else None
            if name not in ATTENUATION_BANDS:
                within = band.holds(BINS_HU)
                figures[f"{name}_ml"] = float(voxels[within].sum()) * self.voxel_ml
                figures[f"{name}_g"] = max(0.0, float(grams[within].sum()))
        low_hu = adjusted_hu = perc15_hu(voxels) if present else None
        if low_hu is not None:
            # The sponge model: a deeper breath spreads the same mass over more volume.
            inflation = float(BOTH.total(self.voxels).sum()) * self.voxel_ml / REFERENCE_LUNGS_ML
            adjusted_hu = AIR_HU + (low_hu - AIR_HU) * inflation if whole else None
        figures |= {"perc15_unfiltered_hu": low_hu, "perc15_adjusted_hu": adjusted_hu}
        return Density.model_validate(figures)


def by_lobe_and_bin(values: Array, lobes: Array, weights: Array | None = None) -> Array:
    """The histogram of some whole HU under each lobe label."""
    cells = lobes * np.intp(len(BINS_HU))
    cells += values.clip(LOWEST_HU, HIGHEST_HU) - np.int16(LOWEST_HU)
    return np.bincount(cells, weights, LOBE_LABELS * len(BINS_HU)).reshape(LOBE_LABELS, -1)


def share_percent(histogram: Array, band: Band) -> float:
    return float(100 * histogram[band.holds(BINS_HU)].sum() / histogram.sum())


def perc15_hu(histogram: Array) -> float:
    """The lowest whole HU at or below which 15% of the voxels lie."""
    at_or_below = 100 * histogram.cumsum()
    return float(BINS_HU[np.searchsorted(at_or_below, LOW_PERCENTILE * histogram.sum())])


def whole_hu(values: Array) -> Array:
    """As int16, rounded down so that what was below a threshold stays below it."""
    if values.dtype == np.int16:
        return np.ascontiguousarray(values)
    return np.floor(values.clip(-(2**15), 2**15 - 1)).astype(np.int16)
