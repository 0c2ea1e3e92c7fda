"""How good a model's predictions are, and whether one model is better than another.

A figure is computed for each row of `weights`, which says how many times each case counts, and is
the mean over the repeats. Averaging the predictions instead would score an ensemble that is better
than any model the user gets.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit
from scipy.stats import rankdata

from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.models.figures import Estimate, Figures
from pneumoct.studies.assessment.intervals import (
    TAIL,
    effective_patients,
    estimate,
    expanded_tail,
    resampled,
    wilson,
)
from pneumoct.volume.geometry import Array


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
        kind = _SCORINGS[self.outcome.field]
        return kind(self.labels, self.patients, self.predictions, self.calls)

    @cached_property
    def varies(self) -> bool:
        """Whether the cases differ in their outcome, without which they cannot be ranked."""
        return bool(np.isfinite(_main_value(self)))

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
        found = resampled(self.patients, self.scoring.other_figures)
        found[self.scoring.main_key] = self._resampled_main
        return Figures(**{name: self._interval(name, values) for name, values in found.items()})

    def main(self) -> Estimate:
        """The AUC, R² for a number, or the C-index for a time."""
        return self._interval(self.scoring.main_key, self._resampled_main)

    def lead_over(self, baseline: Scored) -> Estimate:
        """In the main figure, over a model of the same cases that counts as no worse than chance.

        Resampling a few well-ranked patients makes a fluke look certain. So the lead is also taken
        to be no surer than the model's distance from what random guesses reach.
        """
        scoring, ours = self.scoring, self._resampled_main
        leads = ours - np.maximum(baseline._resampled_main, scoring.chance)
        lead = estimate(leads, expanded_tail(scoring.patients_behind(scoring.main_key)))
        if lead.value is None or lead.low is None or lead.high is None:
            return lead
        low = min(lead.low, lead.value, ours[0] - scoring.chance_limit())
        high, theirs = lead.high, baseline.main()
        if theirs.value == 1 and theirs.low is not None:
            # A baseline without an error has none in any resample, so no lead could pass 0.
            high = max(high, ours[0] - max(theirs.low, scoring.chance))
        return Estimate(value=lead.value, low=low, high=high)

    def _interval(self, figure: str, values: Array) -> Estimate:
        """Resampling cannot move a share of 0 or 1, however few the patients, nor a mean of such
        shares over the classes. Those get Wilson's interval.
        """
        found = estimate(values)
        if not self.outcome.names or found.value is None:
            return found
        is_stuck = figure != "auc" and found.low is not None and found.low == found.high
        if found.value not in (0, 1) and not is_stuck:
            return found
        return wilson(found.value, self.scoring.patients_behind(figure))

    @cached_property
    def _resampled_main(self) -> Array:
        """The resamples depend on the patients alone, so those of two models are paired."""
        found = resampled(self.patients, lambda weights: {"main": self.scoring.main(weights)})
        return found["main"]


@dataclass(frozen=True)
class PairedDifference:
    """Between two main figures. `p` is two-sided. Whatever cannot be computed is None."""

    difference: float | None = None
    z: float | None = None
    p: float | None = None


def paired_test(first: Scored, second: Scored) -> PairedDifference:
    """DeLong's test of two AUCs, that of a number's squared errors, or the C-index's jackknife.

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
    return replace(found, p=max(found.p or 0, scoring.p_against_chance(best)))


def _no_worse_than_chance(scored: Scored) -> Scored:
    if _main_value(scored) >= scored.scoring.chance:
        return scored
    return scored.with_predictions(np.full(scored.predictions.shape, scored.scoring.blind_guess))


def _main_value(scored: Scored) -> float:
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(scored.scoring.main(np.ones((1, len(scored.labels))))[0])


@dataclass(frozen=True, eq=False)
class Scoring(ABC):
    """`main_key` names the figure that models are ranked by, and `chance` is a guess's."""

    main_key: ClassVar[str]
    chance: ClassVar[float]

    labels: Array
    patients: Array
    predictions: Array
    calls: Array

    @abstractmethod
    def main(self, weights: Array) -> Array: ...

    def other_figures(self, weights: Array) -> dict[str, Array]:
        return {}

    @abstractmethod
    def influences(self) -> Array:
        """Each case's part in the error of the main figure: their squares sum to its variance."""

    @abstractmethod
    def patients_behind(self, figure: str) -> int:
        """How many patients a figure rests on."""

    @abstractmethod
    def chance_limit(self) -> float:
        """The main figure that random guesses exceed in one of 40 such sets."""

    @abstractmethod
    def p_against_chance(self, main: float) -> float:
        """The two-sided p of a main figure, if the predictions were random guesses."""

    @property
    @abstractmethod
    def blind_guess(self) -> float:
        """A prediction that reaches `chance` if it is made for every case."""

    @property
    def _degrees_of_freedom(self) -> float:
        return max(effective_patients(self.patients) - 2, 1)


