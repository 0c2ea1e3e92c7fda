"""What the training commands have in common."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pneumoct.train.choices import Device

HoldOut = Annotated[
    int | None,
    Option(metavar="FOLD", help="Leave this fold's patients out, for `evaluate --fold`."),
]
Steps = Annotated[int, Option(min=1, help="Training steps.")]
BatchSize = Annotated[int, Option(min=2, help="Examples in each step.")]
LearningRate = Annotated[float, Option(min=0, help="The peak of the cosine schedule.")]
Seed = Annotated[int, Option(min=0, help="The seed of every random choice.")]
DeviceOption = Annotated[Device, Option(help="Where to train.")]
OutcomeColumn = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
Key = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="Copy this column, such as patient, into predictions.csv, to join it to your table.",
    ),
]
Positive = Annotated[
    str | None,
    Option(help="The positive one of two classes. Needed unless their names say it."),
]
Pretrained = Annotated[bool, Option(help="Start from ImageNet weights, downloaded once.")]
BackboneFolder = Annotated[
    Path | None, Option(help="Take those weights from NAME.safetensors here, not from the hub.")
]
Replace = Annotated[
    bool, Option("--overwrite", help="Replace a finished model, or a checkpoint of other settings.")
]
