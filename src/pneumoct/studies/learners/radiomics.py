"""The radiomics paper's protocol: the inputs, repeated cross-validation, one model and its test."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed, parallel_config

from pneumoct.classify.cards import (
    COVARIATES,
    WITH_RADIOMICS,
    WITH_SCORE,
    FeatureInputs,
    FeatureSelection,
    NestedModel,
    RadiomicsCard,
    RadiomicsTraining,
)
from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate
from pneumoct.classify.distribution import Scaling, TrainingDistribution
from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.errors import InputError
from pneumoct.io.table import column_key
from pneumoct.models.runtime import library_versions
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import ScoredStep, fit_baseline
from pneumoct.studies.assessment.classifiers import Assessment
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.columns import SCORE, radiomics_name
from pneumoct.studies.cohorts.leakage import identifying_columns, seen_cases
from pneumoct.studies.cohorts.splits import Repeats, class_patients, patient_folds, tested_rows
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


# Outside the test set: enough for every inner fold to keep each class.
MINIMUM_PATIENTS, MINIMUM_CLASS_PATIENTS = 16, 5
# Unless a test set is asked for, it is set aside only if this many of each class are left.
_CLASS_PATIENTS_BESIDE_TEST = 8

# All that is learned from one set of training rows.
_Fitted = tuple[Learned, list[NestedModel]]


def fit_radiomics(
    cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings, progress: Progress
) -> TrainedClassifier:
    study = _study(cohort, outcome, protocol)
    cohort, rows = study.cohort, study.development
    inputs = Inputs.of(cohort, outcome, protocol, rows)
    repeats = []
    for _ in range(protocol.repeats):
        folds = patient_folds(study.labels[rows], study.patients[rows], protocol.folds, study.rng)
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
    cases = sorted(row.tobytes() for row in np.column_stack([values, study.labels])[rows])
    card = RadiomicsCard(
        **study.card_fields(hashlib.sha256(b"".join(cases)).hexdigest()),
        threshold=final.threshold,
        settings=RadiomicsTraining(
            **dict(protocol),
            tuned=final.design,
            linear=final.is_linear if _may_be_linear(outcome, inputs) else None,
        ),
        extraction=cohort.extraction,
        measured_scans=cohort.measured_scans,
        covariates=inputs.covariates,
        nested=steps,
        libraries=library_versions("numpy", "scikit-learn", "optuna"),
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
    left = class_patients(study.labels[study.development], study.patients[study.development])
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
    return study


def _fit_all(
    study: Study, inputs: Inputs, sets: list[Array], protocol: RadiomicsSettings, progress: Progress
) -> list[_Fitted]:
    jobs = (
        delayed(_fit)(
            {key: column[rows] for key, column in study.cohort.inputs.items()},
            inputs,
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
    cohort, outcome, rows = study.cohort, study.outcome, tested_rows(repeats)
    values = inputs.matrix(cohort.inputs)
    # By model, repeat and row. The network and the linear model come before the nested ones.
    predictions = np.zeros((2 + len(inputs.steps), len(repeats), len(values), outcome.width))
    calls = np.zeros(predictions.shape[:3], study.labels.dtype)
    tests = [(repeat, test) for repeat, folds in enumerate(repeats) for _, test in folds]
    for (repeat, test), (model, steps) in zip(tests, fitted, strict=True):
        scores = [model.scores(values[test]), model.linear_scores(values[test])]
        scores += [step.scores(cohort.inputs, test) for step in steps]
        predictions[:, repeat, test] = predicted = outcome.expected(np.array(scores))
        calls[:, repeat, test] = outcome.calls(predicted, model.threshold)
    network, linear, *nested = (
        Scored(study.labels, study.patients, predicted, called, outcome).where(rows)
        for predicted, called in zip(predictions, calls, strict=True)
    )
    by_step = zip(inputs.steps, nested, strict=True)
    compared = [ScoredStep(step.name, step.adds, scored) for step, scored in by_step]
    return Assessment(cohort, repeats, network, final.inputs(values[rows]), linear, steps=compared)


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
