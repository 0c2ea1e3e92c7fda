"""How each kind of outcome is scored.

A figure is computed for each row of `weights`, which says how many times each case counts, and is
the mean over the repeats. Averaging the predictions instead would score an ensemble that is better
than any model the user gets.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.special import stdtr, stdtrit
from scipy.stats import rankdata

from pneumoct.studies.evaluate.intervals import TAIL, effective_patients
from pneumoct.volume.geometry import Array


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

    @abstractmethod
    def figures(self, weights: Array) -> dict[str, Array]: ...

    @abstractmethod
    def influences(self) -> Array:
        """Each case's part in the error of the main figure: their squares sum to its variance."""

    @abstractmethod
    def patients_behind(self, figure: str) -> int:
        """How many patients a figure rests on."""

    @abstractmethod
    def lucky(self) -> float:
        """The main figure that blind guesses exceed in one of 40 such sets."""

    @abstractmethod
    def p_of_luck(self, main: float) -> float:
        """The two-sided p of a main figure, if the predictions were blind guesses."""

    @property
    def _degrees_of_freedom(self) -> float:
        return max(effective_patients(self.patients) - 2, 1)


class ClassScoring(Scoring):
    """Each class is scored against the rest. Of two classes, that is needed for only one."""

    main_key, chance = "auc", 0.5

    def main(self, weights: Array) -> Array:
        aucs = [_auc(own, scores, weights) for own, scores in self._ranked]
        return np.mean(aucs, axis=0) if aucs else np.full(len(weights), np.nan)

    def figures(self, weights: Array) -> dict[str, Array]:
        classes = [True] if self.labels.dtype == bool else np.unique(self.labels)
        by_class = [_rates(self.labels == own, self.calls == own, weights) for own in classes]
        right = weights @ (self.calls == self.labels).T.astype(float)
        return {
            "auc": self.main(weights),
            "accuracy": right.mean(axis=1) / weights.sum(axis=1),
            **{name: np.mean([own[name] for own in by_class], axis=0) for name in by_class[0]},
        }

    def influences(self) -> Array:
        """DeLong's terms."""
        return np.mean([_delong_terms(own, scores) for own, scores in self._ranked], axis=0)

    def patients_behind(self, figure: str) -> int:
        counts = {own: len(set(self.patients[self.labels == own])) for own in set(self.labels)}
        if figure == "accuracy":
            return len(set(self.patients))
        if figure == "auc" or self.labels.dtype != bool:
            return min(counts.values())
        return counts.get(figure != "specificity", 0)

    def lucky(self) -> float:
        return self.chance - float(stdtrit(self._degrees_of_freedom, TAIL)) * self._blind_error

    def p_of_luck(self, main: float) -> float:
        return float(2 * stdtr(self._degrees_of_freedom, -abs(main - 0.5) / self._blind_error))

    @cached_property
    def _ranked(self) -> list[tuple[Array, Array]]:
        """For each class that can be ranked: which cases are of it, and their predictions."""
        classes = [True] if self.labels.dtype == bool else range(self.predictions.shape[-1])
        pairs = [(self.labels == own, self.predictions[..., n]) for n, own in enumerate(classes)]
        return [(own, scores) for own, scores in pairs if 0 < own.mean() < 1]

    @cached_property
    def _blind_error(self) -> float:
        """The standard error of the AUC of random ranks (Mann and Whitney)."""
        variances = []
        for own, _ in self._ranked:
            inside, outside = (effective_patients(self.patients[rows]) for rows in (own, ~own))
            variances.append((inside + outside + 1) / (12 * inside * outside))
        # The last class's AUC follows from those of the others.
        return float(np.sqrt(np.mean(variances) / max(len(variances) - 1, 1)))


class NumberScoring(Scoring):
    """R² is the share of the set's own variance that the predictions remove."""

    main_key, chance = "r2", 0.0

    def main(self, weights: Array) -> Array:
        shares = weights / weights.sum(axis=1, keepdims=True)
        centred = self.labels - self.labels.mean()
        variance = shares @ centred**2 - (shares @ centred) ** 2
        varies = variance > 1e-12 * (centred**2).max()
        return np.where(varies, 1 - shares @ (self._errors**2).mean(axis=0) / variance, np.nan)

    def figures(self, weights: Array) -> dict[str, Array]:
        shares = weights / weights.sum(axis=1, keepdims=True)
        return {
            "r2": self.main(weights),
            "mae": shares @ np.abs(self._errors).mean(axis=0),
            "rmse": np.sqrt(shares @ (self._errors**2).T).mean(axis=1),
        }

    def influences(self) -> Array:
        removed = -(self._errors**2).mean(axis=0) / self.labels.var()
        return (removed - removed.mean()) / np.sqrt(len(removed) * (len(removed) - 1))

    def patients_behind(self, figure: str) -> int:
        return len(set(self.patients))

    def lucky(self) -> float:
        """R² is at most the squared correlation, whose spread under chance is known."""
        t = float(stdtrit(self._degrees_of_freedom, TAIL))
        return t**2 / (t**2 + self._degrees_of_freedom)

    def p_of_luck(self, main: float) -> float:
        t = np.sqrt(self._degrees_of_freedom * max(main, 0) / max(1 - main, 1e-12))
        return float(2 * stdtr(self._degrees_of_freedom, -t))

    @cached_property
    def _errors(self) -> Array:
        return self.predictions[..., 0] - self.labels


def _rates(own: Array, called: Array, weights: Array) -> dict[str, Array]:
    """How well one class is called. `own` marks its cases."""
    cells = (called & own, ~called & own, called & ~own, ~called & ~own)
    hit, missed, false_alarm, cleared = (weights @ cell.T.astype(float) for cell in cells)
    rates = {
        "sensitivity": hit / (hit + missed),
        "specificity": cleared / (cleared + false_alarm),
        "precision": hit / (hit + false_alarm),
        "f1": 2 * hit / (2 * hit + false_alarm + missed),
    }
    if not 0 < own.mean() < 1:
        # In a set of one class, these would say nothing about the model.
        rates["precision"] = rates["f1"] = np.full_like(hit, np.nan)
    return {name: by_repeat.mean(axis=1) for name, by_repeat in rates.items()}


def _auc(own: Array, repeats: Array, weights: Array) -> Array:
    positive, negative = weights[:, own], weights[:, ~own]
    wins = np.zeros(len(weights))
    for scores in repeats:
        order = np.argsort(scores[~own])
        ordered = scores[~own][order]
        below = np.zeros((len(weights), len(order) + 1))
        np.cumsum(negative[:, order], axis=1, out=below[:, 1:])
        # A tie is counted on one side only, and so as half a win.
        for side in ("left", "right"):
            beaten = below[:, ordered.searchsorted(scores[own], side)]
            wins += (positive * beaten).sum(axis=1) / 2
    return wins / len(repeats) / positive.sum(axis=1) / negative.sum(axis=1)


def _delong_terms(own: Array, repeats: Array) -> Array:
    others_below = rankdata(repeats, axis=1)
    for side in (own, ~own):
        below = others_below[:, side] - rankdata(repeats[:, side], axis=1)
        others_below[:, side] = below / np.count_nonzero(~side)
    ranked_rightly = np.where(own, others_below, 1 - others_below).mean(axis=0)
    sizes = np.where(own, np.count_nonzero(own), np.count_nonzero(~own))
    return (ranked_rightly - ranked_rightly[own].mean()) / np.sqrt(sizes * (sizes - 1.0))
