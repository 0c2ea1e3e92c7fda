"""Training a classifier from a table. The train extra is imported when training starts."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from pneumoct.classify.cards import ClassifierCard, RadiomicsCard
from pneumoct.classify.classifier import CLASSIFIER_CARDS
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import Outcome
from pneumoct.evaluate.documents import METRICS, PREDICTIONS
from pneumoct.io.cache import cache_folder
from pneumoct.io.output import json_text, text_sha256
from pneumoct.io.table import Table, column_key
from pneumoct.models import folder as model_folder
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.studies.cohorts.cohort import Cohort, load_cohort, read_labelled
from pneumoct.studies.cohorts.columns import (
    SCORE,
    JoinKeys,
    is_circumstance,
    join_keys,
    lists_scans,
    without_ignored,
)
from pneumoct.studies.cohorts.splits import marked_as_test, patient_ids
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of, survival_of
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.learners.study import TrainedClassifier
from pneumoct.studies.reports.folders import MODEL_EXTRAS, evaluation_files
from pneumoct.train.engine.settings import needing_train_extra
from pneumoct.train.settings import CapsuleSettings, CohortSettings, EnsembleSettings

_LISTED = 20


@dataclass(frozen=True)
class TrainingOutcome:
    """The saved model's `card`, with `remarks` on how the table's rows and columns were used."""

    card: ClassifierCard
    remarks: list[str]


@dataclass(frozen=True)
class _Job:
    """`table` holds the rows that have the outcome, and `remarks` say how it was read."""

    table: Table
    outcome: Outcome
    keys: JoinKeys
    output: Path
    cache: Path
    overwrite: bool
    remarks: list[str]

    @classmethod
    def checked(
        cls,
        manifest: str | os.PathLike[str],
        output: str | os.PathLike[str],
        settings: CohortSettings,
        overwrite: bool,
    ) -> _Job:
        """Refuses whatever can be refused before any long work."""
        model_folder.destination(output := Path(output), MODEL_EXTRAS, overwrite=overwrite)
        columns = settings.outcome_columns
        table, remarks = read_labelled(
            Path(manifest), settings.subset, *columns, clinical=settings.clinical
        )
        if marked_as_test(table) is not None:
            settings.refuse_given(
                "test_share", because="the 'split' column names the test patients"
            )
        outcome, how_read = _outcome(table, settings)
        keys = join_keys(table, settings.key, named=False)
        table = without_ignored(table, settings.ignore, columns)
        cache = cache_folder(settings.cache, output)
        return cls(table, outcome, keys, output, cache, overwrite, remarks + how_read)

    def save(self, trained: TrainedClassifier, *more_remarks: str) -> TrainingOutcome:
        """The model with its own evaluation, in which no patient is named unasked."""
        card, remarks = trained.card, [*self.remarks, *trained.assessments[0].cohort.remarks]
        remarks += [*more_remarks, *_on_shortcuts(card, trained.assessments[0].cohort)]
        metrics, files = evaluation_files(card, trained.assessments, self.keys, remarks)
        digests = {PREDICTIONS: text_sha256(str(files[PREDICTIONS]))}
        files[METRICS] = json_text(metrics.model_dump(mode="json") | {"files": digests})
        model_folder.save(self.output, card, trained.onnx, files, overwrite=self.overwrite)
        return TrainingOutcome(
            ModelFolder.open(self.output, *CLASSIFIER_CARDS).card, metrics.remarks
        )


def _outcome(table: Table, settings: CohortSettings) -> tuple[Outcome, list[str]]:
    column, positive = settings.outcome, settings.positive
    if not isinstance(settings, RadiomicsSettings):
        return outcome_of(table, column, kind="classes", positive=positive)
    if settings.event is None:
        return outcome_of(table, column, kind=settings.outcome_kind, positive=positive)
    time = survival_of(table, column, settings.event, positive=positive, horizon=settings.horizon)
    event, patients = time.event, patient_ids(table)
    remarks = [f"The event is {event.column} '{event.positive}'; '{event.negative}' is censored."]
    if again := len(patients) - len(set(zip(patients, table.texts(time.key), strict=True))):
        remarks.append(
            f"{again} row(s) have the same {time.column} as another of their patient. The time "
            "must count from each scan, so keep only the first scan of a patient who has several."
        )
    return time, remarks


def train_radiomics(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: RadiomicsSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainingOutcome:
    """Cross-validate, train and test a model of radiomics features and covariates.

    Args:
        manifest: A table with `patient`, the outcome, and `path` or features; or a batch's
            cohort.csv.
        output: The model folder to write.
        settings: The protocol.
        overwrite: Replace a finished model.
        progress: Called after each scan and each fold.

    >>> from pneumoct.studies.samples import write_feature_table
    >>> table = write_feature_table("features.csv")
    >>> quick = RadiomicsSettings(folds=2, repeats=1, trials=1, test_share=0)
    >>> outcome = train_radiomics(table, "model", quick)
    >>> outcome.card.results["cross_validation"].auc.value > 0.8
    True
    """
    with needing_train_extra():
        from pneumoct.studies.learners.radiomics import fit_radiomics

    settings = settings or RadiomicsSettings()
    job = _Job.checked(manifest, output, settings, overwrite)
    _check_options(job.table, settings)
    extracted = Settings(params=settings.params).for_analysis()
    covariates, how_read = covariates_of(
        job.table, settings.covariate, job.outcome, settings.ct_feature
    )
    cohort = load_cohort(
        job.table,
        lambda: extracted,
        job.cache,
        progress,
        not_features=[*settings.exclude, *job.outcome.columns, settings.key or ""],
        ct_features=settings.ct_feature,
        covariates=covariates,
    )
    job.remarks.extend(how_read)
    trained = fit_radiomics(cohort, job.outcome, settings, progress)
    assert isinstance(trained.untested_card, RadiomicsCard)
    return job.save(trained, *_on_inputs(trained.untested_card, trained.assessments[0].cohort))


def _check_options(table: Table, settings: RadiomicsSettings) -> None:
    of_scans = lists_scans(table)
    if of_scans and settings.ct_feature:
        settings.refuse_given("ct_feature", because="the features come from the scans")
    if not of_scans:
        settings.refuse_given("cache", "params", because="the table holds the features")
    columns = [name for name in settings.exclude if column_key(name) not in DEMOGRAPHICS]
    if columns and of_scans:
        settings.refuse_given("exclude", because="the features come from the scans")
    for name in columns:
        if column_key(name) not in table.headings:
            raise table.lacks(name)


def _on_inputs(card: RadiomicsCard, cohort: Cohort) -> list[str]:
    remarks = [f"The model reads {len(card.selected)} of {len(card.inputs.names)} inputs."]
    if unknown := [name for name in card.features if column_key(name) in cohort.unidentified]:
        remarks.append(
            f"Inputs that are not known to come from the CT, and so count for nothing in what it "
            f"adds: {_listed(unknown)}. Name each as a `ct_feature` or a `covariate`, or `exclude` "
            "it."
        )
    if SCORE in cohort.measurements and not cohort.measured_scans:
        remarks.append(
            "'score' is taken for the CT severity score. Rename any other kind of score."
        )
    return remarks


def _on_shortcuts(card: ClassifierCard, cohort: Cohort) -> list[str]:
    others = (key for key in cohort.learnable_columns if key not in card.outcome.keys)
    if not (unused := [cohort.names.get(key, key) for key in others if not is_circumstance(key)]):
        return []
    as_input = " Make one an input with `covariate`." if isinstance(card, RadiomicsCard) else ""
    return [
        f"Not model inputs, and audited as shortcuts: {_listed(unused)}.{as_input} Leave out "
        "another outcome, or anything that came after the scan, with `ignore`."
    ]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def train_mip_capsule(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: CapsuleSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainingOutcome:
    """Train and test a capsule network on each case's lung MIP, or resume an interrupted run.

    Args:
        manifest: A table with `patient`, `label` and `path`, of scans or pictures.
        output: The model folder to write.
        settings: The network and the protocol.
        overwrite: Replace a finished model, or a checkpoint of other settings.
        progress: Called after each case and each step.

    >>> from pneumoct.studies.samples import write_pictures
    >>> tiny = CapsuleSettings(backbone="test_resnet", pretrained=False, size=160, epochs=1)
    >>> train_mip_capsule(write_pictures("pictures"), "capsule", tiny).card.kind
    'mip-capsule'
    """
    with needing_train_extra():
        from pneumoct.studies.learners.images import fit_capsules, new_run

    settings = settings or CapsuleSettings()
    job = _Job.checked(manifest, output, settings, overwrite)
    run = new_run(job.output, settings, progress, overwrite)
    outcome = job.save(fit_capsules(job.table, job.outcome, settings, run, job.cache))
    run.clear()
    return outcome


def train_slice_ensemble(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: EnsembleSettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainingOutcome:
    """Train and test pretrained networks that vote on each slice.

    Args:
        manifest: A table with `patient`, `label` and `path`, of scans or pictures.
        output: The model folder to write.
        settings: The members and the protocol.
        overwrite: Replace a finished model, or a checkpoint of other settings.
        progress: Called after each case, batch of images and fold.

    >>> from pneumoct.studies.samples import write_pictures
    >>> tiny = EnsembleSettings(backbones=["test_resnet"], pretrained=False, epochs=2, copies=0)
    >>> train_slice_ensemble(write_pictures("pictures"), "ensemble", tiny).card.rule.members
    ['test_resnet']
    """
    with needing_train_extra():
        from pneumoct.studies.learners.images import fit_ensemble, new_run
        from pneumoct.train.images.slice_ensemble import fine_tuning_runs

    settings = settings or EnsembleSettings()
    job = _Job.checked(manifest, output, settings, overwrite)
    run = new_run(job.output, settings, progress, overwrite)
    outcome = job.save(fit_ensemble(job.table, job.outcome, settings, run, job.cache))
    for part in fine_tuning_runs(run, len(settings.backbones) if settings.fine_tune else 0):
        part.clear()
    return outcome
