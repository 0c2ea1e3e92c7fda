"""The cubic voxels in which the trees are found and measured."""

import numpy as np

from pneumoct.errors import InputError
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import interpolated, resized

# Over twice the box around the largest lungs.
_MOST_VOXELS = 100_000_000


def millimetre_shape(
    shape: tuple[int, ...], spacing_mm: tuple[float, ...], voxel_mm: float = 1.0
) -> tuple[int, ...]:
    extent_mm = np.multiply(shape, spacing_mm)
    if extent_mm.prod() > _MOST_VOXELS * voxel_mm**3:
        size = " x ".join(f"{mm:.0f}" for mm in extent_mm[::-1])
        raise InputError(
            f"The lung mask spans {size} mm, which is too much to search for airways or vessels. "
            "Check the scan's spacing, and the mask for stray voxels."
        )
    return tuple(max(round(mm / voxel_mm), 1) for mm in extent_mm.tolist())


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
