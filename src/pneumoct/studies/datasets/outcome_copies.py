"""Keeping the outcome out of a model's inputs, also under another name or in other units."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.stats import rankdata

from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import Outcome
from pneumoct.errors import InputError
from pneumoct.studies.datasets.cohort import Cohort
from pneumoct.studies.datasets.columns import SCORE, radiomics_name
from pneumoct.volume.geometry import Array

# With fewer values than this, a column can agree with the outcome by chance.
_FEWEST_ROWS = 10
# Rank correlations, or shares of the rows that agree.
_COPY, _NEAR_COPY = 0.9999, 0.95
_LISTED = 5


def without_outcome_copies(cohort: Cohort, outcome: Outcome) -> Cohort:
    """A covariate that is a copy is refused, and such a feature goes to the shortcut audit.

    An input that all but gives the outcome may be a true finding, so it only gets a remark.
    """
    labels, near = outcome.labels(cohort.table), []
    for covariate, values in cohort.covariates.items():
        column = np.array(values, float) if covariate.levels is None else _codes(values)
        if _is_copy(column, labels):
            raise InputError(
                f"The covariate '{covariate.name}' is the outcome in another form: each follows "
                "from the other. Leave it out."
            )
        if _agreement(column, labels) >= _NEAR_COPY:
            near.append(covariate.name)
    features, copies = dict(cohort.features), {}
    unnamed = cohort.features | {
        key: own for key, own in cohort.measurements.items() if key == SCORE
    }
    for key in (outcome.key, *(own.key for own in cohort.covariates)):
        unnamed.pop(key, None)
    for key, column in unnamed.items():
        name = cohort.names.get(key, key)
        if key in features and key not in DEMOGRAPHICS and _is_copy(column, labels):
            copies[key] = features.pop(key)
        elif not radiomics_name(name) and _agreement(column, labels) >= _NEAR_COPY:
            near.append(name)
    remarks = list(cohort.remarks)
    if copies:
        named = ", ".join(cohort.names[key] for key in list(copies)[:_LISTED])
        remarks.append(f"Left out of the inputs, as the outcome in another form: {named}.")
    if near:
        remarks.append(
            f"The outcome can be told almost without error from {', '.join(near[:_LISTED])} alone. "
            "If the outcome was defined from it, or came before it, the result means nothing."
        )
    return replace(cohort, features=features, columns=cohort.columns | copies, remarks=remarks)


def _is_copy(column: Array, labels: Array) -> bool:
    """A number in the same order, or classes under other codes."""
    known = ~np.isnan(column)
    if labels.dtype.kind != "f" and len(np.unique(column[known])) != len(np.unique(labels[known])):
        return False
    return _agreement(column, labels) >= _COPY


def _agreement(column: Array, labels: Array) -> float:
    """From 0 to 1: how exactly the labels follow from the column, where that is filled."""
    known = ~np.isnan(column)
    column, labels = column[known], labels[known]
    if len(column) < _FEWEST_ROWS or not np.ptp(column) or len(np.unique(labels)) < 2:
        return 0.0
    if labels.dtype.kind == "f":
        return abs(float(np.corrcoef(rankdata(column), rankdata(labels))[0, 1]))
    classes, (values, codes) = np.unique(labels), np.unique(column, return_inverse=True)
    if len(values) <= 2 * len(classes):
        counts = np.array(
            [np.bincount(codes[labels == own], minlength=len(values)) for own in classes]
        )
        # Each class weighs the same, or any column would agree with a rare outcome.
        return float((counts / counts.sum(axis=1, keepdims=True)).max(axis=0).sum() / len(classes))
    ranges = sorted((column[labels == own].min(), column[labels == own].max()) for own in classes)
    return float(all(lower[1] < upper[0] for lower, upper in pairwise(ranges)))


def _codes(levels: list[float | str | None]) -> Array:
    numbers = {level: number for number, level in enumerate(dict.fromkeys(filter(None, levels)))}
    return np.array([numbers.get(level or "", np.nan) for level in levels], float)
