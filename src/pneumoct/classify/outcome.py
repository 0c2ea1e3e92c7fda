"""What a model predicts: one of two classes, one of several, or a number; see also `survival`.

An outcome says how its columns are read, how cases are grouped by it, and how scores are fitted to
it, calibrated and turned into answers. These words are used throughout:

- *labels* are the truth, one a case: booleans, class numbers, plain numbers or records;
- *targets* are the labels as features are selected and networks are fitted to them;
- *scores* are a model's raw outputs, and *predictions* its probabilities or numbers;
- *calls* are its answers.

Targets, scores and predictions have a last axis of the outcome's `width`.
"""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from pneumoct.classify.answer import rounded
from pneumoct.io.table import Table, ascii_forms, column_key
from pneumoct.models.document import Document
from pneumoct.volume.geometry import Array

# A model that ranks no better than chance is flattened, but never turned round. Nor are scores
# stretched by more than half, which noise would do.
SLOPE_RANGE = (0.02, 1.5)
_LEAST_SHARE = 1e-3
_WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0{1,2}")

# One case's label or call.
Label = float | np.generic | Array


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each input."""

    weights: Array
    offsets: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weights + self.offsets


@dataclass(frozen=True)
class LinearCalibration:
    """Calibrates scores: one slope, and an offset for each of their columns."""

    slope: float
    offsets: tuple[float, ...]

    def __call__(self, scores: Array) -> Array:
        return self.slope * scores + np.array(self.offsets)


class Outcome(Document):
    """`column` is the heading under which a table gives it."""

    # Under which a card stores it, and the name of its linear model.
    field: ClassVar[str]
    regression: ClassVar[str]

    column: str = "label"

    @property
    def key(self) -> str:
        return column_key(self.column)

    @property
    def by_column(self) -> dict[str, "Outcome"]:
        """Each column that it is read from, as an outcome of its own."""
        return {self.column: self}

    @property
    def columns(self) -> list[str]:
        """None of these is ever an input or a shortcut."""
        return list(self.by_column)

    @property
    def keys(self) -> set[str]:
        return set(map(column_key, self.columns))

    @property
    def names(self) -> tuple[str, ...]:
        """The classes, in the order of their labels, if it has any."""
        return ()

    @property
    def width(self) -> int:
        return 1

    @property
    def prediction_columns(self) -> list[str]:
        """The predictions' headings in predictions.csv."""
        return ["probability"]

    @property
    @abstractmethod
    def title(self) -> str:
        """Such as "covid against other"."""

    @abstractmethod
    def labels(self, table: Table) -> Array:
        """The truth in each row. A cell that does not fit is an error."""

    def parts(self, labels: Array) -> dict[str, Array]:
        """The labels as plain arrays, one for each of `columns`."""
        return {self.column: labels}

    def strata(self, labels: Array) -> Array:
        """What a split spreads evenly: classes, or a number."""
        return labels

    def needed(self, labels: Array) -> dict[str, Array]:
        """Marks the kinds of case of which a fit needs several."""
        return {f"'{name}'": labels == label for label, name in enumerate(self.names)}

    @abstractmethod
    def groups(self, labels: Array) -> dict[str, Array]:
        """Marks the groups by which a cohort is described."""

    @abstractmethod
    def name_of(self, label: Label) -> str | float:
        """A call, or a label of the same form, as a table shows it."""

    def cells(self, label: Array) -> dict[str, object]:
        """One label in predictions.csv."""
        return {"label": self.name_of(label)}

    def saved(self, table: Table) -> tuple[Array, Array]:
        """The labels and the calls of predictions.csv."""
        labels, calls = (self.model_copy(update={"column": c}) for c in ("label", "predicted"))
        return labels.labels(table), calls.labels(table)

    @abstractmethod
    def answer(self, predictions: Array, call: Label) -> dict[str, object]:
        """One case's fields of a `Classification`."""

    @abstractmethod
    def encoded(self, labels: Array) -> Array:
        """The targets."""

    @abstractmethod
    def expected(self, scores: Array) -> Array:
        """The predictions."""

    def as_input(self, predictions: Array) -> Array:
        """On a scale on which a further linear model can take them."""
        return _logit(predictions, 1e-9)

    @abstractmethod
    def ridge(
        self, inputs: Array, labels: Array, *, penalty: float = 1, balanced: bool = False
    ) -> Linear:
        """Minimises the summed loss plus `penalty` times half the squared weights.

        With `balanced`, every class weighs the same.
        """

    def baseline(self, inputs: Array, labels: Array) -> Linear:
        """A ridge model whose scores need no calibration to be pooled over folds.

        It is balanced, so that folds which differ a little in prevalence stay comparable.
        """
        return self.ridge(inputs, labels, balanced=True)

    @abstractmethod
    def calibration(self, scores: Array, labels: Array) -> LinearCalibration:
        """Fitted to scores of cases that the model was not trained on."""

    @abstractmethod
    def calls(self, predictions: Array, threshold: float | None) -> Array:
        """The answers."""

    def threshold(self, labels: Array) -> float | None:
        """Only two classes have one."""
        return None

    def for_cohort(self, labels: Array) -> Self:
        """With what the training patients' labels settle."""
        return self

    def for_model(self, predictions: Array) -> Self:
        """With what a model's predictions for its training cases settle."""
        return self

    def class_probabilities(self, predictions: Array) -> Array:
        """One for each of `names`."""
        return predictions[..., : len(self.names)]


