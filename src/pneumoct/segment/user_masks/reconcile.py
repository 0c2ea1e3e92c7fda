"""Fitting users' masks and the networks' to one another. Nothing here changes its arguments."""

import cv2
import numpy as np

from pneumoct.errors import InputError
from pneumoct.segment.user_masks.numbering import UNNUMBERED, relabelled
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Side
from pneumoct.volume.geometry import Array, bounding_box, filled_slices, thinning

_NEAREST_VOXELS = 4_000_000
# The lungs' convex hull bridges the bite that a mass takes out of them, to within this.
_HULL_MARGIN_MM = 15.0
_HULL_CELL_MM = 8.0
_HULL_SAMPLES = 2_000
_SOLID_HU = -300
# Solid tissue of this radius is thicker than the vessels and the rim that lung masks differ by.
_MASS_RADIUS_MM = 5.0


def count_outside(labels: Array, region: Array) -> int:
    return sum(
        int(np.count_nonzero(plane[region_plane == 0]))
        for plane, region_plane in zip(labels, region, strict=True)
        if plane.max()
    )


def within(labels: Array, region: Array) -> Array:
    return _cleared(labels, region, keep=True) if count_outside(labels, region) else labels


def without(labels: Array, region: Array) -> Array:
    overlap = count_outside(labels, region) < np.count_nonzero(labels)
    return _cleared(labels, region, keep=False) if overlap else labels


def _cleared(labels: Array, region: Array, *, keep: bool) -> Array:
    cleared = labels.copy()
    for plane, region_plane in zip(cleared, region, strict=True):
        plane *= (region_plane > 0) == keep
    return cleared


def with_unnumbered(labels: Array, region: Array) -> Array:
    """The labels, extended over a region."""
    extended = labels.copy()
    for plane, region_plane in zip(extended, region, strict=True):
        plane[(region_plane > 0) & (plane == 0)] = UNNUMBERED
    return extended


def numbered_by_nearest(labels: Array, spacing_mm: tuple[float, ...]) -> Array | None:
    """Each unnumbered voxel with the nearest number, or None if there is none."""
    # Only a user's masks get here, and the import takes a tenth of a second.
    from scipy import ndimage

    numbered = labels.copy()
    boxed = numbered[bounding_box(labels)]
    stride = int(np.ceil((boxed.size / _NEAREST_VOXELS) ** (1 / 3)))
    coarse = boxed[::stride, ::stride, ::stride]
    if (unknown := (coarse == 0) | (coarse == UNNUMBERED)).all():
        return None
    coarse = coarse[tuple(ndimage.distance_transform_edt(unknown, spacing_mm, False, True))]
    for index, plane in enumerate(boxed):
        rows, columns = np.nonzero(plane == UNNUMBERED)
        plane[rows, columns] = coarse[index // stride, rows // stride, columns // stride]
    return numbered


def complete_lobes(lobes: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> tuple[Array, int]:
    """Lobes trimmed to their own lung and extended to fill it, and how many voxels were filled."""
    sides = relabelled(lobes, SIDE_OF_LOBE)
    completed, filled = lobes * (sides == lungs) * (lungs > 0), 0
    for side in Side:
        lung = lungs == side.value
        if open_voxels := int(np.count_nonzero(lung & (completed == 0))):
            box = bounding_box(lung)
            partly = with_unnumbered(completed[box] * lung[box], lung[box])
            if (numbered := numbered_by_nearest(partly, spacing_mm)) is None:
                raise InputError(f"The lobe mask has no lobe in the {side.key} lung.")
            np.copyto(completed[box], numbered, where=lung[box])
            filled += open_voxels
    return completed, filled


def share_outside_chest(lesions: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> float:
    """The share of a mask that lies neither in the lungs nor where they could have been."""
    from scipy.spatial import ConvexHull

    cells, strides = thinning(_HULL_CELL_MM, spacing_mm)
    lung_cells = np.argwhere(lungs[cells])
    if len(lung_cells) < 4:
        return 1.0
    # "QJ" lets the points lie in one plane.
    faces = ConvexHull(lung_cells * strides * spacing_mm, qhull_options="QJ").equations
    every = max(1, np.count_nonzero(lesions) // _HULL_SAMPLES)
    beyond = []
    for index in filled_slices(lesions):
        pixels = np.argwhere(lesions[index])[::every]
        points_mm = np.column_stack([np.full(len(pixels), index), pixels]) * spacing_mm
        beyond.append((points_mm @ faces[:, :3].T + faces[:, 3]).max(axis=1) > _HULL_MARGIN_MM)
    return float(np.concatenate(beyond).mean())


def added_masses(
    hu: Array, lungs: Array, found_lungs: Array, spacing_mm: tuple[float, ...]
) -> Array:
    """Thick, solid tissue that a user's lungs take in, and whose middle the network left out."""
    masses, box = np.zeros(lungs.shape, bool), bounding_box(lungs, margin=1)
    solid = (lungs[box] > 0) & (hu[box] > _SOLID_HU)
    slices, rows, columns = (max(1, round(_MASS_RADIUS_MM / mm)) for mm in spacing_mm)
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * columns + 1, 2 * rows + 1))
    left_out = solid & (found_lungs[box] == 0)
    for index in range(slices, len(solid) - slices):
        deep = solid[index - slices : index + slices + 1].all(axis=0) & left_out[index]
        if (middle := cv2.erode(solid[index].view(np.uint8), disc) * deep).any():
            # Its thin edges lie farther out, but in the network's lungs so do vessels.
            for radii, tissue in ((1, solid), (3, left_out)):
                near = np.s_[max(index - radii * slices, 0) : index + radii * slices + 1]
                masses[box][near] |= tissue[near] & (cv2.dilate(middle, disc, iterations=radii) > 0)
    return masses


def same_outline(lesions: Array, other: Array) -> bool:
    """Whether one mask was made from the other: no two tools agree voxel for voxel in a slice."""
    equal = [
        np.array_equal(plane > 0, other_plane > 0)
        for plane, other_plane in zip(lesions, other, strict=True)
        if plane.max()
    ]
    return 4 * sum(equal) > len(equal)
