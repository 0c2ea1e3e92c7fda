"""Each side of the chest: its lung, and the fluid and air around it."""

from dataclasses import dataclass

import numpy as np

from pneumoct.measure.density import LungFigures
from pneumoct.measure.severity import Score
from pneumoct.volume.anatomy import Pleura, Side
from pneumoct.volume.components import labelled, nearest_values
from pneumoct.volume.filters import box_maximum, grown
from pneumoct.volume.geometry import Array, Geometry, filled_slices, thinning

_CELL_MM = 5.0
# A collection with this much of its contact with lung on one side lies wholly on that side.
_ONE_SIDED_CONTACT = 0.9


@dataclass(frozen=True)
class SideFigures(LungFigures):
    """One lung, the sum of its lobes' points, and what fills the pleural space around it."""

    effusion_ml: float | None
    pneumothorax_ml: float | None
    score: Score | None = None


def pleural_volumes_ml(pleura: Array, lungs: Array, geometry: Geometry) -> Array:
    """Millilitres by `Side` and `Pleura` label. Sides are told from the two masks alone."""
    counts = np.zeros((len(Side) + 1, len(Pleura) + 1))
    if not len(filled := filled_slices(pleura)):
        return counts
    cells, strides = thinning(_CELL_MM, geometry.spacing_mm)
    sides = _side_of_cells(pleura[cells] > 0, lungs[cells], strides * geometry.spacing_mm)
    for index in filled:
        rows, columns = np.nonzero(pleura[index])
        nearest = sides[index // strides[0], rows // strides[1], columns // strides[2]]
        codes = nearest * counts.shape[1] + pleura[index][rows, columns]
        counts += np.bincount(codes, minlength=counts.size).reshape(counts.shape)
    return counts * geometry.voxel_ml


def _side_of_cells(pleura: Array, lungs: Array, spacing_mm: Array) -> Array:
    right, left = (np.flatnonzero((lungs == side.value).any(axis=(0, 1))) for side in Side)
    if not (len(right) and len(left)):
        # The nearest lung would claim the other half of the chest, where fluid has replaced one.
        last_right = right[-1] if len(right) else left[0] - 1 if len(left) else lungs.shape[2] // 2
        halves = np.where(np.arange(lungs.shape[2]) <= last_right, Side.RIGHT, Side.LEFT)
        return np.broadcast_to(halves, lungs.shape)
    sides = nearest_values(lungs, lungs > 0, tuple(spacing_mm))
    # Around a collapsed lung, much of a collection is nearer to the other lung than to its own.
    collections, count = labelled(pleura)
    contacts = np.array(
        [np.bincount(collections[grown(lungs == side.value)], None, count + 1) for side in Side]
    )
    contacts[:, 0] = 0
    for side, touching in zip(Side, contacts, strict=True):
        one_sided = (touching > _ONE_SIDED_CONTACT * contacts.sum(axis=0))[collections]
        # One cell more, for the voxels of its rim that the cells did not sample.
        sides[box_maximum(one_sided, 3) & (one_sided | ~pleura)] = side
    return sides
