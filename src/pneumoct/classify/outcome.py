"""What a model predicts: one of two classes, one of several, or a number.

An outcome says how its column is read, and how scores are fitted to it, calibrated and turned into
answers. These words are used throughout:

- *labels* are the truth, one a case: booleans, class numbers or plain numbers;
- *targets* are the labels as a model is fitted to them;
- *scores* are a model's raw outputs, and *predictions* its probabilities or numbers.

Targets, scores and predictions have a last axis of the outcome's `width`.
"""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import expit, logit, softmax

from pneumoct.io.table import Table, ascii_forms, column_key
from pneumoct.models.document import Document
from pneumoct.models.figures import optional
from pneumoct.volume.geometry import Array

# A model that ranks no better than chance is flattened, but never turned round.
_LEAST_SLOPE = 0.02
_LEAST_SHARE = 1e-3
_WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0{1,2}")

# One case's label or call.
Label = float | np.generic | Array


@dataclass(frozen=True)
class LinearCalibration:
    """Calibrates scores: one slope, and an offset for each of their columns."""

    slope: float
    offsets: tuple[float, ...]

    def __call__(self, scores: Array) -> Array:
        return self.slope * scores + np.array(self.offsets)


class Outcome(Document):
    """`column` is the heading under which a table gives it."""

    column: str = "label"

    @property
    def key(self) -> str:
        return column_key(self.column)

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, in the order of their labels. A number has none."""
        return ()

    @property
    def width(self) -> int:
        return 1

    @property
    @abstractmethod
    def title(self) -> str:
        """Such as "covid against other"."""

    @abstractmethod
    def labels(self, table: Table) -> Array:
        """The truth in each row. A cell that does not fit is an error."""

    @abstractmethod
    def name_of(self, label: Label) -> str | float:
        """A label or a call, as a table shows it."""

    @abstractmethod
    def encoded(self, labels: Array) -> Array:
        """The targets."""

    @abstractmethod
    def expected(self, scores: Array) -> Array:
        """The predictions. Less the targets, they are the gradient of `loss`."""

    @abstractmethod
    def loss(self, scores: Array, targets: Array) -> Array:
        """For each case."""

    @abstractmethod
    def neutral_scores(self, targets: Array) -> Array:
        """The best that can be said without any input."""

    @abstractmethod
    def calibration(self, scores: Array, labels: Array) -> LinearCalibration:
        """Fitted to scores of cases that the model was not trained on."""

    @abstractmethod
    def calls(self, predictions: Array, threshold: float | None) -> Array:
        """The answers, in the form of labels."""

    def threshold(self, labels: Array) -> float | None:
        """Only two classes have one."""
        return None

    def class_probabilities(self, predictions: Array) -> Array:
        """One for each of `names`."""
        return predictions[..., : len(self.names)]

    def class_weights(self, labels: Array) -> Array:
        """For each case, so that every class weighs the same and the mean weight is 1."""
        return np.ones(len(labels))


class Classes(Outcome):
    """What two classes and several have in common."""

    def labels(self, table: Table) -> Array:
        numbers = {class_name(name): number for number, name in enumerate(self.names)}
        names = [class_name(text) for text in table.texts(self.key, required=True)]
        for row, name in enumerate(names):
            if name not in numbers:
                known = " nor ".join(f"'{known}'" for known in self.names)
                raise table.error(row, f"the {self.column} '{name}' is neither {known}.")
        return np.array([numbers[name] for name in names])

    def name_of(self, label: Label) -> str:
        return self.names[int(label)]

    def class_weights(self, labels: Array) -> Array:
        _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return counts.mean() / counts[classes]

    def calibration(
        self, scores: Array, labels: Array, *, slope_only: bool = False
    ) -> LinearCalibration:
        """Platt's method: softened targets keep the slope finite where classes separate fully."""
        from scipy.optimize import minimize

        classes, count = labels.astype(int), len(self.names)
        sizes = np.bincount(classes)[classes, None]
        softened = (sizes * np.eye(count)[classes] + 1) / (sizes + count)
        targets = softened[:, -self.width :]

        def loss(line: Array) -> float:
            return float(self.loss(line[0] * scores + line[1:], targets).mean())

        bounds = [(_LEAST_SLOPE, None)] + [(0, 0) if slope_only else (None, None)] * self.width
        slope, *offsets = minimize(loss, np.r_[1.0, np.zeros(self.width)], bounds=bounds).x.tolist()
        return LinearCalibration(slope, tuple(offsets))


