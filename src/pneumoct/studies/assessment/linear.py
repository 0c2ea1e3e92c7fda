"""Ridge models of any outcome: logistic, multinomial or least squares."""

from dataclasses import dataclass

import numpy as np

from pneumoct.classify.outcome import Outcome, Quantity
from pneumoct.volume.geometry import Array

_MOST_ITERATIONS = 500


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each input."""

    weights: Array
    offsets: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weights + self.offsets


def fit_linear(outcome: Outcome, inputs: Array, targets: Array, case_weights: Array) -> Linear:
    """Minimise the summed loss and half the sum of the squared weights."""
    from scipy.optimize import minimize

    def unpacked(flat: Array) -> Linear:
        rows = flat.reshape(-1, outcome.width)
        return Linear(rows[:-1], rows[-1])

    def loss_and_gradient(flat: Array) -> tuple[float, Array]:
        model = unpacked(flat)
        scores = model(inputs)
        loss = case_weights @ outcome.loss(scores, targets) + (model.weights**2).sum() / 2
        errors = (outcome.expected(scores) - targets) * case_weights[:, None]
        gradient = np.vstack([inputs.T @ errors + model.weights, errors.sum(axis=0)])
        return loss / len(inputs), gradient.ravel() / len(inputs)

    start = np.zeros((inputs.shape[1] + 1) * outcome.width)
    options = {"maxiter": _MOST_ITERATIONS}
    return unpacked(
        minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options).x
    )


def fit_baseline(outcome: Outcome, inputs: Array, labels: Array) -> Linear:
    """A model whose scores need no calibration to be pooled over folds.

    Every class weighs the same, so that folds which differ a little in prevalence stay comparable.
    """
    model = fit_linear(outcome, inputs, outcome.encoded(labels), outcome.class_weights(labels))
    if isinstance(outcome, Quantity):
        return Linear(model.weights * labels.std(), model.offsets * labels.std() + labels.mean())
    return model
