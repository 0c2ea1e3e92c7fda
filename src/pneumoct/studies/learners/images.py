"""The protocol of the image classifiers: the split, the training by `train`, and one test."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from pneumoct.classify.classifier import OUTPUTS, ImageModel
from pneumoct.classify.distribution import Scaling, TrainingDistribution
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.views import Preparation, network_input
from pneumoct.classify.voting import Rule
from pneumoct.errors import InputError
from pneumoct.io.pictures import picture_files
from pneumoct.io.table import Table
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import library_versions
from pneumoct.progress import Progress
from pneumoct.studies.assessment.classifiers import assess_images
from pneumoct.studies.cohorts.cohort import load_image_cohort
from pneumoct.studies.cohorts.leakage import seen_cases
from pneumoct.studies.cohorts.splits import patient_folds, patient_share, split_name
from pneumoct.studies.learners.study import Study, TrainedClassifier
from pneumoct.train.engine.export import export_onnx
from pneumoct.train.engine.loop import PlainAdam, choose_device
from pneumoct.train.engine.run import Run
from pneumoct.train.images import mip_capsule, slice_ensemble
from pneumoct.train.images.examples import Images
from pneumoct.train.images.trained import TrainedNetwork
from pneumoct.train.settings import CapsuleSettings, EnsembleSettings, ImageSettings

MINIMUM_CLASS_PATIENTS = slice_ensemble.FOLDS
_LISTED = 20


def new_run(
    output: Path, settings: CapsuleSettings | EnsembleSettings, progress: Progress, overwrite: bool
) -> Run:
    choose_device(settings.device)
    # The number of steps follows later, from the number of images.
    schedule = PlainAdam(0, settings.batch_size, settings.learning_rate, settings.seed)
    return Run(output, schedule, settings.device, progress, overwrite)


def fit_capsules(
    table: Table, outcome: Outcome, settings: CapsuleSettings, run: Run, cache: Path
) -> TrainedClassifier:
    if {"validation", "test"} <= set(map(split_name, table.texts("split"))):
        settings.refuse_given("validation_share", because="the 'split' column names those patients")
    network = mip_capsule.untrained_network(settings, outcome)
    shown = Preparation(settings.size, settings.mip, settings.lung_mask, settings.normalise)
    study = _ImageStudy(table, outcome, shown, settings, cache, run.progress)
    rows, images = study.development, study.images
    splits = study.cohort.table.texts("split")
    held = np.array([split_name(splits[row]) == "validation" for row in rows])
    if not held.any():
        share = settings.validation_share * len(set(study.patients)) / images.patients
        held = patient_share(images.case_labels, images.case_patients, share, study.rng)
    study.require_patients(rows[~held], "Beside the validation set, training", 1)
    study.require_patients(rows[held], "The validation set", 1)
    training, validation = (images.where(np.flatnonzero(side)) for side in (~held, held))
    identity = [study.fields["data"], rows[held].tolist()]
    return study.conclude(
        mip_capsule.fit_mip_capsule(
            network, training, validation, outcome, settings, run, cache, identity
        )
    )


def fit_ensemble(
    table: Table, outcome: Outcome, settings: EnsembleSettings, run: Run, cache: Path
) -> TrainedClassifier:
    backbones = slice_ensemble.load_backbones(settings)
    shown = Preparation(slice_ensemble.SIZE, False, settings.lung_mask, settings.normalise)
    study = _ImageStudy(table, outcome, shown, settings, cache, run.progress)
    images, identity = study.images, study.fields["data"]
    folds = patient_folds(images.case_labels, images.case_patients, slice_ensemble.FOLDS, study.rng)
    trainer = slice_ensemble.EnsembleTrainer(images, folds, outcome, settings, cache, identity)
    return study.conclude(trainer.fit(backbones, run))


class _ImageStudy(Study):
    """`images` are those of the development cases. Only `conclude` looks at the test cases."""

    def __init__(
        self,
        table: Table,
        outcome: Outcome,
        preparation: Preparation,
        settings: ImageSettings,
        cache: Path,
        progress: Progress,
    ) -> None:
        from_pictures = any(picture_files(path) for path in table.paths("path") if path)
        if not from_pictures:
            settings.refuse_given("normalise", because="it is for pictures, and these are scans")
        self.preparation = replace(preparation, from_pictures=from_pictures)
        self.heat_maps, self.progress = settings.heat_maps, progress
        cohort = load_image_cohort(table, self.preparation, cache, progress)
        super().__init__(cohort, outcome, settings.test_share, settings.seed)
        views, lines = self.cohort.views, self.cohort.table.lines
        if lost := [str(lines[row]) for row, case in enumerate(views) if not case.lung_slices]:
            self.cohort.remarks.append(
                f"No lungs were found in {len(lost)} case(s), on lines "
                f"{', '.join(lost[:_LISTED])}. They are not trained on, but count in the test."
            )
        rows = self.development
        self.development = rows = rows[[views[row].lung_slices > 0 for row in rows]]
        where = "Outside the test set, and with lungs in their images, training"
        self.require_patients(rows, where, MINIMUM_CLASS_PATIENTS)
        if not len(self.test):
            raise InputError("No patient is left for the test. Mark some rows as 'test'.")
        cases, digest = [views[row].images for row in rows], hashlib.sha256()
        for images, label in zip(cases, self.labels[rows], strict=True):
            digest.update(images.tobytes() + label.tobytes())
        self.images = Images(cases, self.labels[rows], self.patients[rows])
        self.fields = self.card_fields(digest.hexdigest())

    def conclude(self, trained: TrainedNetwork) -> TrainedClassifier:
        """Export the network, and test what was exported."""
        cohort, rows, embeddings = self.cohort, self.development, trained.embeddings
        samples = network_input(np.concatenate(self.images.cases[:3])[:3])
        onnx, error = export_onnx(trained.network, [samples[:1], samples[1:]], (0,), OUTPUTS)
        counts = [cohort.views[row].lung_slices for row in rows]
        is_scan = np.array([views.is_scan for views in cohort.views])
        # Pictures say nothing of their protocol, so a model of pictures cannot object to one.
        traits = [cohort.traits[row] for row in rows] if is_scan[rows].any() else []
        scaling, ages = Scaling.fit(embeddings), cohort.features["age"][rows]
        card = trained.card(
            **self.fields,
            threshold=trained.by_case.threshold,
            preparation=self.preparation,
            rule=Rule(
                trained.members,
                trained.pooling,
                trained.by_case,
                trained.by_slice,
                [min(counts), max(counts)],
                bool(is_scan.all()),
            ),
            parameters=sum(parameter.numel() for parameter in trained.network.parameters()),
            export_probability_error=round(error, 5),
            libraries=library_versions("torch", "timm", "numpy"),
            features=scaling,
            domain=TrainingDistribution.of(embeddings, scaling(embeddings), ages, traits),
            seen=seen_cases(cohort, rows),
        )
        model, split = ImageModel(ModelFolder(Path(), card), onnx), (rows, self.test)
        # A model folder is made to be passed on, so it shows images of patients only on request.
        test = assess_images(model, cohort, split, self.progress, heat_maps=self.heat_maps)
        return TrainedClassifier(card, onnx, [test])
