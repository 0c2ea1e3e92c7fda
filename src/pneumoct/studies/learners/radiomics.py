"""The radiomics paper's protocol: repeated cross-validation, then one model and its test."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from joblib import Parallel, delayed, parallel_config

from pneumoct.classify.cards import (
    CohortData,
    FeatureInputs,
    FeatureSelection,
    NestedModel,
    RadiomicsCard,
    RadiomicsTraining,
)
from pneumoct.classify.distribution import Domain
from pneumoct.classify.outcome import Outcome, TwoClasses, outcome_fields
from pneumoct.errors import InputError
from pneumoct.evaluate.documents import CROSS_VALIDATION, TEST
from pneumoct.io.table import column_key
from pneumoct.models.runtime import library_versions
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import ScoredStep, audit
from pneumoct.studies.assessment.classifiers import Assessment, TrainedClassifier
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts import splits
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.leakage import (
    link_copies,
    seen_cases,
    telling_columns,
    without_outcome_copies,
)
from pneumoct.studies.learners.feature_model import Learned, export_learned, learn
from pneumoct.studies.learners.inputs import Inputs, fit_steps
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.threads import thread_count
from pneumoct.volume.geometry import Array

# Outside the test set: enough for every inner fold to keep each class.
MINIMUM_PATIENTS, MINIMUM_CLASS_PATIENTS = 16, 5
# Unless a test set is asked for, it is set aside only if this many of each class are left.
_CLASS_PATIENTS_BESIDE_TEST = 8

Repeats = list[list[splits.Split]]


@dataclass(frozen=True, eq=False)
class _FoldModels:
    """All that is learned from one set of training rows."""

    model: Learned
    steps: list[NestedModel]


@dataclass(frozen=True, eq=False)
class _Study:
    cohort: Cohort
    outcome: Outcome
    labels: Array
    inputs: Inputs
    values: Array

    def fit(
        self, sets: list[Array], protocol: RadiomicsSettings, progress: Progress
    ) -> list[_FoldModels]:
        jobs = (
            delayed(_fit)(
                {key: column[rows] for key, column in self.cohort.inputs.items()},
                self.inputs,
                self.outcome,
                self.labels[rows],
                self.cohort.patients[rows],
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

    def assess(
        self, title: str, repeats: Repeats, fitted: list[_FoldModels], final: Learned
    ) -> Assessment:
        """`fitted` has one entry for each split of `repeats`, and is scored on its test rows."""
        cohort, outcome, values = self.cohort, self.outcome, self.values
        tests = [(number, test) for number, folds in enumerate(repeats) for _, test in folds]
        rows = np.sort(np.concatenate([test for _, test in repeats[0]]))

        def held_out(predict: Callable[[_FoldModels, Array], Array]) -> Scored:
            predictions = np.zeros((len(repeats), len(values), outcome.width))
            calls = np.zeros(predictions.shape[:2], self.labels.dtype)
            for (repeat, test), own in zip(tests, fitted, strict=True):
                predictions[repeat, test] = predicted = predict(own, test)
                calls[repeat, test] = outcome.calls(predicted, own.model.threshold)
            return Scored(self.labels, cohort.patients, predictions, calls, outcome).where(rows)

        def of_step(number: int) -> Scored:
            return held_out(
                lambda own, test: outcome.expected(own.steps[number].scores(cohort.inputs, test))
            )

        network = held_out(lambda own, test: own.model.predictions(values[test]))
        return Assessment(
            title,
            cohort,
            rows,
            outcome,
            network,
            final.inputs(values[rows]),
            audit(cohort, self.labels, repeats, network),
            held_out(lambda own, test: own.model.plain_predictions(values[test])),
            steps=[
                ScoredStep(step.name, step.adds, of_step(number))
                for number, step in enumerate(self.inputs.steps)
            ],
            folds=_fold_numbers(repeats, len(values))[:, rows] if len(tests) > 1 else None,
        )


def fit_radiomics(
    cohort: Cohort, outcome: Outcome, protocol: RadiomicsSettings, progress: Progress
) -> TrainedClassifier:
    cohort = link_copies(without_outcome_copies(cohort, outcome))
    labels, patients = outcome.labels(cohort.table), cohort.patients
    rng = np.random.default_rng(protocol.seed)
    development, test = _set_aside(cohort, outcome, labels, protocol, rng)
    if not len(test) and protocol.test_share and "split" not in cohort.table.headings:
        remark = "The cohort is too small to set test patients aside, so all are cross-validated."
        cohort = replace(cohort, remarks=[*cohort.remarks, remark])
    cohort = cohort.with_levels_of(development)
    inputs = Inputs.of(cohort, outcome, protocol, development)
    names, values = inputs.names, _matrix(cohort.inputs, inputs)
    study = _Study(cohort, outcome, labels, inputs, values)

    repeats = []
    for _ in range(protocol.repeats):
        dealt = splits.patient_folds(
            labels[development], patients[development], protocol.folds, rng
        )
        repeats.append([(development[train], development[held]) for train, held in dealt])
    training_sets = [train for folds in repeats for train, _ in folds] + [development]
    *by_fold, last = study.fit(training_sets, protocol, progress)
    final = last.model
    assessments = {CROSS_VALIDATION: study.assess("Cross-validation", repeats, by_fold, final)}
    if len(test):
        assessments[TEST] = study.assess("Independent test", [[(development, test)]], [last], final)

    scaled, traits = final.scaling(values), [cohort.traits[row] for row in development]
    ages = cohort.features["age"][development]
    named = {name for own in inputs.covariates for name in own.input_names}
    telling = [n for n in telling_columns(names, scaled[development]) if names[n] not in named]
    card = RadiomicsCard(
        **outcome_fields(outcome),
        threshold=final.threshold,
        results={name: each.headline for name, each in assessments.items()},
        data=_describe(outcome, values[development], labels[development], patients[development]),
        settings=RadiomicsTraining(
            **dict(protocol),
            tuned=final.design,
            linear=final.is_linear if _may_be_linear(outcome, inputs) else None,
        ),
        extraction=cohort.extraction,
        measured_scans=cohort.measured_scans,
        covariates=inputs.covariates,
        nested=last.steps,
        libraries=library_versions("numpy", "scikit-learn", "optuna"),
        selected=[names[index] for index in final.selected],
        selection=_selection(names, [own.model for own in by_fold], final),
        training_curves=[
            np.round(network.history, 4).tolist() for network in final.networks if network.history
        ],
        inputs=FeatureInputs(
            names=names, median=final.scaling.median.tolist(), spread=final.scaling.spread.tolist()
        ),
        domain=Domain.of(values[development], scaled[development], ages, traits),
        seen=seen_cases(cohort, development, scaled, telling),
    )
    return TrainedClassifier(card, export_learned(final, values[development]), assessments)


def _set_aside(
    cohort: Cohort,
    outcome: Outcome,
    labels: Array,
    protocol: RadiomicsSettings,
    rng: np.random.Generator,
) -> splits.Split:
    """The rows to develop the model on, and those of the independent test."""
    patients, is_test = cohort.patients, splits.marked_as_test(cohort.table)
    if is_test is None:
        is_test = splits.patient_share(labels, patients, protocol.test_share, rng)
        left = splits.class_patients(labels[~is_test], patients[~is_test])
        if left < _CLASS_PATIENTS_BESIDE_TEST and "test_share" not in protocol.model_fields_set:
            is_test[:] = False
    needed, count = max(MINIMUM_CLASS_PATIENTS, protocol.folds), len(set(patients[~is_test]))
    by_class = {
        name: len(set(patients[~is_test & (labels == label)]))
        for label, name in enumerate(outcome.names)
    }
    if count < max(MINIMUM_PATIENTS, needed) or min(by_class.values(), default=needed) < needed:
        of_each = f", and {needed} of each class" if by_class else ""
        found = ", ".join(f"{own} '{name}'" for name, own in by_class.items()) or count
        raise InputError(
            f"Outside the test set, training needs {max(MINIMUM_PATIENTS, needed)} patients"
            f"{of_each}. There are {found}."
        )
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def _matrix(columns: Mapping[str, Array], inputs: Inputs) -> Array:
    return np.column_stack([columns[column_key(name)] for name in inputs.names])


def _fit(
    columns: Mapping[str, Array],
    inputs: Inputs,
    outcome: Outcome,
    labels: Array,
    patients: Array,
    trials: int,
    seed: tuple[int, ...],
) -> _FoldModels:
    """It is given the training rows and nothing else, so no choice can see a test row."""
    rng = np.random.default_rng(seed)
    values, free = _matrix(columns, inputs), _may_be_linear(outcome, inputs)
    model = learn(values, inputs.kept, outcome, labels, patients, trials, rng, may_be_linear=free)
    return _FoldModels(model, fit_steps(inputs.steps, columns, outcome, labels, patients, rng))


def _may_be_linear(outcome: Outcome, inputs: Inputs) -> bool:
    """The paper's task, two classes from features, keeps the paper's network."""
    return bool(inputs.covariates) or not isinstance(outcome, TwoClasses)


def _fold_numbers(repeats: Repeats, cases: int) -> Array:
    numbers = np.zeros((len(repeats), cases), int)
    for own, folds in zip(numbers, repeats, strict=True):
        for number, (_, test) in enumerate(folds, 1):
            own[test] = number
    return numbers


def _describe(outcome: Outcome, values: Array, labels: Array, patients: Array) -> CohortData:
    rows = sorted(row.tobytes() for row in np.column_stack([values, labels]))
    return CohortData(
        cases=len(labels),
        patients=len(set(patients)),
        positives=int(labels.sum()) if isinstance(outcome, TwoClasses) else None,
        fingerprint=hashlib.sha256(b"".join(rows)).hexdigest(),
    )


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
