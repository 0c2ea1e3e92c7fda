"""Training the airway network from a manifest. PyTorch is imported when training starts."""

import os
from pathlib import Path

from pydantic import Field

from pneumoct.models.cards import AirwaysCard
from pneumoct.models.folder import ModelFolder
from pneumoct.progress import Progress, silent
from pneumoct.segment.airways import SIZE_MULTIPLE
from pneumoct.segment.models import SHIPPED
from pneumoct.train.engine.settings import NetworkSettings, needing_train_extra


class AirwaySettings(NetworkSettings):
    """How to train the airway network.

    Args:
        start: "shipped", or the folder of a model to fine-tune.
        hold_out: A fold whose patients are left out.
        steps: 6000, or 1000 with `start`.
        batch_size: Patches in each step.
        patch_mm: The side of a patch, a multiple of 16.
        learning_rate: The schedule's peak: 0.003, or 0.0003 with `start`.
        workers: Processes that make patches. By default only a GPU on Linux gets any.

    >>> AirwaySettings(start="shipped").patch_mm
    96
    """

    start: Path | None = None
    hold_out: int | None = None
    steps: int | None = Field(default=None, ge=1)
    batch_size: int = Field(default=8, ge=2)
    patch_mm: int = Field(default=96, ge=32, le=256, multiple_of=SIZE_MULTIPLE)
    learning_rate: float | None = Field(default=None, ge=0)
    workers: int | None = Field(default=None, ge=0, le=256)


def train_airways(
    manifest: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: AirwaySettings | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ModelFolder[AirwaysCard]:
    """Train the airway network, or resume an interrupted run.

    Args:
        manifest: A table with `patient`, `path` and `airways`, a mask of the lumen.
        output: The model folder to write.
        settings: The schedule.
        overwrite: Replace a finished model, or a checkpoint of other settings.
        progress: Called after each step.

    >>> train_airways("none.csv", "airways")  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    pneumoct.errors.InputError: none.csv does not exist
    """
    with needing_train_extra():
        from pneumoct.train.engine.loop import Schedule
        from pneumoct.train.engine.run import Run
        from pneumoct.train.masks.airways import fit_airways

    settings = settings or AirwaySettings()
    folder = SHIPPED / "airways" if settings.start == Path("shipped") else settings.start
    start = ModelFolder.open(folder, AirwaysCard) if folder else None
    usual_steps, usual_rate = (1000, 3e-4) if start else (6000, 3e-3)
    rate = usual_rate if settings.learning_rate is None else settings.learning_rate
    schedule = Schedule(settings.steps or usual_steps, settings.batch_size, rate, settings.seed)
    run = Run(
        Path(output), schedule, settings.device, progress, overwrite, workers=settings.workers
    )
    fit_airways(
        Path(manifest), run, patch_mm=settings.patch_mm, hold_out=settings.hold_out, start=start
    )
    return ModelFolder.open(run.output, AirwaysCard)
