"""Time to an event as an outcome, with Cox's model of proportional hazards.

Only fitting imports statsmodels. A stored model is a line and `Survival.expected`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import PositiveFloat

from pneumoct.classify.outcome import (
    SLOPE_RANGE,
    Label,
    Linear,
    LinearCalibration,
    Outcome,
    Quantity,
    TwoClasses,
)
from pneumoct.errors import InputError
from pneumoct.io.table import Table
from pneumoct.volume.geometry import Array

if TYPE_CHECKING:
    from statsmodels.base.model import LikelihoodModel

RISK_GROUPS = ("low risk", "medium risk", "high risk")
FOLLOW_UP = np.dtype([("time", float), ("event", bool)])

# A fit's time goes by the number of distinct times, and the protocol makes thousands of fits.
# Efron's handling of ties makes so coarse a scale nearly exact.
MOST_EVENT_TIMES = 32
# Where uncalibrated scores are centred: low, so that even high risks do not all round to 1.
_TYPICAL_SCORE = -4.0
_LEAST_HAZARD = 1e-3


class Survival(Outcome):
    """`column` is the time to the `event`, or to the last contact if there was none.

    A label is a record of `FOLLOW_UP`. A score is the log of the cumulative hazard at the time
    `horizon`, and a prediction the probability of the event by then. A call is a position in
    `RISK_GROUPS`, between which lie the `risk_limits`.
    """

    field: ClassVar[str] = "survival"
    regression: ClassVar[str] = "Cox"

    event: TwoClasses
    horizon: PositiveFloat | None = None
    risk_limits: tuple[float, ...] = ()

    @property
    def by_column(self) -> dict[str, Outcome]:
        return {self.column: Quantity(column=self.column), self.event.column: self.event}

    @property
    def title(self) -> str:
        is_flag = self.event.positive in ("1", "yes", "y", "true")
        return f"{self.column} until {self.event.column if is_flag else self.event.positive}"

    def labels(self, table: Table) -> Array:
        times, events = (part.labels(table) for part in self.by_column.values())
        if (times < 0).any():
            problem = f"'{self.column}' is negative, so the follow-up ends before it starts."
            raise table.source(self.key).error(int((times < 0).argmax()), problem)
        return follow_up(times, events)

    def parts(self, labels: Array) -> dict[str, Array]:
        return {self.column: labels["time"], self.event.column: labels["event"]}

    def strata(self, labels: Array) -> Array:
        return labels["event"]

    def needed(self, labels: Array) -> dict[str, Array]:
        return {"with the event": labels["event"]}

    def groups(self, labels: Array) -> dict[str, Array]:
        return {"censored": ~labels["event"], "event": labels["event"]}

    def name_of(self, label: Label) -> str:
        return RISK_GROUPS[int(label)]

    def cells(self, label: Array) -> dict[str, object]:
        return {"label": float(label["time"]), "event": int(label["event"])}

    def saved(self, table: Table) -> tuple[Array, Array]:
        calls = [RISK_GROUPS.index(name) for name in table.texts("predicted")]
        return follow_up(table.numbers("label"), table.numbers("event")), np.array(calls)

    def answer(self, predictions: Array, call: Label) -> dict[str, object]:
        return {"label": self.name_of(call), "probability": float(predictions[0])}

    def encoded(self, labels: Array) -> Array:
        """Martingale residuals: the events seen, less those expected of an average patient.

        An input's covariance with them is the score test of its Cox model, so a selection by least
        squares ranks the inputs as Cox's model would.
        """
        expected = cumulative_hazard(labels, np.zeros(len(labels)), labels["time"])
        return (labels["event"] - expected)[:, None]

    def expected(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            return -np.expm1(-np.exp(scores))

    def ridge(
        self, inputs: Array, labels: Array, *, penalty: float = 1, balanced: bool = False
    ) -> Linear:
        weights = np.zeros(inputs.shape[1])
        if inputs.shape[1] and labels["event"].any():
            weights = penalised_fit(cox_model(inputs, _coarse(labels)), penalty)
        return Linear(weights[:, None], np.array([_TYPICAL_SCORE - (inputs @ weights).mean()]))

    def log_likelihood(self, scores: Array, labels: Array) -> float:
        """Cox's partial likelihood."""
        return float(cox_model(scores, _coarse(labels)).loglike(np.ones(1)))

    def calibration(self, scores: Array, labels: Array) -> LinearCalibration:
        """The slope of a Cox model of the scores, and Breslow's baseline hazard."""
        slope = float(np.clip(penalised_fit(cox_model(scores, labels), 1e-6)[0], *SLOPE_RANGE))
        centre = float(scores.mean())
        hazard = cumulative_hazard(labels, slope * (scores[:, 0] - centre), np.array(self.horizon))
        offset = math.log(max(float(hazard), _LEAST_HAZARD)) - slope * centre
        return LinearCalibration(slope, (offset,))

    def calls(self, predictions: Array, threshold: float | None) -> Array:
        return np.searchsorted(self.risk_limits, predictions[..., 0])

    def for_cohort(self, labels: Array) -> Self:
        """Unless it was stated, the horizon is the median time, but not before half the events."""
        times, events = labels["time"], labels["time"][labels["event"]]
        usual = max(np.quantile(each, 0.5, method="higher") for each in (times, events))
        horizon = self.horizon or float(usual or times.max())
        if not horizon or not events.min() <= horizon <= times.max():
            raise InputError(
                f"The `horizon` must lie between the first event ({self.column} {events.min():g}) "
                f"and the end of follow-up ({times.max():g}) of the training patients."
            )
        return self.model_copy(update={"horizon": horizon})

    def for_model(self, predictions: Array) -> Self:
        """The risk groups are thirds of the training cases."""
        shares = np.arange(1, len(RISK_GROUPS)) / len(RISK_GROUPS)
        # Between two cases, so that the network's rounding moves none of them across a limit.
        limits = np.quantile(predictions, shares) * (1 + 1e-4)
        return self.model_copy(update={"risk_limits": tuple(limits.tolist())})


