"""A frozen backbone's feature maps, computed once for each case and kept in the cache."""

import hashlib
import math
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from pneumoct.errors import OutputError
from pneumoct.progress import Progress
from pneumoct.studies.datasets.cache import MOST_BYTES, cached, feature_map_folder, trim
from pneumoct.train.engine.backbones import GreyBackbone
from pneumoct.train.engine.loop import run_network, to_device
from pneumoct.train.images.image_batches import applied, augmented
from pneumoct.volume.geometry import Array

_LARGEST_HALF = float(np.finfo(np.float16).max)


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


def descriptions_of_maps(backbone: GreyBackbone, maps: Array) -> Array:
    means = np.array([own.mean((1, 2), np.float32, keepdims=True) for own in maps])
    return backbone.cpu().describe(torch.from_numpy(means)).numpy()


@torch.no_grad()
def _feature_maps(
    backbone: GreyBackbone, images: Array, digest: str, form: int, pool: bool, device: torch.device
) -> Array:
    if form:
        rng = np.random.default_rng((int(digest, 16), form))
        images = np.stack([augmented(image, rng) for image in images])
    parts = applied(lambda batch: run_network(backbone, batch, device).cpu().numpy(), images)
    maps = np.concatenate([*parts])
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
