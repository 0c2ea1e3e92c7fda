"""The cubic voxels in which the trees are found and measured."""

import numpy as np

from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import interpolated, resized


def millimetre_shape(
    shape: tuple[int, ...], spacing_mm: tuple[float, ...], voxel_mm: float = 1.0
) -> tuple[int, ...]:
    return tuple(
        max(round(size * mm / voxel_mm), 1) for size, mm in zip(shape, spacing_mm, strict=True)
    )


def regridded(volume: Array, shape: tuple[int, ...]) -> Array:
    """As float32. Slices are averaged where they become fewer, and else interpolated."""
    slabs = resized(volume, (min(len(volume), shape[0]), *shape[1:]))
    return slabs if len(slabs) == shape[0] else interpolated(slabs, shape)


def nearest_regridded(volume: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        volume = volume.take((2 * np.arange(size) + 1) * volume.shape[axis] // (2 * size), axis)
    return volume


def voxels_of(mask: Array) -> Array:
    """As `np.argwhere`, which takes many times as long for a sparse volume."""
    return np.column_stack(np.unravel_index(np.flatnonzero(mask != 0), mask.shape))
