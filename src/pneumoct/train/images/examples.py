"""What the image classifiers learn from: augmented images, or a frozen backbone's feature maps."""

from __future__ import annotations

import hashlib
import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
import torch

from pneumoct.classify.views import network_batches, network_input
from pneumoct.classify.voting import Pooling
from pneumoct.errors import OutputError
from pneumoct.io.cache import MOST_BYTES, cached, feature_map_folder, trim
from pneumoct.progress import Progress
from pneumoct.train.engine.backbones import GreyBackbone
from pneumoct.train.engine.loop import run_network, to_device
from pneumoct.volume.geometry import Array

_TURN_DEGREES = 15
_ZOOM = 0.12
_PIXELS_IN_A_BATCH = 16 * 224**2
# In training, this is about 4 GB of activations for DenseNet-121 with capsules, or VGG.
_PIXELS_AT_ONCE = 4 * 512**2
_MAPS_AT_ONCE = 32
_LARGEST_HALF = float(np.finfo(np.float16).max)


def augmented(image: Array, rng: np.random.Generator) -> Array:
    """Scaled, rotated, and mirrored half of the time."""
    centre = (len(image) - 1) / 2
    turn, zoom = rng.uniform(-_TURN_DEGREES, _TURN_DEGREES), 1 + rng.uniform(-_ZOOM, _ZOOM)
    matrix = cv2.getRotationMatrix2D((centre, centre), turn, zoom)
    moved = cv2.warpAffine(image, matrix, image.shape, borderMode=cv2.BORDER_REPLICATE)
    return moved[:, ::-1] if rng.random() < 0.5 else moved


@torch.no_grad()
def embeddings_of(backbone: GreyBackbone, images: Array, device: torch.device) -> Array:
    batches = network_batches(images, _PIXELS_IN_A_BATCH)
    maps = (run_network(backbone.eval(), batch, device) for batch in batches)
    return np.concatenate([backbone.describe(batch).cpu().numpy() for batch in maps])


@dataclass(frozen=True, eq=False)
class Images:
    """`cases` holds each case's images. Rows count through them all, one case after another."""

    cases: list[Array]
    case_labels: Array
    case_patients: Array

    def where(self, cases: Array) -> Images:
        chosen = [self.cases[case] for case in cases]
        return Images(chosen, self.case_labels[cases], self.case_patients[cases])

    @property
    def patients(self) -> int:
        return len(set(self.case_patients))

    @cached_property
    def images(self) -> Array:
        return np.concatenate(self.cases)

    @cached_property
    def counts(self) -> Array:
        return np.array(list(map(len, self.cases)))

    @cached_property
    def labels(self) -> Array:
        return np.repeat(self.case_labels, self.counts)

    @property
    def most_at_once(self) -> int:
        return max(1, _PIXELS_AT_ONCE // self.cases[0][0].size)

    def inputs(self, rows: Array, rng: np.random.Generator | None = None) -> Array:
        images = self.images[rows]
        return network_input(np.stack([augmented(one, rng) for one in images]) if rng else images)

    def pooled(self, scores: Array, pooling: Pooling) -> Array:
        return np.array([pooling(case) for case in np.split(scores, self.counts.cumsum()[:-1])])


@dataclass(frozen=True, eq=False)
class FeatureMaps:
    """`maps` are those of `frozen_features`, in which form 0 is the image itself."""

    maps: Array
    labels: Array
    patients: int
    most_at_once = _MAPS_AT_ONCE

    def inputs(self, rows: Array, rng: np.random.Generator | None = None) -> Array:
        forms = rng.integers(len(self.maps), size=len(rows)) if rng else 0
        return self.maps[forms, rows].astype(np.float32)


def frozen_features(
    backbone: GreyBackbone,
    cases: Sequence[Array],
    copies: int,
    cache: Path,
    device: torch.device,
    progress: Progress,
    *,
    pool: bool = False,
) -> Array:
    """Of shape (forms, images, channels, rows, columns), mapped from a temporary file.

    `cases` holds each case's images. Form 0 is the image itself, and the others are its augmented
    `copies`. These depend on the images alone, so the cache serves any split and seed. With `pool`,
    each map is averaged to one position.
    """
    grid, count = 1 if pool else backbone.grid_at(cases[0].shape[1]), sum(map(len, cases))
    maps = _temporary_array((copies + 1, count, backbone.channels, grid, grid), cache)
    weights = hashlib.sha256()
    for tensor in backbone.state_dict().values():
        weights.update(tensor.cpu().numpy().tobytes())
    to_device(backbone.eval(), device)
    folder, done, untrimmed_bytes = feature_map_folder(cache), 0, 0
    for images in cases:
        digest = hashlib.sha256(images.tobytes()).hexdigest()
        for form in range(copies + 1):
            compute = partial(_feature_maps, backbone, images, digest, form, pool, device)
            found = cached(folder, [weights.hexdigest(), digest, form, pool], compute)
            maps[form, done : done + len(images)] = found
            untrimmed_bytes += found.nbytes
        if untrimmed_bytes > MOST_BYTES // 4:
            trim(folder)
            untrimmed_bytes = 0
        done += len(images)
        progress(done, count, backbone.name)
    trim(folder)
    backbone.cpu()
    return maps


def embeddings_of_maps(backbone: GreyBackbone, maps: Array) -> Array:
    means = np.array([one.mean((1, 2), np.float32, keepdims=True) for one in maps])
    return backbone.cpu().describe(torch.from_numpy(means)).numpy()


@torch.no_grad()
def _feature_maps(
    backbone: GreyBackbone, images: Array, digest: str, form: int, pool: bool, device: torch.device
) -> Array:
    if form:
        rng = np.random.default_rng((int(digest, 16), form))
        images = np.stack([augmented(image, rng) for image in images])
    batches = network_batches(images, _PIXELS_IN_A_BATCH)
    maps = np.concatenate([run_network(backbone, batch, device).cpu().numpy() for batch in batches])
    if pool:
        maps = maps.mean((2, 3), keepdims=True)
    return maps.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)


def _temporary_array(shape: tuple[int, ...], folder: Path) -> Array:
    """A large cohort's maps do not fit in memory. The file goes when the array does."""
    size = math.prod(shape) * np.dtype(np.float16).itemsize
    needed = size + min(size, MOST_BYTES)
    if needed > shutil.disk_usage(folder).free:
        raise OutputError(
            f"The backbone's features need {needed / 1e9:.1f} GB in {folder}. Free some space, or "
            "give another `cache` or fewer `copies`."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, np.float16, "w+", shape=shape)
