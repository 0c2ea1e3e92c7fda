"""Which of a cohort's columns a model is offered, and which each nested step adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate
from pneumoct.classify.nested import COVARIATES, WITH_RADIOMICS, WITH_SCORE
from pneumoct.classify.outcome import Outcome
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import MEASUREMENTS
from pneumoct.io.table import column_key
from pneumoct.studies.datasets.cohort import Cohort
from pneumoct.studies.datasets.columns import SCORE, radiomics_name
from pneumoct.studies.learners.nested import Step
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.volume.geometry import Array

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
