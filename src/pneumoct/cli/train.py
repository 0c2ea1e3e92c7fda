"""pneumoct train"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from pneumoct.cli import options
from pneumoct.cli.terminal import progress, say
from pneumoct.errors import PneumoctError

app = typer.Typer(no_args_is_help=True, help="Train a model on your own data.")


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


HoldOut = Annotated[
    int | None,
    Option(metavar="FOLD", help="Leave this fold's patients out, for `evaluate --fold`."),
]
Steps = Annotated[int, Option(min=1, help="Training steps.")]
BatchSize = Annotated[int, Option(min=2, help="Examples in each step.")]
LearningRate = Annotated[float, Option(min=0, help="The peak of the cosine schedule.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
DeviceOption = Annotated[Device, Option(help="Where to train.")]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace a finished model, or a checkpoint of other settings.")
]


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise PneumoctError(
            f"This needs the train extra ({error.name} is missing). In the checkout, run: "
            'pip install ".[train]"'
        ) from error


@app.command()
def segmentation(
    manifest: options.Manifest,
    output: options.Output,
    hold_out: HoldOut = None,
    steps: Steps = 5000,
    batch_size: BatchSize = 12,
    learning_rate: LearningRate = 1.2e-3,
    seed: Seed = 0,
    pretrained: Annotated[
        bool, Option(help="Start from ImageNet weights, downloaded once.")
    ] = True,
    device: DeviceOption = Device.AUTO,
    overwrite: Replace = False,
) -> None:
    """The lung and lesion network. Columns: patient, ct, and lung or lesion or both."""
    with needing_train_extra():
        from pneumoct.train.loop import Schedule
        from pneumoct.train.run import Run
        from pneumoct.train.segmentation import train_segmentation

    with progress("Training") as advance:
        run = Run(
            output, Schedule(steps, batch_size, learning_rate, seed), device, advance, overwrite
        )
        train_segmentation(manifest, run, hold_out=hold_out, pretrained=pretrained)
    say(f"Model: {output}")


@app.command()
def lobes(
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
    with needing_train_extra():
        from pneumoct.train.lobes import train_lobes
        from pneumoct.train.loop import Schedule
        from pneumoct.train.run import Run

    with progress("Training") as advance:
        run = Run(
            output, Schedule(steps, batch_size, learning_rate, seed), device, advance, overwrite
        )
        train_lobes(manifest, run, hold_out=hold_out)
    say(f"Model: {output}")
