"""The radiomics paper's protocol: the inputs, repeated cross-validation, one model and its test."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed, parallel_config

from pneumoct.classify.cards import (
    FeatureInputs,
    FeatureSelection,
    NestedModel,
    RadiomicsCard,
    RadiomicsTraining,
)
from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate
from pneumoct.classify.distribution import Scaling, TrainingDistribution
from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.classify.verdict import COVARIATES, WITH_RADIOMICS, WITH_SCORE
from pneumoct.errors import InputError
from pneumoct.io.table import column_key
from pneumoct.models.runtime import library_versions
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import ScoredStep, adjusted, as_inputs
from pneumoct.studies.assessment.classifiers import Assessment, named_circumstances
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, radiomics_name
from pneumoct.studies.cohorts.leakage import identifying_columns, seen_cases
from pneumoct.studies.cohorts.splits import Repeats, fewest_patients, patient_folds, tested_rows
from pneumoct.studies.learners.feature_model import Learned, export_learned, inner_lassos, learn
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.learners.study import Study, TrainedClassifier
from pneumoct.threads import thread_count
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
        linear = outcome.baseline(scaling(values) * shrink, labels)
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
    """The `names` that the model is offered. Those that are `kept` are spared the selection.

    The nested `steps` also have the `circumstances` of the scans, so that CT gets no credit for
    those. The model never has them unasked. `columns` holds the inputs of both, by key.
    """

    names: list[str]
    kept: Array
    covariates: list[Covariate]
    steps: list[Step]
    circumstances: Step
    columns: dict[str, Array]

    @classmethod
    def of(
        cls, cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings, rows: Array
    ) -> Inputs:
        """Only what the training `rows` have is offered."""
        barred = {*outcome.keys, *map(column_key, protocol.exclude)}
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
        first, *later = _steps(clinical, measured, _of_ct(cohort, features))
        more, columns = _circumstances(cohort, outcome, rows)
        first = replace(first, adds=first.adds + more.adds, inputs=first.inputs + more.inputs)
        return cls(names, kept, covariates, [first, *later], more, cohort.inputs | columns)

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


def _circumstances(cohort: Cohort, outcome: Outcome, rows: Array) -> tuple[Step, dict[str, Array]]:
    """Those that vary in the training `rows` and are no covariates already, with their inputs."""
    taken, adds = {*outcome.keys, *(named.key for named in cohort.covariates)}, []
    columns: dict[str, Array] = {}
    for key, column in cohort.circumstances.items():
        if key not in taken and len(np.unique(column[rows])) > 1:
            adds.append(cohort.names.get(key, key))
            columns |= {f"{key}#{n}": each for n, each in enumerate(as_inputs(column, rows).T)}
    return Step(COVARIATES, adds, list(columns)), columns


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


# Outside the test set: enough for every inner fold to keep each class.
MINIMUM_PATIENTS, MINIMUM_CLASS_PATIENTS = 16, 5
# Unless a test set is asked for, it is set aside only if this many of each class are left.
_CLASS_PATIENTS_BESIDE_TEST = 8
# With fewer test cases from the training sites and scanners, the new ones must be adjusted for.
_KNOWN_SHARE = 0.9

# All that is learned from one set of training rows.
_Fitted = tuple[Learned, list[NestedModel]]


def fit_radiomics(
    cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings, progress: Progress
) -> TrainedClassifier:
    study = _study(cohort, outcome, protocol)
    cohort, outcome, rows = study.cohort, study.outcome, study.development
    inputs = Inputs.of(cohort, outcome, protocol, rows)
    repeats = []
    for _ in range(protocol.repeats):
        folds = patient_folds(study.strata[rows], study.patients[rows], protocol.folds, study.rng)
        repeats.append([(rows[train], rows[test]) for train, test in folds])
    training_sets = [train for folds in repeats for train, _ in folds] + [rows]
    *by_fold, last = _fit_all(study, inputs, training_sets, protocol, progress)
    final, steps = last
    assessments = [_assess(study, inputs, repeats, by_fold, final)]
    if len(study.test):
        assessments.append(_assess(study, inputs, [[(rows, study.test)]], [last], final))

    names, values = inputs.names, inputs.matrix(cohort.inputs)
    scaled, traits = final.scaling(values), [cohort.traits[row] for row in rows]
    named = set(_input_names(inputs.covariates))
    identifying = [n for n in identifying_columns(names, scaled[rows]) if names[n] not in named]
    labelled = np.column_stack([values, *outcome.parts(study.labels).values()])
    cases = sorted(row.tobytes() for row in labelled[rows])
    # The risk groups' limits are the saved model's.
    study.outcome, local = final.outcome, inputs.circumstances
    card = RadiomicsCard(
        **study.card_fields(hashlib.sha256(b"".join(cases)).hexdigest()),
        threshold=final.threshold,
        settings=RadiomicsTraining(
            **dict(protocol),
            tuned=final.design,
            penalty=final.penalty,
            linear=final.is_linear if _may_be_linear(outcome, inputs) else None,
        ),
        extraction=cohort.extraction,
        measured_scans=cohort.measured_scans,
        covariates=inputs.covariates,
        nested=[step.without(local.inputs, local.adds) for step in steps],
        libraries=library_versions(
            "numpy", "scikit-learn", "optuna" if final.design else "statsmodels"
        ),
        selected=[names[index] for index in final.selected],
        selection=_selection(names, [model for model, _ in by_fold], final),
        training_curves=[
            np.round(network.history, 4).tolist() for network in final.networks if network.history
        ],
        inputs=FeatureInputs(names=names, **dict(final.scaling)),
        domain=TrainingDistribution.of(
            values[rows], scaled[rows], cohort.features["age"][rows], traits
        ),
        seen=seen_cases(cohort, rows, scaled, identifying),
    )
    return TrainedClassifier(card, export_learned(final, values[rows]), assessments)


def _study(cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings) -> Study:
    study = Study(cohort, outcome, protocol.test_share, protocol.seed)
    rows = study.development
    left = fewest_patients(outcome, study.labels[rows], study.patients[rows])
    is_asked_for = "test_share" in protocol.model_fields_set or "split" in cohort.table.headings
    if left < _CLASS_PATIENTS_BESIDE_TEST and not is_asked_for:
        study.development, study.test = np.arange(len(study.labels)), np.arange(0)
        study.cohort.remarks.append(
            "The cohort is too small to set test patients aside, so all are cross-validated."
        )
    of_each = max(MINIMUM_CLASS_PATIENTS, protocol.folds)
    study.require_patients(
        study.development, "Outside the test set, training", of_each, MINIMUM_PATIENTS
    )
    study.cohort = study.cohort.with_levels_of(study.development)
    study.outcome = outcome.for_cohort(study.labels[study.development])
    return study


def _fit_all(
    study: Study, inputs: Inputs, sets: list[Array], protocol: RadiomicsSettings, progress: Progress
) -> list[_Fitted]:
    jobs = (
        delayed(_fit)(
            {key: column[rows] for key, column in inputs.columns.items()},
            replace(inputs, columns={}),
            study.outcome,
            study.labels[rows],
            study.patients[rows],
            protocol.trials,
            (protocol.seed, number),
        )
        for number, rows in enumerate(sets)
    )
    # Starting workers takes seconds, which a short run would not win back.
    workers = thread_count() if len(sets) * protocol.trials > 100 else 1
    fitted = []
    with parallel_config("loky", inner_max_num_threads=1):
        for each in Parallel(workers, return_as="generator")(jobs):
            fitted.append(each)
            progress(len(fitted), len(sets), "cross-validating")
    return fitted


def _fit(
    columns: Mapping[str, Array],
    inputs: Inputs,
    outcome: Outcome,
    labels: Array,
    patients: Array,
    trials: int,
    seed: tuple[int, ...],
) -> _Fitted:
    """It is given the training rows and nothing else, so no choice can see a test row."""
    rng = np.random.default_rng(seed)
    values, free = inputs.matrix(columns), _may_be_linear(outcome, inputs)
    model = learn(values, inputs.kept, outcome, labels, patients, trials, rng, may_be_linear=free)
    return model, fit_steps(inputs.steps, columns, outcome, labels, patients, rng)


def _assess(
    study: Study, inputs: Inputs, repeats: Repeats, fitted: list[_Fitted], final: Learned
) -> Assessment:
    """`fitted` has one entry for each split of `repeats`, and is scored on its test rows."""
    values, (models, steps) = inputs.matrix(study.cohort.inputs), zip(*fitted, strict=True)
    by_split = [
        (model.scores(values[test]), model.linear_scores(values[test]))
        for model, test in zip(models, _tests(repeats), strict=True)
    ]
    model, linear = (_scored(study, repeats, each, models) for each in zip(*by_split, strict=True))
    return Assessment(
        study.cohort,
        repeats,
        model,
        final.inputs(values[tested_rows(repeats)]),
        linear if final.design else None,
        steps=scored_steps(study, inputs, repeats, steps),
    )


def scored_steps(
    study: Study, inputs: Inputs, repeats: Repeats, fitted: Sequence[list[NestedModel]]
) -> list[ScoredStep]:
    """`fitted` has the nested models of each split of `repeats`."""
    steps, tests = [], _tests(repeats)
    for step, models in zip(inputs.steps, zip(*fitted, strict=True), strict=True):
        scores = [m.scores(inputs.columns, test) for m, test in zip(models, tests, strict=True)]
        steps.append(ScoredStep(step.name, step.adds, _scored(study, repeats, scores)))
    if len(tests) == 1 and _has_new_places(study.cohort, *repeats[0][0]):
        return adjusted(steps, named_circumstances(study.cohort, study.outcome, tests[0]))
    return steps


def _tests(repeats: Repeats) -> list[Array]:
    return [test for splits in repeats for _, test in splits]


def _scored(
    study: Study, repeats: Repeats, scores: Sequence[Array], models: Sequence[Learned] = ()
) -> Scored:
    """From each split's test `scores`. Each of the `models` calls its own test rows."""
    outcome, folds = study.outcome, len(repeats[0])
    predictions = np.zeros((len(repeats), len(study.labels), outcome.width))
    calls = outcome.calls(predictions, None).copy()
    for number, test in enumerate(_tests(repeats)):
        predictions[number // folds, test] = predicted = outcome.expected(scores[number])
        rule = (models[number].outcome, models[number].threshold) if models else (outcome, None)
        calls[number // folds, test] = rule[0].calls(predicted, rule[1])
    scored = Scored(study.labels, study.patients, predictions, calls, outcome)
    return scored.where(tested_rows(repeats))


def _has_new_places(cohort: Cohort, train: Array, test: Array) -> bool:
    """Whether many test cases are of a site or scanner that the nested models have not learned."""
    categories = (column for column in cohort.circumstances.values() if column.dtype.kind != "f")
    return any(np.isin(column[test], column[train]).mean() < _KNOWN_SHARE for column in categories)


def _may_be_linear(outcome: Outcome, inputs: Inputs) -> bool:
    """The paper's task, two classes from features, keeps the paper's network."""
    return bool(inputs.covariates) or not isinstance(outcome, TwoClasses)


def _selection(names: list[str], by_fold: list[Learned], final: Learned) -> FeatureSelection:
    chosen = np.array([np.isin(np.arange(len(names)), fold.selected) for fold in by_fold], float)
    shared, sizes = chosen @ chosen.T, chosen.sum(axis=1)
    overlap = shared / (sizes[:, None] + sizes - shared)
    shares = chosen.mean(axis=0)
    listed = [
        i for i in np.argsort(-shares, kind="stable") if i in final.selected or shares[i] >= 0.5
    ]
    return FeatureSelection(
        mean_count=float(sizes.mean()),
        mean_overlap=float(overlap[np.triu_indices(len(chosen), 1)].mean()),
        shares={names[index]: round(float(shares[index]), 3) for index in listed},
    )
