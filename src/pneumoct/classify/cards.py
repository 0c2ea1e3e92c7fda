"""What the card.json of each kind of classifier holds."""

from collections.abc import Collection, Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from pneumoct.classify.covariates import DEMOGRAPHICS, Covariate
from pneumoct.classify.distribution import Scaling, TrainingDistribution
from pneumoct.classify.outcome import Outcome, Quantity, SeveralClasses, TwoClasses
from pneumoct.classify.signatures import Signatures
from pneumoct.classify.survival import Survival
from pneumoct.classify.verdict import verdict_of
from pneumoct.classify.views import Preparation
from pneumoct.classify.voting import Rule
from pneumoct.io.table import column_key
from pneumoct.models.cards import Card, StoredSchedule
from pneumoct.models.document import Document
from pneumoct.models.figures import Headline, optional
from pneumoct.models.seen import Seen
from pneumoct.radiomics.stored import StoredSettings, has_size_of_lungs
from pneumoct.volume.feature_regions import WHOLE_LUNGS
from pneumoct.volume.geometry import Array


class WithOutcome(Document):
    """A document that stores its outcome, under the outcome's `field`."""

    classes: TwoClasses | SeveralClasses | None = optional()
    quantity: Quantity | None = optional()
    survival: Survival | None = optional()

    @property
    def outcome(self) -> Outcome:
        outcome = self.classes or self.quantity or self.survival
        assert outcome
        return outcome

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if sum(map(bool, (self.classes, self.quantity, self.survival))) != 1:
            raise ValueError("it needs one of classes, a quantity and survival")
        if self.survival and (not self.survival.horizon or len(self.survival.risk_limits) != 2):
            raise ValueError("survival needs its horizon and two risk limits")
        return self


class NestedModel(Scaling):
    """One step. `median`, `spread` and the rows of `weights` go with `inputs`."""

    name: str
    adds: list[str]
    inputs: list[str]
    weights: list[list[float]]
    offsets: list[float]

    def applies_to(self, columns: Mapping[str, Array]) -> bool:
        return all(column_key(name) in columns for name in self.inputs)

    def scores(self, columns: Mapping[str, Array], rows: Array) -> Array:
        values = np.array([columns[column_key(name)][rows] for name in self.inputs])
        scaled = self(values.reshape(len(self.inputs), len(rows)).T)
        return scaled @ np.reshape(self.weights, (-1, len(self.offsets))) + self.offsets

    def without(self, inputs: Collection[str], adds: Collection[str]) -> Self:
        """The model for cases in which those `inputs` are at their medians."""
        kept = [place for place, name in enumerate(self.inputs) if name not in inputs]
        by_input = ("inputs", "median", "spread", "weights")
        fields = {field: [getattr(self, field)[place] for place in kept] for field in by_input}
        return self.model_copy(update=fields | {"adds": [n for n in self.adds if n not in adds]})


# For each epoch, the training and the validation loss.
Curve = list[list[float]]


class SeenCases(Seen):
    """With the signatures of the images, and of the features at the input positions `columns`."""

    columns: tuple[int, ...] = ()
    image: Signatures | None = None
    features: Signatures | None = None


class CohortData(Document):
    cases: int
    patients: int
    positives: int | None = optional()
    fingerprint: str


class ClassifierCard(WithOutcome, Card):
    """Only two classes have a `threshold`."""

    format_version: int = 4
    threshold: float | None
    results: dict[str, Headline]
    data: CohortData
    training_curves: list[Curve]
    domain: TrainingDistribution
    seen: SeenCases

    @property
    def verdict(self) -> str:
        """Whether CT adds anything, by the strongest of the model's own tests."""
        return verdict_of(self.results).text


class TunedDesign(Document):
    layers: int
    units: int
    dropout: float
    learning_rate: float
    l2: float