class TwoClasses(Classes):
    """A label is True for the positive class, and the one prediction is its probability."""

    negative: str
    positive: str

    @property
    def names(self) -> tuple[str, ...]:
        return self.negative, self.positive

    @property
    def title(self) -> str:
        return _after_column(self.column, f"{self.positive} against {self.negative}")

    def labels(self, table: Table) -> Array:
        return super().labels(table).astype(bool)

    def encoded(self, labels: Array) -> Array:
        return labels[:, None].astype(float)

    def expected(self, scores: Array) -> Array:
        return expit(scores)

    def loss(self, scores: Array, targets: Array) -> Array:
        return (np.logaddexp(0, scores) - targets * scores)[..., 0]

    def neutral_scores(self, targets: Array) -> Array:
        return logit(targets.mean(axis=0).clip(_LEAST_SHARE, 1 - _LEAST_SHARE))

    def threshold(self, labels: Array) -> float:
        """For calibrated probabilities, sensitivity plus specificity peaks at the prevalence."""
        return float(labels.mean())

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return predictions[..., 0] >= (0.5 if threshold is None else threshold)

    def class_probabilities(self, predictions: Array) -> Array:
        return np.concatenate([1 - predictions, predictions], axis=-1)


class SeveralClasses(Classes):
    """A label is a position in `names`, and the answer is the most probable class."""

    class_names: tuple[str, ...] = Field(min_length=3)

    @property
    def names(self) -> tuple[str, ...]:
        return self.class_names

    @property
    def width(self) -> int:
        return len(self.class_names)

    @property
    def title(self) -> str:
        return _after_column(self.column, f"{', '.join(self.names[:-1])} or {self.names[-1]}")

    def encoded(self, labels: Array) -> Array:
        return np.eye(self.width)[labels]

    def expected(self, scores: Array) -> Array:
        return softmax(scores, axis=-1)

    def loss(self, scores: Array, targets: Array) -> Array:
        return np.logaddexp.reduce(scores, axis=-1) - (targets * scores).sum(axis=-1)

    def neutral_scores(self, targets: Array) -> Array:
        return np.log(targets.mean(axis=0).clip(_LEAST_SHARE))

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return predictions.argmax(axis=-1)


class Quantity(Outcome):
    """A number. Its targets are standardised, and calibration brings back the column's units."""

    @property
    def title(self) -> str:
        return self.column

    def labels(self, table: Table) -> Array:
        numbers = np.array(table.numbers(self.key))
        if np.isnan(numbers).any():
            raise table.error(int(np.isnan(numbers).argmax()), f"'{self.column}' is missing.")
        return numbers

    def name_of(self, label: Label) -> float:
        return float(label)

    def encoded(self, labels: Array) -> Array:
        return ((labels - labels.mean()) / (labels.std() or 1))[:, None]

    def expected(self, scores: Array) -> Array:
        return scores

    def loss(self, scores: Array, targets: Array) -> Array:
        return (scores - targets)[..., 0] ** 2 / 2

    def neutral_scores(self, targets: Array) -> Array:
        return targets.mean(axis=0)

    def calibration(self, scores: Array, labels: Array) -> LinearCalibration:
        """Least squares. Scores are never stretched by more than half, which noise would do."""
        centred = scores[:, 0] - scores.mean()
        fitted = centred @ self.encoded(labels)[:, 0] / (centred @ centred or 1)
        slope = float(np.clip(fitted, _LEAST_SLOPE, 1.5) * labels.std())
        return LinearCalibration(slope, (float(labels.mean() - slope * scores.mean()),))

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return predictions[..., 0]


class WithOutcome(Document):
    """A document that stores its outcome, under `classes` or under `quantity`."""

    classes: TwoClasses | SeveralClasses | None = optional()
    quantity: Quantity | None = optional()

    @property
    def outcome(self) -> Outcome:
        outcome = self.classes or self.quantity
        assert outcome
        return outcome

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.classes is None) == (self.quantity is None):
            raise ValueError("it needs either classes or a quantity")
        return self


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """The keyword that gives a `WithOutcome` this outcome."""
    return {"quantity" if isinstance(outcome, Quantity) else "classes": outcome}


def class_name(text: str) -> str:
    """The same for a class however it is typed: "Mild" is "mild", and 1.0 is 1."""
    text = ascii_forms(text)
    whole = _WHOLE_WITH_DECIMALS.fullmatch(text)
    return whole[1] if whole else " ".join(text.casefold().split())


def _after_column(column: str, classes: str) -> str:
    return classes if column_key(column) == "label" else f"{column} {classes}"
