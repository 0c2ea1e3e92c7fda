"""A trained radiomics classifier."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from pneumoct.classify.domain import Domain, Traits
from pneumoct.classify.scaling import Scaling
from pneumoct.errors import InputError, ModelError
from pneumoct.io.model_folder import CARD, ModelFolder
from pneumoct.io.table import column_key
from pneumoct.radiomics.settings import Settings
from pneumoct.segment.runtime import Network
from pneumoct.volume.geometry import Array

KIND = "radiomics"
DEMOGRAPHICS = ("age", "sex")


def sex_number(sex: str | None) -> float:
    return {"female": 0.0, "male": 1.0}.get(sex or "", np.nan)


@dataclass(frozen=True)
class Prediction:
    """The calibrated probability of the positive class and the answer; None if it `abstained`."""

    probability: float | None
    label: str | None
    abstained: str | None


class FeatureModel:
    def __init__(self, folder: ModelFolder) -> None:
        self.folder, card = folder, folder.card
        try:
            self.negative, self.positive = card["classes"]["negative"], card["classes"]["positive"]
            self.threshold = float(card["threshold"])
            self.results: dict[str, Any] = card["results"]
            self.inputs: list[str] = card["inputs"]["names"]
            self.scaling = Scaling.from_dict(card["inputs"])
            self._used = {self.inputs.index(name): name for name in card["selected"]}
            self._domain = Domain(**card["domain"])
            self.extraction = card["extraction"] and Settings.from_dict(card["extraction"])
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{folder.path / CARD} is damaged ({error!r}).") from error
        self._network = Network(folder.network_bytes())

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> FeatureModel:
        return cls(ModelFolder.open(Path(path), kind=KIND))

    def scan_settings(self) -> Settings:
        if self.extraction is None:
            raise ModelError(
                f"{self.folder.path} was trained on a table that does not say how its features "
                "were extracted, so it cannot be applied to scans. Give it rows of such a table."
            )
        return self.extraction

    def matrix(self, features: Mapping[str, Array]) -> Array:
        """The model's inputs, from columns by key."""
        if absent := [name for name in self.inputs if column_key(name) not in features]:
            raise InputError(
                f"The model needs {len(absent)} more columns, such as {', '.join(absent[:3])}."
            )
        return np.column_stack([features[column_key(name)] for name in self.inputs])

    def network_inputs(self, values: Array) -> Array:
        return self.scaling(values)[:, list(self._used)]

    def probabilities(self, values: Array) -> Array:
        return expit(self._network(self.network_inputs(values))[:, 0].astype(float))

    def predict(
        self, features: Mapping[str, Array], traits: Sequence[Traits | None]
    ) -> list[Prediction]:
        values = self.matrix(features)
        cases = zip(values, self.scaling(values), features["age"], traits, strict=True)
        predictions = []
        for probability, case in zip(self.probabilities(values), cases, strict=True):
            if objections := self._domain.objections(self._used, *case):
                predictions.append(Prediction(None, None, "; ".join(objections)))
            else:
                label = self.positive if probability >= self.threshold else self.negative
                predictions.append(Prediction(float(probability), label, None))
        return predictions

    def about(self) -> dict[str, Any]:
        """What must be shown beside any of this model's answers."""
        return {
            "model_sha256": self.folder.sha256,
            "positive": self.positive,
            "negative": self.negative,
            "threshold": self.threshold,
            "results": self.results,
        }


def as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """Rows of extracted features as the columns that a model takes."""
    return {
        column_key(name): np.array(
            [sex_number(row[name]) if name == "sex" else row[name] for row in rows], float
        )
        for name in rows[0]
    }
