"""Filling one plane's contours, whose points are (row, column), with their holes left open.

OpenCV's fill takes every pixel that an outline touches, which inflates small structures.
"""

import numpy as np

from pneumoct.volume.geometry import Array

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
    shapes = [_Polygon(np.rint(points) if on_centres else points, shape) for points in polygons]
    if xor:
        for polygon in shapes:
            plane[polygon.box] ^= polygon.inside
    else:
        for polygon, holes in _with_holes(shapes, on_centres=on_centres).items():
            solid = polygon.inside.copy()
            for hole in holes:
                in_polygon, in_hole = polygon.shared_box(hole)
                solid[in_polygon] &= ~hole.inside[in_hole]
            plane[polygon.box] |= solid
    for polygon in shapes if on_centres else ():
        centres = polygon.centres_on_outline()
        plane[tuple(centres[((centres >= 0) & (centres < shape)).all(axis=1)].T)] = True
    return plane


class _Polygon:
    """`inside` has the pixels of `box`, which is the part of the plane that the polygon spans."""

    def __init__(self, points: Array, shape: tuple[int, ...]) -> None:
        self.starts, self.ends = points, np.roll(points, -1, axis=0)
        self.low, self.high = (
            np.ceil(corner - _NUDGE).clip(0, shape).astype(int)
            for corner in (points.min(axis=0), points.max(axis=0))
        )
        self.box = tuple(map(slice, self.low, self.high))
        self.inside = self._enclosed()
        self.area = abs(np.sum(self.starts * self.ends[:, ::-1] * (1, -1))) / 2

    def _enclosed(self) -> Array:
        """Along each row, every edge that is crossed leads in or out."""
        rows, columns = self.high - self.low
        starts, ends = (points - self.low - _NUDGE for points in (self.starts, self.ends))
        first, stop = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, rows).astype(int)
        edges, steps = _counted(stop - first)
        row, start, end = first[edges] + steps, starts[edges], ends[edges]
        share = (row - start[:, 0]) / (end[:, 0] - start[:, 0])
        column = np.ceil(start[:, 1] + share * (end[:, 1] - start[:, 1])).clip(0, columns)
        crossings = np.zeros((rows, columns + 1), np.uint8)
        np.bitwise_xor.at(crossings, (row, column.astype(int)), 1)
        return np.bitwise_xor.accumulate(crossings, axis=1)[:, :columns].view(bool)

    def centres_on_outline(self) -> Array:
        """For a polygon whose points are whole numbers."""
        spans = (self.ends - self.starts).astype(int)
        counts = np.gcd(*spans.T).clip(1)
        edges, steps = _counted(counts)
        return self.starts[edges].astype(int) + (spans // counts[:, None])[edges] * steps[:, None]

    def shared_box(self, other: "_Polygon") -> list[tuple[slice, ...]]:
        """Where the two boxes overlap, as a part of each."""
        low = np.maximum(self.low, other.low)
        high = np.maximum(np.minimum(self.high, other.high), low)
        return [tuple(map(slice, low - one.low, high - one.low)) for one in (self, other)]

    def holds(self, other: "_Polygon") -> bool:
        in_self, in_other = self.shared_box(other)
        shared = np.count_nonzero(self.inside[in_self] & other.inside[in_other])
        return bool(shared and shared >= (1 - _JUTTING_SHARE) * np.count_nonzero(other.inside))


def _with_holes(polygons: list[_Polygon], *, on_centres: bool) -> dict[_Polygon, list[_Polygon]]:
    """Each solid polygon with its holes. A polygon within a hole is solid again."""
    polygons = sorted(polygons, key=lambda polygon: -polygon.area)
    lows, highs = (np.array([getattr(p, end) for p in polygons]) for end in ("low", "high"))
    depths: dict[_Polygon, int] = {}
    solids: dict[_Polygon, list[_Polygon]] = {}
    for index, polygon in enumerate(polygons):
        near = ((lows[:index] < polygon.high) & (highs[:index] > polygon.low)).all(axis=1)
        larger = (polygons[other] for other in np.flatnonzero(near))
        around = [other for other in larger if other in depths and other.holds(polygon)]
        # A traced wall of one pixel has no thickness: both its outlines run through its centres.
        length = np.linalg.norm(polygon.ends - polygon.starts, axis=1).sum()
        least_wall_area = 0 if on_centres else _THINNEST_WALL_PIXELS * length
        if any(other.area - polygon.area <= least_wall_area for other in around):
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
