"""pneumoct train segmentation, and pneumoct train lobes"""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from pneumoct.cli import options
from pneumoct.cli.terminal import progress, say
from pneumoct.cli.train.options import (
    BackboneFolder,
    BatchSize,
    DeviceOption,
    HoldOut,
    LearningRate,
    Pretrained,
    Replace,
    Seed,
    Steps,
)
from pneumoct.cli.usage import given_settings
from pneumoct.train.choices import ArchitectureName, Device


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
    start: Annotated[
        Path | None,
        Option("--from", metavar="shipped|DIR", help="Fine-tune the shipped network, or this one."),
    ] = None,
    hold_out: HoldOut = None,
    steps: Annotated[
        int | None, Option(min=1, help="Training steps: 6000, or 1000 with --from.")
    ] = None,
    batch_size: BatchSize = 12,
    learning_rate: Annotated[
        float | None, Option(min=0, help="The schedule's peak: 0.0012, or 0.0003 with --from.")
    ] = None,
    seed: Seed = 0,
    pretrained: Pretrained = True,
    backbone_folder: BackboneFolder = None,
    device: DeviceOption = Device.AUTO,
    workers: Annotated[
        int | None,
        Option(min=0, max=256, help="Painting processes. A GPU on Linux gets the spare cores."),
    ] = None,
    overwrite: Replace = False,
) -> None:
    """The lung and lesion network. Columns: patient, path, and lungs or lesions or both."""
    from pneumoct.train.masks.workflow import SegmentationSettings, train_segmentation

    settings = given_settings(SegmentationSettings, context)
    with progress("Training") as advance:
        train_segmentation(manifest, output, settings, overwrite=overwrite, progress=advance)
    say(f"Model: {output}")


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
