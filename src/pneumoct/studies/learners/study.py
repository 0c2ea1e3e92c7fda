"""What the training of every kind of classifier starts from, and ends with."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pneumoct.classify.cards import ClassifierCard, CohortData
from pneumoct.classify.outcome import Outcome, TwoClasses
from pneumoct.classify.verdict import with_verdict
from pneumoct.errors import InputError
from pneumoct.models.figures import Headline
from pneumoct.studies.assessment.classifiers import Assessment
from pneumoct.studies.cohorts.cohort import Cohort
from pneumoct.studies.cohorts.leakage import link_duplicates, without_outcome_copies
from pneumoct.studies.cohorts.splits import marked_as_test, patient_share
from pneumoct.volume.geometry import Array


class Study:
    """A labelled cohort, split into the rows to develop a model on and those of its test."""

    def __init__(self, cohort: Cohort, outcome: Outcome, test_share: float, seed: int) -> None:
        self.cohort = link_duplicates(without_outcome_copies(cohort, outcome), outcome)
        self.outcome, self.rng = outcome, np.random.default_rng(seed)
        self.labels, self.patients = outcome.labels(self.cohort.table), self.cohort.patients
        self.strata = outcome.strata(self.labels)
        is_test = marked_as_test(self.cohort.table)
        if is_test is None:
            is_test = patient_share(self.strata, self.patients, test_share, self.rng)
        self.development, self.test = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def require_patients(self, rows: Array, where: str, of_each_class: int, total: int = 0) -> None:
        needed, patients = self.outcome.needed(self.labels[rows]), self.patients[rows]
        counts = {name: len(set(patients[marked])) for name, marked in needed.items()}
        count, total = len(set(patients)), max(total, of_each_class * max(len(counts), 1))
        if count < total or min(counts.values(), default=count) < of_each_class:
            kinds = "of each class" if self.outcome.names else "".join(counts)
            of_each = f", and {of_each_class} {kinds}" if counts else ""
            found = "".join(f", {number} {name}" for name, number in counts.items())
            raise InputError(f"{where} needs {total} patients{of_each}. There are {count}{found}.")

    def card_fields(self, fingerprint: str) -> dict[str, Any]:
        """What every card says of the outcome and the training data. Its results come later."""
        labels = self.labels[self.development]
        data = CohortData(
            cases=len(labels),
            patients=len(set(self.patients[self.development])),
            positives=int(labels.sum()) if isinstance(self.outcome, TwoClasses) else None,
            fingerprint=fingerprint,
        )
        return {self.outcome.field: self.outcome, "data": data, "results": {}}


@dataclass(frozen=True)
class TrainedClassifier:
    untested_card: ClassifierCard
    onnx: bytes
    assessments: list[Assessment]

    @property
    def card(self) -> ClassifierCard:
        results = {tested.name: Headline(**dict(tested.summary)) for tested in self.assessments}
        return self.untested_card.model_copy(update={"results": with_verdict(results)})
