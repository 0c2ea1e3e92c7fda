"""The network that finds the airways' lumen, and its loss."""

from itertools import pairwise

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.train.engine.export import HALF
from pneumoct.train.masks.restore import restore
from pneumoct.volume.geometry import Array

_WIDTHS = (24, 40, 64, 96)
_PRIOR_LOGIT = -4.0
# Nearly all of the lumen is in a few wide airways, and nearly all of the length in the thin ones.
_CENTRE_LINE_WEIGHT, _ENTROPY_WEIGHT, _LENGTH_WEIGHT = 7.0, 20.0, 0.25


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv3d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class AirwayNetwork(nn.Module):
    """A 3D U-Net that works at half of its input's size and below."""

    def __init__(self) -> None:
        super().__init__()
        first = _WIDTHS[0]
        self.stem = nn.Sequential(_convolution(1, first, 4, 2), _convolution(first, first))
        self.down, self.up, self.mix = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise(_WIDTHS):
            level = [_convolution(coarse, coarse) for _ in range(2)]
            self.down.append(nn.Sequential(_convolution(fine, coarse, 2, 2), *level))
            self.up.insert(0, nn.ConvTranspose3d(coarse, fine, 2, 2))
            self.mix.insert(0, _convolution(fine, fine))
        self.head = nn.ConvTranspose3d(first, 1, 2, 2)
        nn.init.constant_(self.head.get_parameter("bias"), _PRIOR_LOGIT)

    def forward(self, volumes: Tensor) -> Tensor:
        features, skips = self.stem(volumes), []
        for level in self.down:
            skips.append(features)
            features = level(features)
        for up, mix, skip in zip(self.up, self.mix, reversed(skips), strict=True):
            features = mix(up(features) + skip)
        return self.head(features)

    def load_exported(self, exported: bytes, sample: Array) -> None:
        """The transposed convolutions have no batch norm, and so keep their names in the export."""
        named = {
            tensor.name.removesuffix(HALF): torch.tensor(numpy_helper.to_array(tensor))
            for tensor in onnx.load_from_string(exported).graph.initializer
        }
        self.load_state_dict(named, strict=False)
        restore(self, exported, sample)


def airway_loss(logits: Tensor, lumen: Tensor, lines: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy, Dice, and the share of the centre lines that is missed."""
    weights = known * (1 + (_CENTRE_LINE_WEIGHT - 1) * lines)
    entropy = functional.binary_cross_entropy_with_logits(logits, lumen, weights)
    found, lumen, lines = logits.sigmoid() * known, lumen * known, lines * known
    dice = (2 * (found * lumen).sum() + 1) / (found.sum() + lumen.sum() + 1)
    missed = ((1 - found) * lines).sum() / (lines.sum() + 1)
    return _ENTROPY_WEIGHT * entropy + (1 - dice) + _LENGTH_WEIGHT * missed
