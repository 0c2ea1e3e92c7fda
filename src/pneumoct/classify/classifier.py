"""What every kind of classifier has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

from pneumoct.classify.answer import Classification
from pneumoct.classify.cards import ClassifierCard
from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate, Value
from pneumoct.classify.outcome import Label, TwoClasses
from pneumoct.errors import InputError
from pneumoct.io.table import Table, column_key
from pneumoct.models.folder import ModelFolder
from pneumoct.notes import Note
from pneumoct.radiomics.settings import Settings
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume


class Classifier(ABC):
    def __init__(self, folder: ModelFolder[ClassifierCard]) -> None:
        self.folder, self.card = folder, folder.card
        self.outcome, self.threshold = self.card.outcome, self.card.threshold
        # What is known of the one patient who is to be classified, by key.
        self._given: dict[str, Value] = {}

    @property
    def covariates(self) -> list[Covariate]:
        """The columns that were named as inputs."""
        return []

    @property
    def needs(self) -> list[str]:
        """The covariates that no scan gives."""
        return [
            covariate.name for key, covariate in self._clinical.items() if key not in DEMOGRAPHICS
        ]

    def given(self, values: Mapping[str, Value], *, strict: bool = False) -> Self:
        """The model for one patient, whose covariates are `values`, as numbers or as typed.

        With `strict`, a name that is no covariate of the model is an error.
        """
        bound = copy(self)
        bound._given = dict(self._given)
        for name, value in values.items():
            if covariate := self._clinical.get(column_key(name)):
                bound._given[covariate.key] = covariate.parse(value)
            elif strict:
                takes = ", ".join(known.name for known in self._clinical.values()) or "none"
                raise InputError(f"The model has no covariate '{name}'. It takes: {takes}.")
        return bound

    def covariate_values(self, table: Table) -> list[dict[str, Value]]:
        """For each row, the values for `given`. A table without a needed column is refused."""
        needed = [self._clinical[column_key(name)] for name in self.needs]
        if absent := [covariate.name for covariate in needed if not covariate.column_in(table)]:
            raise InputError(f"The model needs {', '.join(absent)}, which {table.path.name} lacks.")
        columns = {covariate.name: covariate.read(table) for covariate in needed}
        return [{name: cells[row] for name, cells in columns.items()} for row in range(len(table))]

    @property
    def _clinical(self) -> dict[str, Covariate]:
        return {covariate.key: covariate for covariate in self.covariates if not covariate.measured}

    def scan_settings(self) -> Settings | None:
        """How to extract a scan's features; None if the model needs none."""
        return None

    def require_scans(self) -> None:
        """Raise if the model cannot be applied to a scan."""
        self.scan_settings()

    @abstractmethod
    def classify_scan(
        self,
        ct: CTVolume,
        lungs: Array,
        *,
        notes: Sequence[Note],
        withheld: bool,
        values: Mapping[str, Value],
    ) -> Classification:
        """`values` are the scan's measurements, and the features of `scan_settings`."""

    def answer(self, expected: Array, call: Label | None = None, **parts: object) -> Classification:
        """From one case's predictions. `call` overrules the class that they give by themselves."""
        outcome = self.outcome
        if not outcome.names:
            return self._classification(parts | {"value": float(expected[0])})
        label = outcome.name_of(outcome.calls(expected, self.threshold) if call is None else call)
        if isinstance(outcome, TwoClasses):
            parts["probability"] = float(expected[0])
        else:
            parts["probabilities"] = dict(zip(outcome.names, expected.tolist(), strict=True))
        return self._classification(parts | {"label": label})

    def abstention(self, reason: str, **parts: object) -> Classification:
        return self._classification(parts | {"abstained": reason})

    def _classification(self, parts: dict[str, object]) -> Classification:
        """With what must be shown beside any of this model's answers."""
        two = self.outcome if isinstance(self.outcome, TwoClasses) else None
        about = {
            "model_sha256": self.folder.sha256,
            "outcome": self.outcome.title,
            "classes": None if two else list(self.outcome.names) or None,
            "positive": two and two.positive,
            "negative": two and two.negative,
            "threshold": self.threshold,
            "results": self.card.results,
        }
        unanswered = dict.fromkeys(("probability", "label", "abstained"))
        return Classification.model_validate(unanswered | about | parts)
