"""Cubic B-spline interpolation with mirrored ends, on a grid that is parallel to the image's.

It is linear and separable, so each axis is a few banded matrix products.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array

# A voxel's weight falls by 2 - sqrt(3) with each step: to 1e-13 at this distance.
_REACH = 23
# Products this small skip most of the zeros, and start no threads of their own.
_OUTPUTS_A_BLOCK = 8
_SLICES_A_JOB = 4

# Which outputs, from which inputs, with what weights.
Block = tuple[slice, slice, Array]


def spline_values(
    image: Array, positions: list[Array], keep: Callable[[slice, Array], None]
) -> None:
    """Hand `keep` a few slices at a time, from several threads. `positions` are by axis."""
    blocks = [_blocks(along, size) for along, size in zip(positions, image.shape, strict=True)]
    used = [slice(min(b[1].start for b in axis), max(b[1].stop for b in axis)) for axis in blocks]
    slices, rows, columns = (
        [
            (to, slice(of.start - side.start, of.stop - side.start), weights)
            for to, of, weights in axis
        ]
        for axis, side in zip(blocks, used, strict=True)
    )
    source = image[tuple(used)]
    planes = np.empty((len(source), len(positions[1]), len(positions[2])))

    def in_plane(first: int) -> None:
        part = slice(first, first + _SLICES_A_JOB)
        old = np.ascontiguousarray(source[part], float)
        halfway = np.empty((len(old), planes.shape[1], old.shape[2]))
        for outputs, inputs, weights in rows:
            np.matmul(weights, old[:, inputs], out=halfway[:, outputs])
        for outputs, inputs, weights in columns:
            np.matmul(halfway[:, :, inputs], weights.T, out=planes[part, :, outputs])

    def across(block: Block) -> None:
        outputs, inputs, weights = block
        new = np.empty((len(weights), *planes.shape[1:]))
        np.matmul(weights, planes[inputs].swapaxes(0, 1), out=new.swapaxes(0, 1))
        keep(outputs, new)

    in_threads(in_plane, range(0, len(source), _SLICES_A_JOB))
    in_threads(across, slices)


def _blocks(positions: Array, size: int) -> list[Block]:
    blocks = []
    # What lies beyond the image is set to 0 later.
    positions = positions.clip(-1, size)
    for first in range(0, len(positions), _OUTPUTS_A_BLOCK):
        part = positions[first : first + _OUTPUTS_A_BLOCK]
        start, stop = max(int(part.min()) - _REACH, 0), min(int(part.max()) + _REACH + 2, size)
        weights = _basis(part - start, stop - start) @ _to_coefficients(stop - start)
        blocks.append((slice(first, first + len(part)), slice(start, stop), weights))
    return blocks


@lru_cache(maxsize=64)
def _to_coefficients(size: int) -> Array:
    return np.linalg.inv(_basis(np.arange(float(size)), size))


def _basis(positions: Array, size: int) -> Array:
    """The weight of each of the spline's coefficients at each position."""
    nodes = np.floor(positions).astype(int)[:, None] + np.arange(-1, 3)
    apart = np.abs(positions[:, None] - nodes)
    weights = np.where(apart < 1, 2 / 3 - apart**2 + apart**3 / 2, (2 - apart) ** 3 / 6)
    period = max(2 * size - 2, 1)
    mirrored = np.minimum(nodes % period, -nodes % period)
    matrix = np.zeros((len(positions), size))
    np.add.at(matrix, (np.arange(len(positions))[:, None], mirrored), weights)
    return matrix
