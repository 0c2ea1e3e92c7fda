"""The one training loop: schedule, mixed precision, checkpoints and progress."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from pneumoct.errors import InputError, ModelError
from pneumoct.progress import Progress
from pneumoct.train.engine.batches import BatchMaker, batches
from pneumoct.volume.geometry import Array

CHECKPOINT_SECONDS = 60.0
_WARM_UP_SHARE = 0.04
_GRADIENT_NORM = 2.0
_VALIDATIONS = 20


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    restart_share: float = 0.0
    weight_decay: ClassVar[float] = 0.02

    @property
    def restart_at(self) -> int:
        return round(self.steps * (1 - self.restart_share))

    def rate_at(self, step: int) -> float:
        """A cosine cycle and, over the last `restart_share` of the steps, a second, lower one."""
        peak, length = self.learning_rate, self.restart_at
        if step >= length:
            peak, step, length = peak / 3, step - length, self.steps - length
        warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * length))
        return peak * warm_up * (1 + math.cos(math.pi * step / length)) / 2

    def rows_at(self, step: int, count: int) -> Array:
        """A step's batch of `count` rows. Each pass is a shuffle, which fills its last batch."""
        done, place = divmod(step, steps_per_pass(count, self.batch_size))
        places = np.arange(place * self.batch_size, (place + 1) * self.batch_size)
        return _shuffle(count, self.seed, done).take(places, mode="wrap")


def steps_per_pass(count: int, batch_size: int) -> int:
    return -(-count // batch_size)


@lru_cache(maxsize=1)
def _shuffle(count: int, seed: int, passes_done: int) -> Array:
    return np.random.default_rng((seed, passes_done, count)).permutation(count)


class PlainAdam(Schedule):
    """The papers' optimiser: one rate throughout, and no weight decay."""

    weight_decay = 0.0

    def rate_at(self, step: int) -> float:
        return self.learning_rate


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device. Set `device` to cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def run_network(network: nn.Module, inputs: Array | Tensor, device: torch.device) -> Tensor:
    batch = _channels_last(torch.as_tensor(inputs).to(device))
    with torch.autocast(device.type, torch.bfloat16, _has_bfloat16(device)):
        return network(batch).float().contiguous()


def to_device(network: nn.Module, device: torch.device) -> nn.Module:
    for parameter in network.to(device).parameters():
        parameter.data = _channels_last(parameter.data)
    return network


@cache
def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return get_host_cpu_features().get("avx512bf16", False)


class Trainer:
    """Trains a network, going on from `checkpoint` if that exists.

    Each step draws from its own random stream, so a resumed run equals an unbroken one.
    `validate` gives a held-out score as text, which is shown and decides nothing.
    """

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        checkpoint: Path | None,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self.network = to_device(network, device)
        self.schedule, self.checkpoint, self.device = schedule, checkpoint, device
        self.progress = progress
        self.validate: Callable[[], str] = str
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), weight_decay=schedule.weight_decay, fused=True
        )
        self.losses: list[float] = []
        if checkpoint and checkpoint.exists():
            state = torch.load(checkpoint, map_location=device, weights_only=True)
            self.network.load_state_dict(state["network"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.losses = state["losses"]

    def run(
        self,
        until: int,
        make_batch: BatchMaker,
        loss: Callable[..., Tensor],
        *,
        parts: int = 1,
        workers: int | None = 0,
    ) -> None:
        """Train up to step `until`. A batch is the network's input, then the loss's targets.

        To spare memory, it can go through the network in `parts`, whose gradients add up.
        `workers` is as for `batches`.
        """
        self.network.train()
        saved_at, score = time.monotonic(), ""
        steps = range(len(self.losses), until)
        for step, seed, batch in batches(
            make_batch, self.schedule.seed, steps, self.device, workers
        ):
            torch.manual_seed(seed)
            self.optimizer.zero_grad()
            value = 0.0
            for inputs, *targets in zip(*(a.tensor_split(parts) for a in batch), strict=True):
                value += self._add_gradient(inputs, targets, loss, len(inputs) / len(batch[0]))
            if not math.isfinite(value):
                raise ModelError(f"Training diverged at step {step}. Lower `learning_rate`.")
            nn.utils.clip_grad_norm_(self.network.parameters(), _GRADIENT_NORM)
            self.optimizer.param_groups[0]["lr"] = self.schedule.rate_at(step)
            self.optimizer.step()
            self.losses.append(value)
            if (step + 1) % max(self.schedule.steps // _VALIDATIONS, 1) == 0 or step + 1 == until:
                score = self.validate()
                self.network.train()
            remark = f"loss {np.mean(self.losses[-50:]):.3f}  {score}".rstrip()
            self.progress(step + 1, self.schedule.steps, remark)
            if step + 1 == until or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save()
                saved_at = time.monotonic()

    @torch.no_grad()
    def predict(self, inputs: Array) -> Array:
        self.network.eval()
        return run_network(self.network, np.ascontiguousarray(inputs), self.device).cpu().numpy()

    @torch.no_grad()
    def held_out_loss(self, batch: tuple[Array, ...], loss: Callable[..., Tensor]) -> str:
        outputs, *targets = map(torch.from_numpy, (self.predict(batch[0]), *batch[1:]))
        return f"held-out loss {loss(outputs, *targets):.3f}"

    def _add_gradient(
        self, inputs: Tensor, targets: list[Tensor], loss: Callable[..., Tensor], share: float
    ) -> float:
        try:
            outputs = run_network(self.network, inputs, self.device)
            value = share * loss(outputs, *(target.to(self.device) for target in targets))
            value.backward()
        except torch.OutOfMemoryError as error:
            raise ModelError("The GPU has too little memory. Lower `batch_size`.") from error
        return value.item()

    def _save(self) -> None:
        if self.checkpoint:
            state = {
                "network": self.network.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "losses": self.losses,
            }
            save_whole(state, self.checkpoint)


def save_whole(state: Mapping[str, object], path: Path) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        torch.save(state, file)
    partial.replace(path)


def _channels_last(tensor: Tensor) -> Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))
