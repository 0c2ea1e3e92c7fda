"""How each kind of classifier is trained. This module needs no PyTorch."""

from pathlib import Path

from pydantic import Field, PositiveInt, field_validator

from pneumoct.errors import InputError
from pneumoct.models.document import WorkflowSettings
from pneumoct.train.choices import DEFAULT_MEMBERS
from pneumoct.train.engine.settings import BackboneSettings


class TableSettings(WorkflowSettings):
    """Which rows and columns of a cohort are used, in training or in a test."""

    clinical: Path | None = None
    subset: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    key: str | None = None
    cache: Path | None = None

    @field_validator("ignore", mode="before")
    @classmethod
    def _from_one_name(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names


class CohortSettings(TableSettings):
    outcome: str = "label"
    positive: str | None = None

    @property
    def outcome_columns(self) -> list[str]:
        return [self.outcome]


class ImageSettings(CohortSettings, BackboneSettings):
    lung_mask: bool = True
    normalise: bool = True
    heat_maps: bool = False
    test_share: float = Field(default=0.2, ge=0.01, le=0.5)

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if self.heat_maps and not self.lung_mask:
            raise InputError(
                "`heat_maps` needs the lung mask, since a name may be burned in outside the lungs."
            )


class CapsuleSettings(ImageSettings):
    """The capsule paper's network, trained so that a small cohort is enough.

    `outcome`, `positive`, `clinical`, `ignore`, `key`, `subset`, `seed` and `cache` are as for
    radiomics.

    Args:
        backbone: "densenet121", "resnet50", "inception_v3", or another name from timm.
        size: The side of the input, in pixels.
        grid: The most positions a side that the head sees. A larger map is averaged down.
        lung_mask, mip, capsules: Each can be left out, as in the paper's ablations.
        normalise: Bring the air and soft tissue of each case's pictures to the same greys.
        end_to_end: Train the backbone too, as the paper does. Random weights are always trained.
        copies: Augmented copies of each image, for a backbone that is not trained.
        epochs, batch_size, learning_rate: For Adam.
        test_share, validation_share: Of the patients, where the `split` column names none.
        heat_maps: Show test patients' lungs in the model's own report.
        pretrained, backbone_folder: Whether to start from ImageNet weights, and where they are.
        device: "auto", "cpu" or "cuda".

    >>> CapsuleSettings(size=160).backbone
    'densenet121'
    """

    backbone: str = "densenet121"
    size: int = Field(default=224, ge=80, le=1024)
    grid: int = Field(default=7, ge=5)
    mip: bool = True
    capsules: bool = True
    end_to_end: bool = False
    copies: int = Field(default=2, ge=0, le=50)
    epochs: PositiveInt = 4
    batch_size: int = Field(default=8, ge=2)
    learning_rate: float = Field(default=2e-4, ge=0)
    validation_share: float = Field(default=0.1, ge=0.01, le=0.4)

    @property
    def trains_backbone(self) -> bool:
        return self.end_to_end or not self.pretrained

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if self.trains_backbone:
            self.refuse_given("copies", because="a backbone that learns sees new ones at each step")


class EnsembleSettings(ImageSettings):
    """The ensemble paper's method. What is not listed is as in `CapsuleSettings`.

    Args:
        backbones: The members, as names from timm.
        features: The numbers of features to try.
        pool: Average each feature over the image. Without it they are flattened, as in the paper.
        last_stage: Take each backbone's last stage, as the paper does, and not the one before it.
        copies: Augmented copies of each image.
        fine_tune: Epochs in which the backbones learn too.

    >>> EnsembleSettings(backbones="vgg16,resnet50").backbones
    ('vgg16', 'resnet50')
    """

    backbones: tuple[str, ...] = Field(default=DEFAULT_MEMBERS, min_length=1)
    features: tuple[PositiveInt, ...] = Field(default=tuple(range(70, 701, 70)), min_length=1)
    pool: bool = True
    last_stage: bool = False
    copies: int = Field(default=0, ge=0, le=50)
    fine_tune: int = Field(default=0, ge=0)
    epochs: PositiveInt = 150
    batch_size: int = Field(default=32, ge=2)
    learning_rate: float = Field(default=1e-3, ge=0)

    @field_validator("backbones", mode="before")
    @classmethod
    def _from_text(cls, names: object) -> object:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    def model_post_init(self, context: object, /) -> None:
        super().model_post_init(context)
        if len(set(self.backbones)) < len(self.backbones):
            raise InputError("`backbones` names a network twice, but each has one vote.")
