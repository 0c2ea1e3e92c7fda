"""Opening and applying a trained classifier: a model of features, or one of images."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pneumoct.classify.answer import Classification, MemberAnswer, SliceAnswer
from pneumoct.classify.cards import (
    CapsuleCard,
    ClassifierCard,
    EnsembleCard,
    ImageCard,
    RadiomicsCard,
)
from pneumoct.classify.covariates import (
    DEMOGRAPHICS,
    Covariate,
    Value,
    encoded_covariates,
    sex_number,
)
from pneumoct.classify.distribution import CHILD, Traits, protocol_traits
from pneumoct.classify.outcome import Label, TwoClasses
from pneumoct.classify.views import Views, network_batches
from pneumoct.classify.voting import Votes, for_call
from pneumoct.errors import InputError, ModelError
from pneumoct.io.cohort_columns import is_measurement
from pneumoct.io.table import Table, column_key
from pneumoct.models.folder import CARD, ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.notes import Note
from pneumoct.radiomics.scans.regions import demographics
from pneumoct.radiomics.settings import Settings
from pneumoct.radiomics.stored import StoredSettings
from pneumoct.volume.feature_regions import WHOLE_LUNGS
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume


class Classifier(ABC):
    """What every kind of classifier has."""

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
    def ignored(self) -> tuple[str, ...]:
        """The columns that its training counted neither as inputs nor as shortcuts."""
        assert isinstance(self.card, RadiomicsCard | CapsuleCard | EnsembleCard)
        return self.card.settings.ignore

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
        call = self.outcome.calls(expected, self.threshold) if call is None else call
        return self._classification(parts | self.outcome.answer(expected, call))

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
            "horizon": self.card.survival and self.card.survival.horizon,
            "results": self.card.results,
        }
        unanswered = dict.fromkeys(("probability", "label", "abstained"))
        return Classification.model_validate(unanswered | about | parts)


class FeatureModel(Classifier):
    """A model of radiomics features and covariates."""

    card: RadiomicsCard

    def __init__(self, folder: ModelFolder[RadiomicsCard]) -> None:
        super().__init__(folder)
        self.inputs, self.scaling = self.card.inputs.names, self.card.inputs
        self._used = {self.inputs.index(name): name for name in self.card.selected}
        of_ct = [*self.card.features, *(named.name for named in self.covariates if named.measured)]
        self._reads_images = not all(is_measurement(column_key(name)) for name in of_ct)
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


OUTPUTS = ("scores", "evidence", "features")
# A projection through more slices is brighter, and more slices give more chances of a false vote.
SLICE_COUNT_MARGIN = 1.5
_PIXELS_AT_ONCE = 4 * 224**2


@dataclass(frozen=True, eq=False)
class NetworkOutputs:
    """What a network makes of each image of a case.

    `scores` are by (image, member, score), where two classes have one score and several have one
    each. `evidence` has a map for each score. `embeddings` tell unfamiliar images.
    """

    scores: Array
    evidence: Array
    embeddings: Array


class ImageModel(Classifier):
    """A capsule network or slice ensemble."""

    card: ImageCard

    def __init__(self, folder: ModelFolder[ImageCard], onnx: bytes | None = None) -> None:
        """`onnx` is the network of a model that has not been saved yet."""
        super().__init__(folder)
        self.preparation, self.rule = self.card.preparation, self.card.rule
        self._network = Network(onnx or folder.network_bytes())

    def run(self, views: Views) -> NetworkOutputs:
        parts = map(self._network.outputs, network_batches(views.images, _PIXELS_AT_ONCE))
        scores, evidence, embeddings = map(np.concatenate, zip(*parts, strict=True))
        count, width = len(scores), self.outcome.width
        maps = evidence.reshape(count, width, *evidence.shape[-2:])
        return NetworkOutputs(scores.reshape(count, -1, width), maps, embeddings)

    def case_votes(self, *cases: NetworkOutputs) -> Votes:
        """With a row for each of the cases."""
        pooled = np.array([self.rule.pooling(outputs.scores) for outputs in cases])
        return self.rule.by_case.votes(self.outcome, pooled)

    def reason_to_abstain(
        self, views: Views, outputs: NetworkOutputs, age: float, traits: Traits | None
    ) -> str | None:
        if not views.lung_slices:
            return "no lungs were found"
        fewest, most = self.rule.lung_slices
        found = []
        if views.is_scan and views.numbers and not self.rule.tested_on_scans:
            found.append("no rule for a patient was fitted and tested on whole scans")
        elif not fewest / SLICE_COUNT_MARGIN <= views.lung_slices <= most * SLICE_COUNT_MARGIN:
            usual = f"{fewest} to {most}" if fewest < most else f"{most}"
            found.append(
                f"the lungs are in {views.lung_slices} slice(s), and in {usual} in the training "
                "cases"
            )
        found += self.card.domain.unfamiliar_patient(age, traits)
        if self.card.domain.traits is None and CHILD in (traits or ()):
            found.append("this is a child's chest, and the training pictures gave no ages")
        if self._out_of_distribution(outputs).mean() > 0.5:
            found.append("the images are far from those of the training cases")
        return "; ".join(found) or None

    def classify_scan(
        self,
        ct: CTVolume,
        lungs: Array,
        *,
        notes: Sequence[Note],
        withheld: bool,
        values: Mapping[str, Value],
    ) -> Classification:
        if withheld:
            reason = "the lungs are cut off, or their mask is implausible"
            return self.abstention(reason, lung_slices=0)
        traits = protocol_traits((note.code for note in notes), ct.acquisition.kernel)
        age = ct.acquisition.age_years
        views = self.preparation.of_scan(ct, lungs)
        return self.classify_views(views, np.nan if age is None else age, traits)

    def classify_views(self, views: Views, age: float, traits: Traits | None) -> Classification:
        """The answer, each member's part in it, and each slice's vote."""
        outputs = self.run(views)
        slices = self._slices(views, outputs) if views.lung_slices else []
        if reason := self.reason_to_abstain(views, outputs, age, traits):
            return self.abstention(reason, slices=slices, lung_slices=views.lung_slices)
        votes, names = self.case_votes(outputs), self.outcome.names
        answer = votes.majority[0]
        by_member = zip(self.rule.members, votes.probabilities[0], votes.calls[0], strict=True)
        members = [
            MemberAnswer(name=name, probability=float(for_call(p, answer)), label=names[int(call)])
            for name, p, call in by_member
        ]
        return self.answer(
            votes.mean[0], answer, members=members, slices=slices, lung_slices=views.lung_slices
        )

    def _slices(self, views: Views, outputs: NetworkOutputs) -> list[SliceAnswer]:
        votes = self.rule.by_slice.votes(self.outcome, outputs.scores)
        means, answers, far = votes.mean, votes.majority, self._out_of_distribution(outputs)
        # As with the probability: for the positive class of two, or else for the slice's answer.
        counted = True if self.outcome.width == 1 else answers[:, None]
        counts = (votes.calls == counted).sum(axis=1)
        return [
            SliceAnswer(
                slice=number,
                probability=None if far[row] else float(for_call(means[row], answers[row])),
                label=None if far[row] else self.outcome.names[int(answers[row])],
                votes=None if far[row] else int(counts[row]),
                voters=len(self.rule.members),
            )
            for row, number in enumerate(views.numbers)
        ]

    def _out_of_distribution(self, outputs: NetworkOutputs) -> Array:
        return self.card.domain.is_far(self.card.features(outputs.embeddings))


CLASSIFIER_CARDS: tuple[type[ClassifierCard], ...] = (RadiomicsCard, CapsuleCard, EnsembleCard)


def open_classifier(path: str | os.PathLike[str]) -> FeatureModel | ImageModel:
    folder = ModelFolder.open(Path(path), *CLASSIFIER_CARDS)
    if isinstance(folder.card, ImageCard):
        return ImageModel(ModelFolder(folder.path, folder.card))
    assert isinstance(folder.card, RadiomicsCard)
    return FeatureModel(ModelFolder(folder.path, folder.card))
