"""What training either image classifier takes: the split at its start, the test at its end."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import nn

from pneumoct.classify.cards import CohortData, ImageCard, StoredScaling
from pneumoct.classify.distribution import Domain, Scaling
from pneumoct.classify.image_model import OUTPUTS, ImageModel
from pneumoct.classify.outcome import Outcome, outcome_fields
from pneumoct.classify.views import network_input
from pneumoct.classify.voting import Calibration, Pooling, Rule
from pneumoct.errors import InputError
from pneumoct.evaluate.documents import TEST
from pneumoct.models.figures import Audit
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import library_versions
from pneumoct.progress import Progress
from pneumoct.studies.assessment.baselines import audit
from pneumoct.studies.assessment.classifiers import TrainedClassifier, assess_images
from pneumoct.studies.assessment.metrics import Scored
from pneumoct.studies.cohorts import splits
from pneumoct.studies.cohorts.images import ImageCohort
from pneumoct.studies.cohorts.leakage import link_copies, seen_cases, without_outcome_copies
from pneumoct.train.engine.export import export_onnx
from pneumoct.train.images.examples import Images
from pneumoct.train.settings import ImageSettings
from pneumoct.volume.geometry import Array

MINIMUM_CLASS_PATIENTS = 4


class ImageStudy:
    """A cohort with its test patients set aside. Only `conclude` looks at them."""

    def __init__(self, cases: ImageCohort, outcome: Outcome, settings: ImageSettings) -> None:
        self.cohort = link_copies(without_outcome_copies(cases.cohort, outcome))
        self.cases, self.outcome = replace(cases, cohort=self.cohort), outcome
        self.labels = outcome.labels(self.cohort.table)
        self.patients = self.cohort.patients
        self.seed, self.rng = settings.seed, np.random.default_rng(settings.seed)
        self._keeps_looks = settings.heat_maps
        self.development, self._test = splits.set_aside(
            self.cohort.table,
            self.labels,
            self.patients,
            settings.test_share,
            MINIMUM_CLASS_PATIENTS,
            self.rng,
        )
        rows = self.development
        self._require_every_class(rows, "The patients outside the test set")
        self.development = rows[[cases.views[row].lung_slices > 0 for row in rows]]
        if self._rarest_class_patients(self.development) < MINIMUM_CLASS_PATIENTS:
            raise InputError("Lungs were found in too few of the training cases.")
        if not len(self._test):
            raise InputError("No patient is left for the test. Mark some rows as 'test'.")

    def images(self, rows: Array) -> Images:
        cases = [self.cases.views[row].images for row in rows]
        return Images(cases, self.labels[rows], len(set(self.patients[rows])))

    def with_validation(self, share: float) -> splits.Split:
        """The rows to train and to validate on: the table's own, or `share` of all patients."""
        rows, table = self.development, self.cohort.table
        labels, patients = self.labels[rows], self.patients[rows]
        held = np.array([splits.split_name(text) == "validation" for text in table.texts("split")])
        held = held[rows]
        if not held.any():
            of_these = share * len(set(self.patients)) / len(set(patients))
            held = splits.patient_share(labels, patients, of_these, self.rng)
        self._require_every_class(rows[~held], "The training patients")
        self._require_every_class(rows[held], "The validation patients")
        return rows[~held], rows[held]

    def _rarest_class_patients(self, rows: Array) -> int:
        labels, patients = self.labels[rows], self.patients[rows]
        return min(len(set(patients[labels == own])) for own in range(len(self.outcome.names)))

    def _require_every_class(self, rows: Array, who: str) -> None:
        present = {self.outcome.name_of(label) for label in self.labels[rows]}
        if absent := [name for name in self.outcome.names if name not in present]:
            raise InputError(f"{who} need every class, and have no '{absent[0]}'.")

    @cached_property
    def data(self) -> CohortData:
        rows, digest = self.development, hashlib.sha256()
        for row in rows:
            digest.update(self.cases.views[row].images.tobytes() + self.labels[row].tobytes())
        return CohortData(
            cases=len(rows),
            patients=len(set(self.patients[rows])),
            positives=int(self.labels[rows].sum()) if self.outcome.width == 1 else None,
            fingerprint=digest.hexdigest(),
        )

    def rule(
        self, members: list[str], pooling: Pooling, by_case: Calibration, by_slice: Calibration
    ) -> Rule:
        views = self.cases.views
        counts = [views[row].lung_slices for row in self.development]
        on_scans = all(own.is_scan for own in views)
        return Rule(members, pooling, by_case, by_slice, [min(counts), max(counts)], on_scans)

    def conclude(
        self,
        network: nn.Module,
        rule: Rule,
        descriptions: Array,
        make_card: Callable[..., ImageCard],
        progress: Progress,
    ) -> TrainedClassifier:
        """Export the network, and test what was exported.

        `make_card` is given the fields that the cards of all image models share.
        """
        samples = network_input(self.images(self.development[:3]).images[:3])
        onnx, error = export_onnx(network, [samples[:1], samples[1:]], (0,), OUTPUTS)
        scaling = Scaling.fit(descriptions)
        card = make_card(
            **outcome_fields(self.outcome),
            threshold=rule.by_case.threshold,
            results={},
            data=self.data,
            preparation=self.cases.preparation,
            rule=rule,
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            export_probability_error=round(error, 5),
            libraries=library_versions("torch", "timm", "numpy"),
            features=StoredScaling(median=scaling.median.tolist(), spread=scaling.spread.tolist()),
            domain=self._domain(descriptions, scaling),
            seen=seen_cases(self.cohort, self.development),
        )
        model = ImageModel(ModelFolder(Path(), card), onnx)
        title = "Independent test"
        test = assess_images(model, self.cases, self._test, title, self._audit, progress)
        if not self._keeps_looks:
            # A model folder is made to be passed on, and these are images of patients.
            test = replace(test, looks=[])
        card = card.model_copy(update={"results": {TEST: test.headline}})
        return TrainedClassifier(card, onnx, {TEST: test})

    def _audit(self, scored: Scored) -> Audit:
        return audit(self.cohort, self.labels, [[(self.development, self._test)]], scored)

    def _domain(self, descriptions: Array, scaling: Scaling) -> Domain:
        rows = self.development
        # Pictures say nothing of their protocol, so a model of pictures cannot object to one.
        known = any(self.cases.views[row].is_scan for row in rows)
        traits = [self.cohort.traits[row] for row in rows] if known else []
        ages = self.cohort.features["age"][rows]
        return Domain.of(descriptions, scaling(descriptions), ages, traits)
