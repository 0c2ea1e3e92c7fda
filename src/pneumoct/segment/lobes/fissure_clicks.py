"""Refitting a whole fissure through a few points that a reader has clicked on it.

The fissure as it lies is a surface of heights over its own best plane. The clicks say how far off
it is at some places, and the Gaussian process of `fissures` spreads that over the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pneumoct.errors import InputError
from pneumoct.models.document import Document
from pneumoct.segment.lobes.fissures import SHAPE_ERROR_MM, regressed_mean
from pneumoct.segment.user_masks.numbering import renumbered
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box, widened
from pneumoct.volume.resample import interpolated_planes

_CLICK_ERROR_MM, _MISSED_MM = 0.7, 4.0
# How finely the boundary is sampled, the lung is divided, and the surface is worked out.
_SAMPLE_MM, _CELL_MM, _SURFACE_MM = 2.0, 4.0, 7.0
_FEWEST_POINTS, _MOST_POINTS = 12, 400
# How far a boundary strays from a smooth surface, and that surface from a plane.
_ROUGHNESS_MM, _CURVATURE_MM = 1.0, 20.0


@dataclass(frozen=True)
class FissureLobes:
    title: str
    above: tuple[Lobe, ...]
    below: Lobe

    @property
    def side(self) -> Side:
        return self.below.side


_HORIZONTAL = FissureLobes("Right horizontal", (Lobe.RIGHT_UPPER,), Lobe.RIGHT_MIDDLE)
FISSURES = {
    "right_horizontal": _HORIZONTAL,
    "right_oblique": FissureLobes(
        "Right oblique", (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE), Lobe.RIGHT_LOWER
    ),
    "left_oblique": FissureLobes("Left oblique", (Lobe.LEFT_UPPER,), Lobe.LEFT_LOWER),
}


Triple = tuple[float, float, float]


class ClickedFissure(Document):
    """Every refit starts from the fissure as it lay before the first click, so that a click can
    be taken away again. `boundary` samples that, and `upwards` crosses it. Points are indices."""

    boundary: list[Triple]
    upwards: Triple
    clicks: list[Triple]

    @classmethod
    def of(
        cls, lobes: Array, spacing_mm: tuple[float, ...], fissure: FissureLobes
    ) -> "ClickedFissure":
        points, upwards = _boundary(lobes, spacing_mm, fissure)
        if len(points) < _FEWEST_POINTS:
            raise _no_boundary(fissure)
        return cls(boundary=points.tolist(), upwards=upwards.tolist(), clicks=[])

    def shifted(self, voxels: Array) -> "ClickedFissure":
        boundary, clicks = (np.reshape(p, (-1, 3)) + voxels for p in (self.boundary, self.clicks))
        return ClickedFissure(
            boundary=boundary.tolist(), upwards=self.upwards, clicks=clicks.tolist()
        )


def refit_fissure(
    lobes: Array,
    spacing_mm: tuple[float, ...],
    fissure: FissureLobes,
    clicks: Array | ClickedFissure,
) -> Array:
    """A copy of `lobes` in which the fissure passes through `clicks`, a row of indices for each."""
    if not isinstance(clicks, ClickedFissure):
        start = ClickedFissure.of(lobes, spacing_mm, fissure)
        clicks = start.model_copy(update={"clicks": np.asarray(clicks).tolist()})
    lung = renumbered(lobes, dict.fromkeys((*fissure.above, fissure.below), 1)).view(bool)
    if not lung.any():
        raise _no_boundary(fissure)
    box, refitted = bounding_box(lung), lobes.copy()
    lung, boxed = lung[box], refitted[box]
    corner = np.array([side.start for side in box])
    depths_mm = _depths(boxed.shape, spacing_mm, clicks.shifted(-corner))
    lobe_above = _lobe_above(boxed, spacing_mm, fissure)
    for index, plane_mm in enumerate(interpolated_planes(depths_mm, boxed.shape)):
        plane, below = boxed[index], plane_mm > 0
        if (freed := (plane == fissure.below.value) & ~below).any():
            plane[freed] = lobe_above(index, freed)
        np.copyto(plane, np.uint8(fissure.below), where=lung[index] & below)
    return refitted


def passes_through(
    lobes: Array, spacing_mm: tuple[float, ...], fissure: FissureLobes, click: Triple
) -> bool:
    """Whether the fissure's lobes meet close to the click."""
    reach = np.ceil(np.divide(_MISSED_MM, spacing_mm)).astype(int)
    near = widened(tuple(np.s_[n : n + 1] for n in map(round, click)), reach, lobes.shape)[0]
    return bool(np.isin(lobes[near], fissure.above).any() and fissure.below.value in lobes[near])


