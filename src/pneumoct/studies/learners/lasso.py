"""Choosing features with LASSO, beside inputs that are kept in any case."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Outcome
from pneumoct.studies.cohorts.splits import Split, patient_folds
from pneumoct.studies.learners.settings import INNER_FOLDS
from pneumoct.volume.geometry import Array

# As shares of the penalty at which LASSO selects nothing.
_PENALTIES = np.geomspace(0.9, 0.02, 16)


@dataclass(frozen=True, eq=False)
class Lasso:
    """Fitted on the `train` rows, at every penalty. `scaled` holds all rows, scaled by those.

    The `kept` inputs are first taken out of the targets and of the other inputs, so that a feature
    is chosen for what it adds to them.
    """

    train: Array
    test: Array
    scaled: Array
    kept: Array
    # By input and penalty: the size of the coefficients.
    sizes: Array
    # By penalty: the squared error on the `test` rows.
    errors: Array

    @classmethod
    def fit(cls, values: Array, targets: Array, kept: Array, split: Split) -> Lasso:
        train, test = split
        scaled = Scaling.fit(values[train])(values)
        inputs, rest = (_unexplained(part, scaled[:, kept], train) for part in (scaled, targets))
        inputs[:, kept] = 0
        spread = inputs[train].std(axis=0)
        inputs /= np.where(spread > 1e-9, spread, 1)
        path = _path(inputs[train], rest[train])
        missed = np.tensordot(inputs[test], path, (1, 1)) - rest[test, :, None]
        return cls(
            train, test, scaled, kept, np.abs(path).sum(axis=0), (missed**2).sum(axis=(0, 1))
        )

    def chosen(self, penalty: int) -> Array:
        """The positions of the kept inputs and the selected ones. There is always at least one."""
        chosen = self.kept | (self.sizes[:, penalty] > 0)
        return np.flatnonzero(chosen) if chosen.any() else self.sizes.sum(axis=1).argmax()[None]


def inner_lassos(
    values: Array,
    kept: Array,
    outcome: Outcome,
    labels: Array,
    patients: Array,
    rng: np.random.Generator,
) -> tuple[list[Lasso], Lasso, int]:
    """A LASSO for each inner fold, one of all rows, and the penalty that did best in those."""
    targets, all_rows = outcome.encoded(labels), (np.arange(len(values)), np.arange(0))
    splits = [*patient_folds(labels, patients, INNER_FOLDS, rng), all_rows]
    *inner, whole = (Lasso.fit(values, targets, kept, split) for split in splits)
    return inner, whole, int(np.sum([fold.errors for fold in inner], axis=0).argmin())


def _unexplained(columns: Array, by: Array, train: Array) -> Array:
    """What is left of `columns` after their mean and a ridge regression on `by`."""
    columns, by = columns - columns[train].mean(axis=0), by - by[train].mean(axis=0)
    gram = by[train].T @ by[train] + np.eye(by.shape[1])
    return columns - by @ np.linalg.solve(gram, by[train].T @ columns[train])


def _path(inputs: Array, targets: Array) -> Array:
    """The coefficients by target, input and penalty. Several targets select the same inputs."""
    largest = max(np.linalg.norm(targets.T @ inputs, axis=0).max() / len(targets), 1e-9)
    plain = targets[:, 0] if targets.shape[1] == 1 else targets
    # Radiomics features are nearly collinear; the last digits of the weakest penalties do not
    # matter.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        _, path, _ = lasso_path(
            inputs, plain, alphas=largest * _PENALTIES, tol=1e-3, max_iter=300, precompute=False
        )
    return path.reshape(targets.shape[1], inputs.shape[1], len(_PENALTIES))
