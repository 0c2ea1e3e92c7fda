"""Confidence intervals that resample patients, since scans of one patient are not independent."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, stdtrit

from pneumoct.models.figures import Estimate
from pneumoct.volume.geometry import Array

RESAMPLES = 2000
# The share of results that lie beyond each end of a 95% interval.
TAIL = 0.025
Z_95 = 1.96
_CELLS_AT_ONCE = 100_000


def resampled(
    patients: Sequence[str] | Array, figures: Callable[[Array], dict[str, Array]]
) -> dict[str, Array]:
    """Each figure's value, and then its value in each bootstrap resample of the patients.

    `figures` is given a row for each resample, which says how many times each case is in it.
    """
    names, patient = np.unique(patients, return_inverse=True)
    times = _times_drawn(len(names))
    blocks = np.array_split(times, min(len(times), len(times) * len(patient) // _CELLS_AT_ONCE + 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        found = [figures(block[:, patient].astype(float)) for block in blocks]
    return {name: np.concatenate([block[name] for block in found]) for name in found[0]}


@lru_cache(maxsize=4)
def _times_drawn(patients: int) -> Array:
    """Each patient once, and then as often as each resample has them. Many models share these."""
    rng = np.random.default_rng(0)
    times = np.ones((1 + RESAMPLES * (patients > 1), patients), np.uint8)
    for resample in times[1:]:
        resample[:] = np.bincount(rng.integers(patients, size=patients), minlength=patients)
    return times


def estimate(values: Array, tail: float = TAIL) -> Estimate:
    """A figure of `resampled` as a percentile interval; None for whatever cannot be computed."""
    value, defined = values[0], values[1:][np.isfinite(values[1:])]
    if not np.isfinite(value) or not len(defined):
        return Estimate(value=value if np.isfinite(value) else None, low=None, high=None)
    low, high = np.quantile(defined, (tail, 1 - tail))
    return Estimate(value=value, low=low, high=high)


def expanded_tail(patients: float) -> float:
    """Percentile intervals are too narrow in small samples. This tail mends it (Hesterberg)."""
    if patients < 2:
        return 0.0
    return float(ndtr(np.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, TAIL)))


def effective_patients(patients: Array) -> float:
    """Fewer than there are if some have many more scans than others (Kish)."""
    scans = np.unique(patients, return_counts=True)[1]
    return float(scans.sum() ** 2 / (scans**2).sum()) if len(scans) else 0.0


def mean_estimate(values: Sequence[float], patients: Sequence[str]) -> Estimate:
    found = resampled(patients, lambda weights: {"mean": weights @ values / weights.sum(axis=1)})
    return estimate(found["mean"])


def wilson(share: float, patients: int) -> Estimate:
    centre = patients * share + Z_95**2 / 2
    reach = Z_95 * np.sqrt(patients * share * (1 - share) + Z_95**2 / 4)
    low, high = np.array([centre - reach, centre + reach]) / (patients + Z_95**2)
    return Estimate(value=share, low=low if share > 0 else 0, high=high if share < 1 else 1)
