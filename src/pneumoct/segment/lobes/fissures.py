"""Moving the boundary that a lung's shape suggests onto the fissure that the CT shows.

A boundary is the zero of a field on the lung grid. Points are in millimetres from the corner of
the lung's box.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.segment.lobes.sheets import CELL, STEP_MM, find_gap, find_sheet
from pneumoct.volume.filters import box_minimum, grown
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resized, values_at

# How far a boundary may lie from the fissure. recipes/fissures.py checks the first.
SHAPE_ERROR_MM = 8.0
SEEN_ERROR_MM = 1.5
GAP_ERROR_MM = 5.0
# Neighbouring cells of a gap err together, so each counts for little.
_GAP_NOISE_MM = 10.0
_WIDE_MM, _NARROW_MM = 36, 12
# Thicker slices hide a sheet that lies along them, and look like sheets themselves.
_HORIZONTAL_SHOWS_UP_TO_MM = 4.0
_PLEURA_MM = 3.0
_FEWEST_POINTS, _MOST_POINTS = 40, 320
# A fissure's departure from the expected course: a broad tilt, and a little local waviness.
_DEPARTURES = ((0.92, 55.0), (0.08, 18.0))


@dataclass(frozen=True, eq=False)
class Fissure:
    """`field` is positive below it. `raised` and `lowered` have it moved by its standard error."""

    field: Array
    raised: Array
    lowered: Array
    seen_share: float

    def fields_at(self, cells: Array) -> list[Array]:
        fields = (self.field, self.raised, self.lowered)
        return [values_at(field, cells) for field in fields]


class SagittalLung:
    """A lung's box as sagittal planes, `STEP_MM` thick, of pixels no finer than 1 mm."""

    def __init__(self, hu: Array, lung: Array, extent_mm: Array) -> None:
        self.extent_mm, self.slice_mm = extent_mm, extent_mm[0] / len(hu)
        length, depth = np.minimum(hu.shape[:2], np.ceil(extent_mm[:2])).astype(int)
        width = max(1, round(extent_mm[2] / STEP_MM))
        planes = resized(hu, (length, depth, width))
        self.hu = np.ascontiguousarray(planes.transpose(2, 0, 1))
        for axis, wanted in enumerate(planes.shape):
            nearest = (np.arange(wanted) + 0.5) * lung.shape[axis] / wanted
            lung = lung.take(nearest.astype(int), axis)
        rim = 2 * np.rint(_PLEURA_MM * np.array(planes.shape) / extent_mm).astype(int) + 1
        core = box_minimum(lung.view(np.uint8), rim, zero_outside=True)
        self.core = np.ascontiguousarray(core.transpose(2, 0, 1))

    def sample(self, volume: Array, heads: Array, backs: Array) -> Array:
        """`volume` (sagittal planes, of any size) at these places within each of our planes."""
        rows, columns = (
            (places * (size / extent) - 0.5).astype(np.float32)
            for places, size, extent in zip(
                (heads, backs), volume.shape[1:], self.extent_mm, strict=False
            )
        )
        planes = volume[np.arange(len(rows)) * len(volume) // len(rows)]
        return np.stack(
            [
                cv2.remap(*mapping, cv2.INTER_LINEAR)
                for mapping in zip(planes, columns, rows, strict=True)
            ]
        )


def fit_fissure(
    field: Array, region: Array, extent_mm: Array, image: SagittalLung | None, above: Fissure | None
) -> Fissure:
    """`region` is where the field counts. The horizontal fissure lies `above` the oblique one."""
    crossings = (_zero_crossings(field, region) + 0.5) * (extent_mm / field.shape)
    if len(crossings) < _FEWEST_POINTS:
        return Fissure(field, field, field, 0.0)
    frame = _Frame(crossings, extent_mm)
    shift, error, seen_share = np.zeros(frame.shape), np.full(frame.shape, SHAPE_ERROR_MM), 0.0
    if image:
        shift, error, seen_share = _search(frame, image, above)
    raised, lowered = (frame.moved(field, shift + way * error) for way in (1, -1))
    return Fissure(frame.moved(field, shift) if shift.any() else field, raised, lowered, seen_share)


def _search(
    frame: _Frame, image: SagittalLung, above: Fissure | None
) -> tuple[Array, Array, float]:
    """The shift from the shape's course, its error, and the share that was seen as a sheet."""
    shift = sheet = np.zeros(frame.shape)
    seen, seen_share = np.zeros(frame.shape, bool), 0.0
    shows = above is None or image.slice_mm <= _HORIZONTAL_SHOWS_UP_TO_MM
    hu, inside = frame.flattened(image, above, shift, _WIDE_MM)
    gap, in_gap = find_gap(hu, inside)
    if shows:
        sheet, seen = find_sheet(hu, inside)
    shift, error = _smooth_shift(frame.places, sheet, seen, gap, in_gap)
    if shows and shift.any():
        # Flattened along this better course, fainter parts of the sheet add up too.
        hu, inside = frame.flattened(image, above, shift, _NARROW_MM)
        closer, seen_closer = find_sheet(hu, inside)
        sheet, seen = np.where(seen_closer, shift + closer, sheet), seen | seen_closer
        shift, error = _smooth_shift(frame.places, sheet, seen, gap, in_gap)
        expected = inside[::CELL, ::CELL, _NARROW_MM]
        seen_share = float((seen & expected).sum() / max(expected.sum(), 1))
    return shift, np.maximum(error, max(SEEN_ERROR_MM, image.slice_mm / 2)), seen_share


class _Frame:
    """A boundary as heights over a plane, at cells across the lung and along the boundary."""

    def __init__(self, points: Array, extent_mm: Array) -> None:
        self.extent_mm, self.origin = extent_mm, points[:, :2].mean(axis=0)
        self.along, normal = np.linalg.svd(points[:, :2] - self.origin, full_matrices=False)[2]
        self.normal = normal if normal[0] > 0 else -normal
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * extent_mm[:2] - self.origin
        reached = (points[:, :2] - self.origin) @ self.along
        self.alongs = np.arange(
            max(reached.min() - 2 * SHAPE_ERROR_MM, (corners @ self.along).min()),
            min(reached.max() + 2 * SHAPE_ERROR_MM, (corners @ self.along).max()),
            STEP_MM,
        )
        planes = max(1, round(extent_mm[2] / STEP_MM))
        self.acrosses = (np.arange(planes) + 0.5) * extent_mm[2] / planes
        cells = np.meshgrid(self.acrosses[::CELL], self.alongs[::CELL], indexing="ij")
        self.places, self.shape = np.stack(cells, axis=-1), cells[0].shape
        known = np.column_stack([points[:, 2], reached])
        heights = (points[:, :2] - self.origin) @ self.normal
        step = -(-len(known) // _MOST_POINTS)
        self.heights = regressed_mean(known[::step], heights[::step], 0.7, 20.0, self.places)

    def flattened(
        self, image: SagittalLung, above: Fissure | None, shift: Array, reach: int
    ) -> tuple[Array, Array]:
        cells = np.indices((len(self.acrosses), len(self.alongs))) / CELL
        heights = values_at(self.heights + shift, cells)
        depths = heights.astype(np.float32)[..., None] + np.arange(-reach, reach + 1, dtype="f4")
        heads, backs = (
            (origin + self.alongs[:, None] * along).astype("f4") + depths * np.float32(normal)
            for origin, along, normal in zip(self.origin, self.along, self.normal, strict=True)
        )
        inside = image.sample(image.core, heads, backs) > 0
        if above:
            planes = np.ascontiguousarray(above.raised.transpose(2, 0, 1))
            inside &= image.sample(planes, heads, backs) < 0
        return image.sample(image.hu, heads, backs), inside

    def moved(self, field: Array, shift: Array) -> Array:
        cell_mm = (self.extent_mm / field.shape)[:, None, None, None]
        points = (np.indices(field.shape) + 0.5) * cell_mm
        along = np.tensordot(self.along, points[:2], 1) - self.along @ self.origin
        cells = np.array([points[2] - self.acrosses[0], along - self.alongs[0]]) / (CELL * STEP_MM)
        shifts = values_at(shift, cells)
        points[:2] -= self.normal[:, None, None, None] * shifts
        return values_at(field, points / cell_mm - 0.5)


def _zero_crossings(field: Array, region: Array) -> Array:
    found = []
    for axis, step in enumerate(np.eye(3)[:2]):
        low, high = ((np.s_[:],) * axis + (part,) for part in (np.s_[:-1], np.s_[1:]))
        crossed = ((field[low] > 0) != (field[high] > 0)) & (region[low] | region[high])
        share = field[low][crossed] / (field[low][crossed] - field[high][crossed])
        found.append(np.argwhere(crossed) + share[:, None] * step)
    points = np.concatenate(found)
    return points[np.random.RandomState(0).permutation(len(points))]


def _smooth_shift(
    places: Array, sheet: Array, seen: Array, gap: Array, in_gap: Array
) -> tuple[Array, Array]:
    """Through the sheet, loosely along the gap, and back to the shape's course far from both."""
    usable = seen | (in_gap & ~grown(seen, 3))
    if not usable.any():
        return np.zeros(seen.shape), np.full(seen.shape, SHAPE_ERROR_MM)
    chosen = np.random.RandomState(0).permutation(np.count_nonzero(usable))[:_MOST_POINTS]
    known, values, sharp = (
        values[usable][chosen] for values in (places, np.where(seen, sheet, gap), seen)
    )
    noise = np.where(sharp, 1.0, _GAP_NOISE_MM)
    first = regressed_mean(known, values, noise + 2, SHAPE_ERROR_MM, known)
    noise += (values - first) ** 2 / (2 * noise)
    shift, error = regress(known, values, noise, SHAPE_ERROR_MM, places)
    near_sheet = grown(seen, 2)
    return shift, np.where(near_sheet, error, np.maximum(error, GAP_ERROR_MM))


def regress(
    known: Array, values: Array, noise: Array | float, spread: float, wanted: Array
) -> tuple[Array, Array]:
    """The mean and standard deviation of a Gaussian process at `wanted`."""
    among, between = _covariances(known, noise, spread, wanted)
    weights = np.linalg.solve(among, between)
    mean = values @ weights
    deviation = np.sqrt(np.maximum(spread**2 - (weights * between).sum(axis=0), 0))
    return mean.reshape(wanted.shape[:-1]), deviation.reshape(wanted.shape[:-1])


def regressed_mean(
    known: Array, values: Array, noise: Array | float, spread: float, wanted: Array
) -> Array:
    """The mean alone, which needs one solution and not one for each wanted place."""
    among, between = _covariances(known, noise, spread, wanted)
    return (np.linalg.solve(among, values) @ between).reshape(wanted.shape[:-1])


def _covariances(
    known: Array, noise: Array | float, spread: float, wanted: Array
) -> tuple[Array, Array]:
    """Among the known places, with their noise, and between those and the wanted ones."""

    def covariance(first: Array, second: Array) -> Array:
        # Single precision is enough for this, and its exponential is several times as quick.
        pairs = zip(first.T.astype(np.float32), second.T.astype(np.float32), strict=True)
        squared = sum((a[:, None] - b) ** 2 for a, b in pairs)
        parts = [share * np.exp(squared * (-0.5 / mm**2)) for share, mm in _DEPARTURES]
        return spread**2 * np.add(*parts, dtype=float)

    among = covariance(known, known) + np.eye(len(known)) * noise**2
    return among, covariance(known, wanted.reshape(-1, 2))
