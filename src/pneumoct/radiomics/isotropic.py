"""Resampling to cubic voxels as PyRadiomics does: B-spline for HU, nearest for the mask.

The two grids share the outer corner of the first voxel. Spline interpolation is linear and
separable, so each axis is a few banded matrix products.
"""

import math

import numpy as np
from scipy import ndimage

from pneumoct.errors import InputError, LimitError
from pneumoct.volume.geometry import Array, bounding_box

MAXIMUM_BOX_VOXELS = 400_000_000

# A voxel's weight falls by 2 - sqrt(3) with each step: to 1e-8 at this distance.
_REACH = 14
_BLOCK = 48


def to_isotropic(
    hu: Array, mask: Array, spacing_mm: Array, voxel_mm: float | None
) -> tuple[Array, Array, Array]:
    """The image and mask within the mask's bounds, and their spacing."""
    box = bounding_box(mask)
    # An axis along which the mask is one voxel thick keeps its spacing.
    thick = np.array([side.stop - side.start > 1 for side in box])
    target_mm = spacing_mm if voxel_mm is None else np.where(thick, voxel_mm, spacing_mm)
    positions = [
        _positions(side, ratio) for side, ratio in zip(box, target_mm / spacing_mm, strict=True)
    ]
    if (voxels := math.prod(map(len, positions))) > MAXIMUM_BOX_VOXELS:
        raise LimitError(
            f"The box around the mask would hold {voxels:,} voxels; the limit is "
            f"{MAXIMUM_BOX_VOXELS:,}. Use larger voxels."
        )
    if np.allclose(target_mm, spacing_mm):
        return hu[box], mask[box], spacing_mm
    if not voxels:
        raise InputError(f"The mask is too small for voxels of {voxel_mm:g} mm.")
    outer = bounding_box(mask, margin=_REACH)
    slices, rows, columns = (
        _blocks(own - side.start, side.stop - side.start)
        for own, side in zip(positions, outer, strict=True)
    )
    planes = np.empty((len(hu[outer]), len(positions[1]), len(positions[2])))
    for plane, source in zip(planes, hu[outer], strict=True):
        _apply(columns, _apply(rows, source.astype(float)).T, out=plane.T)
    image = _apply(
        slices,
        planes.reshape(len(planes), -1),
        out=np.empty((len(positions[0]), planes[0].size), np.float32),
    )
    nearest = [np.floor(own + 0.5).astype(int) for own in positions]
    return (
        image.reshape(-1, *planes.shape[1:]),
        mask[nearest[0]][:, nearest[1]][:, :, nearest[2]],
        target_mm,
    )


def _positions(side: slice, ratio: float) -> Array:
    """The centres of the new voxels that fall within `side`, as indices of the old."""
    centres = (np.arange(int(side.start / ratio), math.ceil(side.stop / ratio)) + 0.5) * ratio - 0.5
    return centres[(centres >= side.start - 0.5) & (centres < side.stop - 0.5)]


def _blocks(positions: Array, size: int) -> list[tuple[slice, slice, Array]]:
    """Pieces of the interpolation matrix: which outputs, from which inputs, with what weights."""
    blocks = []
    for first in range(0, len(positions), _BLOCK):
        own = positions[first : first + _BLOCK]
        start, stop = max(int(own[0]) - _REACH, 0), min(int(own[-1]) + _REACH + 2, size)
        weights = [
            ndimage.map_coordinates(unit, [own - start], order=3, mode="mirror")
            for unit in np.eye(stop - start)
        ]
        blocks.append((slice(first, first + len(own)), slice(start, stop), np.array(weights).T))
    return blocks


def _apply(
    blocks: list[tuple[slice, slice, Array]], values: Array, out: Array | None = None
) -> Array:
    out = np.empty((blocks[-1][0].stop, values.shape[1])) if out is None else out
    for outputs, inputs, weights in blocks:
        out[outputs] = weights @ values[inputs]
    return out