class NetworkOutcome(Outcome):
    """One with a loss for each case, whose gradient is the predictions less the targets."""

    @abstractmethod
    def loss(self, scores: Array, targets: Array) -> Array:
        """For each case."""

    @abstractmethod
    def neutral_scores(self, targets: Array) -> Array:
        """The best that can be said without any input."""


class Classes(NetworkOutcome):
    """What two classes and several have in common."""

    field: ClassVar[str] = "classes"
    regression: ClassVar[str] = "logistic"

    def labels(self, table: Table) -> Array:
        numbers = {class_name(name): number for number, name in enumerate(self.names)}
        names = [class_name(text) for text in table.texts(self.key, required=True)]
        for row, name in enumerate(names):
            if name not in numbers:
                known = " nor ".join(f"'{known}'" for known in self.names)
                problem = f"the {self.column} '{name}' is neither {known}."
                raise table.source(self.key).error(row, problem)
        return np.array([numbers[name] for name in names])

    def name_of(self, label: Label) -> str:
        return self.names[int(label)]

    def groups(self, labels: Array) -> dict[str, Array]:
        return {name: labels == label for label, name in enumerate(self.names)}

    def ridge(
        self, inputs: Array, labels: Array, *, penalty: float = 1, balanced: bool = False
    ) -> Linear:
        from sklearn.linear_model import LogisticRegression

        _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
        weights = counts.mean() / counts[kinds] if balanced else np.ones(len(labels))
        if not inputs.shape[1]:
            mean = np.average(self.encoded(labels), axis=0, weights=weights)
            return Linear(np.zeros((0, self.width)), self.neutral_scores(mean[None]))
        # A small fold may lack a class, so each gets a case of next to no weight.
        classes = np.arange(len(self.names))
        fitted = LogisticRegression(C=1 / penalty, tol=1e-6, max_iter=1000).fit(
            np.pad(inputs, ((0, len(classes)), (0, 0))),
            np.r_[labels, classes],
            np.r_[weights, np.full(len(classes), 1e-6)],
        )
        return Linear(fitted.coef_.T, fitted.intercept_)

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

        bounds = [(SLOPE_RANGE[0], None)] + [(0, 0) if slope_only else (None, None)] * self.width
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

    def answer(self, predictions: Array, call: Label) -> dict[str, object]:
        return {"label": self.name_of(call), "probability": float(predictions[0])}

    def encoded(self, labels: Array) -> Array:
        return labels[:, None].astype(float)

    def expected(self, scores: Array) -> Array:
        return np.exp(-np.logaddexp(0, -scores))

    def loss(self, scores: Array, targets: Array) -> Array:
        return (np.logaddexp(0, scores) - targets * scores)[..., 0]

    def neutral_scores(self, targets: Array) -> Array:
        return _logit(targets.mean(axis=0), _LEAST_SHARE)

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

    @property
    def prediction_columns(self) -> list[str]:
        return [f"probability_{name}" for name in self.names]

    def answer(self, predictions: Array, call: Label) -> dict[str, object]:
        by_class = dict(zip(self.names, predictions.tolist(), strict=True))
        return {"label": self.name_of(call), "probabilities": by_class}

    def encoded(self, labels: Array) -> Array:
        return np.eye(self.width)[labels]

    def expected(self, scores: Array) -> Array:
        return np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True))

    def loss(self, scores: Array, targets: Array) -> Array:
        return np.logaddexp.reduce(scores, axis=-1) - (targets * scores).sum(axis=-1)

    def neutral_scores(self, targets: Array) -> Array:
        return np.log(targets.mean(axis=0).clip(_LEAST_SHARE))

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return predictions.argmax(axis=-1)


