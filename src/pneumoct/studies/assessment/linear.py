"""Ridge models of any outcome: logistic, multinomial or least squares."""

from dataclasses import dataclass

import numpy as np

from pneumoct.classify.outcome import Outcome, Quantity
from pneumoct.volume.geometry import Array


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each input."""

    weights: Array
    offsets: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weights + self.offsets


def fit_linear(outcome: Outcome, inputs: Array, targets: Array, case_weights: Array) -> Linear:
    """Minimise the summed loss and half the sum of the squared weights."""
    from sklearn.linear_model import LogisticRegression, Ridge

    if not inputs.shape[1]:
        mean = np.average(targets, axis=0, weights=case_weights)
        return Linear(np.zeros((0, outcome.width)), outcome.neutral_scores(mean[None]))
    if not outcome.names:
        fitted = Ridge().fit(inputs, targets[:, 0], case_weights)
        return Linear(fitted.coef_[:, None], np.array([fitted.intercept_]))
    # A small fold may lack a class, so each gets a case of next to no weight.
    classes = np.arange(len(outcome.names))
    fitted = LogisticRegression(tol=1e-6, max_iter=1000).fit(
        np.pad(inputs, ((0, len(classes)), (0, 0))),
        np.r_[outcome.calls(targets, None), classes],
        np.r_[case_weights, np.full(len(classes), 1e-6)],
    )
    return Linear(fitted.coef_.T, fitted.intercept_)


def fit_baseline(outcome: Outcome, inputs: Array, labels: Array) -> Linear:
    """A model whose scores need no calibration to be pooled over folds.

    Every class weighs the same, so that folds which differ a little in prevalence stay comparable.
    """
    model = fit_linear(outcome, inputs, outcome.encoded(labels), outcome.class_weights(labels))
    if isinstance(outcome, Quantity):
        return Linear(model.weights * labels.std(), model.offsets * labels.std() + labels.mean())
    return model
