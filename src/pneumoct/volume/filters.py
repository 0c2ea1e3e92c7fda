"""Blurs and morphology of images and volumes, on OpenCV and NumPy.

SciPy has them all, but takes longer to import than these take to run.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

Size = TypeVar("Size", int, float)


def blurred(volume: Array, sigma: float | Sequence[float]) -> Array:
    """A Gaussian blur, as float32.

    `sigma` is in voxels: one, one for each axis, or a volume's across and within slices.
    """

    def blur(image: Array, down: float, across: float) -> None:
        taps = [2 * int(np.ceil(2.5 * each)) + 1 for each in (across, down)]
        cv2.GaussianBlur(image, taps, across, image, down, cv2.BORDER_REPLICATE)

    sigmas = np.atleast_1d(sigma).astype(float).tolist()
    sigmas += sigmas[-1:] * (volume.ndim - len(sigmas))
    return _separably(np.array(volume, np.float32, order="C"), blur, sigmas, unchanged=0.0)


def box_mean(volume: Array, size: int | Sequence[int]) -> Array:
    """The mean in a box around each voxel, as float32. `size` is one, or one for each axis."""

    def mean(image: Array, rows: int, columns: int) -> None:
        cv2.blur(image, (columns, rows), image, borderType=cv2.BORDER_REFLECT)

    return _separably(np.array(volume, np.float32, order="C"), mean, _sizes(volume, size), 1)


def box_maximum(volume: Array, size: int | Sequence[int]) -> Array:
    """The highest value in a box around each voxel. Of a binary mask, its dilation."""

    def dilate(image: Array, rows: int, columns: int) -> None:
        cv2.dilate(image, np.ones((rows, columns), np.uint8), image)

    return _separably(volume.copy(), dilate, _sizes(volume, size), 1)


def box_minimum(volume: Array, size: int | Sequence[int], *, zero_outside: bool = False) -> Array:
    """The lowest value in a box around each voxel. Of a binary mask, its erosion."""
    border = {"borderValue": 0} if zero_outside else {}

    def erode(image: Array, rows: int, columns: int) -> None:
        cv2.erode(image, np.ones((rows, columns), np.uint8), image, **border)

    return _separably(volume.copy(), erode, _sizes(volume, size), 1)


def box_opened(mask: Array, size: int | Sequence[int]) -> Array:
    """The part of a binary mask that boxes of this size can fill."""
    # A box of even size has no middle, so the way back must be its mirror image.
    return np.flip(box_maximum(np.flip(box_minimum(mask, size, zero_outside=True)), size))


def _sizes(volume: Array, size: int | Sequence[int]) -> list[int]:
    return np.broadcast_to(size, volume.ndim).tolist()


def _separably(
    volume: Array,
    in_place: Callable[[Array, Size, Size], None],
    sizes: Sequence[Size],
    unchanged: Size,
) -> Array:
    """Filter an image or a volume in place with a filter for images."""
    values = volume.view(np.uint8) if volume.dtype == bool else volume
    *across, rows, columns = sizes
    if across and across[0] != unchanged:
        in_place(values.reshape(len(values), -1), across[0], unchanged)
    if (rows, columns) != (unchanged, unchanged):
        for plane in values.reshape(-1, *values.shape[-2:]):
            in_place(plane, rows, columns)
    return volume


def grown(
    mask: Array, voxels: int = 1, *, in_plane: bool = False, within: Array | None = None
) -> Array:
    """A binary mask, dilated this many times by the neighbours that share a face.

    `in_plane` keeps the slices apart. The mask spreads only through `within`.
    """
    for _ in range(voxels):
        wider = mask.copy()
        for axis in range(in_plane, mask.ndim):
            source, target = np.moveaxis(mask, axis, 0), np.moveaxis(wider, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = wider if within is None else mask | (wider & within)
    return mask


def shrunk(mask: Array, voxels: int = 1, *, in_plane: bool = False) -> Array:
    """The erosion that goes with `grown`. It also starts from the array's edges."""
    outside = np.pad(~mask, 1, constant_values=True)
    return ~grown(outside, voxels, in_plane=in_plane)[(np.s_[1:-1],) * mask.ndim]
