"""A slice network, with the steps before and after it that its architecture needs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np

from pneumoct.models.cards import DEFAULT_ARCHITECTURE, SegmentationCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.segment.models import SHIPPED, digest_of_run, file_to_run
from pneumoct.segment.slice_channels import INPUTS
from pneumoct.segment.slices import Predictor
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resize_planes

DEFAULT, LINKNET, CLAHE_UNETS = DEFAULT_ARCHITECTURE, "linknet", "clahe-unets"
CLAHE_PIXELS = 100


@dataclass(frozen=True)
class Segmenter:
    """`predict` uses every core. `predict_on_one_core` is for callers with threads of their own."""

    predict: Predictor
    predict_on_one_core: Predictor
    fills_contours: bool
    sha256: str
    finds_pleura: bool = False

    def both_ways(self, batch: Array) -> Array:
        """Test-time augmentation by mirroring, for pictures, which have no chest network."""
        return (self.predict(batch) + self.predict(batch[..., ::-1])[..., ::-1]) / 2

    @classmethod
    def of(cls, folder: ModelFolder[SegmentationCard]) -> Segmenter:
        architecture = folder.card.settings.architecture
        onnx = folder.network_bytes(file_to_run(folder))
        on_one_core, on_all_cores = Network(onnx, threads=1), cache(partial(Network, onnx))
        channels = on_one_core.input_channels
        return cls(
            on_working_slices(lambda batch: on_all_cores()(batch), architecture, channels),
            on_working_slices(on_one_core, architecture, channels),
            fills_contours=architecture == LINKNET,
            sha256=digest_of_run(folder),
            finds_pleura=channels == INPUTS,
        )

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Segmenter:
        return cls.of(ModelFolder.open(Path(path), SegmentationCard))


@cache
def shipped_segmenter() -> Segmenter:
    return Segmenter.open(SHIPPED / "segmentation")


def on_working_slices(network: Predictor, architecture: str, channels: int) -> Predictor:
    """The network as a function of all the input channels, of which it may take the first only."""
    if architecture == CLAHE_UNETS:
        return partial(_through_clahe, network)
    return lambda batch: network(batch[:, :channels])


def equalised(batch: Array) -> Array:
    """The middle slices at 100 pixels after CLAHE, in the range that they came in."""
    clahe = cv2.createCLAHE(clipLimit=3.0)
    grey = np.rint((batch[:, 1] + 2) * (255 / 4)).astype(np.uint8)
    small = resize_planes(np.stack([clahe.apply(plane) for plane in grey]), (CLAHE_PIXELS,) * 2)
    return small[:, None] * np.float32(4 / 255) - 2


def resized_channels(batch: Array, size: tuple[int, ...]) -> Array:
    return np.stack([resize_planes(channels, size) for channels in batch])


def _through_clahe(network: Predictor, batch: Array) -> Array:
    return resized_channels(network(equalised(batch)), batch.shape[2:])
