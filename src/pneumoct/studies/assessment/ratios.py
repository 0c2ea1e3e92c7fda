"""Odds or hazard ratios of the inputs that were named beforehand, alone and adjusted.

Features that were selected on the same data get none, since their intervals would be too narrow.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.classify.survival import Survival, cox_model, penalised_fit
from pneumoct.evaluate.documents import Ratio, Ratios
from pneumoct.models.figures import Estimate
from pneumoct.studies.assessment.intervals import Z_95
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, is_site
from pneumoct.volume.geometry import Array

# With fewer, the ratios are biased and their intervals unreliable (Peduzzi et al. 1995 and 1996).
EVENTS_PER_TERM = 10
_MOST_SITES = 20
# Too little to move a ratio. It lets a fit end where a term separates the outcomes or repeats
# another, and that term's standard error then passes the limit.
_PENALTY, _LARGEST_ERROR = 1e-6, 10
_UNKNOWN = Estimate(value=None, low=None, high=None)

# How a term is described, and its value for each patient.
Term = tuple[dict[str, Any], Array]


def ratios_of(cohort: Cohort, outcome: Outcome, excluded: Collection[str] = ()) -> Ratios | None:
    """For two classes or a time. A patient counts once, with the first of their rows.

    The score is a term unless other measurements were named, which it would largely repeat.
    """
    if not isinstance(outcome, TwoClasses | Survival):
        return None
    rows, columns = cohort.first_rows, cohort.characteristics(outcome)
    measured = {covariate.key for covariate in cohort.covariates if covariate.measured}
    for key in (*excluded, *([SCORE] if measured and SCORE not in measured else [])):
        columns.pop(key, None)
    # What the site accounts for is not credited to the other terms.
    for key, column in cohort.circumstances.items():
        if is_site(key) and len(set(column)) <= _MOST_SITES:
            columns.setdefault(cohort.names.get(key, key), column)
    labels = outcome.labels(cohort.table)[rows]
    by_column = [[*_terms(name, column[rows])] for name, column in columns.items()]
    if not (terms := [term for group in by_column for term in group]):
        return None
    alone = [ratio for group in by_column if group for ratio in _fitted(outcome, group, labels)]
    complete = _complete(terms)
    found = zip(terms, alone, _fitted(outcome, terms, labels), strict=True)
    return Ratios(
        kind="hazard" if isinstance(outcome, Survival) else "odds",
        patients=int(complete.sum()),
        events=_events(outcome, labels[complete]),
        terms=[
            Ratio(**about, patients=int((~np.isnan(values)).sum()), alone=first, adjusted=second)
            for (about, values), first, second in found
        ],
    )


def few_events(ratios: Ratios) -> str | None:
    """A warning, if the adjusted model has too many terms."""
    if ratios.events >= EVENTS_PER_TERM * len(ratios.terms):
        return None
    counted = "events" if ratios.kind == "hazard" else "patients of the rarer class"
    return (
        f"Too few events for the adjusted {ratios.kind} ratios: {ratios.events} {counted} for "
        f"{len(ratios.terms)} term(s). With under {EVENTS_PER_TERM} events per term, the ratios "
        "and their intervals are unreliable."
    )


def _terms(name: str, column: Array) -> Iterator[Term]:
    """A number goes by the power of ten below its spread, so that its ratio can be read."""
    if column.dtype.kind == "f":
        known = column[~np.isnan(column)]
        if len(values := np.unique(known)) > 1:
            spread = np.ptp(values) if len(values) == 2 else known.std()
            per = 10.0 ** np.floor(np.log10(spread))
            per = max(per, 1) if (values == values.round()).all() else per
            yield {"name": name, "per": per}, (column - known.mean()) / per
        return
    counts = Counter(sorted(filter(None, column.tolist())))
    # Of two levels the first, so that "yes" stands against "no". Of more, the commonest.
    reference = max(counts, key=counts.__getitem__) if len(counts) > 2 else min(counts, default="")
    for level in counts:
        if level != reference:
            values = np.where(column == "", np.nan, column == level)
            yield {"name": name, "level": level, "reference": reference}, values


def _complete(terms: list[Term]) -> Array:
    return np.isnan([values for _, values in terms]).sum(axis=0) == 0


def _events(outcome: Outcome, labels: Array) -> int:
    return int(min(marked.sum() for marked in outcome.needed(labels).values()))


def _fitted(outcome: Outcome, terms: list[Term], labels: Array) -> list[Estimate]:
    """With Wald's intervals, from the patients who have every one of the terms."""
    from statsmodels.discrete.discrete_model import Logit

    rows = _complete(terms)
    inputs, labels = np.column_stack([values for _, values in terms])[rows], labels[rows]
    if not _events(outcome, labels) or len(labels) <= len(terms) + 1:
        return [_UNKNOWN] * len(terms)
    if isinstance(outcome, Survival):
        model = cox_model(inputs, labels)
    else:
        model = Logit(labels, np.column_stack([inputs, np.ones(len(labels))]), check_rank=False)
    logs = penalised_fit(model, _PENALTY)
    with np.errstate(all="ignore"):
        information = np.nan_to_num(_PENALTY * np.eye(len(logs)) - model.hessian(logs))
        errors = np.sqrt(np.linalg.inv(information).diagonal())
        ratios = np.exp(logs[:, None] + np.outer(errors, (0, -Z_95, Z_95)))
    return [
        Estimate(value=value, low=low, high=high)
        if error < _LARGEST_ERROR and np.isfinite(high)
        else _UNKNOWN
        for (value, low, high), error in zip(ratios[: len(terms)], errors, strict=False)
    ]
