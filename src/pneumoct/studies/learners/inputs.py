"""Which of a cohort's columns a model is offered, and the nested models that add them in steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.classify.cards import COVARIATES, WITH_RADIOMICS, WITH_SCORE, NestedModel
from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate
from pneumoct.classify.distribution import Scaling
from pneumoct.classify.outcome import Outcome
from pneumoct.errors import InputError
from pneumoct.io.table import column_key
from pneumoct.studies.assessment.linear import fit_baseline
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, radiomics_name
from pneumoct.studies.learners.lasso import inner_lassos
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.volume.geometry import Array


@dataclass(frozen=True)
class Step:
    """`inputs` are the names of the columns that it adds, and `adds` what a reader calls them."""

    name: str
    adds: list[str]
    inputs: list[str]


def fit_steps(
    steps: Sequence[Step],
    columns: Mapping[str, Array],
    outcome: Outcome,
    labels: Array,
    patients: Array,
    rng: np.random.Generator,
) -> list[NestedModel]:
    """All are the same ridge model, so that a gain comes from the inputs and not from the learner.

    `columns` holds the training rows and no others, by key.
    """
    models: list[NestedModel] = []
    for step in steps:
        earlier = models[-1].inputs if models else []
        names = [*earlier, *step.inputs]
        values = np.reshape([columns[column_key(name)] for name in names], (-1, len(labels))).T
        shrink = np.ones(len(names))
        if step.name == WITH_RADIOMICS:
            kept = np.arange(len(names)) < len(earlier)
            _, whole, penalty = inner_lassos(values, kept, outcome, labels, patients, rng)
            chosen = whole.chosen(penalty)
            names, values = [names[index] for index in chosen], values[:, chosen]
            # Features that were picked from many look better than they are. Together they get
            # the freedom of one covariate.
            shrink = np.where(kept[chosen], 1, 1 / np.sqrt(max(len(chosen) - len(earlier), 1)))
        scaling = Scaling.fit(values)
        linear = fit_baseline(outcome, scaling(values) * shrink, labels)
        models.append(
            NestedModel(
                name=step.name,
                adds=step.adds,
                inputs=names,
                **dict(scaling),
                weights=(linear.weights * shrink[:, None]).tolist(),
                offsets=linear.offsets.tolist(),
            )
        )
    return models


# The families of each of the paper's models. Age and sex are offered to all of them.
FAMILIES: dict[str, Sequence[str]] = {
    "1": ("firstorder",),
    "2": ("aeration",),
    "3": ("firstorder", "glcm", "glszm"),
    "4": ("firstorder", "glcm", "glszm", "aeration"),
    "demographic": (),
}


@dataclass(frozen=True, eq=False)
class Inputs:
    """The `names` that the model is offered. Those that are `kept` are spared the selection."""

    names: list[str]
    kept: Array
    covariates: list[Covariate]
    steps: list[Step]

    @classmethod
    def of(
        cls, cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings, rows: Array
    ) -> Inputs:
        """Only what the training `rows` have is offered."""
        barred = {outcome.key, *map(column_key, protocol.exclude)}
        known = {
            key
            for key, column in cohort.inputs.items()
            if key not in barred and not np.isnan(column[rows]).all()
        }
        for covariate in cohort.covariates:
            if known.isdisjoint(map(column_key, covariate.input_names)):
                raise InputError(f"The training patients have no values of '{covariate.name}'.")
        people = [key for key in DEMOGRAPHICS if key in known]
        features = _features(cohort, known, protocol.model)
        clinical, measured = _clinical_and_measured(cohort, known)
        covariates = list(cohort.covariates)
        wants_ct = protocol.model != "demographic"
        if wants_ct and not features and not any(named.measured for named in covariates):
            # Without radiomics, the score is what CT has to offer.
            covariates += measured
        named = _input_names(covariates)
        if not (features or named) and (wants_ct or not people):
            wanted = "'path' column and no numeric features" if wants_ct else "age or sex"
            raise InputError(f"{cohort.table.path.name} has no {wanted}.")
        names = list(dict.fromkeys([*features, *people, *named]))
        kept = np.array([name in named or not features for name in names])
        return cls(names, kept, covariates, _steps(clinical, measured, _of_ct(cohort, features)))

    def matrix(self, columns: Mapping[str, Array]) -> Array:
        return np.column_stack([columns[column_key(name)] for name in self.names])


def _input_names(covariates: Sequence[Covariate]) -> list[str]:
    return [name for covariate in covariates for name in covariate.input_names]


def _clinical_and_measured(
    cohort: Cohort, known: set[str]
) -> tuple[list[Covariate], list[Covariate]]:
    """Age, sex and the covariates that need no scan; and the score and those that do."""
    named = {covariate.key: covariate for covariate in cohort.covariates}
    clinical = [Covariate(name=key) for key in DEMOGRAPHICS if key in known]
    has_score = SCORE in (known & cohort.measurements.keys()) - named.keys()
    measured = [Covariate(name=SCORE, measured=True)] if has_score else []
    for key, covariate in named.items():
        if key not in DEMOGRAPHICS:
            (measured if covariate.measured else clinical).append(covariate)
    return clinical, measured


def _steps(clinical: list[Covariate], measured: list[Covariate], features: list[str]) -> list[Step]:
    groups = {COVARIATES: clinical} | ({WITH_SCORE: measured} if measured else {})
    steps = [
        Step(name, [covariate.name for covariate in group], _input_names(group))
        for name, group in groups.items()
    ]
    if features:
        steps.append(Step(WITH_RADIOMICS, [f"a choice of {len(features):,} features"], features))
    return steps


def _of_ct(cohort: Cohort, features: list[str]) -> list[str]:
    """Only these may speak for the CT, beside the score."""
    others = cohort.unidentified | (cohort.measurements.keys() & {SCORE})
    return [name for name in features if column_key(name) not in others]


def _features(cohort: Cohort, known: set[str], model: str) -> list[str]:
    names = [
        cohort.names[key] for key in cohort.features if key in known and key not in DEMOGRAPHICS
    ]
    if model == "all":
        return names
    families = {name: found.family for name in names if (found := radiomics_name(name))}
    if absent := [family for family in FAMILIES[model] if family not in families.values()]:
        raise InputError(
            f"Model {model} needs columns named {absent[0]}_..., as `pneumoct features` writes "
            "them. Leave out `model` to use every feature of this table."
        )
    return [name for name, family in families.items() if family in FAMILIES[model]]
