"""Training an image classifier from a manifest. PyTorch is imported when training starts."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pneumoct.classify.views import Preparation
from pneumoct.progress import Progress, silent
from pneumoct.studies.datasets.image_cohort import has_pictures, load_image_cohort
from pneumoct.studies.datasets.splits import split_name
from pneumoct.studies.training_job import TrainingJob, TrainingOutcome
from pneumoct.train.engine.settings import needing_train_extra
from pneumoct.train.settings import (
    CapsuleSettings,
    EnsembleSettings,
)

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