class RankScoring(Scoring):
    """The main figure is the share of pairs of cases that are ranked rightly."""

    chance, blind_guess = 0.5, 0.5

    @property
    @abstractmethod
    def _null_error(self) -> float:
        """The standard error of the main figure of random ranks."""

    def chance_limit(self) -> float:
        return self.chance - float(stdtrit(self._degrees_of_freedom, TAIL)) * self._null_error

    def p_against_chance(self, main: float) -> float:
        return float(2 * stdtr(self._degrees_of_freedom, -abs(main - 0.5) / self._null_error))


class ClassScoring(RankScoring):
    """Each class is scored against the rest. Of two classes, that is needed for only one."""

    main_key = "auc"

    def main(self, weights: Array) -> Array:
        aucs = [_auc(members, scores, weights) for members, scores in self._ranked]
        return np.mean(aucs, axis=0) if aucs else np.full(len(weights), np.nan)

    def other_figures(self, weights: Array) -> dict[str, Array]:
        classes = [True] if self.labels.dtype == bool else np.unique(self.labels)
        by_class = [_rates(self.labels == c, self.calls == c, weights) for c in classes]
        right = weights @ (self.calls == self.labels).T.astype(float)
        return {
            "accuracy": right.mean(axis=1) / weights.sum(axis=1),
            **{name: np.mean([rates[name] for rates in by_class], axis=0) for name in by_class[0]},
        }

    def influences(self) -> Array:
        """DeLong's terms."""
        return np.mean([_delong_terms(*ranked) for ranked in self._ranked], axis=0)

    def patients_behind(self, figure: str) -> int:
        counts = {c: len(set(self.patients[self.labels == c])) for c in set(self.labels)}
        if figure == "accuracy":
            return len(set(self.patients))
        if figure == "auc" or self.labels.dtype != bool:
            return min(counts.values())
        return counts.get(figure != "specificity", 0)

    @cached_property
    def _ranked(self) -> list[tuple[Array, Array]]:
        """For each class that can be ranked: which cases are of it, and their predictions."""
        classes = [True] if self.labels.dtype == bool else range(self.predictions.shape[-1])
        pairs = [(self.labels == c, self.predictions[..., n]) for n, c in enumerate(classes)]
        return [(members, scores) for members, scores in pairs if 0 < members.mean() < 1]

    @cached_property
    def _null_error(self) -> float:
        """Mann and Whitney's."""
        variances = []
        for members, _ in self._ranked:
            inside, outside = (effective_patients(self.patients[r]) for r in (members, ~members))
            variances.append((inside + outside + 1) / (12 * inside * outside))
        # The last class's AUC follows from those of the others.
        return float(np.sqrt(np.mean(variances) / max(len(variances) - 1, 1)))


class NumberScoring(Scoring):
    """R² is the share of the set's own variance that the predictions remove."""

    main_key, chance = "r2", 0.0

    @property
    def blind_guess(self) -> float:
        return float(self.labels.mean())

    def main(self, weights: Array) -> Array:
        shares = weights / weights.sum(axis=1, keepdims=True)
        centred = self.labels - self.labels.mean()
        variance = shares @ centred**2 - (shares @ centred) ** 2
        varies = variance > 1e-12 * (centred**2).max()
        return np.where(varies, 1 - shares @ (self._errors**2).mean(axis=0) / variance, np.nan)

    def other_figures(self, weights: Array) -> dict[str, Array]:
        shares = weights / weights.sum(axis=1, keepdims=True)
        return {
            "mae": shares @ np.abs(self._errors).mean(axis=0),
            "rmse": np.sqrt(shares @ (self._errors**2).T).mean(axis=1),
        }

    def influences(self) -> Array:
        removed = -(self._errors**2).mean(axis=0) / self.labels.var()
        return (removed - removed.mean()) / np.sqrt(len(removed) * (len(removed) - 1))

    def patients_behind(self, figure: str) -> int:
        return len(set(self.patients))

    def chance_limit(self) -> float:
        """R² is at most the squared correlation, whose spread under chance is known."""
        t = float(stdtrit(self._degrees_of_freedom, TAIL))
        return t**2 / (t**2 + self._degrees_of_freedom)

    def p_against_chance(self, main: float) -> float:
        t = np.sqrt(self._degrees_of_freedom * max(main, 0) / max(1 - main, 1e-12))
        return float(2 * stdtr(self._degrees_of_freedom, -t))

    @cached_property
    def _errors(self) -> Array:
        return self.predictions[..., 0] - self.labels


