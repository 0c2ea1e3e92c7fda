"""The shortcut audit: what can be achieved without looking at the lungs."""

import numpy as np

from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.scaling import Scaling
from pneumoct.models.figures import Audit, MainFigure, Shortcut
from pneumoct.studies.datasets.cohort import Cohort
from pneumoct.studies.datasets.splits import Split, class_patients, patient_folds
from pneumoct.studies.evaluate.linear import fit_baseline
from pneumoct.studies.evaluate.metrics import Scored
from pneumoct.volume.geometry import Array

# More than this are audited together, and not one by one.
_SEPARATE_COLUMNS = 12
_MOST_CATEGORIES = 200
_FOLDS, _REPEATS = 4, 5
_QUANTILES = (0.2, 0.4, 0.6, 0.8)


def audit(cohort: Cohort, labels: Array, repeats: list[list[Split]], model: Scored) -> Audit:
    """Each shortcut is learned and tested on `repeats`, whose test rows are those of `model`."""
    if not model.varies:
        return _not_audited("every case has the same outcome")
    outcome, key = model.outcome, model.scoring.main_key
    tested = np.sort(np.concatenate([test for _, test in repeats[0]]))
    rows = []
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


def audit_within(cohort: Cohort, scored: Scored) -> Audit:
    """With no training set at hand, the shortcuts are cross-validated in the test set."""
    labels, patients = scored.labels, scored.patients
    if class_patients(labels, patients) < _FOLDS:
        needed = f"{_FOLDS} patients of each class" if scored.outcome.names else "more patients"
        return _not_audited(f"that takes {needed}")
    rng = np.random.default_rng(0)
    repeats = [patient_folds(labels, patients, _FOLDS, rng) for _ in range(_REPEATS)]
    return audit(cohort, labels, repeats, scored)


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
    if clinical := cohort.clinical_inputs():
        groups["the covariates"] = people + clinical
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

    def described(own: Shortcut) -> str:
        value = own.main.value or 0
        counted = f", counted as {chance:.2f}" if round(value, 2) < chance else ""
        return f"{own.name} ({own.main_name} {value:z.2f}{counted})"

    def named(chosen: list[Shortcut]) -> str:
        return ", ".join(map(described, chosen[:3]))

    ranked = sorted(shortcuts, key=lambda own: -(own.main.value or 0))
    subject = f"The model ({figure.main_name} {figure.main.value:z.2f})"
    if unbeaten := [own for own in ranked if not own.beaten]:
        return (
            f"{subject} does not clearly beat what is known without the lungs: {named(unbeaten)}."
        )
    if telling := [own for own in ranked if (own.main.low or 0) > chance]:
        return (
            f"{subject} beats every shortcut checked, but the outcome can in part be told from "
            f"{named(telling)}."
        )
    return f"{subject} beats every shortcut checked; the best is {named(ranked[:1])}."
