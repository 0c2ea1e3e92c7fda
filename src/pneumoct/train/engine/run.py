"""One training run: its checkpoint folder while it lasts, and the model folder at its end."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic_core import to_json
from torch import nn

from pneumoct.errors import OutputError
from pneumoct.progress import Progress
from pneumoct.train.engine.loop import Schedule, Trainer, choose_device


@dataclass(frozen=True)
class Run:
    output: Path
    schedule: Schedule
    device: str
    progress: Progress
    overwrite: bool = False
    # Tells apart the checkpoints of a model that is trained in several parts.
    part: str = ""
    workers: int | None = None

    @property
    def work(self) -> Path:
        output = self.output.resolve()
        return output.with_name(f"{output.name}{self.part}.checkpoint")

    def trainer(self, build: Callable[[bool], nn.Module], identity: object) -> Trainer:
        """Resume from a checkpoint of the same schedule and `identity` (settings and data).

        `build` is told if the start is fresh.
        """
        device = choose_device(self.device)
        settings, checkpoint = self.work / "run.json", self.work / "checkpoint.pt"
        wanted = to_json([self.schedule, identity]).decode()
        if self.work.exists() and not settings.is_file() and any(self.work.iterdir()):
            raise OutputError(f"{self.work} is needed for checkpoints, and holds other files.")
        if checkpoint.exists() and settings.read_text("utf-8") != wanted:
            if not self.overwrite:
                raise OutputError(
                    f"{self.work} holds a checkpoint of other data or settings. Repeat the earlier "
                    "command to resume it, or set `overwrite` to start again."
                )
            shutil.rmtree(self.work)
        elif not checkpoint.exists() and settings.is_file():
            # What a run left before its first checkpoint may belong to other data.
            shutil.rmtree(self.work)
        torch.manual_seed(self.schedule.seed)
        network = build(not checkpoint.exists())
        if not checkpoint.exists():
            self.work.mkdir(parents=True, exist_ok=True)
            settings.write_text(wanted, "utf-8")
        return Trainer(network, self.schedule, checkpoint, device, self.progress)

    def clear(self) -> None:
        """Remove the checkpoint, once the model is safely saved."""
        shutil.rmtree(self.work)
