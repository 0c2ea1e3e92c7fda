"""Resampling: the one place where a volume is carried from one grid to another.

| Between | Functions |
|---|---|
| Any two grids, by where their voxels lie in the patient | `resample` |
| Grids that share their outer corners | `resized`, `interpolated`, `halved` |
| A grid and the same, turned within its slices | `warped_planes` |
| A grid and any positions, such as a registration's | `sampled`, `values_at` |

All but the first use OpenCV or NumPy, which are several times as quick as SciPy. Radiomics must
equal ITK's cubic interpolation to the last digit, and has it from `bspline`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import overload

import cv2
import numpy as np

from pneumoct.errors import InputError
from pneumoct.threads import in_threads, thread_count
from pneumoct.volume.geometry import Array, Box, Geometry
from pneumoct.volume.images import CTVolume, InputGrid, LabelMap

OUTSIDE_HU = -1024
# Shrinking by more than this aliases unless pixels are averaged.
_AVERAGE_ABOVE_FACTOR = 1.3
_THREADS_ABOVE_VOXELS = 2**24
# OpenCV remaps only images of fewer rows than this.
_MOST_ROWS = 32767


@overload
def resample(image: CTVolume, geometry: Geometry) -> CTVolume: ...
@overload
def resample(image: LabelMap, geometry: Geometry) -> LabelMap: ...
def resample(image: CTVolume | LabelMap, geometry: Geometry) -> CTVolume | LabelMap:
    """A scan or a mask on another grid of any size, spacing, direction and origin.

    Args:
        image: A scan is interpolated linearly, and is air where the new grid leaves it. A mask
            takes the nearest label, and is 0 there.
        geometry: The new grid.

    >>> coarse = Geometry.from_spacing((2, 2, 2), (3.0, 3.0, 3.0))
    >>> fine = Geometry.from_spacing((9, 9, 9), (1.0, 1.0, 1.0))
    >>> int(resample(LabelMap(np.ones(coarse.shape), coarse), fine).labels.sum())
    125
    """
    source = image.geometry
    if isinstance(image, LabelMap):
        if not image.oriented:
            raise InputError("A mask whose file gives no orientation cannot be resampled.")
        labels = _transformed(image.labels, source, geometry, order=0, mode="grid-constant")
        return LabelMap(labels, geometry, names=image.names, made_by=image.made_by)
    target = geometry.to_canonical()
    # The outer half of each edge voxel keeps that voxel's value.
    hu = _transformed(image.hu, source, target, order=1, mode="nearest", output=np.float32)
    inside = _transformed(
        np.ones(source.shape, bool), source, target, order=0, mode="grid-constant"
    )
    hu[~inside] = OUTSIDE_HU
    # These two say which voxels were made up, so that the checks on them still hold.
    unknown, bridged_mm = (
        None if marks is None else _transformed(marks, source, target, order=0, mode="nearest")
        for marks in (image.unknown, image.bridged_mm)
    )
    return replace(
        image,
        hu=hu,
        geometry=target,
        input_grid=InputGrid(geometry, geometry, image.input_grid.confirmed),
        unknown=unknown,
        bridged_mm=bridged_mm,
        dicom=None,
    )


def _transformed(array: Array, source: Geometry, target: Geometry, **options: object) -> Array:
    # Slow to import, and most scans never get here.
    from scipy import ndimage

    return ndimage.affine_transform(
        array, target.index_map(source)[:3], output_shape=target.shape, **options
    )


def resized(volume: Array, shape: tuple[int, ...]) -> Array:
    """As float32. Each new slice is the mean of the slices that it overlaps."""
    count, *size = shape
    shrink = max(np.divide(volume.shape[1:], size))
    method = cv2.INTER_AREA if shrink > _AVERAGE_ABOVE_FACTOR else cv2.INTER_CUBIC
    edges = np.linspace(0, len(volume), count + 1)
    slabs = np.empty(shape, np.float32)

    def resize(indices: Array) -> None:
        for index in indices:
            slab = _mean_between(volume, *edges[index : index + 2])
            slabs[index] = cv2.resize(slab, size[::-1], interpolation=method)

    parts = thread_count() if volume.size > _THREADS_ABOVE_VOXELS else 1
    in_threads(resize, np.array_split(np.arange(count), parts))
    return slabs


def resize_planes(volume: Array, size: tuple[int, ...]) -> Array:
    """Every slice at `size` (rows, columns), as float32."""
    return resized(volume, (len(volume), *size))


def average_slices(volume: Array, count: int) -> Array:
    return resized(volume, (count, *volume.shape[1:]))


def _mean_between(volume: Array, low: float, high: float) -> Array:
    indices = range(int(low), min(int(np.ceil(high)), len(volume)))
    shares = [(min(high, index + 1) - max(low, index)) / (high - low) for index in indices]
    mean = np.multiply(volume[indices[0]], shares[0], dtype=np.float32, order="C")
    for index, share in zip(indices[1:], shares[1:], strict=True):
        cv2.scaleAdd(volume[index].astype(np.float32, order="C"), share, mean, dst=mean)
    return mean


def source_positions(source_size: int, target_size: int) -> Array:
    """The centre of each target voxel along one axis, as a source index."""
    centres = (np.arange(target_size) + 0.5) * source_size / target_size - 0.5
    return np.clip(centres, 0, source_size - 1)


def interpolated_planes(
    field: Array, shape: tuple[int, ...], slices: Array | slice = np.s_[:]
) -> Iterator[Array]:
    """The slices of `field` interpolated linearly to `shape`, one at a time to spare memory."""
    for position in source_positions(len(field), shape[0])[slices]:
        below = int(position)
        share = np.float32(position - below)
        plane = field[below] * (1 - share) + field[min(below + 1, len(field) - 1)] * share
        yield cv2.resize(plane, (shape[2], shape[1]), interpolation=cv2.INTER_LINEAR)


def interpolated(field: Array, shape: tuple[int, ...], box: Box = (np.s_[:],) * 3) -> Array:
    """`field` interpolated linearly to `shape`, of which only `box` is kept."""
    kept = np.empty(np.broadcast_to(0, shape)[box].shape, field.dtype)
    for index, plane in enumerate(interpolated_planes(field, shape, box[0])):
        kept[index] = plane[box[1:]]
    return kept


def slices_near(marked: Array, count: int) -> Array:
    """Which of `count` slices would be interpolated from one of the marked slices."""
    positions = source_positions(len(marked), count)
    return np.flatnonzero(marked[positions.astype(int)] | marked[np.ceil(positions).astype(int)])


def halved(volume: Array) -> Array:
    """The mean of each 2 x 2 x 2 block of a volume whose sizes are even."""
    slices, rows, columns = (size // 2 for size in volume.shape)
    pairs = np.add(volume[::2], volume[1::2], dtype=np.float32).reshape(-1, 2 * columns)
    small = cv2.resize(pairs, (columns, slices * rows), interpolation=cv2.INTER_AREA)
    return small.reshape(slices, rows, columns) / 2


def warped_planes(
    volume: Array, matrix: Array, shape: tuple[int, ...], flags: int, outside: float
) -> Array:
    """Each slice under one 2 x 3 matrix. It and `flags` are those of `cv2.warpAffine`."""
    if volume.dtype == bool:
        return warped_planes(volume.view(np.uint8), matrix, shape, flags, outside).view(bool)
    warped = np.empty(shape, volume.dtype)
    for plane, target in zip(volume, warped, strict=True):
        target[...] = cv2.warpAffine(plane, matrix, shape[:0:-1], flags=flags, borderValue=outside)
    return warped


def sampled(volume: Array, positions: Array) -> Array:
    """A float32 volume, which may have a last axis of up to four channels, interpolated linearly.

    `positions` holds indices by (axis, slice, row, column). Past an edge, the edge's value holds.
    """
    values = np.empty((*positions.shape[1:], *volume.shape[3:]), np.float32)
    for index in range(len(values)):
        values[index] = sampled_plane(volume, *positions[:, index]).reshape(values.shape[1:])
    return values


def values_at(field: Array, positions: Array | Sequence[Array]) -> Array:
    """As `sampled`, for a few positions of any shape in a float field of any number of axes."""
    flat, corner, by_axis = field.ravel(), 0, []
    for along, size in zip(positions, field.shape, strict=True):
        inside = np.clip(along, 0, size - 1)
        below = np.minimum(inside.astype(int), max(size - 2, 0))
        corner = corner * size + below
        by_axis.append((size, (inside - below).astype(field.dtype)))
    # Each corner's offset from the first. The last axis alternates fastest, and is blended first.
    offsets = [0]
    for size, _ in by_axis:
        offsets = [offset * size + step for offset in offsets for step in (0, int(size > 1))]
    values = [flat[offset:].take(corner) for offset in offsets]
    for _, share in by_axis[::-1]:
        values = [a + (b - a) * share for a, b in zip(values[::2], values[1::2], strict=True)]
    return values[0]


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
            *(np.array_split(part, 2, axis) for part in (slices, rows, columns)), strict=True
        )
        return np.concatenate([sampled_plane(volume, *half) for half in halves], axis)
    # The slices that are needed, one under another, are one image to OpenCV.
    sheet = volume[first : last + 1].reshape(-1, *volume.shape[2:])
    sheet_rows = rows + (below - first) * height
    lower, upper = (
        cv2.remap(sheet, columns, lines, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        for lines in (sheet_rows, sheet_rows + height)
    )
    share = slices - below
    lower, upper = (plane.astype(np.float32, copy=False) for plane in (lower, upper))
    return cv2.blendLinear(lower, upper, 1 - share, share)


def transformed_indices(matrix: Array, *axes: Array) -> Array:
    """An affine matrix applied to each point of a grid, as positions for `sampled`."""
    slices, rows, columns = (axis.astype(np.float32) for axis in np.ix_(*axes))
    return np.stack(
        [a * slices + shift + b * rows + c * columns for a, b, c, shift in matrix[:3].astype("f4")]
    )