class Quantity(NetworkOutcome):
    """A number. Its targets are standardised, and calibration brings back the column's units."""

    field: ClassVar[str] = "quantity"
    regression: ClassVar[str] = "linear"

    @property
    def prediction_columns(self) -> list[str]:
        return ["predicted"]

    @property
    def title(self) -> str:
        return self.column

    def labels(self, table: Table) -> Array:
        numbers = np.array(table.numbers(self.key))
        if np.isnan(numbers).any():
            row = int(np.isnan(numbers).argmax())
            raise table.source(self.key).error(row, f"'{self.column}' is missing.")
        return numbers

    def name_of(self, label: Label) -> float:
        return float(label)

    def groups(self, labels: Array) -> dict[str, Array]:
        median = float(np.median(labels))
        low, high = (f"{self.column} {word} {rounded(median)}" for word in ("up to", "over"))
        return {low: labels <= median, high: labels > median}

    def answer(self, predictions: Array, call: Label) -> dict[str, object]:
        return {"value": float(predictions[0])}

    def as_input(self, predictions: Array) -> Array:
        return predictions

    def ridge(
        self, inputs: Array, labels: Array, *, penalty: float = 1, balanced: bool = False
    ) -> Linear:
        from sklearn.linear_model import Ridge

        if not inputs.shape[1]:
            return Linear(np.zeros((0, 1)), np.zeros(1))
        fitted = Ridge(penalty).fit(inputs, self.encoded(labels)[:, 0])
        return Linear(fitted.coef_[:, None], np.array([fitted.intercept_]))

    def baseline(self, inputs: Array, labels: Array) -> Linear:
        model = self.ridge(inputs, labels)
        return Linear(model.weights * labels.std(), model.offsets * labels.std() + labels.mean())

    def encoded(self, labels: Array) -> Array:
        return ((labels - labels.mean()) / (labels.std() or 1))[:, None]

    def expected(self, scores: Array) -> Array:
        return scores

    def loss(self, scores: Array, targets: Array) -> Array:
        return (scores - targets)[..., 0] ** 2 / 2

    def neutral_scores(self, targets: Array) -> Array:
        return targets.mean(axis=0)

    def calibration(self, scores: Array, labels: Array) -> LinearCalibration:
        """Least squares."""
        centred = scores[:, 0] - scores.mean()
        fitted = centred @ self.encoded(labels)[:, 0] / (centred @ centred or 1)
        slope = float(np.clip(fitted, *SLOPE_RANGE) * labels.std())
        return LinearCalibration(slope, (float(labels.mean() - slope * scores.mean()),))

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return predictions[..., 0]


def class_name(text: str) -> str:
    """The same for a class however it is typed: "Mild" is "mild", and 1.0 is 1."""
    text = ascii_forms(text)
    whole = _WHOLE_WITH_DECIMALS.fullmatch(text)
    return whole[1] if whole else " ".join(text.casefold().split())


def _logit(shares: Array, least: float) -> Array:
    return -np.log(1 / shares.clip(least, 1 - least) - 1)


def _after_column(column: str, classes: str) -> str:
    return classes if column_key(column) == "label" else f"{column} {classes}"
