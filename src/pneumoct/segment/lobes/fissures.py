"""Moving a boundary between lobes onto the fissure that the CT shows.

A boundary is the zero of a field on the lung grid. Points are in millimetres from the corner of
the lung's box.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.segment.lobes.sheets import CELL, STEP_MM, find_sheet
from pneumoct.volume.filters import box_minimum
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resized

# How far a boundary that was placed without seeing the fissure usually lies from it.
SHAPE_ERROR_MM = 8.0
# The same, once a sheet shows near it. A wider spread would overshoot where the sheet ends.
_NEAR_ERROR_MM = 2.5
# The reach of the search near a boundary, of that through the whole lung, and of a second look.
_NEAR_MM, _FAR_MM, _CLOSER_MM = 20, 90, 12
# With this share of it in view, a sheet is the fissure, and not a scar or an accessory fissure.
_CONVINCING_SHARE, _MUCH_MORE = 0.3, 1.5
# Thicker slices hide a sheet that lies along them, and look like sheets themselves.
_HORIZONTAL_SHOWS_UP_TO_MM = 4.0
_PLEURA_MM, _CLEAR_OF_OBLIQUE_MM = 3.0, 6.0
_FEWEST_POINTS, _MOST_POINTS = 40, 320
# A fissure's departure from the expected course: a broad tilt, and a little local waviness.
_DEPARTURES = ((0.92, 55.0), (0.08, 18.0))


@dataclass(frozen=True, eq=False)
class Fissure:
    """`field` is positive below it."""

    field: Array
    seen_share: float


class SagittalLung:
    """A lung's box as sagittal planes, `STEP_MM` thick, of pixels no finer than 1 mm."""

    def __init__(self, hu: Array, lung: Array, extent_mm: Array) -> None:
        self.extent_mm, self.slice_mm = extent_mm, extent_mm[0] / len(hu)
        length, depth = np.minimum(hu.shape[:2], np.ceil(extent_mm[:2])).astype(int)
        width = max(1, round(extent_mm[2] / STEP_MM))
        planes = resized(hu, (length, depth, width))
        self.planes = planes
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


def fit_fissure(field: Array, region: Array, image: SagittalLung, above: Fissure | None) -> Fissure:
    """`region` is where the field counts. The horizontal fissure lies `above` the oblique one.

    A sheet is sought near the boundary. Unless that one is convincing, the best sheet of the whole
    lung is a second hypothesis, and wins if much more of it shows.
    """
    crossings = (_zero_crossings(field, region) + 0.5) * (image.extent_mm / field.shape)
    if len(crossings) < _FEWEST_POINTS or (above and image.slice_mm > _HORIZONTAL_SHOWS_UP_TO_MM):
        return Fissure(field, 0.0)
    frame = _Frame(crossings, image.extent_mm, whole_lung=False)
    shift, seen_share = _search(frame, image, above, _NEAR_MM)
    if seen_share < _CONVINCING_SHARE:
        wide_frame = _Frame(crossings, image.extent_mm, whole_lung=True)
        far_shift, far_share = _search(wide_frame, image, above, _FAR_MM)
        if far_share > max(_CONVINCING_SHARE, _MUCH_MORE * seen_share):
            frame, shift, seen_share = wide_frame, far_shift, far_share
    return Fissure(frame.moved(field, shift) if seen_share else field, seen_share)


def _search(
    frame: _Frame, image: SagittalLung, above: Fissure | None, reach_mm: int
) -> tuple[Array, float]:
    """The shift from the frame's course, and the share of the shifted course that is a sheet."""
    shift = np.zeros(frame.shape)
    sheet, seen = find_sheet(*frame.flattened(image, above, shift, reach_mm))
    if not seen.any():
        return shift, 0.0
    shift = _smooth_shift(frame.places, sheet, seen, reach_mm)
    # Flattened along this better course, fainter parts of the sheet add up too.
    hu, inside = frame.flattened(image, above, shift, _CLOSER_MM)
    closer, seen_closer = find_sheet(hu, inside)
    seen &= np.abs(sheet - shift) < _CLOSER_MM
    sheet, seen = np.where(seen_closer, shift + closer, sheet), seen | seen_closer
    expected = inside[::CELL, ::CELL, _CLOSER_MM]
    if not (seen & expected).any():
        return shift, 0.0
    shift = _smooth_shift(frame.places, sheet, seen, reach_mm)
    return shift, float((seen & expected).sum() / expected.sum())


