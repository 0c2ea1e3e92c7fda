"""What a model must beat: ridge models of shortcuts that need no lungs, and of the covariates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.analysis.findings import joined_with_and
from pneumoct.classify.cards import WITH_RADIOMICS, WITH_SCORE
from pneumoct.classify.covariates import DEMOGRAPHICS, encoded_covariates
from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Outcome, Quantity
from pneumoct.models.figures import Audit, Estimate, MainFigure, Nested, NestedStep, Shortcut
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.splits import Repeats, class_patients, patient_folds, tested_rows
from pneumoct.volume.geometry import Array


@dataclass(frozen=True, eq=False)
class Linear:
    """`weights` has a row for each input."""

    weights: Array
    offsets: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weights + self.offsets


def fit_linear(outcome: Outcome, inputs: Array, targets: Array, case_weights: Array) -> Linear:
    """Logistic, multinomial or least squares: the summed loss plus half the squared weights."""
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


# More than this are audited together, and not one by one.
_SEPARATE_COLUMNS = 12
_MOST_CATEGORIES = 200
_FOLDS, _REPEATS = 4, 5
_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_LISTED = 12


def audit(cohort: Cohort, model: Scored, repeats: Repeats | None) -> Audit:
    """Each shortcut is learned and tested on `repeats`, whose test rows are those of `model`.

    With no training set at hand, the shortcuts are cross-validated in the test set.
    """
    labels = model.outcome.labels(cohort.table)
    if repeats is None:
        if class_patients(labels, model.patients) < _FOLDS:
            needed = f"{_FOLDS} patients of each class" if model.outcome.names else "more patients"
            return _not_audited(f"that takes {needed}")
        rng = np.random.default_rng(0)
        repeats = [patient_folds(labels, model.patients, _FOLDS, rng) for _ in range(_REPEATS)]
    if not model.varies:
        return _not_audited("every case has the same outcome")
    outcome, key = model.outcome, model.scoring.main_key
    tested, rows = tested_rows(repeats), []
    for name, columns in _shortcuts(cohort, outcome.key).items():
        scores = np.zeros((len(repeats), len(labels), outcome.width))
        for repeat, splits in zip(scores, repeats, strict=True):
            for train, test in splits:
                inputs = np.column_stack([_encoded(column, train) for column in columns])
                repeat[test] = fit_baseline(outcome, inputs[train], labels[train])(inputs[test])
        shortcut = model.with_predictions(outcome.expected(scores[:, tested]))
        lead = model.lead_over(shortcut)
        beaten = (lead.low or 0) > 0
        rows.append(Shortcut(name=name, model_lead=lead, beaten=beaten, **{key: shortcut.main()}))
    if not rows:
        return _not_audited("the table has no age, sex, site or other column that varies")
    return Audit(verdict=_verdict(model, rows), shortcuts=rows)


def _not_audited(reason: str) -> Audit:
    return Audit(verdict=f"Shortcuts could not be checked: {reason}.", shortcuts=[])


def _shortcuts(cohort: Cohort, outcome_key: str) -> dict[str, list[Array]]:
    others = {
        key: column
        for key, column in cohort.columns.items()
        if key != outcome_key and _informs(column)
    }
    places_first = sorted(others, key=lambda key: key not in ("site", "scanner", "kernel"))
    people = [cohort.features[name] for name in DEMOGRAPHICS if name != outcome_key]
    groups = {"age and sex": people}
    clinical = {
        covariate: values
        for covariate, values in cohort.covariates.items()
        if not covariate.measured and covariate.key not in DEMOGRAPHICS
    }
    if inputs := encoded_covariates(clinical):
        groups["the covariates"] = [*people, *inputs.values()]
    groups |= {
        cohort.names.get(key, key): [others[key]] for key in places_first[:_SEPARATE_COLUMNS]
    }
    if len(others) > 1:
        groups["all other columns together"] = list(others.values())
    groups["trivial image statistics"] = list(cohort.trivial.values())
    return {
        name: kept for name, columns in groups.items() if (kept := list(filter(_informs, columns)))
    }


def _informs(column: Array) -> bool:
    """Text that is different in every row, such as a file name, cannot be learned from."""
    distinct = len(np.unique(column))
    return distinct > 1 and (column.dtype.kind == "f" or distinct < len(column))


def _encoded(column: Array, train: Array) -> Array:
    """Numbers get steps as well as a slope: a shortcut need not be monotonic."""
    if column.dtype.kind != "f":
        values, counts = np.unique(column[train], return_counts=True)
        commonest = values[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]
        return (column[:, None] == commonest).astype(float)
    scaled = Scaling.fit(column[train, None])(column[:, None])
    steps = scaled > np.quantile(scaled[train], _QUANTILES)
    return np.column_stack([scaled, steps, np.isnan(column)])


def _verdict(model: Scored, shortcuts: list[Shortcut]) -> str:
    chance, figure = model.scoring.chance, MainFigure(**{model.scoring.main_key: model.main()})

    def named(chosen: list[Shortcut]) -> str:
        parts = []
        for shortcut in chosen[:3]:
            value = shortcut.main.value or 0
            counted = f", counted as {chance:.2f}" if round(value, 2) < chance else ""
            parts.append(f"{shortcut.name} ({shortcut.main_name} {value:z.2f}{counted})")
        return ", ".join(parts)

    ranked = sorted(shortcuts, key=lambda shortcut: -(shortcut.main.value or 0))
    subject = f"The model ({figure.main_name} {figure.main.value:z.2f})"
    if unbeaten := named([shortcut for shortcut in ranked if not shortcut.beaten]):
        return f"{subject} does not clearly beat what is known without the lungs: {unbeaten}."
    subject += " beats every shortcut checked"
    if informative := named([shortcut for shortcut in ranked if (shortcut.main.low or 0) > chance]):
        return f"{subject}, but the outcome can in part be told from {informative}."
    return f"{subject}; the best is {named(ranked[:1])}."


@dataclass(frozen=True)
class ScoredStep:
    name: str
    adds: list[str]
    scored: Scored


def compare_steps(steps: Sequence[ScoredStep]) -> Nested | None:
    """The first step has the covariates alone.

    CT adds if a later step's gain over the first lies above 0. That is at most two looks, each with
    a chance of 2.5% of a false yes.
    """
    if not steps or not steps[0].scored.varies:
        return None
    rows = []
    for before, step in zip([None, *steps], steps, strict=False):
        figures = dict(step.scored.metrics())
        if before:
            figures["gain"] = step.scored.lead_over(before.scored)
            figures["gain_over_covariates"] = step.scored.lead_over(steps[0].scored)
        rows.append(NestedStep(name=step.name, adds=step.adds, **figures))
    if len(rows) == 1:
        verdict = "Whether CT adds anything was not tested: no input is known to come from it."
        return Nested(verdict=verdict, ct_adds=None, steps=rows)
    adds = any(_is_clear(row.gain_over_covariates) for row in rows)
    patients = len(set(steps[0].scored.patients))
    return Nested(verdict=_nested_verdict(rows, adds, patients), ct_adds=adds, steps=rows)


def _is_clear(gain: Estimate | None) -> bool:
    return gain is not None and (gain.low or 0) > 0


def _nested_verdict(steps: list[NestedStep], adds: bool, patients: int) -> str:
    base, *later = steps
    known = listed(base.adds) if base.adds else "a blind guess"
    sources = {WITH_SCORE: listed(later[0].adds), WITH_RADIOMICS: "radiomics"}
    gains = " and ".join(
        f"{step.gain_over_covariates.text()} with {sources[step.name]}{' too' if number else ''}"
        for number, step in enumerate(later)
        if step.gain_over_covariates
    )
    gains = f"the gain in {base.main_name} is {gains}"
    if not adds:
        return f"In these {patients} patients, CT is not shown to add anything to {known}: {gains}."
    if len(later) == 1:
        return f"CT adds to {known}: {gains}."
    further = "adds further" if _is_clear(later[1].gain) else "adds nothing clear beyond the score"
    return f"CT adds to {known}: {gains}. Radiomics {further}."


def listed(names: Sequence[str]) -> str:
    """Such as "age, CRP and the score"."""
    shown = ["the score" if name.casefold() == "score" else name for name in names[:_LISTED]]
    if len(names) > _LISTED:
        shown.append(f"{len(names) - _LISTED} more")
    return joined_with_and(shown)
