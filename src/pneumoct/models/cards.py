"""What card.json holds. The classifiers' cards are in `classify.cards`.

A new kind of mask model is one subclass of `MaskCard` and an entry in `MASK_CARDS`.
"""

from typing import Final, Literal

from pydantic import Field

from pneumoct.models.document import Document
from pneumoct.models.seen import Seen
from pneumoct.version import __version__

FORMAT: Final = "pneumoct-model"
# Version 2 added the region to the radiomics card. Version 3 gave classifiers other outcomes,
# covariates and keyed hashes of their patients, and version 4 time to an event. Mask models are
# still written as 1.
LATEST_FORMAT_VERSION = 4
DEFAULT_ARCHITECTURE = "resnet18-unet"


class Card(Document):
    """What every kind has. `files` holds the SHA-256 of each other file of the folder."""

    format: Literal["pneumoct-model"] = FORMAT
    format_version: int = 1
    version: str = __version__
    kind: str
    libraries: dict[str, str]
    seen: Seen
    files: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def kind_name(cls) -> str:
        return cls.model_fields["kind"].default


class StoredSchedule(Document):
    steps: int
    batch_size: int
    learning_rate: float
    seed: int
    restart_share: float = 0.0


class MaskTraining(StoredSchedule):
    """`from` is the SHA-256 of the network that was fine-tuned."""

    hold_out: int | None
    start: str | None = Field(None, validation_alias="from", serialization_alias="from")


class SegmentationTraining(MaskTraining):
    architecture: str = DEFAULT_ARCHITECTURE
    width: int | None = None
    pretrained: bool | None = None


class MaskData(Document):
    cases: int
    patients: int
    sources: dict[str, int]
    fingerprint: str


class NetworkCard(Card):
    """`origin` says how a network was made, if that was not by this package's own training."""

    origin: str | None = Field(default=None, exclude_if=lambda origin: origin is None)
    parameters: int
    export_probability_error: float


class AirwaysCard(NetworkCard):
    kind: Literal["airways"] = "airways"


class MaskCard(NetworkCard):
    settings: MaskTraining
    data: MaskData
    training_loss: list[float]


class LobesCard(MaskCard):
    kind: Literal["lobes"] = "lobes"


class FissuresCard(MaskCard):
    kind: Literal["fissures"] = "fissures"


class ChestCard(MaskCard):
    kind: Literal["chest"] = "chest"


class PoseCard(MaskCard):
    kind: Literal["pose"] = "pose"


class SegmentationCard(MaskCard):
    kind: Literal["segmentation"] = "segmentation"
    settings: SegmentationTraining


MASK_CARDS: tuple[type[MaskCard], ...] = (SegmentationCard, LobesCard)
