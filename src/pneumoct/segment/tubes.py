"""The axes of bright tubes in an image, by the eigenvalues of its Hessian.

Across a tube the image curves down in two directions, and along it hardly at all (Sato et al. 1998;
Frangi et al. 1998). Only the few voxels that stand above their neighbours are examined.
"""

import numpy as np

from pneumoct.volume.geometry import Array

# A sheet, such as a fissure or an airway's wall, curves in one direction; a nodule in all three.
_LEAST_ROUNDNESS, _MOST_CURVATURE_ALONG = 0.25, 0.6
# The slope over the curvature is the distance to the crest. A nodule's flank curves as a tube does,
# but climbs along what would be the axis.
_FARTHEST_ACROSS_VOXELS, _FARTHEST_ALONG_VOXELS = 1.0, 0.55


def tube_axes(smooth: Array, relief: Array, least_curvature: float) -> Array:
    """The flat indices of the voxels on an axis. The voxels are cubes, and the edges are left out.

    `relief` is each voxel less the mean of the 27 around it, which is a third of its curvatures'
    sum. A negative `least_curvature` asks for dark tubes.
    """
    sign = np.float32(np.sign(least_curvature))
    possible = relief > least_curvature / 2 if sign > 0 else relief < least_curvature / 2
    for axis in range(3):
        np.moveaxis(possible, axis, 0)[[0, -1]] = False
    voxels, values = np.flatnonzero(possible), smooth.ravel()
    strides = np.array([smooth[0].size, smooth.shape[2], 1])[:, None]
    after, before = values[voxels + strides], values[voxels - strides]
    bends, slopes = sign * (2 * values[voxels] - after - before), (after - before) / 2
    near = np.linalg.norm(slopes, axis=0) < _FARTHEST_ACROSS_VOXELS * bends.sum(axis=0) / 2
    voxels, bends, slopes = voxels[near], bends[:, near], slopes[:, near]
    first, second = strides[[1, 0, 0]], strides[[2, 2, 1]]
    twists = values[voxels + first - second] + values[voxels - first + second]
    twists -= values[voxels + first + second] + values[voxels - first - second]
    twists *= sign / 4
    strongest, weaker, along = eigenvalues(bends, twists)
    # The curvatures applied to the slope. With them its part along the tube needs no eigenvector.
    bent = (
        bends * slopes
        + twists[[2, 0, 1]] * slopes[[1, 2, 0]]
        + twists[[1, 2, 0]] * slopes[[2, 0, 1]]
    )
    climb = ((bent - strongest * slopes) * (bent - weaker * slopes)).sum(axis=0)
    across, gaps = (strongest + weaker) / 2, (strongest - along) * (weaker - along)
    return voxels[
        (weaker > abs(least_curvature))
        & (weaker > _LEAST_ROUNDNESS * strongest)
        & (np.abs(along) < _MOST_CURVATURE_ALONG * weaker)
        & (np.linalg.norm(slopes, axis=0) < _FARTHEST_ACROSS_VOXELS * across)
        & (climb < np.square(_FARTHEST_ALONG_VOXELS * across) * gaps)
    ]


def eigenvalues(diagonal: Array, off_diagonal: Array) -> tuple[Array, Array, Array]:
    """Of many symmetric 3 x 3 matrices, the highest first, in closed form.

    `off_diagonal` holds the elements (1, 2), (0, 2) and (0, 1).
    """
    mean = diagonal.mean(axis=0)
    centred, squares = diagonal - mean, np.square(off_diagonal)
    spread = np.sqrt((np.square(centred).sum(axis=0) + 2 * squares.sum(axis=0)) / 6)
    determinant = (
        centred.prod(axis=0) + 2 * off_diagonal.prod(axis=0) - (centred * squares).sum(axis=0)
    )
    angle = np.arccos((determinant / np.maximum(2 * spread**3, 1e-20)).clip(-1, 1)) / 3
    highest, lowest = (mean + 2 * spread * np.cos(angle + turn) for turn in (0, 2 * np.pi / 3))
    return highest, 3 * mean - highest - lowest, lowest
