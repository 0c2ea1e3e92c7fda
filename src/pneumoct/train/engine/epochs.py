"""Training a classifying network by epochs, watched by validation patients."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pneumoct.train.engine.loop import Trainer, save_whole
from pneumoct.volume.geometry import Array

PATIENCE_EPOCHS = 5
# On fewer patients the best-looking epoch is a matter of chance, and often an untrained one.
FEWEST_PATIENTS_TO_STOP = 50

# Takes the outputs for each class, the class numbers, and the epochs done so far.
Loss = Callable[[Tensor, Tensor, float], Tensor]


class Examples(Protocol):
    """What a network learns from: images, or a frozen backbone's maps of them."""

    @property
    def labels(self) -> Array: ...

    @property
    def patients(self) -> int: ...

    @property
    def most_at_once(self) -> int:
        """How many fit in memory while the network learns."""

    def inputs(self, rows: Array, rng: np.random.Generator | None = None) -> Array:
        """With `rng`, they are augmented."""


@dataclass(frozen=True)
class Fitted:
    """`curve` has each epoch's training and validation loss; `outputs` are the kept epoch's."""

    curve: list[list[float]]
    kept_epoch: int
    outputs: Tensor


def cross_entropy(logits: Tensor, labels: Tensor, epochs_done: float) -> Tensor:
    return functional.cross_entropy(logits, labels)


def fit_epochs(
    trainer: Trainer, training: Examples, validation: Examples, loss: Loss, epochs: int, work: Path
) -> Fitted:
    """Leaves the network at its last epoch or, given enough validation patients, at its best."""
    schedule, record, labels = trainer.schedule, work / "best.pt", training.labels
    steps = schedule.steps // epochs
    parts = -(-schedule.batch_size // training.most_at_once)
    targets = torch.from_numpy(validation.labels.astype(np.int64))
    stops_early = validation.patients >= FEWEST_PATIENTS_TO_STOP

    def batch(rng: np.random.Generator) -> tuple[Array, Array]:
        rows = schedule.rows_at(len(trainer.losses), len(labels))
        return training.inputs(rows, rng), labels[rows].astype(np.int64)

    def loss_now(outputs: Tensor, classes: Tensor) -> Tensor:
        return loss(outputs, classes, len(trainer.losses) / steps)

    state = torch.load(record, "cpu", weights_only=True) if record.exists() else {"curve": []}
    for epoch in range(len(state["curve"]), epochs):
        if epoch > state.get("epoch", 0) + PATIENCE_EPOCHS:
            break
        trainer.run((epoch + 1) * steps, batch, loss_now, parts=parts)
        outputs = _outputs(trainer, validation)
        losses = np.mean(trainer.losses[-steps:]), loss_now(outputs, targets)
        state["curve"].append([float(mean) for mean in losses])
        # A loss may change as training goes on, so epochs are compared by its final form.
        final = loss(outputs, targets, epochs).item()
        if not stops_early or final < state.get("loss", np.inf):
            weights = {k: v.cpu().clone() for k, v in trainer.network.state_dict().items()}
            state |= {"loss": final, "epoch": epoch, "outputs": outputs, "network": weights}
        save_whole(state, record)
    trainer.network.load_state_dict(state["network"])
    return Fitted(np.round(state["curve"], 4).tolist(), state["epoch"] + 1, state["outputs"])


def _outputs(trainer: Trainer, examples: Examples) -> Tensor:
    rows = np.arange(len(examples.labels))
    batches = np.array_split(rows, -(-len(rows) // examples.most_at_once))
    return torch.cat([torch.from_numpy(trainer.predict(examples.inputs(part))) for part in batches])
