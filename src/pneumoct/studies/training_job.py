"""The steps that the training of every kind of classifier shares."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pneumoct.classify.cards import ClassifierCard
from pneumoct.classify.kinds import CLASSIFIER_CARDS
from pneumoct.classify.outcome import Outcome
from pneumoct.io.table import Table
from pneumoct.models import folder as model_folder
from pneumoct.models.folder import ModelFolder
from pneumoct.studies.datasets.cache import cache_folder
from pneumoct.studies.datasets.cohort import read_labelled
from pneumoct.studies.datasets.join_keys import join_keys
from pneumoct.studies.datasets.outcomes import outcome_of
from pneumoct.studies.datasets.splits import marked_as_test
from pneumoct.studies.evaluate.assessment import TrainedClassifier
from pneumoct.studies.reports.classifier_folder import MODEL_EXTRAS, Context, write_classifier
from pneumoct.train.settings import CohortSettings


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
