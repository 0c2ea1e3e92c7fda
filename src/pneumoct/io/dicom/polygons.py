"""Filling one plane's contours, whose points are (row, column), with their holes left open.

OpenCV's fill takes every pixel that an outline touches, which inflates small structures.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pneumoct.volume.geometry import Array, Box

# Pixel centres are tested this far to one side, so that none lies exactly on a contour.
_NUDGE = 1e-3
_ON_CENTRE_PIXELS = 0.05
# A contour lies within another even if this share of it juts out, as smoothing can make it.
_JUTTING_SHARE = 0.02
# Two contours that are nearer than this all round are one, stored twice.
_THINNEST_WALL_PIXELS = 0.1


def lie_on_centres(points: Array) -> bool:
    """Whether outlines were traced through a mask's outermost pixels, as OpenCV traces them."""
    return bool(np.abs(points - np.rint(points)).max() < _ON_CENTRE_PIXELS)


def filled(polygons: list[Array], shape: tuple[int, ...], *, xor: bool, on_centres: bool) -> Array:
    """The pixels whose centres lie inside, and with `on_centres` those on the outlines too.

    With `xor`, each polygon inverts what it covers. Otherwise polygons add up, and only one that
    lies within another is a hole (DICOM PS3.3, C.8.8.6).
    """
    plane = np.zeros(shape, bool)
    sizes = np.array([len(points) for points in polygons])
    firsts, starts = np.cumsum(sizes) - sizes, np.concatenate(polygons)
    starts = np.rint(starts) if on_centres else starts
    ends = np.roll(starts, -1, axis=0)
    ends[firsts + sizes - 1] = starts[firsts]
    shapes = _polygons(starts, ends, firsts, shape)
    if xor:
        for polygon in shapes:
            plane[polygon.box] ^= polygon.inside
    else:
        solid = np.zeros(shape, bool)
        # A traced wall of one pixel has no thickness: both its outlines run through its centres.
        for polygon, holes in _with_holes(
            shapes, 0 if on_centres else _THINNEST_WALL_PIXELS
        ).items():
            solid[polygon.box] = polygon.inside
            for hole in holes:
                solid[hole.box] &= ~hole.inside
            plane[polygon.box] |= solid[polygon.box]
    if on_centres:
        spans = (ends - starts).astype(int)
        counts = np.gcd(*spans.T).clip(1)
        edges, steps = _counted(counts)
        centres = starts[edges].astype(int) + (spans // counts[:, None])[edges] * steps[:, None]
        plane[tuple(centres[((centres >= 0) & (centres < shape)).all(axis=1)].T)] = True
    return plane


@dataclass(frozen=True, eq=False)
class _Polygon:
    """`inside` has the pixels of `box`, which is the part of the plane that the polygon spans."""

    box: Box
    inside: Array
    area: float
    perimeter: float

    def holds(self, other: "_Polygon") -> bool:
        sides = zip(self.box, other.box, strict=True)
        shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in sides]
        if any(start >= stop for start, stop in shared):
            return False
        count = np.count_nonzero(self._within(shared) & other._within(shared))
        return bool(count and count >= (1 - _JUTTING_SHARE) * np.count_nonzero(other.inside))

    def _within(self, ends: list[tuple[int, int]]) -> Array:
        sides = zip(ends, self.box, strict=True)
        return self.inside[tuple(slice(a - side.start, b - side.start) for (a, b), side in sides)]


def _polygons(starts: Array, ends: Array, firsts: Array, shape: tuple[int, ...]) -> list[_Polygon]:
    """From the edges of all, of which each polygon's begin at its index in `firsts`."""
    areas = np.abs(np.add.reduceat(starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0], firsts))
    perimeters = np.add.reduceat(np.linalg.norm(ends - starts, axis=1), firsts)
    starts, ends = starts - _NUDGE, ends - _NUDGE
    lows, highs = (
        np.ceil(extreme.reduceat(starts, firsts)).clip(0, shape).astype(int)
        for extreme in (np.minimum, np.maximum)
    )
    # Along each row, every edge that is crossed leads in or out.
    top, bottom = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    edges, steps = _counted(bottom - top)
    rows, start, end = top[edges] + steps, starts[edges], ends[edges]
    share = (rows - start[:, 0]) / (end[:, 0] - start[:, 0])
    columns = np.ceil(start[:, 1] + share * (end[:, 1] - start[:, 1])).clip(0, shape[1]).astype(int)
    bounds, polygons = pairwise([*np.searchsorted(edges, firsts), len(edges)]), []
    for low, high, area, perimeter, (a, b) in zip(
        lows, highs, areas, perimeters, bounds, strict=True
    ):
        crossings = np.zeros(high - low + (0, 1), np.uint8)
        np.bitwise_xor.at(crossings, (rows[a:b] - low[0], columns[a:b] - low[1]), 1)
        inside = np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].view(bool)
        box = tuple(map(slice, low.tolist(), high.tolist()))
        polygons.append(_Polygon(box, inside, area / 2, perimeter))
    return polygons


def _with_holes(polygons: list[_Polygon], thinnest_wall: float) -> dict[_Polygon, list[_Polygon]]:
    """Each solid polygon with its holes. A polygon within a hole is solid again."""
    polygons = sorted(polygons, key=lambda polygon: -polygon.area)
    boxes = np.array([[(side.start, side.stop) for side in polygon.box] for polygon in polygons])
    depths: dict[_Polygon, int] = {}
    solids: dict[_Polygon, list[_Polygon]] = {}
    for index, polygon in enumerate(polygons):
        low, high = boxes[index].T
        near = ((boxes[:index, :, 0] < high) & (boxes[:index, :, 1] > low)).all(axis=1)
        larger = (polygons[other] for other in np.flatnonzero(near))
        around = [other for other in larger if other in depths and other.holds(polygon)]
        if any(other.area - polygon.area <= thinnest_wall * polygon.perimeter for other in around):
            continue
        depths[polygon] = depth = max((depths[other] + 1 for other in around), default=0)
        if depth % 2 == 0:
            solids[polygon] = []
        for other in around if depth % 2 else ():
            solids.get(other, []).append(polygon)
    return solids


def _counted(counts: Array) -> tuple[Array, Array]:
    """Each index as often as its count says, and beside it the numbers from 0 up to that count."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
