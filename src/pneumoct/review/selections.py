"""Which voxels a tool reaches: those under a brush's stroke, or those of a connected piece."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pneumoct.volume.geometry import Array, Box


@dataclass(frozen=True, eq=False)
class Selection:
    """`inside` marks voxels of a box."""

    box: Box
    inside: Array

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
