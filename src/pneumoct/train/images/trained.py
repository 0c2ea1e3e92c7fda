"""What either image classifier's training gives: a network that scores each image."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pneumoct.classify.cards import ImageCard
from pneumoct.classify.voting import Calibration, Pooling
from pneumoct.volume.geometry import Array


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """`embeddings` are of the training images. `card` awaits what all image cards share."""

    network: nn.Module
    members: list[str]
    pooling: Pooling
    by_case: Calibration
    by_slice: Calibration
    embeddings: Array
    card: Callable[..., ImageCard]


def class_scores(by_class: Tensor) -> Tensor:
    """The second axis runs over the classes. Two give one score: the positive one's lead."""
    if by_class.shape[1] == 2:
        return by_class[:, 1:] - by_class[:, :1]
    return by_class - by_class.mean(1, keepdim=True)


def class_logits(scores: Tensor) -> Tensor:
    """One for each class, along the second axis."""
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores
