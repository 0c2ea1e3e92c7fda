"""Training the network that places the fissures from the shape of a lung."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.models.cards import LobesCard, MaskTraining
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.lobes.placement import INPUT_CHANNELS, LUNG_GRID, network_input, to_lung_grid
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.cases import LabelledCase
from pneumoct.train.masks.chest_network import volume_block
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.sampling import by_weight
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box


def smoothly_doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0, mode="trilinear")


_VALIDATION_LUNGS = 16


class LobeNetwork(nn.Module):
    """Its output is interpolated from a coarse grid, which keeps the fissures smooth."""

    def __init__(self) -> None:
        super().__init__()
        self.to_quarter = nn.Sequential(
            volume_block(INPUT_CHANNELS, 16, 2), volume_block(16, 32, 2), volume_block(32, 32)
        )
        self.to_eighth = nn.Sequential(
            volume_block(32, 48, 2), volume_block(48, 48), nn.Dropout3d(0.1), volume_block(48, 32)
        )
        self.head = nn.Sequential(volume_block(32, 32), nn.Conv3d(32, 2, 1))

    def forward(self, shapes: Tensor) -> Tensor:
        quarter = self.to_quarter(shapes)
        coarse = self.head(quarter + smoothly_doubled(self.to_eighth(quarter)))
        return smoothly_doubled(smoothly_doubled(coarse.float()))


@dataclass(frozen=True)
class LungShares:
    """Shares of each cell of a grid: lung, lower lobe, middle lobe."""

    shares: Tensor
    side: Side
    extent_mm: Array
    weight: float


def fit_lobes(manifest: Path, run: Run, *, hold_out: int | None) -> None:
    cases, held_out = training_cases(run, manifest, "lobes", hold_out)
    lungs, digests = read_lungs(cases, LUNG_GRID)
    settings = MaskTraining(**asdict(run.schedule), hold_out=hold_out)
    draft = CardDraft.of(LobesCard, settings, cases, digests, [])
    trainer = run.trainer(lambda _: LobeNetwork(), draft.identity)
    if unseen := read_lungs(held_out, LUNG_GRID)[0]:
        batch = _draw_batch(unseen, _VALIDATION_LUNGS, np.random.default_rng(0))
        trainer.validate = partial(trainer.held_out_loss, batch, fissure_loss)
    draw = partial(_draw_batch, lungs, run.schedule.batch_size)
    trainer.run(run.schedule.steps, draw, fissure_loss, workers=run.workers)
    shapes = _draw_batch(lungs, 3, np.random.default_rng(0))[0]
    draft.save(run, trainer, [shapes[:1], shapes[1:]], (0,))


def read_lungs(
    cases: list[LabelledCase], grid: tuple[int, ...]
) -> tuple[list[LungShares], list[str]]:
    """Each case's lungs on `grid`, and the digest of each case's mask."""
    lungs, digests = [], []
    for case in cases:
        lobes, geometry = case.lobe_labels()
        digests.append(voxel_digest(lobes))
        for side in Side:
            if not (lung := SIDE_OF_LOBE[lobes] == side).any():
                continue
            box = bounding_box(lung)
            lower = Lobe.LEFT_LOWER if side is Side.LEFT else Lobe.RIGHT_LOWER
            parts = (lung[box], lobes[box] == lower, lung[box] & (lobes[box] == Lobe.RIGHT_MIDDLE))
            shares = np.stack([to_lung_grid(part, side, grid) for part in parts])
            extent_mm = np.multiply(lung[box].shape, geometry.spacing_mm)
            lungs.append(LungShares(torch.from_numpy(shares), side, extent_mm, case.weight))
    return lungs, digests


def _draw_batch(lungs: list[LungShares], size: int, rng: np.random.Generator) -> tuple[Array, ...]:
    chosen = by_weight(lungs, size, rng)
    shares = functional.grid_sample(
        torch.stack([lung.shares for lung in chosen]),
        random_warps(size, LUNG_GRID, rng),
        align_corners=False,
    ).numpy()
    inputs = []
    for lung, warped in zip(chosen, shares, strict=True):
        # Other tools' masks are a little fatter or thinner, and fill the hilum or leave it.
        seen = np.clip((warped[0] - rng.uniform(0.25, 0.75)) * rng.uniform(1, 2) + 0.5, 0, 1)
        seen = np.where(rng.random() < 0.5, warped[0], seen * (warped[0] > 0))
        inputs.append(
            network_input(seen, lung.side, lung.extent_mm * np.exp(rng.normal(0, 0.06, 3)))
        )
    is_right = np.array([lung.side is Side.RIGHT for lung in chosen], np.float32)
    lung, lower, middle = shares.transpose(1, 0, 2, 3, 4)
    above = (lung - lower).clip(0) * is_right[:, None, None, None]
    targets = np.stack([lower / (lung + 1e-6), middle / (above + 1e-6)], axis=1).clip(0, 1)
    return np.stack(inputs), targets, np.stack([lung, above], axis=1)


def random_warps(count: int, grid: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """Smooth bends and shears; zooming in stands for a lung that the scan's range cuts off."""
    linear = np.eye(3) + rng.normal(0, 0.045, (count, 3, 3))
    shift = rng.normal(0, 0.025, (count, 3, 1))
    cut = rng.uniform(0, 0.15, count) * (rng.random(count) < 0.15)
    linear[:, 2, 2] -= cut
    shift[:, 2, 0] += cut
    affine = torch.from_numpy(np.concatenate([linear, shift], axis=2)).float()
    knots = functional.affine_grid(affine, [count, 1, 4, 4, 4], align_corners=True)
    knots = (knots + torch.from_numpy(rng.normal(0, 0.04, knots.shape)).float()).permute(
        0, 4, 1, 2, 3
    )
    dense = functional.interpolate(knots.contiguous(), grid, mode="trilinear", align_corners=True)
    to_centres = 1 - 1 / torch.tensor(grid[::-1])
    return dense.permute(0, 2, 3, 4, 1) * to_centres


def fissure_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return entropy / weights.sum()
