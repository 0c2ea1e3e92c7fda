"""A trained model of radiomics features and covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pneumoct.classify.answer import Classification
from pneumoct.classify.cards import RadiomicsCard
from pneumoct.classify.classifier import Classifier, Prediction
from pneumoct.classify.covariates import (
    DEMOGRAPHICS,
    Covariate,
    Value,
    encoded_covariates,
    sex_number,
)
from pneumoct.classify.distribution import Traits, protocol_traits
from pneumoct.errors import InputError, ModelError
from pneumoct.io.cohort_columns import MEASUREMENTS
from pneumoct.io.table import column_key
from pneumoct.measure.aeration import Aeration
from pneumoct.models.folder import CARD, ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Note
from pneumoct.radiomics.row import Features
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.volume.feature_regions import WHOLE_LUNGS
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume


class FeatureModel(Classifier):
    card: RadiomicsCard

    def __init__(self, folder: ModelFolder[RadiomicsCard]) -> None:
        super().__init__(folder)
        self.inputs, self.scaling = self.card.inputs.names, self.card.inputs.scaling
        self._used = {self.inputs.index(name): name for name in self.card.selected}
        named = {name for own in self.covariates for name in own.input_names}
        # Of a covariate, a missing value is never filled in, however common that was in training.
        self._named = {self.inputs.index(name) for name in named}
        self.features = [name for name in self.inputs if name not in {*named, *DEMOGRAPHICS}]
        self._reads_images = bool(self.features) or any(
            own.measured and own.key not in MEASUREMENTS for own in self.covariates
        )
        self._network = Network(folder.network_bytes())

    @property
    def covariates(self) -> list[Covariate]:
        return self.card.covariates

    def require_scans(self) -> None:
        self.scan_settings()

    def scan_settings(self) -> Settings | None:
        """How to extract a scan's features; None if the model needs only its measurements."""
        extraction = self.card.extraction
        if not self._reads_images and (self.card.measured_scans or extraction):
            return None
        if extraction is None:
            raise ModelError(
                f"{self.folder.path} was trained on a table that does not say how its features "
                "were extracted, so it cannot be applied to scans. Give it rows of such a table."
            )
        if not extraction.is_found_in_scans and (problem := self._region_problem(WHOLE_LUNGS)):
            raise ModelError(f"{self.folder.path} cannot be applied to scans: {problem}")
        return extraction.settings

    def require_rows(self, name: str, theirs: StoredSettings | None) -> None:
        """Raise unless the table `name` was extracted as the model's features were."""
        if (ours := self.card.extraction) is None or not self._reads_images:
            return
        if theirs is None:
            raise InputError(
                f"{name} has no 'settings' column, so nothing shows that its features were "
                "extracted as the model's were. Keep that column with the features."
            )
        if mismatch := ours.mismatch(theirs):
            raise InputError(f"{name} was extracted with {mismatch}.")
        if problem := self._region_problem(theirs.region):
            raise InputError(f"The model cannot be applied to {name}: {problem}")

    def _region_problem(self, offered: str | None) -> str | None:
        trained_on = self.card.region
        if offered == trained_on or not self._reads_images:
            return None
        if trained_on:
            return (
                f"it was trained on features of the region '{trained_on}', and these are of "
                f"'{offered}'. Give it rows of that region, extracted with `mask` and `region`."
            )
        if offered == WHOLE_LUNGS:
            return (
                "its card is too old to name the region of its features, which do not look like "
                'those of whole lungs. Train it again or, if they were, add "region": "lungs" '
                f'under "extraction" in its {CARD}.'
            )
        return None

    def classify_scan(
        self,
        ct: CTVolume,
        lungs: Array,
        *,
        notes: Sequence[Note],
        withheld: bool,
        aeration: Aeration,
        features: Features | None = None,
    ) -> Classification:
        self.require_scans()
        patient = {"age": ct.acquisition.age_years, "sex": ct.acquisition.sex}
        columns = as_columns([{**self._measurements, **(features or {}), **patient}])
        values: dict[Covariate, list[Value]] = {}
        for own in self.covariates:
            value = self._given.get(own.key)
            if value is None and (own.measured or own.key in DEMOGRAPHICS):
                value = own.parse(float(columns.get(own.key, [np.nan])[0]))
            values[own] = [value]
        traits = protocol_traits((note.code for note in notes), ct.acquisition.kernel)
        return self.classification(self.predict(columns, values, [traits])[0])

    def matrix(self, columns: Mapping[str, Array]) -> Array:
        """The model's inputs, from columns by key."""
        # Only whole lungs have aeration, so rows of another mask may lack those columns.
        keys = {column_key(name): name for name in self.inputs}
        absent = [name for key, name in keys.items() if key not in columns]
        if absent := [name for name in absent if not name.casefold().startswith("aeration_")]:
            raise InputError(
                f"The model needs {len(absent)} more columns, such as {', '.join(absent[:3])}."
            )
        missing = np.full(len(columns["age"]), np.nan)
        return np.column_stack([columns.get(key, missing) for key in keys])

    def network_inputs(self, values: Array) -> Array:
        return self.scaling(values)[:, list(self._used)]

    def predictions(self, values: Array) -> Array:
        return self.outcome.expected(self._network(self.network_inputs(values)).astype(float))

    def predict(
        self,
        features: Mapping[str, Array],
        covariates: Mapping[Covariate, Sequence[Value]],
        traits: Sequence[Traits | None],
    ) -> list[Prediction]:
        columns = {**features, **encoded_covariates(covariates)}
        values = self.matrix(columns)
        scaled, ages, predictions = self.scaling(values), columns["age"], []
        # A covariate's own objection says what is missing, so the domain need not.
        filled = np.where(np.isin(np.arange(len(self.inputs)), list(self._named)), 0, values)
        for row, expected in enumerate(self.predictions(values)):
            found = [own.objection(covariates[own][row]) for own in self.covariates]
            case = (filled[row], scaled[row], ages[row], traits[row])
            objections = [*filter(None, found), *self.card.domain.objections(self._used, *case)]
            abstention = Prediction(None, None, "; ".join(objections))
            predictions.append(abstention if objections else self.prediction(expected))
        return predictions


def as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """Rows of extracted features as the columns that a model takes. A scan may lack a feature."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {
        column_key(name): np.array(
            [sex_number(row[name]) if name == "sex" else row.get(name) for row in rows], float
        )
        for name in names
    }
