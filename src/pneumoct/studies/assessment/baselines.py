"""What CT must add to: ridge models of the covariates, and of shortcuts that need no lungs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pneumoct.classify.covariates import DEMOGRAPHICS, encoded_covariates
from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Outcome
from pneumoct.models.figures import Audit, Nested, NestedStep, Shortcut
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import is_circumstance
from pneumoct.studies.cohorts.splits import Repeats, fewest_patients, patient_folds, tested_rows
from pneumoct.volume.geometry import Array

# More than this are audited together, and not one by one.
_SEPARATE_COLUMNS = 12
_MOST_CATEGORIES = 200
_FOLDS, _REPEATS = 4, 5
_QUANTILES = (0.2, 0.4, 0.6, 0.8)


@dataclass(frozen=True)
class ScoredStep:
    """It `is_refitted` if it was cross-validated within its test cases."""

    name: str
    adds: list[str]
    scored: Scored
    is_refitted: bool = False


def compare_steps(steps: Sequence[ScoredStep]) -> Nested | None:
    """The first step has the covariates alone. The verdict is left to `with_verdict`."""
    if not steps or not steps[0].scored.varies:
        return None
    rows = []
    for before, step in zip([None, *steps], steps, strict=False):
        figures = dict(step.scored.metrics())
        if before:
            figures["gain"] = step.scored.lead_over(before.scored)
            figures["gain_over_covariates"] = step.scored.lead_over(steps[0].scored)
        rows.append(NestedStep(name=step.name, adds=step.adds, **figures))
    return Nested(verdict="", ct_adds=None, steps=rows)


def adjusted(steps: Sequence[ScoredStep], columns: Mapping[str, Array]) -> list[ScoredStep]:
    """The steps with `columns` of their test cases that they were not trained with, by name.

    Each step's predictions become one more input beside those columns, cross-validated within the
    test cases. If they are too few for that, there are no steps.
    """
    if not steps or not (columns := {name: c for name, c in columns.items() if _varies(c)}):
        return list(steps)
    if (repeats := _folds_within(steps[0].scored)) is None:
        return []
    found: list[ScoredStep] = []
    for step in steps:
        scored, outcome = step.scored, step.scored.outcome
        scores = outcome.as_input(scored.predictions[0])
        fit = partial(_fit_with_scores, outcome, list(columns.values()), scores, scored.labels)
        adds = step.adds if found else list(dict.fromkeys([*step.adds, *columns]))
        refitted = _held_out(scored, len(scores), repeats, fit)
        found.append(ScoredStep(step.name, adds, refitted, is_refitted=True))
    return found


def audit(cohort: Cohort, model: Scored, with_ct: Scored | None, repeats: Repeats | None) -> Audit:
    """Each shortcut is learned and tested on `repeats`, whose test rows are those of `model`.

    With no training set at hand, the shortcuts are cross-validated in the test set.
    """
    outcome, rows = model.outcome, []
    labels, repeats = outcome.labels(cohort.table), repeats or _folds_within(model)
    if repeats is None or not model.varies:
        return Audit(verdict="", shortcuts=[])
    for name, columns in _shortcuts(cohort, outcome).items():
        shortcut = _held_out(model, len(labels), repeats, partial(_fit, outcome, columns, labels))
        lead = model.lead_over(shortcut)
        rows.append(
            Shortcut(
                name=name,
                model_lead=lead,
                beaten=(lead.low or 0) > 0,
                ct_lead=with_ct.lead_over(shortcut) if with_ct else None,
                **{model.scoring.main_key: shortcut.main()},
            )
        )
    return Audit(verdict="", shortcuts=rows)


def as_inputs(column: Array, train: Array | slice = slice(None)) -> Array:
    """A number as it is, and a category as an indicator for each level that `train` has."""
    if column.dtype.kind == "f":
        return column[:, None]
    values, counts = np.unique(column[train], return_counts=True)
    commonest = values[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
    return (column[:, None] == commonest).astype(float)


def _folds_within(scored: Scored) -> Repeats | None:
    outcome, labels, patients = scored.outcome, scored.labels, scored.patients
    folds = min(_FOLDS, fewest_patients(outcome, labels, patients))
    if not scored.varies or folds < 2:
        return None
    rng = np.random.default_rng(0)
    return [patient_folds(outcome.strata(labels), patients, folds, rng) for _ in range(_REPEATS)]


def _held_out(model: Scored, cases: int, repeats: Repeats, fit: Callable[[Array], Array]) -> Scored:
    """`fit` is given the training rows, and returns the scores of all `cases`."""
    scores = np.zeros((len(repeats), cases, model.outcome.width))
    for repeat, splits in zip(scores, repeats, strict=True):
        for train, test in splits:
            repeat[test] = fit(train)[test]
    return model.with_predictions(model.outcome.expected(scores[:, tested_rows(repeats)]))


def _fit(outcome: Outcome, columns: list[Array], labels: Array, train: Array) -> Array:
    """Numbers get steps as well as a slope: a shortcut need not be monotonic."""
    inputs = np.column_stack([_encoded(column, train, _QUANTILES) for column in columns])
    return outcome.baseline(inputs[train], labels[train])(inputs)


def _fit_with_scores(
    outcome: Outcome, columns: list[Array], scores: Array, labels: Array, train: Array
) -> Array:
    scaled = Scaling.fit(scores[train])(scores)
    inputs = np.column_stack([scaled, *(_encoded(column, train, ()) for column in columns)])
    line = outcome.baseline(inputs[train], labels[train])
    # A model that ranks these cases the wrong way round is not turned round, and so adds nothing.
    of_scores = line.weights[: outcome.width]
    of_scores[of_scores * (2 * np.eye(outcome.width) - 1) < 0] = 0
    return line(inputs)


def _encoded(column: Array, train: Array, quantiles: Sequence[float]) -> Array:
    inputs = as_inputs(column, train)
    if column.dtype.kind != "f":
        return inputs
    scaled = Scaling.fit(inputs[train])(inputs)
    steps = scaled > np.quantile(scaled[train], quantiles)
    return np.column_stack([scaled, steps, np.isnan(column)])


def _shortcuts(cohort: Cohort, outcome: Outcome) -> dict[str, list[Array]]:
    others = {key: c for key, c in cohort.learnable_columns.items() if key not in outcome.keys}
    circumstances_first = sorted(others, key=lambda key: not is_circumstance(key))
    people = [cohort.features[name] for name in DEMOGRAPHICS if name not in outcome.keys]
    groups = {"age and sex": people}
    clinical = {
        covariate: values
        for covariate, values in cohort.covariates.items()
        if not covariate.measured and covariate.key not in DEMOGRAPHICS
    }
    if inputs := encoded_covariates(clinical):
        groups["the covariates"] = [*people, *inputs.values()]
    groups |= {
        cohort.names.get(key, key): [others[key]] for key in circumstances_first[:_SEPARATE_COLUMNS]
    }
    if len(others) > 1:
        groups["all other columns together"] = list(others.values())
    groups["trivial image statistics"] = list(cohort.trivial.values())
    return {
        name: kept for name, columns in groups.items() if (kept := list(filter(_varies, columns)))
    }


def _varies(column: Array) -> bool:
    return len(np.unique(column)) > 1