class RadiomicsTraining(Document):
    """`linear` says whether a linear model replaced the tuned network; None if it could not.

    A Cox model has no network, and its ridge `penalty` is what was tuned.
    """

    model: str
    folds: int
    repeats: int
    trials: int
    test_share: float
    seed: int
    subset: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    tuned: TunedDesign | None
    penalty: float | None = optional()
    linear: bool | None = optional()


class FeatureSelection(Document):
    """How often each feature was chosen, and the overlap (Jaccard) between two folds' choices."""

    mean_count: float
    mean_overlap: float
    shares: dict[str, float]


class FeatureInputs(Scaling):
    names: list[str]


class RadiomicsCard(ClassifierCard):
    """`extraction` is None if the training table did not say how its features were made.

    `measured_scans` is set if pneumoct measured the training cases, with or without radiomics.
    """

    kind: Literal["radiomics"] = "radiomics"
    settings: RadiomicsTraining
    extraction: StoredSettings | None
    selected: list[str]
    selection: FeatureSelection
    inputs: FeatureInputs
    measured_scans: bool = False
    covariates: list[Covariate] = Field(default_factory=list)
    nested: list[NestedModel] | None = optional()

    @property
    def covariate_inputs(self) -> set[str]:
        return {name for covariate in self.covariates for name in covariate.input_names}

    @property
    def features(self) -> list[str]:
        """The inputs that are neither covariates nor age or sex."""
        others = {*self.covariate_inputs, *DEMOGRAPHICS}
        return [name for name in self.inputs.names if name not in others]

    @property
    def region(self) -> str | None:
        """Format 1 recorded none. It is then the lungs if the card shows that, or else unknown."""
        if self.extraction is None:
            return None
        if self.extraction.region:
            return self.extraction.region
        by_input = zip(
            self.inputs.names, self.inputs.median, self.domain.often_missing, strict=True
        )
        medians = {column_key(name): median for name, median, missing in by_input if not missing}
        # Scans were always measured whole, and aeration only in what looked like lungs.
        from_scans = self.seen.image is not None
        has_aeration = any(key.startswith("aeration_") for key in medians)
        return WHOLE_LUNGS if from_scans or has_aeration or has_size_of_lungs(medians) else None

    @model_validator(mode="after")
    def _inputs_agree(self) -> Self:
        inputs, domain = self.inputs, self.domain
        by_input = (inputs.median, inputs.spread, domain.feature_reach, domain.often_missing)
        if any(len(values) != len(inputs.names) for values in by_input):
            raise ValueError("its lists of inputs differ in length")
        if not set(self.selected) <= set(inputs.names):
            raise ValueError("a selected feature is not among the inputs")
        if not self.covariate_inputs <= set(inputs.names):
            raise ValueError("a covariate is not among the inputs")
        return self


class ImageCard(ClassifierCard):
    preparation: Preparation
    rule: Rule
    parameters: int
    export_probability_error: float
    features: Scaling


class CapsuleTraining(StoredSchedule):
    """A card without the last three fields is of a network trained whole, on its full grid."""

    backbone: str
    capsules: bool
    epochs: int
    validation_share: float
    pretrained: bool
    kept_epoch: int
    end_to_end: bool = True
    grid: int | None = None
    copies: int | None = None
    ignore: tuple[str, ...] = ()


class CapsuleCard(ImageCard):
    kind: Literal["mip-capsule"] = "mip-capsule"
    settings: CapsuleTraining


class HeadTraining(Document):
    """`counts` are the numbers of features that were tried."""

    counts: tuple[int, ...]
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int


class EnsembleTraining(Document):
    """A card without `last_stage` is of members that end in their backbones' last stage."""

    heads: HeadTraining
    copies: int
    pool: bool
    fine_tune_epochs: int
    pretrained: bool
    folds: int
    last_stage: bool = True
    ignore: tuple[str, ...] = ()


class FeatureSweep(Document):
    offered: int
    chosen: int
    auc_by_count: dict[int, float]


class EnsembleCard(ImageCard):
    kind: Literal["slice-ensemble"] = "slice-ensemble"
    settings: EnsembleTraining
    selection: dict[str, FeatureSweep]
