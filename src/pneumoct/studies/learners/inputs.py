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
from pneumoct.io.cohort_columns import MEASUREMENTS
from pneumoct.io.table import column_key
from pneumoct.studies.assessment.linear import fit_baseline
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, radiomics_name
from pneumoct.studies.learners.lasso import inner_lassos, inner_splits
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
    """`columns` holds the training rows and no others, by key."""
    models: list[NestedModel] = []
    for step in steps:
        earlier = models[-1].inputs if models else []
        names = [*earlier, *step.inputs]
        values = np.reshape([columns[column_key(name)] for name in names], (-1, len(labels))).T
        shrink = np.ones(len(names))
        if step.name == WITH_RADIOMICS:
            kept = np.arange(len(names)) < len(earlier)
            splits = inner_splits(labels, patients, rng)
            _, whole, penalty = inner_lassos(values, outcome.encoded(labels), kept, splits)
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
                median=scaling.median.tolist(),
                spread=scaling.spread.tolist(),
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
        covariates = list(cohort.covariates)
        for covariate in covariates:
            if not known & set(map(column_key, covariate.input_names)):
                raise InputError(f"The training patients have no values of '{covariate.name}'.")
        people = [key for key in DEMOGRAPHICS if key in known]
        features = _features(cohort, known, protocol.model)
        has_score = SCORE in known and (SCORE in cohort.features or SCORE in cohort.measurements)
        score = [Covariate(name=SCORE, measured=True)] if has_score else []
        if any(own.key == SCORE for own in covariates):
            score = []
        if (
            not features
            and protocol.model != "demographic"
            and not any(own.measured for own in covariates)
        ):
            # Without radiomics, the score is what CT has to offer.
            covariates += score
        named = [name for own in covariates for name in own.input_names]
        if not features and not named and not (protocol.model == "demographic" and people):
            wanted = (
                "age or sex"
                if protocol.model == "demographic"
                else "'path' column and no numeric features"
            )
            raise InputError(f"{cohort.table.path.name} has no {wanted}.")
        names = list(dict.fromkeys([*features, *people, *named]))
        kept = np.array([name in named or not features for name in names])

        clinical = [Covariate(name=key) for key in people]
        clinical += [own for own in covariates if not own.measured and own.key not in people]
        measured = list(dict.fromkeys([*score, *(own for own in covariates if own.measured)]))
        steps = [_step(COVARIATES, clinical)]
        if measured:
            steps.append(_step(WITH_SCORE, measured))
        rest = [name for name in features if column_key(name) != SCORE]
        # Where the names show which columns are of the CT, no other may speak for it.
        if any(map(radiomics_name, rest)):
            rest = [
                name for name in rest if radiomics_name(name) or column_key(name) in MEASUREMENTS
            ]
        if rest:
            steps.append(Step(WITH_RADIOMICS, [f"a choice of {len(rest):,} features"], rest))
        return cls(names, kept, covariates, steps)


def _step(name: str, covariates: Sequence[Covariate]) -> Step:
    inputs = [input_name for own in covariates for input_name in own.input_names]
    return Step(name, [own.name for own in covariates], inputs)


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
