"""The two networks that see a whole chest: one finds its pose, the other its pleural cavities."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.segment.chest_grid import FLUID, WINDOWS_HU
from pneumoct.train.masks.slice_network import doubled

_OUTPUTS = 4
_CHILD_VOXELS = 8
_PRIOR_LOGITS = (-2.0, -2.0, -4.0, -4.0)


def volume_block(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv3d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class ChestNetwork(nn.Module):
    """A 3D U-Net whose last layer gives each cell's eight voxels, so nothing runs at full size."""

    def __init__(self) -> None:
        super().__init__()
        self.to_half = nn.Sequential(
            nn.Conv3d(len(WINDOWS_HU), 16, 4, 2, 1, bias=False),
            nn.BatchNorm3d(16),
            nn.ReLU(inplace=True),
        )
        self.to_quarter = nn.Sequential(volume_block(16, 32, 2), volume_block(32, 32))
        self.to_eighth = nn.Sequential(volume_block(32, 64, 2), volume_block(64, 64))
        self.surroundings = nn.Sequential(volume_block(64, 64, 1, 2), volume_block(64, 64))
        self.from_eighth = volume_block(64, 32)
        self.from_quarter = nn.Sequential(volume_block(32, 32), volume_block(32, 16))
        self.from_half = nn.Sequential(volume_block(16, 16), volume_block(16, 16))
        self.head = nn.Conv3d(16, _OUTPUTS * _CHILD_VOXELS, 1)
        with torch.no_grad():
            priors = torch.tensor(_PRIOR_LOGITS).repeat_interleave(_CHILD_VOXELS)
            self.head.get_parameter("bias").copy_(priors)

    def forward(self, volumes: Tensor) -> Tensor:
        half = self.to_half(volumes)
        quarter = self.to_quarter(half)
        eighth = self.to_eighth(quarter)
        features = self.from_eighth(eighth + self.surroundings(eighth))
        features = self.from_quarter(doubled(features) + quarter)
        cells = self.head(self.from_half(doubled(features) + half))
        count, _, slices, rows, columns = cells.shape
        voxels = cells.reshape(count, _OUTPUTS, 2, 2, 2, slices, rows, columns)
        in_place = voxels.permute(0, 1, 5, 2, 6, 3, 7, 4)
        return in_place.reshape(count, _OUTPUTS, 2 * slices, 2 * rows, 2 * columns)


def cavity_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy, and Dice, over the voxels inside the scan."""
    over_batch = (0, 2, 3, 4)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights)
    predicted = logits.sigmoid() * (weights > 0)
    overlap = (predicted * targets).sum(over_batch)
    total = (predicted.square() + targets.square()).sum(over_batch)
    missed = 1 - (2 * overlap + 200) / (total + 200)
    return 16 * entropy + missed[:FLUID].sum() + 0.3 * missed[FLUID:].sum()


class PoseNetwork(nn.Module):
    """Gives the directions of the head and of the back, by array axis. Doubt shortens them.

    Each part of the scan votes, and weighs its own vote, so that a thigh has no say.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            volume_block(len(WINDOWS_HU), 16, 2),
            volume_block(16, 32, 2),
            volume_block(32, 32),
            volume_block(32, 48, 2),
            volume_block(48, 48),
        )
        self.head = nn.Conv3d(48, 7, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        votes = self.head(self.features(volumes)).flatten(2)
        return (votes[:, 1:] * votes[:, :1].softmax(2)).sum(2)
