"""The network that finds lungs, lesions, effusion and pneumothorax in a slice."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.segment.slice_channels import EFFUSION, INPUTS, LESION, OUTPUTS, SLICES
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.loop import run_network

BACKBONE = "resnet18.a1_in1k"
# Lesions are rare; starting there spares the first steps.
LESION_PRIOR_LOGIT = -3.0
_CHILD_PIXELS = 4
_PLEURA_WEIGHT = 0.5


def convolution_block(inputs: int, outputs: int, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


class SliceNetwork(nn.Module):
    """A U-Net on the first three stages of ResNet-18, for the channels of `slice_channels`.

    The last step rearranges channels into pixels, so nothing is convolved at full size.
    """

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.encoder = source.features(BACKBONE, (0, 1, 2, 3))
        stem = self.encoder.conv1
        unweighted = torch.zeros(stem.out_channels, INPUTS - SLICES, *stem.kernel_size)
        stem.weight = nn.Parameter(torch.cat([stem.weight.detach(), unweighted], dim=1))
        self.reduce = convolution_block(256, 128, 1)
        self.eighth = convolution_block(128, 64)
        self.quarter = convolution_block(64, 32)
        self.skip = nn.Conv2d(64, 32, 1)
        self.half_size = convolution_block(32, 16)
        self.head = nn.Conv2d(16, OUTPUTS * _CHILD_PIXELS, 3, padding=1)
        with torch.no_grad():
            self.head.get_parameter("bias")[LESION * _CHILD_PIXELS :] = LESION_PRIOR_LOGIT

    def forward(self, slices: Tensor) -> Tensor:
        half, quarter, eighth, sixteenth = self.encoder(slices)
        features = self.eighth(doubled(self.reduce(sixteenth)) + eighth)
        features = self.quarter(doubled(features) + quarter)
        features = self.half_size(doubled(features) + self.skip(half))
        return functional.pixel_shuffle(self.head(features), 2)


def partial_label_loss(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """Cross-entropy and Dice, over the pixels whose label is known."""
    over_batch = (0, 2, 3)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="none")
    entropy = entropy.sum(over_batch) / known.sum(over_batch).clamp(min=1)
    predicted, targets = logits.sigmoid() * known, targets * known
    overlap, total = predicted * targets, predicted + targets
    batch_dice = (2 * overlap.sum(over_batch) + 1) / (total.sum(over_batch) + 1)
    # Dice by slice keeps small foci from being drowned by the severe cases in a batch.
    slice_dice = (2 * overlap.sum((2, 3)) + 30) / (total.sum((2, 3)) + 30)
    losses = 2 * entropy + 0.6 * (1 - batch_dice) + 0.4 * (1 - slice_dice.mean(0))
    # Many batches hold no fluid or free air, and Dice would then punish the faintest doubt.
    present = targets.sum(over_batch) > 30
    pleura = torch.where(present, losses + 4 * entropy, 6 * entropy)[EFFUSION:]
    return losses[:EFFUSION].sum() + _PLEURA_WEIGHT * pleura.sum()


def distilled_loss(
    teacher: nn.Module, logits: Tensor, targets: Tensor, known: Tensor, inputs: Tensor
) -> Tensor:
    """Against the mean of label and teacher. Unlabelled lungs and lesions take the teacher's."""
    with torch.no_grad():
        taught = run_network(teacher.eval(), inputs, inputs.device).sigmoid()
    counted = known.clone()
    counted[:, :EFFUSION] = 1
    return partial_label_loss(logits, torch.lerp(taught, targets, known / 2), counted)
