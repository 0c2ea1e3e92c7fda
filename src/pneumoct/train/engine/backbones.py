"""Pretrained feature extractors, from the hub or from a folder."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from pneumoct.errors import InputError, ModelError

# The papers' networks, with the weights that each name stands for.
WEIGHTS = {
    "densenet121": "densenet121.tv_in1k",
    "inception_v3": "inception_v3.tv_in1k",
    "resnet34": "resnet34.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg19": "vgg19.tv_in1k",
    "xception": "legacy_xception.tf_in1k",
}
_DESCRIPTION_LENGTH = 32


@dataclass(frozen=True)
class Source:
    """Where weights come from: `folder` if there is one, or else the hub."""

    pretrained: bool = True
    folder: Path | None = None

    def features(self, name: str, stages: tuple[int, ...]) -> Any:
        """The network cut down to `stages`, which it returns as a list."""
        full = WEIGHTS.get(name, name)
        if not timm.is_model(full):
            known = ", ".join(WEIGHTS)
            raise InputError(f"'{name}' is no backbone. Use {known}, or another name from timm.")
        overlay = {"file": str(self._file(name, full))} if self.pretrained and self.folder else None
        try:
            network = timm.create_model(
                full,
                pretrained=self.pretrained,
                pretrained_cfg_overlay=overlay,
                features_only=True,
                out_indices=stages,
            )
        except Exception as error:  # the hub, the network and the file readers share no base
            cause = " ".join(str(error).split())[:120]
            raise ModelError(
                f"The backbone {full} could not be loaded ({cause}). Connect "
                "to huggingface.co once, name a folder of weights with `backbone_folder`, or "
                "choose another."
            ) from error
        if overlay:
            _require_loaded(network, overlay["file"], full)
        return network

    def _file(self, *names: str) -> Path:
        assert self.folder
        for name in names:
            for path in (f"{name}.safetensors", f"{name}/model.safetensors"):
                if (self.folder / path).is_file():
                    return self.folder / path
        raise ModelError(f"{self.folder} has no {names[-1]}.safetensors.")


def _require_loaded(network: nn.Module, file: str, name: str) -> None:
    """For some networks timm passes over weights that do not match, and leaves them random."""
    from safetensors.torch import load_file

    # By value, since timm renames and reshapes as it loads.
    def marks(tensors: Iterable[Tensor]) -> set[tuple[int, float, float]]:
        return {
            (weight.numel(), weight.min().item(), weight.max().item())
            for weight in tensors
            if weight.ndim > 1
        }

    if not marks(network.parameters()) <= marks(load_file(file).values()):
        raise ModelError(f"{file} does not hold the weights of {name}.")


class GreyBackbone(nn.Module):
    """From grey images between 0 and 1 to one stage's feature map."""

    mean: Tensor
    spread: Tensor
    projection: Tensor

    def __init__(self, name: str, source: Source, stage: int = -1) -> None:
        super().__init__()
        self.name = name
        self.network = source.features(name, (stage,))
        self.channels: int = self.network.feature_info.channels()[-1]
        self._channels_are_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
        for buffer, key in (("mean", "mean"), ("spread", "std")):
            self.register_buffer(buffer, torch.tensor(self.network.pretrained_cfg[key]))
        draws = torch.randn(
            self.channels, _DESCRIPTION_LENGTH, generator=torch.Generator().manual_seed(0)
        )
        self.register_buffer("projection", draws / self.channels**0.5)

    def forward(self, grey: Tensor) -> Tensor:
        colour = (grey - self.mean[:, None, None]) / self.spread[:, None, None]
        features = self.network(colour.contiguous(memory_format=torch.channels_last))[0]
        return features.permute(0, 3, 1, 2) if self._channels_are_last else features

    @torch.no_grad()
    def grid_at(self, size: int) -> int:
        """How many positions a side it gives for images of `size`."""
        try:
            return self.eval()(torch.zeros(1, 1, size, size)).shape[-1]
        except (AssertionError, RuntimeError) as error:
            raise InputError(
                f"The backbone {self.name} takes no images of {size} pixels."
            ) from error

    def describe(self, features: Tensor) -> Tensor:
        """A few numbers that keep the distances between images."""
        return features.float().mean((2, 3)) @ self.projection
