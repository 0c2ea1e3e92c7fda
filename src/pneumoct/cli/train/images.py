"""pneumoct train mip-capsule, and pneumoct train slice-ensemble"""

from typing import Annotated

from typer import Context, Option

from pneumoct.cli import options
from pneumoct.cli.classifiers import run_training
from pneumoct.cli.train.options import (
    BackboneFolder,
    BatchSize,
    DeviceOption,
    Key,
    LearningRate,
    OutcomeColumn,
    Positive,
    Pretrained,
    Replace,
    Seed,
)
from pneumoct.train.choices import DEFAULT_MEMBERS, Device

LungMask = Annotated[bool, Option(help="Hide all but the lungs, and crop to them.")]
Normalise = Annotated[
    bool, Option(help="Bring the air and soft tissue of each case's pictures to the same greys.")
]
Epochs = Annotated[int, Option(min=1, help="Passes over the training images, at most.")]
Copies = Annotated[int, Option(min=0, max=50, help="Augmented copies of each image.")]
HeatMaps = Annotated[
    bool, Option("--heat-maps", help="Show test patients' lungs in the model's own report.")
]
AdamRate = Annotated[float, Option(min=0, help="Adam's learning rate.")]
TestShare = Annotated[
    float,
    Option(min=0.01, max=0.5, help="Patients set aside for the test, if there is no split column."),
]


def mip_capsule(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    backbone: Annotated[
        str, Option(help="densenet121, resnet50, inception_v3, or another name from timm.")
    ] = "densenet121",
    size: Annotated[int, Option(min=80, max=1024, help="The side of the input, in pixels.")] = 224,
    grid: Annotated[int, Option(min=5, help="The most positions a side that the head sees.")] = 7,
    lung_mask: LungMask = True,
    mip: Annotated[bool, Option(help="Without it, the slices vote one by one.")] = True,
    capsules: Annotated[bool, Option(help="Without them, the head is one linear layer.")] = True,
    normalise: Normalise = True,
    end_to_end: Annotated[
        bool, Option("--end-to-end", help="Train the backbone too, as the paper does.")
    ] = False,
    copies: Copies = 2,
    epochs: Epochs = 4,
    batch_size: BatchSize = 8,
    learning_rate: LearningRate = 2e-4,
    outcome: OutcomeColumn = "label",
    positive: Positive = None,
    key: Key = None,
    subset: options.Subset = None,
    test_share: TestShare = 0.2,
    validation_share: Annotated[
        float, Option(min=0.01, max=0.4, help="Patients on whom the model is calibrated.")
    ] = 0.1,
    heat_maps: HeatMaps = False,
    pretrained: Pretrained = True,
    backbone_folder: BackboneFolder = None,
    seed: Seed = 0,
    device: DeviceOption = Device.AUTO,
    cache: options.Cache = None,
    overwrite: Replace = False,
) -> None:
    """A capsule network on each case's lung MIP. Columns: patient, label, path."""
    from pneumoct.studies.training import CapsuleSettings, train_mip_capsule

    run_training(context, train_mip_capsule, CapsuleSettings)


def slice_ensemble(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    backbones: Annotated[
        str, Option(help="The members: names from timm, with commas between.")
    ] = ",".join(DEFAULT_MEMBERS),
    lung_mask: LungMask = True,
    normalise: Normalise = True,
    features: Annotated[
        list[int] | None,
        Option(min=1, help="A number of features to try, and not 70 to 700. May be repeated."),
    ] = None,
    pool: Annotated[
        bool, Option(help="Average each feature over the image. Without it they are flattened.")
    ] = True,
    last_stage: Annotated[
        bool,
        Option("--last-stage", help="Take each backbone's last stage, and not the one before it."),
    ] = False,
    copies: Copies = 0,
    fine_tune: Annotated[
        int, Option(min=0, metavar="EPOCHS", help="Then train the backbones too, at most so long.")
    ] = 0,
    epochs: Epochs = 150,
    batch_size: BatchSize = 32,
    learning_rate: AdamRate = 1e-3,
    outcome: OutcomeColumn = "label",
    positive: Positive = None,
    key: Key = None,
    subset: options.Subset = None,
    test_share: TestShare = 0.2,
    heat_maps: HeatMaps = False,
    pretrained: Pretrained = True,
    backbone_folder: BackboneFolder = None,
    seed: Seed = 0,
    device: DeviceOption = Device.AUTO,
    cache: options.Cache = None,
    overwrite: Replace = False,
) -> None:
    """Pretrained networks that vote on each slice. Columns: patient, label, path."""
    from pneumoct.studies.training import EnsembleSettings, train_slice_ensemble

    run_training(context, train_slice_ensemble, EnsembleSettings)
