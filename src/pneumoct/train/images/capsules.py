"""A backbone with the capsule head of DECAPS (Mobiny et al. 2020), or its ablation's plain head.

Routing is dynamic (Sabour et al. 2017). Votes are held as (inputs, places, pose, outputs), and
capsules as (places, pose, types). That is the order in which the matrix product gives them, so the
largest arrays are never transposed.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.errors import InputError
from pneumoct.train.engine.backbones import GreyBackbone, Source
from pneumoct.train.images.ensemble_network import DROPOUT
from pneumoct.train.images.trained import class_scores

TYPES, SIDE, WINDOW, ROUNDS = 32, 4, 3, 3
POSE = SIDE * SIDE
# Two unpadded windows take this many positions a side down to one.
SMALLEST_GRID = 2 * (WINDOW - 1) + 1
_REDUCED_CHANNELS = 512
# Squashing shortens short capsules further, so the matrices must be large for a signal to pass
# three layers: at 7 it dies out, and at 12 the second layer's capsules start at their full length.
# The matrices are stored small and multiplied by this, or Adam would hardly move them.
_GAIN = 10.0
_STORED_SPREAD = 0.1
_FIRST_MARGIN, _LAST_MARGIN, _MARGIN_EPOCHS = 0.2, 0.9, 7
# The votes of this many places stay in a processor's cache, which makes routing much quicker.
_PLACES_AT_ONCE_ON_A_CPU = 4
# These are cut one stage short, as in DECAPS: after layer3 and after Mixed_6e.
_SHORTENED = ("resnet50", "inception_v3")


class Routing(NamedTuple):
    votes: Tensor
    couplings: Tensor
    capsules: Tensor

    def passed_down(self, evidence: Tensor) -> Tensor:
        """Evidence by (places, outputs), shared among the inputs by what they added to each length.

        The result is by (places, inputs).
        """
        added = (self.couplings * _agreement(self.votes, self.capsules))[:, :, 0]
        return (evidence * added / (added.sum(0) + 1e-9)).sum(2).T


def squash(capsules: Tensor) -> Tensor:
    squared = capsules.square().sum(-2, keepdim=True)
    return capsules * (squared + 1e-12).sqrt() / (1 + squared)


def route(votes: Tensor) -> Routing:
    """The couplings count as constants in the gradient, so the votes need not be kept for it."""
    with torch.no_grad():
        agreement = _agreement(votes, squash(votes.sum(0) / votes.shape[3]))
        for _ in range(ROUNDS - 2):
            capsules = squash((agreement.softmax(3) * votes).sum(0))
            agreement = agreement + _agreement(votes, capsules)
        couplings = agreement.softmax(3)
    return Routing(votes, couplings, squash((couplings * votes).sum(0)))


def _agreement(votes: Tensor, capsules: Tensor) -> Tensor:
    return (votes * capsules).sum(2, keepdim=True)


def _matrices(inputs: int, outputs: int) -> nn.Parameter:
    """One 4 x 4 matrix for each pair of capsules, as (inputs, rows, columns and outputs)."""
    return nn.Parameter(_STORED_SPREAD * torch.randn(inputs, SIDE, SIDE * outputs))


def _votes(poses: Tensor, matrices: Tensor) -> Tensor:
    """From poses of shape (inputs, places, pose)."""
    inputs, _, columns = (int(size) for size in matrices.shape)
    return (poses.reshape(inputs, -1, SIDE) @ matrices).view(inputs, -1, POSE, columns // SIDE)


class ConvolutionalCapsules(nn.Module):
    """From capsules of shape (images, rows, columns, pose, types) to two rows and columns fewer."""

    def __init__(self) -> None:
        super().__init__()
        self.matrices = _matrices(WINDOW * WINDOW * TYPES, TYPES)

    def forward(self, grid: Tensor) -> Tensor:
        poses, matrices = self._windows(grid), _GAIN * self.matrices
        places = _PLACES_AT_ONCE_ON_A_CPU if grid.is_cpu else poses.shape[1]
        capsules = [route(_votes(part, matrices)).capsules for part in poses.split(places, 1)]
        return torch.cat(capsules).view(-1, *_shrunk(grid), POSE, TYPES)

    def explained(self, grid: Tensor) -> tuple[Tensor, Routing]:
        """As `forward`, in one piece that can be exported, and with the routing."""
        routing = route(_votes(self._windows(grid), _GAIN * self.matrices))
        return routing.capsules.view(-1, *_shrunk(grid), POSE, TYPES), routing

    @staticmethod
    def trace_back(evidence: Tensor, routing: Routing) -> Tensor:
        """Evidence by (images, rows, columns, types), from this layer's output to its input."""
        rows, columns = (int(size) for size in evidence.shape[1:3])
        shares = routing.passed_down(evidence.reshape(-1, TYPES))
        shares = shares.reshape(-1, rows, columns, WINDOW, WINDOW, TYPES)
        last = WINDOW - 1
        return torch.stack(
            [
                functional.pad(
                    shares[:, :, :, down, across], (0, 0, across, last - across, down, last - down)
                )
                for down in range(WINDOW)
                for across in range(WINDOW)
            ]
        ).sum(0)

    @staticmethod
    def _windows(grid: Tensor) -> Tensor:
        """The poses that each place sees, as (inputs, places, pose)."""
        (rows, columns), by_type = _shrunk(grid), grid.permute(4, 0, 1, 2, 3).contiguous()
        shifted = [
            by_type[:, :, down : down + rows, across : across + columns]
            for down in range(WINDOW)
            for across in range(WINDOW)
        ]
        return torch.cat(shifted).view(WINDOW * WINDOW * TYPES, -1, POSE)


