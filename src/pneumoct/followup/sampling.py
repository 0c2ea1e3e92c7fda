"""Blurring and sampling volumes with OpenCV, which is several times quicker at it than SciPy."""

from collections.abc import Sequence

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

# OpenCV remaps only images of fewer rows than this.
_MOST_ROWS = 32767


def blurred(volume: Array, sigma: float | tuple[float, float]) -> Array:
    """A Gaussian blur, as float32. `sigma` is in voxels: one, or across and within slices."""
    across, within = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    result = np.array(volume, np.float32, order="C")
    if across:
        columns = result.reshape(len(result), -1)
        cv2.GaussianBlur(columns, (1, _taps(across)), 0, columns, across, cv2.BORDER_REPLICATE)
    if within:
        for plane in result:
            cv2.GaussianBlur(plane, (_taps(within),) * 2, within, plane, 0, cv2.BORDER_REPLICATE)
    return result


def _taps(sigma: float) -> int:
    return 2 * int(np.ceil(2.5 * sigma)) + 1


def halved(volume: Array) -> Array:
    """The mean of each 2 x 2 x 2 block of a volume whose sizes are even."""
    slices, rows, columns = (size // 2 for size in volume.shape)
    pairs = np.add(volume[::2], volume[1::2], dtype=np.float32).reshape(-1, 2 * columns)
    small = cv2.resize(pairs, (columns, slices * rows), interpolation=cv2.INTER_AREA)
    return small.reshape(slices, rows, columns) / 2


def grown(mask: Array, voxels: int = 1) -> Array:
    """A binary mask, dilated this many times by its six neighbours."""
    for _ in range(voxels):
        wider = mask.copy()
        for axis in range(3):
            source, target = np.moveaxis(mask, axis, 0), np.moveaxis(wider, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = wider
    return mask


def sampled(volume: Array, positions: Array) -> Array:
    """A float32 volume, which may have a last axis of up to four channels, interpolated linearly.

    `positions` holds indices by (axis, slice, row, column). Past an edge, the edge's value holds.
    """
    values = np.empty((*positions.shape[1:], *volume.shape[3:]), np.float32)
    for index in range(len(values)):
        values[index] = sampled_plane(volume, *positions[:, index]).reshape(values.shape[1:])
    return values


def sampled_together(volumes: Sequence[Array] | Array, positions: Array) -> Array:
    """Up to four volumes at the same positions, which costs little more than one."""
    values = sampled(np.stack(list(volumes), axis=-1), positions)
    return np.ascontiguousarray(np.moveaxis(values, -1, 0))


def sampled_plane(volume: Array, slices: Array, rows: Array, columns: Array) -> Array:
    """As `sampled`, at one 2D array of positions. The volume may also be of int16."""
    count, height = volume.shape[:2]
    slices, rows = slices.clip(0, count - 1), rows.clip(0, height - 1)
    below = np.floor(slices)
    first, last = int(below.min()), min(int(below.max()) + 1, count - 1)
    if (last + 1 - first) * height >= _MOST_ROWS:
        axis = int(slices.shape[1] > slices.shape[0])
        halves = zip(
            *(np.array_split(own, 2, axis) for own in (slices, rows, columns)), strict=True
        )
        return np.concatenate([sampled_plane(volume, *half) for half in halves], axis)
    # The slices that are needed, one under another, are one image to OpenCV.
    sheet = volume[first : last + 1].reshape(-1, *volume.shape[2:])
    sheet_rows = rows + (below - first) * height
    lower, upper = (
        cv2.remap(sheet, columns, own, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for own in (sheet_rows, sheet_rows + height)
    )
    share = slices - below
    lower, upper = (own.astype(np.float32, copy=False) for own in (lower, upper))
    return cv2.blendLinear(lower, upper, 1 - share, share)


def transformed_indices(matrix: Array, *axes: Array) -> Array:
    """An affine matrix applied to each point of a grid, as positions for `sampled`."""
    slices, rows, columns = (own.astype(np.float32) for own in np.ix_(*axes))
    return np.stack(
        [a * slices + shift + b * rows + c * columns for a, b, c, shift in matrix[:3].astype("f4")]
    )