class SurvivalScoring(RankScoring):
    """Harrell's C-index, over the pairs in which one case is known to have the event first."""

    main_key = "c_index"

    def main(self, weights: Array) -> Array:
        order = self._places.argsort()
        cases = (self._places[order], self.labels["event"][order])
        risks, weights = self.predictions[:, order, 0], weights[:, order]
        # Equal risks win half of all pairs.
        pairs = 2 * _concordant(*cases, np.zeros((1, len(order))), weights)
        return _concordant(*cases, risks, weights) / pairs

    def influences(self) -> Array:
        """The jackknife's."""
        cases = np.arange(len(self.labels))
        blocks = np.array_split(cases, len(cases) // _PAIRED_AT_ONCE + 1)
        left_out = np.concatenate([self.main(1.0 * (block[:, None] != cases)) for block in blocks])
        return np.nan_to_num(np.nanmean(left_out) - left_out) * np.sqrt(1 - 1 / len(cases))

    def patients_behind(self, figure: str) -> int:
        return len(set(self.patients[self.labels["event"]]))

    @cached_property
    def _places(self) -> Array:
        """In time. A patient who is last seen on the day of another's event has outlasted it."""
        return 2 * np.unique(self.labels["time"], return_inverse=True)[1] + ~self.labels["event"]

    @cached_property
    def _null_error(self) -> float:
        """From the variance of Kendall's statistic under permutation, with Gehan's scores."""
        places, events = self._places, self.labels["event"]
        outlasting = events * (len(places) - np.sort(places).searchsorted(places, "right"))
        outlasted = np.sort(places[events]).searchsorted(places)
        pairs = float(outlasting.sum())
        variance = (pairs + ((outlasting - outlasted) ** 2.0).sum()) / 3 / (2 * pairs) ** 2
        return float(np.sqrt(variance * len(places) / effective_patients(self.patients)))


_SCORINGS: dict[str, type[Scoring]] = {
    "classes": ClassScoring,
    "quantity": NumberScoring,
    "survival": SurvivalScoring,
}
_PAIRED_AT_ONCE = 256


def _concordant(places: Array, events: Array, risks: Array, weights: Array) -> Array:
    """The weight of the pairs whose earlier event has the higher risk, as the mean over repeats.

    The cases are in order of time. Many are halved, so that the work grows with their number and
    not with that of their pairs.
    """
    if len(places) <= _PAIRED_AT_ONCE:
        ranked = sum(np.sign(repeat[events, None] - repeat) for repeat in risks) / len(risks)
        wins = (places[events, None] < places) * (ranked + 1) / 2
        return (weights[:, events] @ wins * weights).sum(axis=1)
    if not len(starts := np.flatnonzero(np.diff(places)) + 1):
        return np.zeros(len(weights))
    half = starts[np.abs(starts - len(places) // 2).argmin()]
    early = np.arange(len(places)) < half
    within = (
        _concordant(places[part], events[part], risks[:, part], weights[:, part])
        for part in (slice(half), slice(half, None))
    )
    return _wins(early & events, ~early, risks, weights) + sum(within)


def _rates(members: Array, called: Array, weights: Array) -> dict[str, Array]:
    """How well one class is called. `members` marks its cases."""
    cells = (called & members, ~called & members, called & ~members, ~called & ~members)
    hit, missed, false_alarm, cleared = (weights @ cell.T.astype(float) for cell in cells)
    rates = {
        "sensitivity": hit / (hit + missed),
        "specificity": cleared / (cleared + false_alarm),
        "precision": hit / (hit + false_alarm),
        "f1": 2 * hit / (2 * hit + false_alarm + missed),
    }
    if not 0 < members.mean() < 1:
        # In a set of one class, these would say nothing about the model.
        rates["precision"] = rates["f1"] = np.full_like(hit, np.nan)
    return {name: by_repeat.mean(axis=1) for name, by_repeat in rates.items()}


def _auc(members: Array, repeats: Array, weights: Array) -> Array:
    pairs = weights[:, members].sum(axis=1) * weights[:, ~members].sum(axis=1)
    return _wins(members, ~members, repeats, weights) / pairs


def _wins(members: Array, others: Array, repeats: Array, weights: Array) -> Array:
    """The weight of the pairs in which the member scores higher, as the mean over repeats."""
    positive, negative = weights[:, members], weights[:, others]
    wins = np.zeros(len(weights))
    for scores in repeats:
        order = np.argsort(scores[others])
        ordered = scores[others][order]
        below = np.zeros((len(weights), len(order) + 1))
        np.cumsum(negative[:, order], axis=1, out=below[:, 1:])
        # A tie is counted on one side only, and so as half a win.
        for side in ("left", "right"):
            beaten = below[:, ordered.searchsorted(scores[members], side)]
            wins += (positive * beaten).sum(axis=1) / 2
    return wins / len(repeats)


def _delong_terms(members: Array, repeats: Array) -> Array:
    others_below = rankdata(repeats, axis=1)
    for side in (members, ~members):
        below = others_below[:, side] - rankdata(repeats[:, side], axis=1)
        others_below[:, side] = below / np.count_nonzero(~side)
    ranked_rightly = np.where(members, others_below, 1 - others_below).mean(axis=0)
    sizes = np.where(members, np.count_nonzero(members), np.count_nonzero(~members))
    return (ranked_rightly - ranked_rightly[members].mean()) / np.sqrt(sizes * (sizes - 1.0))
