"""The ensemble's members: backbones with the paper's head of ANOVA, dropout and one dense layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.classify.cards import HeadTraining
from pneumoct.train.engine.backbones import GreyBackbone
from pneumoct.train.engine.loop import PlainAdam, Trainer, steps_per_pass
from pneumoct.train.images.trained import class_logits
from pneumoct.volume.geometry import Array

DROPOUT = 0.5
# A feature that hardly varies would be scaled until rounding decided the answer.
_LEAST_SPREAD_SHARE = 0.05
_ROWS_AT_ONCE = 128
# Twice what the paper's 150 epochs come to. A larger cohort reaches it in fewer.
_ENOUGH_STEPS = 6000


@dataclass(frozen=True, eq=False)
class Heads:
    """One head for each count of features: the scores are (x[chosen] - centre) @ weights + bias.

    `weights` are by (feature, head, score), and `bias` by (head, score).
    """

    chosen: Array
    centre: Array
    weights: Array
    bias: Array

    def scores(self, features: Array, rows: Array) -> Array:
        centred = _picked(features, rows, self.chosen) - self.centre
        return np.tensordot(centred, self.weights, 1) + self.bias


def anova(features: Array, rows: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Each feature's F statistic between the classes, its mean and its standard deviation."""
    members = labels == np.unique(labels)[:, None]
    sums, squares = np.zeros((len(members), features.shape[1])), np.zeros(features.shape[1])
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = features[rows[start : start + _ROWS_AT_ONCE]].astype(float)
        sums += members[:, start : start + _ROWS_AT_ONCE] @ block
        squares += np.einsum("ij,ij->j", block, block)
    sizes, mean = members.sum(axis=1, keepdims=True), sums.sum(axis=0) / len(rows)
    between = (sizes * (sums / sizes - mean) ** 2).sum(axis=0)
    total = np.maximum(squares - len(rows) * mean**2, 0)
    within = np.maximum(total - between, 1e-9 * squares + 1e-30) / (len(rows) - len(members))
    return between / (len(members) - 1) / within, mean, np.sqrt(total / len(rows))


class _NestedHeads(nn.Module):
    """Head n sees the first counts[n] features, so that one run trains the whole sweep.

    A softmax over two classes is the sigmoid of their difference, so they have one score.
    """

    seen: Tensor

    def __init__(self, features: int, counts: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.register_buffer("seen", torch.arange(features)[:, None] < torch.tensor(counts))
        self.weights = nn.Parameter(torch.zeros(features, len(counts), width))
        self.bias = nn.Parameter(torch.zeros(len(counts), width))

    def forward(self, features: Tensor) -> Tensor:
        kept = functional.dropout(features, DROPOUT, self.training)
        with torch.autocast("cpu", enabled=False):
            return torch.tensordot(kept, self.weights * self.seen[..., None], 1) + self.bias


def fit_heads(
    features: Array, copies: Array, labels: Array, width: int, settings: HeadTraining
) -> Heads:
    """Features are ranked on the originals. Each epoch shows an image in one of its forms.

    `copies` holds row numbers of `features`, by (form, image). The first form is the original.
    """
    statistic, mean, spread = anova(features, copies[0], labels)
    chosen = np.argsort(-statistic, kind="stable")[: max(settings.counts)]
    centre = mean[chosen]
    scale = np.maximum(spread[chosen], _LEAST_SPREAD_SHARE * np.median(spread[chosen]) + 1e-6)
    forms = np.stack([(_picked(features, rows, chosen) - centre) / scale for rows in copies])
    forms, targets = forms.astype(np.float32), labels.astype(np.int64)
    epoch = steps_per_pass(len(labels), settings.batch_size)
    steps = epoch * min(settings.epochs, -(-_ENOUGH_STEPS // epoch))
    schedule = PlainAdam(steps, settings.batch_size, settings.learning_rate, settings.seed)
    heads = _NestedHeads(len(chosen), settings.counts, width)
    trainer = Trainer(heads, schedule, None, torch.device("cpu"), lambda *_: None)

    def batch(rng: np.random.Generator) -> tuple[Array, Array]:
        rows = schedule.rows_at(len(trainer.losses), len(labels))
        return forms[rng.integers(len(forms), size=len(rows)), rows], targets[rows]

    trainer.run(steps, batch, _loss)
    weights, bias = (parameter.detach().numpy() for parameter in (heads.weights, heads.bias))
    return Heads(chosen, centre, weights / scale[:, None, None], bias)


def _picked(features: Array, rows: Array, columns: Array) -> Array:
    return features[np.ix_(rows, columns)].astype(np.float32)


def _loss(scores: Tensor, labels: Tensor) -> Tensor:
    logits = class_logits(scores.transpose(1, 2))
    return functional.cross_entropy(logits, labels[:, None].expand(-1, scores.shape[1]))


_EVIDENCE_GRID = (14, 14)


class Member(nn.Module):
    """A backbone with one of `heads`, whose weights are laid out as a map of `shape`."""

    centre: Tensor
    chosen: Tensor

    def __init__(
        self, backbone: GreyBackbone, heads: Heads, index: int, shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.backbone, self.shape = backbone, shape
        offered, width = int(np.prod(shape)), heads.bias.shape[1]
        weights, centre = np.zeros((width, offered), np.float32), np.zeros(offered, np.float32)
        weights[:, heads.chosen], centre[heads.chosen] = heads.weights[:, index].T, heads.centre
        # Flat, since the export rounds arrays of more axes to half precision.
        self.weights = nn.Parameter(torch.from_numpy(weights.ravel()))
        self.bias = nn.Parameter(torch.tensor(heads.bias[index], dtype=torch.float32))
        self.register_buffer("centre", torch.from_numpy(centre))
        self.register_buffer("chosen", torch.from_numpy(weights.ravel() != 0).float())

    def train(self, mode: bool = True) -> Member:
        # The head was fitted to the pretrained batch statistics, so those stay.
        super().train(mode)
        self.backbone.eval()
        return self

    def evidence(self, features: Tensor) -> Tensor:
        """What each position adds to each score, times the number of positions."""
        centred = features.float() - self.centre.view(self.shape)
        kept = functional.dropout(centred, DROPOUT, self.training)
        weights = (self.weights * self.chosen).view(-1, *self.shape)
        return (kept[:, None] * weights).sum(2) * (self.shape[1] * self.shape[2])

    def scores(self, evidence: Tensor) -> Tensor:
        return evidence.mean((2, 3)) + self.bias

    def forward(self, grey: Tensor) -> Tensor:
        return class_logits(self.scores(self.evidence(self.backbone(grey))))


class ExportedEnsemble(nn.Module):
    """With the outputs that an `ImageModel` reads. `slopes` puts the members on one scale."""

    def __init__(self, members: Sequence[Member], slopes: Sequence[float]) -> None:
        super().__init__()
        self.members, self.slopes = nn.ModuleList(members), slopes

    def forward(self, grey: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores, maps, embeddings = [], [], []
        for member, slope in zip(self.members, self.slopes, strict=True):
            assert isinstance(member, Member)
            features = member.backbone(grey)
            evidence = member.evidence(features)
            scores.append(member.scores(evidence))
            maps.append(slope * functional.interpolate(evidence, _EVIDENCE_GRID, mode="bilinear"))
            embeddings.append(member.backbone.describe(features))
        return torch.cat(scores, 1), torch.stack(maps).mean(0), torch.cat(embeddings, 1)
