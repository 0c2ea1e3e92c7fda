"""A trained model of radiomics features and covariates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pneumoct.classify.answer import Classification
from pneumoct.classify.cards import RadiomicsCard
from pneumoct.classify.classifier import Classifier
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
from pneumoct.models.folder import CARD, ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Note
from pneumoct.radiomics.scans.regions import demographics
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.volume.feature_regions import WHOLE_LUNGS
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume


class FeatureModel(Classifier):
    card: RadiomicsCard

    def __init__(self, folder: ModelFolder[RadiomicsCard]) -> None:
        super().__init__(folder)
        self.inputs, self.scaling = self.card.inputs.names, self.card.inputs
        self._used = {self.inputs.index(name): name for name in self.card.selected}
        self._reads_images = bool(self.card.features) or any(
            covariate.measured and covariate.key not in MEASUREMENTS
            for covariate in self.covariates
        )
        self._network = Network(folder.network_bytes())

    @property
    def covariates(self) -> list[Covariate]:
        return self.card.covariates

    def scan_settings(self) -> Settings | None:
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
        values: Mapping[str, Value],
    ) -> Classification:
        columns = as_columns([{**values, **demographics(ct)}])
        covariates: dict[Covariate, list[Value]] = {}
        for covariate in self.covariates:
            value = self._given.get(covariate.key)
            if value is None and (covariate.measured or covariate.key in DEMOGRAPHICS):
                value = covariate.parse(float(columns.get(covariate.key, [np.nan])[0]))
            covariates[covariate] = [value]
        traits = protocol_traits((note.code for note in notes), ct.acquisition.kernel)
        return self.predict(columns, covariates, [traits])[0]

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
    ) -> list[Classification]:
        columns = {**features, **encoded_covariates(covariates)}
        values = self.matrix(columns)
        scaled, ages, answers = self.scaling(values), columns["age"], []
        # A missing covariate is always a reason of its own, however common it was in training.
        filled = np.where(np.isin(self.inputs, list(self.card.covariate_inputs)), 0, values)
        for row, expected in enumerate(self.predictions(values)):
            reasons = [named.reason_to_abstain(covariates[named][row]) for named in self.covariates]
            reasons += self.card.domain.out_of_distribution(
                self._used, filled[row], scaled[row], ages[row], traits[row]
            )
            reason = "; ".join(filter(None, reasons))
            answers.append(self.abstention(reason) if reason else self.answer(expected))
        return answers


def as_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """Rows of extracted features as the columns that a model takes. A scan may lack a feature."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {
        column_key(name): np.array(
            [sex_number(row[name]) if name == "sex" else row.get(name) for row in rows], float
        )
        for name in names
    }
