"""Training the network that moves the fissures to where a lung's vessels and bronchi put them.

It needs lobe masks alone: the trees are painted into them.
"""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.models.cards import FissuresCard, MaskTraining
from pneumoct.models.runtime import Network
from pneumoct.segment.lobes.placement import guess_by_shape
from pneumoct.segment.lobes.vessel_pattern import (
    BRONCHUS_SIGNS,
    LOWER,
    PATTERN_CHANNELS,
    PATTERN_GRID,
    UPPER,
    pattern_input,
)
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.chest_network import volume_block
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.lobes import (
    LungShares,
    fissure_loss,
    random_warps,
    read_lungs,
    smoothly_doubled,
)
from pneumoct.train.masks.paint_trees import as_scanned, paint_haze, paint_trees, smooth_noise
from pneumoct.train.masks.sampling import by_weight
from pneumoct.train.masks.slice_network import doubled
from pneumoct.volume.anatomy import Side
from pneumoct.volume.components import nearest_values
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import halved, interpolated

_DISPLACED_SHARE, _DISPLACED_MM = 0.35, (10, 75)
# Of the lungs, so many show nothing of their lobes, and so many have their bronchi marked.
_BLANK_SHARE, _BRONCHI_SHARE = 0.07, 0.4
# Trees are slow to grow, so each lung is used several times within a window of the latest ones.
_USES, _WINDOW = 3, 120


class FissureNetwork(nn.Module):
    """A U-Net whose output is interpolated from a coarse grid, which keeps the fissures smooth."""

    def __init__(self) -> None:
        super().__init__()
        self.to_half = nn.Sequential(volume_block(PATTERN_CHANNELS, 16, 2), volume_block(16, 16))
        self.to_quarter = nn.Sequential(volume_block(16, 32, 2), volume_block(32, 32))
        self.to_eighth = nn.Sequential(volume_block(32, 48, 2), volume_block(48, 48))
        self.surroundings = nn.Sequential(volume_block(48, 48, 1, 2), volume_block(48, 48))
        self.from_eighth = volume_block(48, 32)
        self.from_quarter = nn.Sequential(volume_block(32, 32), volume_block(32, 16))
        self.head = nn.Conv3d(16, 2, 1)

    def forward(self, patterns: Tensor) -> Tensor:
        half = self.to_half(patterns)
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        features = self.from_eighth(eighth + self.surroundings(eighth))
        features = self.from_quarter(doubled(features) + quarter)
        return 3 * smoothly_doubled(smoothly_doubled(self.head(features).float()))


def _continued(lung: LungShares) -> LungShares:
    """With each fissure carried on beyond the lung, so that it can be displaced."""
    whole, lower, middle = lung.shares.numpy()
    fields = [whole]
    for below, known in ((lower, whole), (middle, whole - lower)):
        coarse, beyond = halved(known), np.zeros_like(known)
        if (inside := coarse > 0.3).any():
            nearest = nearest_values(halved(below) / coarse.clip(0.3), inside)
            beyond = interpolated(nearest, known.shape)
        fields.append((below + (1 - known) * beyond).clip(0, 1))
    return replace(lung, shares=torch.from_numpy(np.stack(fields)))


@dataclass(frozen=True)
class _PaintedLung:
    shares: Array
    targets: Array
    side: Side
    guess: Array
    lobes: Array
    vessels: Array
    bronchi: Array


def _painted(lungs: list[LungShares], shape_network: Network, seed: int) -> _PaintedLung:
    rng = np.random.default_rng(seed)
    (lung,) = by_weight(lungs, 1, rng)
    places = random_warps(1, PATTERN_GRID, rng).repeat(3, 1, 1, 1, 1)
    is_blank = rng.random() < _BLANK_SHARE
    # The shape network has seen these lungs, and errs more on others.
    moves_mm = [rng.normal(0, 4, 3) for _ in range(2)]
    if not is_blank and rng.random() < _DISPLACED_SHARE:
        angle = rng.uniform(0, 2 * np.pi)
        far_mm = rng.uniform(*_DISPLACED_MM) * np.array([np.cos(angle), 0.7 * np.sin(angle), 0])
        moves_mm = [move + far_mm * rng.choice([0, 0.5, 1, 1]) for move in moves_mm]
    for field, move_mm in enumerate(moves_mm, start=1):
        uneven = 1 + 0.4 * smooth_noise(PATTERN_GRID, 40, rng)
        move = (2 * move_mm / lung.extent_mm)[::-1].astype(np.float32)
        places[field] += torch.from_numpy(uneven[..., None] * move)
    channels = lung.shares[:, None]
    shares = functional.grid_sample(channels[:1], places[:1], align_corners=False)[0, 0].numpy()
    targets = functional.grid_sample(
        channels[1:], places[1:], padding_mode="border", align_corners=False
    )[:, 0].numpy()
    lobes = np.where(targets[0] > 0.5, LOWER, UPPER + (targets[1] > 0.5)) * (shares > 0.5)
    lobes = lobes.astype(np.uint8)
    shown = np.minimum(lobes, 1) if is_blank else lobes
    lift_mm = -rng.uniform(0, 0.7) * np.mean(moves_mm, axis=0)[0]
    vessels, bronchi = paint_trees(shown, lung.extent_mm / PATTERN_GRID, lift_mm, rng)
    if is_blank:
        vessels, bronchi = vessels * rng.integers(2), 0 * bronchi
    guess = guess_by_shape(shape_network, shares, lung.side, lung.extent_mm)
    return _PaintedLung(shares, targets, lung.side, guess, shown, vessels.astype("f4"), bronchi)


def _example(lung: _PaintedLung, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    haze, texture = paint_haze(lung.lobes, lung.vessels, rng)
    vessels = as_scanned(lung.vessels + texture, rng)
    # Now and then the airways of one lobe are not found.
    found = (rng.random(4) < 0.9) & (rng.random() < _BRONCHI_SHARE)
    below = BRONCHUS_SIGNS * found
    is_right = lung.side is Side.RIGHT
    below[1] *= is_right
    inputs = pattern_input(lung.shares, vessels, haze, lung.guess, below[:, lung.bronchi])
    above = lung.shares * (1 - lung.targets[0]) * is_right
    return inputs, lung.targets, np.stack([lung.shares, above])


def fit_fissures(manifest: Path, run: Run, shape_network: Network, *, hold_out: int | None) -> None:
    cases, _ = training_cases(run, manifest, "lobes", hold_out)
    lungs, digests = read_lungs(cases, PATTERN_GRID)
    lungs = [_continued(lung) for lung in lungs]
    settings = MaskTraining(**asdict(run.schedule), hold_out=hold_out)
    draft = CardDraft.of(FissuresCard, settings, cases, digests, [])
    trainer = run.trainer(lambda _: FissureNetwork(), draft.identity)
    painted = lru_cache(_WINDOW + _USES)(partial(_painted, lungs, shape_network))

    def draw(rng: np.random.Generator) -> tuple[Array, ...]:
        size = run.schedule.batch_size
        seeds = len(trainer.losses) * size // _USES + rng.integers(_WINDOW, size=size)
        examples = [_example(painted(int(seed)), rng) for seed in seeds]
        return tuple(np.stack(part) for part in zip(*examples, strict=True))

    trainer.run(run.schedule.steps, draw, fissure_loss)
    patterns = draw(np.random.default_rng(0))[0]
    draft.save(run, trainer, [patterns[:1], patterns[1:]], (0,))