def _no_boundary(fissure: FissureLobes) -> InputError:
    return InputError(
        f"No two lobes meet at the {fissure.title.lower()} fissure. Paint a part of the missing "
        "lobe first, beside its neighbour."
    )


def _lobe_above(
    lobes: Array, spacing_mm: tuple[float, ...], fissure: FissureLobes
) -> Callable[[int, Array], Array | int]:
    """Whose some voxels of a slice become. On the right, the horizontal fissure decides."""
    if len(fissure.above) == 1:
        return lambda *_: fissure.above[0].value
    try:
        horizontal = ClickedFissure.of(lobes, spacing_mm, _HORIZONTAL)
    except InputError:
        largest = max(fissure.above, key=lambda lobe: np.count_nonzero(lobes == lobe.value))
        return lambda *_: largest.value
    depths_mm = _depths(lobes.shape, spacing_mm, horizontal)

    def by_horizontal(index: int, voxels: Array) -> Array:
        (plane_mm,) = interpolated_planes(depths_mm, lobes.shape, np.s_[index : index + 1])
        return np.where(plane_mm[voxels] > 0, Lobe.RIGHT_MIDDLE.value, Lobe.RIGHT_UPPER.value)

    return by_horizontal


def _depths(
    shape: tuple[int, ...], spacing_mm: tuple[float, ...], fissure: ClickedFissure
) -> Array:
    """On a coarse grid, the mm below the fissure's surface."""
    # Slow to import, and every analysis imports this module.
    from scipy import ndimage

    points_mm, clicks_mm = (
        (np.reshape(points, (-1, 3)) + 0.5) * spacing_mm
        for points in (fissure.boundary, fissure.clicks)
    )
    origin = points_mm.mean(axis=0)
    axes = np.linalg.svd(points_mm - origin, full_matrices=False)[2]
    axes[2] *= np.sign(axes[2] @ fissure.upwards) or 1
    extent_mm = np.multiply(shape, spacing_mm)
    cells = np.ceil(extent_mm / _CELL_MM).astype(int)
    centres_mm = (np.moveaxis(np.indices(cells.tolist()), 0, -1) + 0.5) * extent_mm / cells
    # In these, the first two coordinates lie in the plane and the third is the height.
    known, clicks, centres = (
        (points - origin) @ axes.T for points in (points_mm, clicks_mm, centres_mm)
    )
    corner = centres[..., :2].min(axis=(0, 1, 2))
    counts = ((centres[..., :2].max(axis=(0, 1, 2)) - corner) // _SURFACE_MM).astype(int) + 2
    places = np.moveaxis(np.indices(counts), 0, -1) * _SURFACE_MM + corner

    def at(heights: Array, wanted: Array) -> Array:
        indices = np.moveaxis((wanted[..., :2] - corner) / _SURFACE_MM, -1, 0)
        return ndimage.map_coordinates(heights, indices, order=1, mode="nearest")

    roughness_mm = max(_ROUGHNESS_MM, max(spacing_mm) / 3)
    heights = regressed_mean(known[:, :2], known[:, 2], roughness_mm, _CURVATURE_MM, places)
    if len(clicks):
        misses = clicks[:, 2] - at(heights, clicks)
        heights += regressed_mean(clicks[:, :2], misses, _CLICK_ERROR_MM, SHAPE_ERROR_MM, places)
    return (at(heights, centres) - centres[..., 2]).astype(np.float32)


def _boundary(
    lobes: Array, spacing_mm: tuple[float, ...], fissure: FissureLobes
) -> tuple[Array, Array]:
    """A sample of the points at which the lobes meet, and the direction from below to above."""
    strides = np.maximum(np.rint(np.divide(_SAMPLE_MM, spacing_mm)), 1).astype(int)
    sample = lobes[tuple(np.s_[::stride] for stride in strides)]
    above = renumbered(sample, dict.fromkeys(fissure.above, 1)).view(np.int8)
    sides = above - (sample == fissure.below.value)
    found, upwards = [], np.zeros(3)
    for axis, step in enumerate(np.eye(3)):
        rises = np.diff(sides, axis=axis)
        crossed = np.abs(rises) == 2
        places = np.unravel_index(np.flatnonzero(crossed), crossed.shape)
        found.append(np.column_stack(places) + step / 2)
        upwards[axis] = rises[crossed].sum() / (strides[axis] * spacing_mm[axis])
    points = np.concatenate(found) * strides
    return np.random.RandomState(0).permutation(points)[:_MOST_POINTS], upwards
