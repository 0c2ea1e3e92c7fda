"""The fluid and air beside the lungs that both scans cover.

An effusion reaches lower than the lung. A scan that stops a little higher would seem to have
drained it, so what lies beyond the other scan's edge must not decide the verdict.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.followup.result import Correspondence
from pneumoct.measure.sides import pleural_volumes_ml
from pneumoct.volume.geometry import Array, filled_slices

_POINTS_APART_MM = 10
# An edge is carried over to the other scan by the points that lie this near to it.
_NEAR_EDGE_MM = 30
_LEAST_POINTS = 20


def covered_pleura_ml(
    before: Analysis, after: Analysis, correspondence: Correspondence
) -> list[Array] | None:
    """For each scan, millilitres by `Side` and `Pleura` label. None if nothing is left out."""
    scans = before, after
    if not any(scan.segmentation.pleura.any() for scan in scans):
        return None
    voxels = _matching_voxels(before, after, correspondence)
    masks = []
    for own, other in ((0, 1), (1, 0)):
        edges = _cutting_edges(scans[other], voxels[other], voxels[own])
        masks.append(_inside(scans[own].segmentation.pleura, list(edges)))
    pairs = list(zip(scans, masks, strict=True))
    if all(np.array_equal(scan.segmentation.pleura, mask) for scan, mask in pairs):
        return None
    return [pleural_volumes_ml(mask, s.segmentation.lungs, s.ct.geometry) for s, mask in pairs]


def _matching_voxels(
    before: Analysis, after: Analysis, correspondence: Correspondence
) -> tuple[Array, Array]:
    """Points throughout the later chest, as indices of the earlier scan and of the later one."""
    found, first, second = after.segmentation, before.ct.geometry, after.ct.geometry
    strides = np.maximum(np.rint(np.divide(_POINTS_APART_MM, second.spacing_mm)), 1).astype(int)
    sample = tuple(np.s_[::stride] for stride in strides)
    later = np.argwhere(found.lungs[sample] | found.pleura[sample]) * strides
    earlier_mm = correspondence(second.to_patient(later))
    return first.to_index(earlier_mm), later


def _cutting_edges(scan: Analysis, voxels: Array, elsewhere: Array) -> Iterator[Array]:
    """Each edge of the scan that cuts through the chest, as a plane in the other scan.

    A plane's four numbers, times a voxel's three indices and 1, give how far inside that lies.
    """
    found, grid = scan.segmentation, scan.ct.geometry
    for axis, end in product(range(3), (0, -1)):
        if not any(np.moveaxis(mask, axis, 0)[end].any() for mask in (found.lungs, found.pleura)):
            continue
        depths = grid.shape[axis] - 0.5 - voxels[:, axis] if end else voxels[:, axis] + 0.5
        near = np.abs(depths) * grid.spacing_mm[axis] < _NEAR_EDGE_MM
        if np.count_nonzero(near) >= _LEAST_POINTS:
            yield np.linalg.lstsq(np.insert(elsewhere[near], 3, 1, axis=1), depths[near])[0]


def _inside(pleura: Array, planes: list[Array]) -> Array:
    if not planes:
        return pleura
    kept = pleura.copy()
    rows, columns = np.ogrid[: pleura.shape[1], : pleura.shape[2]]
    for index, (a, b, c, offset) in product(filled_slices(pleura), planes):
        kept[index][a * index + b * rows + c * columns + offset < 0] = 0
    return kept
