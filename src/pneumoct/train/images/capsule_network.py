"""The capsule paper's classifier, and the plain network that its ablation puts in its place."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.errors import InputError
from pneumoct.train.engine.backbones import GreyBackbone, Source
from pneumoct.train.images.capsules import SMALLEST_GRID, CapsuleHead
from pneumoct.train.images.ensemble_network import DROPOUT
from pneumoct.train.images.trained import class_scores

# These are cut one stage short, as in DECAPS: after layer3 and after Mixed_6e.
_SHORTENED = ("resnet50", "inception_v3")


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
