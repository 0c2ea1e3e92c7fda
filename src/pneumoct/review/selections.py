"""Which voxels a stroke, an outline, a fill or a click on a piece takes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pneumoct.volume.geometry import Array, Box, bounding_box

_SAME_FINDING_MM = 20.0


@dataclass(frozen=True, eq=False)
class Selection:
    """`inside` marks voxels of a box."""

    box: Box
    inside: Array

    @classmethod
    def of_slices(cls, axis: int, planes: dict[int, Array]) -> "Selection":
        rows, columns = bounding_box(np.any(list(planes.values()), axis=0))
        along = slice(min(planes), max(planes) + 1)
        blank = np.zeros_like(planes[along.start])
        inside = [planes.get(n, blank)[rows, columns] for n in range(along.start, along.stop)]
        box = [rows, columns]
        box.insert(axis, along)
        return cls(tuple(box), np.stack(inside, axis))

    def on_slice(self, axis: int, index: int, plane_shape: Array) -> Array:
        plane, box = np.zeros(plane_shape, bool), list(self.box)
        if (along := box.pop(axis)).start <= index < along.stop:
            plane[tuple(box)] = self.inside.take(index - along.start, axis)
        return plane

    def flat_indices(self, shape: tuple[int, ...]) -> Array:
        slices, rows, columns = (np.arange(side.start, side.stop) for side in self.box)
        in_slice = rows[:, None] * shape[2] + columns
        parts = (
            in_slice[inside] + index * shape[1] * shape[2]
            for index, inside in zip(slices, self.inside, strict=True)
        )
        return np.concatenate([np.empty(0, int), *parts])


def under_stroke(
    shape: tuple[int, ...],
    spacing_mm: Sequence[float],
    axis: int,
    points: Array,
    radius_mm: float,
    *,
    flat: bool,
) -> Selection:
    """What a ball sweeps along points on one slice of `axis`, or a disc if it is `flat`."""
    spacing, in_plane = np.array(spacing_mm), [n for n in range(3) if n != axis]
    reach = radius_mm / spacing
    reach[axis] *= not flat
    box = box_around(points, reach, shape)
    squared_mm = np.full([box[n].stop - box[n].start for n in in_plane], np.inf)
    corner = np.array([box[n].start for n in in_plane])
    path = points[:, in_plane] - corner
    for start, end in pairwise([path[0], *path]):
        near = box_around(np.array([start, end]), reach[in_plane], squared_mm.shape)
        offsets = (np.moveaxis(np.mgrid[near], 0, -1) - start) * spacing[in_plane]
        step = (end - start) * spacing[in_plane]
        along = np.clip(offsets @ step / max(step @ step, 1e-9), 0, 1)
        to_segment = ((offsets - along[..., None] * step) ** 2).sum(axis=-1)
        np.minimum(squared_mm[near], to_segment, out=squared_mm[near])
    # However small the brush, it takes the voxel that it points at.
    pointed = np.rint(path).astype(int)
    squared_mm[tuple(pointed[((pointed >= 0) & (pointed < squared_mm.shape)).all(axis=1)].T)] = 0
    depths_mm = (np.arange(box[axis].start, box[axis].stop) - round(points[0, axis])) * spacing[
        axis
    ]
    left = np.where(flat & (depths_mm != 0), -1, radius_mm**2 - depths_mm**2)
    return Selection(box, np.moveaxis(squared_mm <= left[:, None, None], 0, axis))


def within_outline(shape: tuple[int, ...], axis: int, points: Array) -> Selection:
    """The voxels whose centres a closed line on one slice of `axis` goes around."""
    in_plane = [n for n in range(3) if n != axis]
    box = box_around(points, np.zeros(3), shape)
    rows, columns = (np.arange(box[n].start, box[n].stop) for n in in_plane)
    # How often the line winds around each voxel, so that going past its start leaves no hole.
    turns = np.zeros((len(rows), len(columns) + 1), int)
    for (y0, x0), (y1, x1) in pairwise([*points[:, in_plane], points[0, in_plane]]):
        if len(crossed := np.flatnonzero((y0 <= rows) != (y1 <= rows))):
            across = x0 + (rows[crossed] - y0) * (x1 - x0) / (y1 - y0)
            turns[crossed, np.searchsorted(columns, across)] += 1 if y1 > y0 else -1
    on_slice = np.arange(box[axis].start, box[axis].stop) == round(points[0, axis])
    inside = (turns.cumsum(axis=1)[:, :-1] != 0) & on_slice[:, None, None]
    return Selection(box, np.moveaxis(inside, 0, axis))


def between_slices(drawn: dict[int, Array], spacing_mm: Sequence[float]) -> dict[int, Array]:
    """Shapes for the slices between those that are `drawn`, by index. `spacing_mm` is in plane.

    Shapes that lie far apart, as in the two lungs, are of different findings and are not joined.
    """
    anywhere = np.any(list(drawn.values()), axis=0)
    near = ndimage.distance_transform_edt(~anywhere, spacing_mm) <= _SAME_FINDING_MM / 2
    findings = ndimage.label(near)[0]
    filled: dict[int, Array] = defaultdict(lambda: np.zeros_like(anywhere))
    for number, box in enumerate(ndimage.find_objects(findings), 1):
        shapes = {i: drawn[i][box] & (findings[box] == number) for i in sorted(drawn)}
        for first, last in pairwise(index for index in shapes if shapes[index].any()):
            shares = np.linspace(0, 1, last - first + 1)[1:-1]
            blends = _blends(shapes[first], shapes[last], shares, spacing_mm)
            for index, blend in enumerate(blends, first + 1):
                filled[index][box] |= blend
    return dict(filled)


def _blends(
    first: Array, last: Array, shares: Array, spacing_mm: Sequence[float]
) -> Iterator[Array]:
    """Shape-based interpolation (Raya and Udupa, 1990), with the centre and the size moving evenly.

    Without those two, a thin crescent that shifts by its own width would vanish halfway.
    """
    depths_mm = [
        ndimage.distance_transform_edt(np.pad(shape, 1), spacing_mm)[1:-1, 1:-1]
        - ndimage.distance_transform_edt(~shape, spacing_mm)
        for shape in (first, last)
    ]
    way = np.subtract(ndimage.center_of_mass(last), ndimage.center_of_mass(first))
    for share in shares:
        depth_mm = sum(
            weight * ndimage.shift(of_end, way * moved, order=1, mode="nearest")
            for of_end, weight, moved in zip(
                depths_mm, (1 - share, share), (share, share - 1), strict=True
            )
        )
        area = round(((1 - share) * first.sum() ** 0.5 + share * last.sum() ** 0.5) ** 2)
        yield depth_mm >= np.partition(depth_mm, -area, axis=None)[-area]


def connected_piece(codes: Array, voxel: tuple[int, ...], members: Array) -> Array:
    """The flat indices of the voxels that are joined to `voxel`, by faces, edges or corners.

    `members` says of each code whether it belongs. The search joins runs of voxels along the rows,
    of which a chest has hundreds of times fewer than it has voxels.
    """
    _, rows, columns = codes.shape
    # With a blank after each row and a blank row after each slice, no run leaves its row.
    width, area = columns + 1, (columns + 1) * (rows + 1)
    padded, table, found = np.zeros((rows + 1, width), np.uint8), _table(members), []
    for index, plane in enumerate(codes):
        if cv2.countNonZero(member := cv2.LUT(plane, table)):
            padded[:rows, :columns] = member
            found.append(np.flatnonzero(np.diff(padded.ravel() > 0, prepend=False)) + index * area)
    starts, stops = np.concatenate(found).reshape(-1, 2).T

    touching = []
    for offset in (width, area - width, area, area + width):
        first = np.searchsorted(stops, starts + offset)
        counts = np.searchsorted(starts, stops + offset, "right") - first
        touching.append([np.repeat(np.arange(len(starts)), counts), _ranges(first, counts)])
    pairs = np.concatenate(touching, axis=1)
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(starts),) * 2)
    pieces = connected_components(graph, directed=False)[1]

    clicked = np.searchsorted(starts, np.dot(voxel, (area, width, 1)), "right") - 1
    starts, stops = (ends[pieces == pieces[clicked]] for ends in (starts, stops))
    places = (starts // area, starts % area // width, starts % width)
    return _ranges(np.ravel_multi_index(places, codes.shape), stops - starts)


def box_of_members(codes: Array, members: Array) -> Box:
    """The smallest box around the voxels whose codes belong, found without a copy of the volume."""
    table, corners = _table(members), []
    for index, plane in enumerate(codes):
        left, top, width, height = cv2.boundingRect(plane)
        marked = plane[top : top + height, left : left + width]
        x, y, width, height = cv2.boundingRect(cv2.LUT(marked, table)) if width else (0, 0, 0, 0)
        if width:
            first = np.array([index, top + y, left + x])
            corners += [first, first + np.array([0, height - 1, width - 1])]
    return box_around(np.array(corners), np.zeros(3), codes.shape)


def _table(members: Array) -> Array:
    """OpenCV wants an entry for every byte."""
    return np.pad(np.asarray(members, np.uint8), (0, 256 - len(members)))


def _ranges(starts: Array, counts: Array) -> Array:
    """`counts` numbers from each of `starts` on, one range after another."""
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def box_around(points: Array, reach: Array, shape: tuple[int, ...]) -> Box:
    starts = np.clip(np.floor(points.min(axis=0) - reach), 0, shape).astype(int)
    stops = np.clip(np.ceil(points.max(axis=0) + reach) + 1, 0, shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist()))
