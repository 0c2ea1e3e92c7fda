"""The distribution of a model's training data, outside which the model abstains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.io.dicom.protocol import is_sharp
from pneumoct.models.document import Document
from pneumoct.notes import Code
from pneumoct.volume.geometry import Array

_NORMAL_IQR = 1.349
_QUARTILES = (25, 50, 75)


class Scaling(Document):
    """Distance from the median in robust standard deviations, with the far tails compressed.

    Radiomics features span many orders of magnitude, and one outlier would flatten a z-score.
    """

    median: list[float]
    spread: list[float]

    @classmethod
    def fit(cls, values: Array) -> Scaling:
        filled = np.where(np.isnan(values).all(axis=0), 0, values)
        quartiles, gaps = np.percentile(filled, _QUARTILES, axis=0), np.isnan(filled).any(axis=0)
        # This is a hundred times slower, so it is kept to the columns that need it.
        if gaps.any():
            quartiles[:, gaps] = np.nanpercentile(filled[:, gaps], _QUARTILES, axis=0)
        low, median, high = quartiles
        spread = np.where(high > low, (high - low) / _NORMAL_IQR, np.nanstd(filled, axis=0))
        # A constant's "spread" is rounding error.
        spread = np.where(spread > 1e-12 * np.abs(median), spread, 1.0)
        return cls.model_construct(median=median.tolist(), spread=spread.tolist())

    def __call__(self, values: Array) -> Array:
        """A missing value becomes the median."""
        return np.nan_to_num(2 * np.arcsinh((values - self.median) / self.spread / 2))


# A trait or a missing value in fewer training cases than this has not been learned.
FAMILIAR_SHARE = 0.05
AGE_MARGIN_YEARS = 5
# How far past the training cases an input may lie, as a multiple of their own reach.
DISTANCE_MARGIN = 1.5

_TRAITS = {
    Code.CONTRAST: "contrast",
    Code.THICK_SLICES: "slices over 3 mm",
    Code.CHILD: "a child's chest",
    Code.ONE_LUNG: "one lung",
    Code.LUNGS_INCOMPLETE: "lungs cut off",
    Code.SEGMENTATION_IMPLAUSIBLE: "an implausible lung mask",
    Code.INTENSITY_STATED: "rebuilt HU",
    Code.LOSSY_COMPRESSION: "lossy compression",
}
_KERNELS = ("a soft kernel", "a sharp kernel")
# On the compressed scale this is six robust standard deviations.
_LEAST_FEATURE_REACH = 3.6

Traits = frozenset[str]
CHILD = _TRAITS[Code.CHILD]
PICTURE_TRAITS = frozenset({_TRAITS[Code.INTENSITY_STATED]})


def protocol_traits(codes: Iterable[str], kernel: str | None) -> Traits:
    """What sets a scan's protocol apart, from its note codes and its kernel's name."""
    noted = set(codes)
    traits = {trait for code, trait in _TRAITS.items() if code in noted}
    return frozenset(traits | ({_KERNELS[is_sharp(kernel)]} if kernel else set()))


@dataclass(frozen=True)
class TrainingDistribution:
    """`traits` is None if the training table said nothing about its scans' protocol."""

    typical_distance: float
    feature_reach: list[float]
    often_missing: list[bool]
    ages_years: list[float] | None
    traits: list[str] | None

    @classmethod
    def of(
        cls, values: Array, scaled: Array, ages: Array, traits: Sequence[Traits | None]
    ) -> TrainingDistribution:
        known = [of_scan for of_scan in traits if of_scan is not None]
        counts = Counter(trait for of_scan in known for trait in of_scan)
        common = sorted(trait for trait, n in counts.items() if n >= FAMILIAR_SHARE * len(known))
        if not set(_KERNELS) & set(counts):
            common += _KERNELS
        return cls(
            float(np.percentile(_distances(scaled), 99)),
            np.maximum(DISTANCE_MARGIN * np.abs(scaled).max(axis=0), _LEAST_FEATURE_REACH)
            .round(3)
            .tolist(),
            (np.isnan(values).mean(axis=0) >= FAMILIAR_SHARE).tolist(),
            None if np.isnan(ages).all() else [float(np.nanmin(ages)), float(np.nanmax(ages))],
            common if known else None,
        )

    def out_of_distribution(
        self, used: dict[int, str], values: Array, scaled: Array, age: float, traits: Traits | None
    ) -> list[str]:
        """The reasons why one case is. `used` names the features that are read, by position."""
        found = self.unfamiliar_patient(age, traits)
        if lacking := [
            name for i, name in used.items() if np.isnan(values[i]) and not self.often_missing[i]
        ]:
            found.append(f"it needs {', '.join(lacking[:3])}")
        if extreme := [name for i, name in used.items() if abs(scaled[i]) > self.feature_reach[i]]:
            found.append(f"{', '.join(extreme[:3])} is far outside the training range")
        elif self.is_far(scaled[None])[0]:
            found.append("the features as a whole are far from those of the training cases")
        return found

    def unfamiliar_patient(self, age: float, traits: Traits | None) -> list[str]:
        """The reasons that lie in the age and the protocol."""
        found = []
        if self.traits is not None and (unseen := sorted((traits or set()) - set(self.traits))):
            found.append(f"the scan has {' and '.join(unseen)}, unlike the training scans")
        if self.ages_years:
            youngest, oldest = self.ages_years
            if age < youngest - AGE_MARGIN_YEARS or age > oldest + AGE_MARGIN_YEARS:
                found.append(f"the training patients were {youngest:.0f} to {oldest:.0f} years old")
        return found

    def is_far(self, scaled: Array) -> Array:
        return _distances(scaled) > DISTANCE_MARGIN * self.typical_distance


def _distances(scaled: Array) -> Array:
    return np.sqrt((scaled**2).mean(axis=1))