def _shrunk(grid: Tensor) -> tuple[int, int]:
    return int(grid.shape[1]) - WINDOW + 1, int(grid.shape[2]) - WINDOW + 1


class CapsuleHead(nn.Module):
    """From a feature map to the length of each class's capsule."""

    def __init__(self, channels: int, classes: int = 2) -> None:
        super().__init__()
        self.primary = nn.Sequential(
            nn.Conv2d(channels, _REDUCED_CHANNELS, 1),
            nn.BatchNorm2d(_REDUCED_CHANNELS),
            nn.ReLU(inplace=True),
            nn.Conv2d(_REDUCED_CHANNELS, POSE * TYPES, 1),
        )
        self.first, self.second = ConvolutionalCapsules(), ConvolutionalCapsules()
        self.matrices = _matrices(TYPES, classes)

    def forward(self, features: Tensor) -> Tensor:
        grid = self._primary_capsules(features)
        with torch.autocast(features.device.type, enabled=False):
            return _lengths(self._class_routing(self.second(self.first(grid))).capsules)

    def explained(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The lengths, and each one spread over the positions that it came from."""
        grid, first = self.first.explained(self._primary_capsules(features))
        grid, second = self.second.explained(grid)
        last = self._class_routing(grid)
        lengths, side, maps = _lengths(last.capsules), int(grid.shape[1]), []
        for one_class in torch.eye(int(lengths.shape[1])):
            evidence = last.passed_down(lengths * one_class).reshape(-1, TYPES, side, side)
            evidence = self.second.trace_back(evidence.permute(0, 2, 3, 1), second)
            maps.append(self.first.trace_back(evidence, first).sum(3))
        return lengths, torch.stack(maps, 1)

    def _primary_capsules(self, features: Tensor) -> Tensor:
        side = int(features.shape[2])
        poses = self.primary(features).float().permute(0, 2, 3, 1)
        return squash(poses.reshape(-1, side, side, POSE, TYPES))

    def _class_routing(self, grid: Tensor) -> Routing:
        """The matrices are shared over positions, and every position of every type is an input."""
        positions, classes = int(grid.shape[1]) ** 2, int(self.matrices.shape[2]) // SIDE
        poses = grid.reshape(-1, positions, POSE, TYPES).permute(3, 1, 0, 2)
        votes = _votes(poses, _GAIN * self.matrices).view(TYPES * positions, -1, POSE, classes)
        # The mean over positions: their sum would saturate all lengths at the larger sizes.
        return route(votes / (positions * TYPES**0.5))


def _lengths(capsules: Tensor) -> Tensor:
    return (capsules.square().sum(1) + 1e-12).sqrt()


def spread_loss(lengths: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Each wrong class's capsule should be shorter than the right one's by `margin`."""
    right = functional.one_hot(labels, lengths.shape[1])
    lead = (lengths * right).sum(1, keepdim=True) - lengths
    return ((margin - lead).clamp(min=0).square() * (1 - right)).sum(1).mean()


def spread_margin(epochs_done: float, epochs: int) -> float:
    """It grows by 0.1 an epoch, as in DECAPS, or as quickly as a shorter run needs."""
    share = min(1.0, epochs_done / min(epochs, _MARGIN_EPOCHS))
    return _FIRST_MARGIN + share * (_LAST_MARGIN - _FIRST_MARGIN)


class _PlainHead(nn.Module):
    """The mean over positions and one linear layer, as DenseNet has."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, classes, 1)
        nn.init.zeros_(self.linear.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.explained(features)[0]

    def explained(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.linear(features).float()
        return logits.mean((2, 3)), logits


class Head(nn.Module):
    """From a backbone's map of `side` positions a side to a number for each class.

    The map is averaged down to at most `grid` positions a side, since routing is slow. Its channels
    are standardised, so that one learning rate suits every backbone.
    """

    shrink: Tensor

    def __init__(
        self, layers: CapsuleHead | _PlainHead, channels: int, side: int, grid: int
    ) -> None:
        super().__init__()
        self.layers, self.standardise = layers, nn.BatchNorm2d(channels, affine=False)
        # As a matrix, since ONNX has no adaptive pooling.
        shrink = functional.adaptive_avg_pool1d(torch.eye(side), min(side, grid))
        self.register_buffer("shrink", shrink)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(functional.dropout(self.prepared(features), DROPOUT, self.training))

    def prepared(self, features: Tensor) -> Tensor:
        side, grid = (int(size) for size in self.shrink.shape)
        return self.standardise(
            features if side == grid else self.shrink.T @ features @ self.shrink
        )


class CapsuleNetwork(nn.Module):
    """A number for each class: the class capsule's length or, without capsules, a logit."""

    def __init__(
        self, backbone: str, source: Source, *, size: int, grid: int, classes: int, capsules: bool
    ) -> None:
        super().__init__()
        stage = -2 if backbone.split(".")[0] in _SHORTENED else -1
        self.backbone = GreyBackbone(backbone, source, stage)
        side = self.backbone.grid_at(size)
        if capsules and side < SMALLEST_GRID:
            raise InputError(
                f"At `size` {size} this backbone gives {side} x {side} positions, and the capsules "
                f"need {SMALLEST_GRID} x {SMALLEST_GRID}. Use a larger size: 160 for DenseNet."
            )
        layers = (CapsuleHead if capsules else _PlainHead)(self.backbone.channels, classes)
        self.head = Head(layers, self.backbone.channels, side, grid)

    def forward(self, grey: Tensor) -> Tensor:
        return self.head(self.backbone(grey))


class ExportedCapsules(nn.Module):
    """With the outputs that an `ImageModel` reads."""

    def __init__(self, network: CapsuleNetwork) -> None:
        super().__init__()
        self.backbone, self.head = network.backbone, network.head

    def forward(self, grey: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = self.backbone(grey)
        by_class, evidence = self.head.layers.explained(self.head.prepared(features))
        return class_scores(by_class), class_scores(evidence), self.backbone.describe(features)