def follow_up(times: Array | list[float], events: Array | list[float]) -> Array:
    labels = np.empty(len(times), FOLLOW_UP)
    labels["time"], labels["event"] = times, events
    return labels


def cumulative_hazard(labels: Array, scores: Array, times: Array) -> Array:
    """Breslow's estimate at `times`, for a score of 0. With no scores it is Nelson and Aalen's."""
    order = np.argsort(labels["time"])
    ordered = labels[order]
    at_risk = np.cumsum(np.exp(scores[order])[::-1])[::-1]
    steps = ordered["event"] / at_risk[ordered["time"].searchsorted(ordered["time"])]
    return np.r_[0, np.cumsum(steps)][ordered["time"].searchsorted(times, "right")]


def cox_model(inputs: Array, labels: Array) -> LikelihoodModel:
    from statsmodels.duration.hazard_regression import PHReg

    return PHReg(labels["time"], inputs, labels["event"].astype(int), ties="efron")


def penalised_fit(model: LikelihoodModel, penalty: float) -> Array:
    """The weights that maximise the log-likelihood, less `penalty` times half their squares.

    The library's own `fit_regularized` goes one weight at a time, which is far slower.
    """
    from scipy.optimize import minimize

    ridge = penalty * np.eye(model.exog.shape[1])

    def loss(weights: Array) -> float:
        value = weights @ ridge @ weights / 2 - model.loglike(weights)
        return value if np.isfinite(value) else np.inf

    # Where an input separates the outcomes, a trial step can overflow. It is then turned down.
    with np.errstate(all="ignore"):
        return minimize(
            loss,
            np.zeros(len(ridge)),
            method="trust-exact",
            jac=lambda weights: ridge @ weights - _finite(model.score(weights)),
            hess=lambda weights: ridge - _finite(model.hessian(weights)),
        ).x


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)


def _coarse(labels: Array) -> Array:
    if len(np.unique(labels["time"][labels["event"]])) <= MOST_EVENT_TIMES:
        return labels
    # Late periods get fewer events than early ones, since fewer patients are left to compare.
    passed = -np.expm1(-cumulative_hazard(labels, np.zeros(len(labels)), labels["time"]) / 2)
    return follow_up(np.ceil(MOST_EVENT_TIMES * passed / passed.max()), labels["event"])
