"""pneumoct train"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

from pneumoct.cli import options
from pneumoct.cli.classifiers import Clinical, Ignore, show_remarks, show_test_results, show_verdict
from pneumoct.cli.terminal import progress, say
from pneumoct.cli.usage import StrictCommand, given_settings
from pneumoct.train.choices import (
    DEFAULT_MEMBERS,
    ArchitectureName,
    Device,
    OutcomeKind,
    PaperModel,
)

if TYPE_CHECKING:
    from pneumoct.models.document import WorkflowSettings
    from pneumoct.studies.training import TrainingOutcome

app = Typer(no_args_is_help=True, help="Train a model on your own data.")
_IMAGES = "The papers' image classifiers"

HoldOut = Annotated[
    int | None,
    Option(metavar="FOLD", help="Leave this fold's patients out, for `evaluate --fold`."),
]
Steps = Annotated[int, Option(min=1, help="Training steps.")]
NetworkSteps = Annotated[
    int | None, Option(min=1, help="Training steps: 6000, or 1000 with --from.")
]
Start = Annotated[
    Path | None,
    Option("--from", metavar="shipped|DIR", help="Fine-tune the shipped network, or this one."),
]
Workers = Annotated[
    int | None,
    Option(
        min=0, max=256, help="Processes that make examples. A GPU on Linux gets the spare cores."
    ),
]
BatchSize = Annotated[int, Option(min=2, help="Examples in each step.")]
LearningRate = Annotated[float, Option(min=0, help="The peak of the cosine schedule.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
DeviceOption = Annotated[Device, Option(help="Where to train.")]
OutcomeColumn = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
Positive = Annotated[
    str | None,
    Option(help="The positive class, or the event. Needed unless the names say it."),
]
Pretrained = Annotated[bool, Option(help="Start from ImageNet weights, downloaded once.")]
BackboneFolder = Annotated[
    Path | None, Option(help="Take those weights from NAME.safetensors here, not from the hub.")
]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace a finished model, or a checkpoint of other settings.")
]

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


@app.command(cls=StrictCommand, rich_help_panel="Studies")
def radiomics(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    outcome: OutcomeColumn = "label",
    event: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Makes the outcome a time to an event. This column says whether it happened.",
        ),
    ] = None,
    horizon: Annotated[
        float | None,
        Option(help="The time at which the risk is stated. The default is about the median."),
    ] = None,
    clinical: Clinical = None,
    outcome_kind: Annotated[
        OutcomeKind | None,
        Option(help="How to read an outcome of a few whole numbers, such as 0, 1 and 2."),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="An input, such as CRP, or a measurement such as score. May be repeated.",
        ),
    ] = None,
    ct_feature: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="Columns from the CT whose names do not say so, such as 'dl_*'. May be repeated.",
        ),
    ] = None,
    model: Annotated[
        PaperModel,
        Option(
            help=(
                "Every feature; the paper's 1 first-order, 2 aeration, 3 first-order and "
                "texture, or 4 all three; or only age, sex and the covariates."
            )
        ),
    ] = PaperModel.ALL,
    params: options.Params = None,
    positive: Positive = None,
    subset: options.Subset = None,
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN",
            help="A numeric column that is no feature, or age or sex. May be repeated.",
        ),
    ] = None,
    ignore: Ignore = None,
    key: options.Key = None,
    folds: Annotated[int, Option(min=2, help="Folds of the cross-validation.")] = 4,
    repeats: Annotated[int, Option(min=1, help="How often it is repeated.")] = 10,
    trials: Annotated[int, Option(min=1, help="Tuning trials inside each fold.")] = 20,
    test_share: Annotated[
        float,
        Option(
            min=0,
            max=0.5,
            help="Patients set aside for the independent test, if there is no split column.",
        ),
    ] = 0.2,
    seed: Seed = 0,
    cache: options.Cache = None,
    overwrite: Replace = False,
) -> None:
    """A model of classes, a number or a time to an event, with a test of what CT adds.

    Columns: patient, the outcome, and path or features. A batch's cohort.csv will do.
    """
    from pneumoct.studies.training import RadiomicsSettings, train_radiomics

    _train_classifier(context, train_radiomics, RadiomicsSettings)


@app.command(cls=StrictCommand, rich_help_panel="Masks")
def segmentation(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    architecture: Annotated[
        ArchitectureName, Option(help="The shipped network's, or one of the papers'.")
    ] = ArchitectureName.DEFAULT,
    width: Annotated[
        int,
        Option(
            min=2, max=128, help="First-level channels of r2u-net, attention-unet, clahe-unets."
        ),
    ] = 64,
    start: Start = None,
    hold_out: HoldOut = None,
    steps: NetworkSteps = None,
    batch_size: BatchSize = 12,
    learning_rate: Annotated[
        float | None, Option(min=0, help="The schedule's peak: 0.0012, or 0.0003 with --from.")
    ] = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
    backbone_folder: BackboneFolder = None,
    device: DeviceOption = Device.AUTO,
    workers: Workers = None,
    overwrite: Replace = False,
) -> None:
    """The lung and lesion network. Columns: patient, path, and lungs or lesions or both."""
    from pneumoct.train.masks.workflow import SegmentationSettings, train_segmentation

    settings = given_settings(SegmentationSettings, context)
    with progress("Training") as advance:
        train_segmentation(manifest, output, settings, overwrite=overwrite, progress=advance)
    say(f"Model: {output}")


@app.command(cls=StrictCommand, rich_help_panel="Masks")
def lobes(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    hold_out: HoldOut = None,
    steps: Steps = 800,
    batch_size: BatchSize = 8,
    learning_rate: LearningRate = 3e-3,
    seed: Seed = 0,
    device: DeviceOption = Device.AUTO,
    overwrite: Replace = False,
) -> None:
    """The network that places lobes from lung shape. Columns: patient, lobes."""
    from pneumoct.train.masks.workflow import LobeSettings, train_lobes

    settings = given_settings(LobeSettings, context)
    with progress("Training") as advance:
        train_lobes(manifest, output, settings, overwrite=overwrite, progress=advance)
    say(f"Model: {output}")


@app.command(cls=StrictCommand, rich_help_panel="Masks")
def airways(
    context: Context,
    manifest: options.Manifest,
    output: options.Output,
    start: Start = None,
    hold_out: HoldOut = None,
    steps: NetworkSteps = None,
    batch_size: BatchSize = 8,
    patch_mm: Annotated[
        int, Option(min=32, max=256, help="The side of a patch, a multiple of 16.")
    ] = 96,
    learning_rate: Annotated[
        float | None, Option(min=0, help="The schedule's peak: 0.003, or 0.0003 with --from.")
    ] = None,
    seed: Seed = 0,
    device: DeviceOption = Device.AUTO,
    workers: Workers = None,
    overwrite: Replace = False,
) -> None:
    """The airway network. Columns: patient, path, airways."""
    from pneumoct.train.masks.airway_workflow import AirwaySettings, train_airways

    settings = given_settings(AirwaySettings, context)
    with progress("Training") as advance:
        train_airways(manifest, output, settings, overwrite=overwrite, progress=advance)
    say(f"Model: {output}")


@app.command(cls=StrictCommand, rich_help_panel=_IMAGES)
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
    clinical: Clinical = None,
    ignore: Ignore = None,
    key: options.Key = None,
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

    _train_classifier(context, train_mip_capsule, CapsuleSettings)


@app.command(cls=StrictCommand, rich_help_panel=_IMAGES)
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
    clinical: Clinical = None,
    ignore: Ignore = None,
    key: options.Key = None,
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

    _train_classifier(context, train_slice_ensemble, EnsembleSettings)


def _train_classifier(
    context: Context, train: Callable[..., "TrainingOutcome"], kind: type["WorkflowSettings"]
) -> None:
    from pneumoct.io.result_files import REPORT

    given, settings = context.params, given_settings(kind, context)
    manifest, output = Path(given["manifest"]), Path(given["output"])
    with progress("Training") as advance:
        outcome = train(manifest, output, settings, overwrite=given["overwrite"], progress=advance)
    show_remarks(outcome.remarks)
    card = outcome.card
    show_test_results(card.outcome.title, card.threshold, card.results)
    show_verdict(card.results, with_steps=True)
    say(f"Model: {output}\nReport: {output / REPORT}")
