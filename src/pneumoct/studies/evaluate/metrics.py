"""How good a model's predictions are, and whether one model is better than another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from pneumoct.classify.outcome import Outcome, Quantity, TwoClasses
from pneumoct.models.figures import Estimate, Figures
from pneumoct.studies.evaluate.intervals import estimate, expanded_tail, resampled
from pneumoct.studies.evaluate.scoring import ClassScoring, NumberScoring, Scoring
from pneumoct.volume.geometry import Array

Z_95 = 1.96


@dataclass(frozen=True, eq=False)
class Scored:
    """Held-out predictions. `predictions` and `calls` have a first axis of repeats."""

    labels: Array
    patients: Array
    predictions: Array
    calls: Array
    outcome: Outcome

    @cached_property
    def scoring(self) -> Scoring:
        kind = NumberScoring if isinstance(self.outcome, Quantity) else ClassScoring
        return kind(self.labels, self.patients, self.predictions, self.calls)

    @property
    def varies(self) -> bool:
        """Whether the cases differ in their outcome, without which they cannot be ranked."""
        return len(np.unique(self.labels)) > 1

    def where(self, rows: Array) -> Scored:
        predictions, calls = self.predictions[:, rows], self.calls[:, rows]
        return Scored(self.labels[rows], self.patients[rows], predictions, calls, self.outcome)

    def with_predictions(self, predictions: Array) -> Scored:
        """Another model on the same cases."""
        return replace(self, predictions=predictions, calls=self.outcome.calls(predictions, None))

    def against_rest(self) -> dict[str, Scored]:
        """Each class as one of two."""
        probabilities = self.outcome.class_probabilities(self.predictions)
        return {
            name: Scored(
                self.labels == label,
                self.patients,
                probabilities[..., [label]],
                self.calls == label,
                TwoClasses(negative="the rest", positive=name),
            )
            for label, name in enumerate(self.outcome.names)
        }

    def confusion(self) -> Array:
        """Counts by true class and then by called class, as the mean over repeats."""
        counts = np.zeros((len(self.outcome.names),) * 2)
        np.add.at(counts, (self.labels.astype(int), self.calls.astype(int)), 1)
        return counts / len(self.calls)

    def metrics(self) -> Figures:
        scoring = self.scoring
        names: list[str] = []

        def figures(weights: Array) -> list[Array]:
            found = scoring.figures(weights)
            names[:] = found
            return list(found.values())

        estimates = [estimate(values) for values in resampled(self.patients, figures)]
        found = dict(zip(names, estimates, strict=True))
        return Figures(**{name: self._widened(name, own) for name, own in found.items()})

    def main(self) -> Estimate:
        """The AUC, or R² for a number."""
        return self._widened(self.scoring.main_key, estimate(self._resampled_main))

    def lead_over(self, baseline: Scored) -> Estimate:
        """In the main figure, over a model of the same cases that counts as no worse than chance.

        Resampling a few well-ranked patients makes a fluke look certain. So the lead is also taken
        to be no surer than the model's distance from what blind guesses reach.
        """
        scoring, own = self.scoring, self._resampled_main
        leads = own - np.maximum(baseline._resampled_main, scoring.chance)
        lead = estimate(leads, expanded_tail(scoring.patients_behind(scoring.main_key)))
        if lead.value is None or lead.low is None or lead.high is None:
            return lead
        low = min(lead.low, lead.value, own[0] - scoring.lucky())
        high, theirs = lead.high, baseline.main()
        if theirs.value == 1 and theirs.low is not None:
            # A baseline without an error has none in any resample, so no lead could pass 0.
            high = max(high, own[0] - max(theirs.low, scoring.chance))
        return Estimate(value=lead.value, low=low, high=high)

    def _widened(self, figure: str, found: Estimate) -> Estimate:
        """Resampling cannot move a share of 0 or 1, however few the patients, nor a mean of such
        shares over the classes. Those get Wilson's interval.
        """
        if not self.outcome.names or found.value is None:
            return found
        is_stuck = figure != "auc" and found.low is not None and found.low == found.high
        if found.value not in (0, 1) and not is_stuck:
            return found
        return _wilson(found.value, self.scoring.patients_behind(figure))

    @cached_property
    def _resampled_main(self) -> Array:
        """The resamples depend on the patients alone, so those of two models are paired."""
        return resampled(self.patients, lambda weights: [self.scoring.main(weights)])[0]


@dataclass(frozen=True)
class PairedDifference:
    """Between two main figures. `p` is two-sided. Whatever cannot be computed is None."""

    difference: float | None = None
    z: float | None = None
    p: float | None = None


def paired_test(first: Scored, second: Scored) -> PairedDifference:
    """DeLong's test of two AUCs on the same cases, or for a number that of the squared errors.

    Each patient's terms are summed before squaring, which changes nothing at one case a
    patient and allows for the correlation where there are more.
    """
    scoring = first.scoring
    if not first.varies or scoring.patients_behind(scoring.main_key) < 2:
        return PairedDifference()
    difference = _main_value(first) - _main_value(second)
    terms = scoring.influences() - second.scoring.influences()
    error = np.linalg.norm(np.bincount(np.unique(first.patients, return_inverse=True)[1], terms))
    if error < 1e-12:
        return PairedDifference(difference, None, 1.0 if abs(difference) < 1e-12 else None)
    z = float(difference / error)
    return PairedDifference(difference, z, float(2 * ndtr(-abs(z))))


def fair_test(first: Scored, second: Scored) -> PairedDifference:
    """`paired_test`, where no model counts as worse than chance and the better must beat it too."""
    if not first.varies:
        return PairedDifference()
    scoring = first.scoring
    found = paired_test(_no_worse_than_chance(first), _no_worse_than_chance(second))
    if found.difference is None:
        return found
    best = max(_main_value(first), _main_value(second), scoring.chance)
    return replace(found, p=max(found.p or 0, scoring.p_of_luck(best)))


def _no_worse_than_chance(scored: Scored) -> Scored:
    if _main_value(scored) >= scored.scoring.chance:
        return scored
    # The mean is a number's chance, and any constant is that of classes.
    return scored.with_predictions(np.full(scored.predictions.shape, scored.labels.mean()))


def _main_value(scored: Scored) -> float:
    return float(scored.scoring.main(np.ones((1, len(scored.labels))))[0])


def _wilson(share: float, patients: int) -> Estimate:
    centre = patients * share + Z_95**2 / 2
    reach = Z_95 * np.sqrt(patients * share * (1 - share) + Z_95**2 / 4)
    low, high = np.array([centre - reach, centre + reach]) / (patients + Z_95**2)
    return Estimate(value=share, low=low if share > 0 else 0, high=high if share < 1 else 1)