class _Frame:
    """A boundary as heights over a plane, at cells across the lung and along the boundary."""

    def __init__(self, points: Array, extent_mm: Array, *, whole_lung: bool) -> None:
        self.extent_mm, self.origin = extent_mm, points[:, :2].mean(axis=0)
        self.along, normal = np.linalg.svd(points[:, :2] - self.origin, full_matrices=False)[2]
        self.normal = normal if normal[0] > 0 else -normal
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * extent_mm[:2] - self.origin
        reached = (points[:, :2] - self.origin) @ self.along
        margin_mm = np.inf if whole_lung else 2 * SHAPE_ERROR_MM
        self.alongs = np.arange(
            max(reached.min() - margin_mm, (corners @ self.along).min()),
            min(reached.max() + margin_mm, (corners @ self.along).max()),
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
        heights = _remapped(self.heights + shift, *cells)
        depths = heights[..., None] + np.arange(-reach, reach + 1, dtype="f4")
        heads, backs = (
            (origin + self.alongs[:, None] * along).astype("f4") + depths * np.float32(normal)
            for origin, along, normal in zip(self.origin, self.along, self.normal, strict=True)
        )
        inside = image.sample(image.core, heads, backs) > 0
        if above:
            planes = np.ascontiguousarray(above.field.transpose(2, 0, 1))
            inside &= image.sample(planes, heads - _CLEAR_OF_OBLIQUE_MM, backs) < 0
        return image.sample(image.hu, heads, backs), inside

    def moved(self, field: Array, shift: Array) -> Array:
        cell_mm = self.extent_mm / field.shape
        heads, backs, sides = (
            (np.arange(size) + 0.5) * mm for size, mm in zip(field.shape, cell_mm, strict=True)
        )
        along = np.add.outer(heads * self.along[0], backs * self.along[1]).ravel()
        cells = np.meshgrid(
            along - self.along @ self.origin - self.alongs[0], sides - self.acrosses[0]
        )
        shifts = _remapped(shift, *(part / (CELL * STEP_MM) for part in cells[::-1]))
        steps = np.multiply.outer(self.normal / cell_mm[:2], shifts.reshape(-1, *field.shape[:2]))
        rows, columns = np.indices(field.shape[:2])[:, None] - steps
        return np.stack(list(map(_remapped, field.transpose(2, 0, 1), rows, columns)), axis=-1)


def _remapped(image: Array, rows: Array, columns: Array) -> Array:
    values, *places = (np.ascontiguousarray(part, np.float32) for part in (image, columns, rows))
    return cv2.remap(values, places[0], places[1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _zero_crossings(field: Array, region: Array) -> Array:
    found = []
    for axis, step in enumerate(np.eye(3)[:2]):
        low, high = ((np.s_[:],) * axis + (part,) for part in (np.s_[:-1], np.s_[1:]))
        crossed = ((field[low] > 0) != (field[high] > 0)) & (region[low] | region[high])
        share = field[low][crossed] / (field[low][crossed] - field[high][crossed])
        found.append(np.argwhere(crossed) + share[:, None] * step)
    points = np.concatenate(found)
    return points[np.random.RandomState(0).permutation(len(points))]


def _smooth_shift(places: Array, sheet: Array, seen: Array, reach_mm: int) -> Array:
    """Through the sheet, less what stands out from it. Far from it, the course stays."""
    chosen = np.random.RandomState(0).permutation(np.count_nonzero(seen))[:_MOST_POINTS]
    known, values = places[seen][chosen], sheet[seen][chosen]
    # A fissure that is found far away has moved as a whole.
    is_far = reach_mm > _NEAR_MM
    offset, spread = (np.median(values), SHAPE_ERROR_MM) if is_far else (0.0, _NEAR_ERROR_MM)
    values = values - offset
    first = regressed_mean(known, values, 3.0, spread, known)
    noise = 1 + (values - first) ** 2 / 2
    return offset + regressed_mean(known, values, noise, spread, places)


def regressed_mean(
    known: Array, values: Array, noise: Array | float, spread: float, wanted: Array
) -> Array:
    """The mean of a Gaussian process at `wanted`."""

    def covariance(first: Array, second: Array) -> Array:
        # Single precision is enough for this, and its exponential is several times as quick.
        pairs = zip(first.T.astype(np.float32), second.T.astype(np.float32), strict=True)
        squared = sum((a[:, None] - b) ** 2 for a, b in pairs)
        parts = [share * np.exp(squared * (-0.5 / mm**2)) for share, mm in _DEPARTURES]
        return spread**2 * np.add(*parts, dtype=float)

    among = covariance(known, known) + np.eye(len(known)) * noise**2
    mean = np.linalg.solve(among, values) @ covariance(known, wanted.reshape(-1, 2))
    return mean.reshape(wanted.shape[:-1])
