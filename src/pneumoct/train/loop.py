"""The one training loop: schedule, mixed precision, checkpoints and progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pneumoct.errors import InputError, ModelError
from pneumoct.volume.geometry import Array

CHECKPOINT_SECONDS = 60.0
_WARM_UP_SHARE = 0.04
_WEIGHT_DECAY = 0.02
_GRADIENT_NORM = 2.0

BatchMaker = Callable[[np.random.Generator], tuple[Array, ...]]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int = 0
    restart_share: float = 0.0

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


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class Trainer:
    """Trains a network, going on from `checkpoint` if that exists.

    Each step draws from its own random stream, so a resumed run equals an unbroken one.
    """

    def __init__(
        self,
        network: nn.Module,
        schedule: Schedule,
        checkpoint: Path,
        device: torch.device,
        advance: Callable[[int, int, str], None],
    ) -> None:
        self.network = network.to(device)
        for parameter in self.network.parameters():
            parameter.data = _channels_last(parameter.data)
        self.schedule, self.checkpoint, self.device = schedule, checkpoint, device
        self.advance = advance
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self.losses: list[float] = []
        if checkpoint.exists():
            state = torch.load(checkpoint, map_location=device, weights_only=True)
            self.network.load_state_dict(state["network"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.losses = state["losses"]

    def run(self, until: int, make_batch: BatchMaker, loss: Callable[..., Tensor]) -> None:
        """Train up to step `until`. A batch is the network's input, then the loss's targets."""
        self.network.train()
        saved_at = time.monotonic()
        for step in range(len(self.losses), until):
            rng = np.random.default_rng((self.schedule.seed, step))
            inputs, *targets = make_batch(rng)
            torch.manual_seed(int(rng.integers(2**31)))
            value = loss(self._forward(inputs), *(self._to_tensor(t) for t in targets))
            if not value.isfinite():
                raise ModelError(f"Training diverged at step {step}. Lower --learning-rate.")
            self.optimizer.zero_grad()
            value.backward()
            nn.utils.clip_grad_norm_(self.network.parameters(), _GRADIENT_NORM)
            self.optimizer.param_groups[0]["lr"] = self.schedule.rate_at(step)
            self.optimizer.step()
            self.losses.append(value.item())
            self.advance(step + 1, self.schedule.steps, f"loss {np.mean(self.losses[-50:]):.3f}")
            if step + 1 == until or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                self._save()
                saved_at = time.monotonic()

    @torch.no_grad()
    def predict(self, inputs: Array) -> Array:
        self.network.eval()
        return self._forward(inputs).cpu().numpy()

    def _forward(self, inputs: Array) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, _has_bfloat16(self.device)):
            return self.network(_channels_last(self._to_tensor(inputs))).float().contiguous()

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _save(self) -> None:
        state = {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "losses": self.losses,
        }
        partial = self.checkpoint.with_suffix(".partial")
        with partial.open("wb") as file:
            torch.save(state, file)
        partial.replace(self.checkpoint)


def _channels_last(tensor: Tensor) -> Tensor:
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=layouts.get(tensor.ndim, torch.contiguous_format))
