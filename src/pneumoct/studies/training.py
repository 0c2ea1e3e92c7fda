"""Training a classifier from a table. The train extra is imported when training starts."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pneumoct.classify.cards import ClassifierCard, RadiomicsCard
from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.kinds import CLASSIFIER_CARDS
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.views import Preparation
from pneumoct.errors import InputError
from pneumoct.io.cache import cache_folder
from pneumoct.io.table import Table, column_key
from pneumoct.models import folder as model_folder
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.radiomics.settings import Settings
from pneumoct.studies.assessment.classifiers import TrainedClassifier
from pneumoct.studies.cohorts.cohort import Cohort, Extraction, load_cohort, read_labelled
from pneumoct.studies.cohorts.columns import SCORE, join_keys, lists_scans, radiomics_name
from pneumoct.studies.cohorts.images import has_pictures, load_image_cohort
from pneumoct.studies.cohorts.splits import marked_as_test, split_name
from pneumoct.studies.cohorts.variables import covariates_of, outcome_of
from pneumoct.studies.learners.settings import RadiomicsSettings
from pneumoct.studies.reports.folders import MODEL_EXTRAS, Context, write_classifier
from pneumoct.train.engine.settings import needing_train_extra
from pneumoct.train.settings import (
    CapsuleSettings,
    CohortSettings,
    EnsembleSettings,
)


@dataclass(frozen=True)
class TrainingOutcome:
    """The saved model's `card`, with `remarks` on how the table's rows and columns were used."""

    card: ClassifierCard
    remarks: list[str]


@dataclass(frozen=True)
class TrainingJob:
    """`table` holds the rows that have the outcome. `remarks` may be added to until `save`."""

    table: Table
    outcome: Outcome
    keys: dict[str, list[str]]
    output: Path
    cache: Path
    overwrite: bool
    remarks: list[str]

    @classmethod
    def checked(
        cls,
        manifest: Path,
        output: Path,
        settings: CohortSettings,
        overwrite: bool,
        outcome_kind: str | None = "classes",
    ) -> TrainingJob:
        """Refuses whatever can be refused before any long work."""
        model_folder.destination(output, MODEL_EXTRAS, overwrite=overwrite)
        column, key = settings.outcome, settings.key
        table, remarks = read_labelled(manifest, settings.subset, column)
        if marked_as_test(table) is not None:
            settings.refuse_given(
                "test_share", because="the 'split' column names the test patients"
            )
        outcome, doubts = outcome_of(table, column, kind=outcome_kind, positive=settings.positive)
        keys, cache = join_keys(table, key, named=False), cache_folder(settings.cache, output)
        return cls(table, outcome, keys, output, cache, overwrite, remarks + doubts)

    def save(self, trained: TrainedClassifier) -> TrainingOutcome:
        context = Context(self.keys, self.remarks)
        write_classifier(trained, context, self.output, overwrite=self.overwrite)
        return TrainingOutcome(ModelFolder.open(self.output, *CLASSIFIER_CARDS).card, self.remarks)


_LISTED = 20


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
    job = TrainingJob.checked(
        Path(manifest), Path(output), settings, overwrite, settings.outcome_kind
    )
    _check_options(job.table, settings)
    extracted = Settings(params=settings.params).for_analysis()
    covariates, how_read = covariates_of(job.table, settings.covariate, job.outcome)
    cohort = load_cohort(
        job.table.without(settings.ignore),
        Extraction(lambda: extracted, job.cache, progress),
        not_features=[*settings.exclude, settings.outcome, *job.keys],
        covariates=covariates,
    )
    trained = fit_radiomics(cohort, job.outcome, settings, progress)
    assert isinstance(trained.card, RadiomicsCard)
    cohort = next(iter(trained.assessments.values())).cohort
    job.remarks.extend([*how_read, *cohort.remarks, *_on_inputs(trained.card, cohort)])
    return job.save(trained)


def _check_options(table: Table, settings: RadiomicsSettings) -> None:
    of_scans = lists_scans(table)
    if not of_scans:
        settings.refuse_given("cache", "params", because="the table holds the features")
    columns = [name for name in settings.exclude if column_key(name) not in DEMOGRAPHICS]
    if columns and of_scans:
        settings.refuse_given("exclude", because="the features come from the scans")
    for name in (*columns, *settings.ignore):
        if column_key(name) not in table.headings:
            raise InputError(f"{table.path.name} has no column named '{name}'.")


def _on_inputs(card: RadiomicsCard, cohort: Cohort) -> list[str]:
    remarks = [f"The model reads {len(card.selected)} of {len(card.inputs.names)} inputs."]
    named = {*DEMOGRAPHICS, *(name for own in card.covariates for name in own.input_names)}
    features = [name for name in card.inputs.names if name not in named]
    if unknown := [name for name in features if not radiomics_name(name)]:
        remarks.append(
            f"Taken for features of the CT: {_listed(unknown)}. Name any other kind of column as a "
            "`covariate`, or `exclude` it."
        )
    if SCORE in cohort.measurements and not cohort.measured_scans:
        remarks.append(
            "'score' is taken for the CT severity score. Rename any other kind of score."
        )
    varied = (key for key, column in cohort.columns.items() if len(np.unique(column)) > 1)
    if unused := [cohort.names.get(key, key) for key in varied if key != card.outcome.key]:
        remarks.append(
            f"Not model inputs, and audited as shortcuts: {_listed(unused)}. Make one an input "
            "with `covariate`; leave out another outcome with `ignore`."
        )
    return remarks


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


if TYPE_CHECKING:
    from pneumoct.train.engine.run import Run
    from pneumoct.train.images.image_study import ImageStudy

_LISTED = 20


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
        from pneumoct.train.images.mip_capsule import fit_mip_capsule, untrained_network

    settings = settings or CapsuleSettings()
    job = TrainingJob.checked(Path(manifest), Path(output), settings, overwrite)
    sides = set(map(split_name, job.table.texts("split")))
    if {"validation", "test"} <= sides:
        settings.refuse_given("validation_share", because="the 'split' column names those patients")
    run, network = _run(job, settings, progress), untrained_network(settings, job.outcome)
    preparation = Preparation(settings.size, settings.mip, settings.lung_mask, settings.normalise)
    study = _image_study(job, preparation, settings, progress)
    outcome = job.save(fit_mip_capsule(study, network, settings, run, job.cache))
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
        from pneumoct.train.images import slice_ensemble as ensemble

    settings = settings or EnsembleSettings()
    job = TrainingJob.checked(Path(manifest), Path(output), settings, overwrite)
    run, members = _run(job, settings, progress), ensemble.load_backbones(settings)
    preparation = Preparation(ensemble.SIZE, False, settings.lung_mask, settings.normalise)
    study = _image_study(job, preparation, settings, progress)
    outcome = job.save(ensemble.fit_slice_ensemble(study, members, settings, run, job.cache))
    for part in ensemble.fine_tuning_runs(run, len(members) if settings.fine_tune else 0):
        part.clear()
    return outcome


def _run(job: TrainingJob, settings: CapsuleSettings | EnsembleSettings, progress: Progress) -> Run:
    from pneumoct.train.engine.loop import PlainAdam, choose_device
    from pneumoct.train.engine.run import Run

    choose_device(settings.device)
    # The number of steps follows later, from the number of images.
    schedule = PlainAdam(0, settings.batch_size, settings.learning_rate, settings.seed)
    return Run(job.output, schedule, settings.device, progress, job.overwrite)


def _image_study(
    job: TrainingJob,
    preparation: Preparation,
    settings: CapsuleSettings | EnsembleSettings,
    progress: Progress,
) -> ImageStudy:
    from pneumoct.train.images.image_study import ImageStudy

    preparation = replace(preparation, from_pictures=has_pictures(job.table))
    if not preparation.from_pictures:
        settings.refuse_given("normalise", because="it is for pictures, and these are scans")
    cases = load_image_cohort(job.table, preparation, job.cache, progress)
    by_line = zip(job.table.lines, cases.views, strict=True)
    if lost := [str(line) for line, views in by_line if not views.lung_slices]:
        job.remarks.append(
            f"No lungs were found in {len(lost)} case(s), on lines "
            f"{', '.join(lost[:_LISTED])}. They are not trained on, but count in the test."
        )
    study = ImageStudy(cases, job.outcome, settings)
    job.remarks.extend(study.cohort.remarks)
    return study
