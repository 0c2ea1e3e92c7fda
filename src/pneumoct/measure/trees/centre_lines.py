"""The centre lines of a tree of tubes, as a graph that is rooted in the trachea.

The method is TEASAR (Sato et al. 2000). The cheapest paths from the root keep to the middle of the
lumen. The path to the farthest voxel is a centre line, and explains the voxels around it; then the
path to the farthest that is not yet explained, and so on. Unlike thinning, it makes no loops.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain, product

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from pneumoct.measure.trees.grid import voxels_of
from pneumoct.volume.geometry import Array, Geometry, bounds_of, thinning

# Finer voxels are pooled to about this size, which bounds the time.
_FINEST_MM = 0.8
# A point explains the voxels within this many of its radii, and one voxel more.
_REACH_RADII = 1.3
# In a flattened tube, a line may run beside its parent. It then forks only this many radii before
# it leaves.
_FORK_RADII = 2.5
# A branch is at least this much longer than what its parent explains. Less is a bump of the wall.
_SHORTEST_TWIG_MM = 2.5
# The trachea's upper end lies no farther to the side of its wide part.
_TRACHEA_BEND_MM = 25.0
_SMOOTHING_POINTS = 2.0
_MOVES = np.array(list(product((-1, 0, 1), repeat=3)))
_FORWARD_MOVES, _FACE_MOVES = _MOVES[14:], _MOVES[np.abs(_MOVES).sum(axis=1) == 1]


@dataclass(frozen=True, eq=False)
class CentreLines:
    """Points about a voxel apart, each after its parent. Point 0 is the top of the trachea.

    `places_mm` are in the patient (LPS). `parents` is -1 at the root of each separate piece, and
    `radii_mm` is the distance to the wall.
    """

    places_mm: Array
    parents: Array
    radii_mm: Array

    @classmethod
    def of(cls, mask: Array, geometry: Geometry) -> CentreLines:
        """`geometry` is in the canonical orientation."""
        if not (box := bounds_of(mask)):
            return cls(np.empty((0, 3)), np.empty(0, int), np.empty(0))
        return _Lumen(mask[box], geometry.cropped(box)).centre_lines()

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def steps_mm(self) -> Array:
        """From each point to its parent."""
        steps = np.linalg.norm(self.places_mm - self.places_mm[self.parents], axis=1)
        return np.where(self.parents < 0, 0, steps)

    @cached_property
    def distances_mm(self) -> Array:
        """From each point's root, along the lines."""
        return _sums_from_root(self.parents, self.steps_mm)

    @cached_property
    def branches(self) -> Array:
        """Each point's branch, named by its first point. Two forks less than a radius apart are
        one fork into three."""
        starts = (self.parents < 0) | (self._child_counts[self.parents] > 1)
        branches = self._started_at(starts)
        lengths_mm = np.bincount(branches, self.steps_mm, len(self))
        forks = np.flatnonzero(self._child_counts > 1)
        links = branches[forks[lengths_mm[branches[forks]] < self.radii_mm[forks]]]
        starts[links[self.parents[links] >= 0]] = False
        return self._started_at(starts)

    @cached_property
    def generations(self) -> Array:
        """Of each point: 0 in the trachea, and one more after each fork."""
        starts = (self.branches == np.arange(len(self))) & (self.parents >= 0)
        return _sums_from_root(self.parents, starts.astype(int))

    @cached_property
    def joins_trachea(self) -> Array:
        return self._started_at(self.parents < 0) == 0

    def beyond(self, values: Array) -> Array:
        """For each point, the sum of the points' values over it and all that it leads to."""
        sums = np.asarray(values, float).tolist()
        for point, parent in reversed(list(enumerate(self.parents.tolist()))):
            if parent >= 0:
                sums[parent] += sums[point]
        return np.array(sums)

    def path_to(self, point: int) -> Array:
        """The points from the root to this one."""
        path = [point]
        while (parent := self.parents[path[-1]]) >= 0:
            path.append(parent)
        return np.array(path[::-1])

    def voxels_on(self, geometry: Geometry) -> Array:
        """The indices of the voxels through which the lines run, without a gap."""
        ends = geometry.to_index(self.places_mm)
        starts = np.where(self.parents[:, None] < 0, ends, ends[self.parents])
        between = np.linspace(starts, ends, int(np.abs(ends - starts).max()) + 2).reshape(-1, 3)
        return np.unique(np.rint(between).astype(int).clip(0, np.array(geometry.shape) - 1), axis=0)

    def nearest(self, places_mm: Array) -> Array:
        """The point in whose piece of tube each place lies: of the nearest, the one it is deepest
        in, so that a twig does not claim the wall of a wide bronchus."""
        distances, points = KDTree(self.places_mm).query(
            places_mm, [*range(1, min(len(self), 8) + 1)]
        )
        deepest = (distances - self.radii_mm[points]).argmin(axis=1)
        return points[np.arange(len(points)), deepest]

    @cached_property
    def _child_counts(self) -> Array:
        return np.bincount(self.parents[self.parents >= 0], minlength=len(self))

    def _started_at(self, starts: Array) -> Array:
        """For each point, the last of `starts` on the way to it."""
        first = np.where(starts, np.arange(len(self)), self.parents)
        while not np.array_equal(earlier := first[first], first):
            first = earlier
        return first


def _sums_from_root(parents: Array, values: Array) -> Array:
    sums, above = values.copy(), parents.copy()
    while (open_ := above >= 0).any():
        sums[open_] += sums[above[open_]]
        above[open_] = above[above[open_]]
    return sums


class _Lumen:
    """A mask as a graph of its voxels."""

    def __init__(self, mask: Array, geometry: Geometry) -> None:
        strides = thinning(_FINEST_MM, geometry.spacing_mm)[1]
        # With an empty cell on every side, so that no neighbour lies beyond an edge.
        self._shape = -(-np.array(mask.shape) // strides) + 2
        self._keys = np.unique(self._offsets(voxels_of(mask) // strides + 1))
        self._steps_mm = geometry.steps_mm * strides[:, None]
        self._origin_mm = geometry.to_patient(-(strides + 1) / 2)
        self._places_mm = self._placed(self._keys)
        outside = np.setdiff1d(self._keys[:, None] + self._offsets(_FACE_MOVES), self._keys)
        self._depths_mm = KDTree(self._placed(outside)).query(self._places_mm)[0]

    def _offsets(self, moves: Array) -> Array:
        return moves @ (self._shape[1] * self._shape[2], self._shape[2], 1)

    def _placed(self, keys: Array) -> Array:
        return (
            np.column_stack(np.unravel_index(keys, self._shape)) @ self._steps_mm + self._origin_mm
        )

    def _graph(self) -> sparse.csr_array:
        keys, edges = self._keys, []
        for move, offset in zip(_FORWARD_MOVES, self._offsets(_FORWARD_MOVES), strict=True):
            there = np.searchsorted(keys, keys + offset).clip(max=len(keys) - 1)
            here = np.flatnonzero(keys[there] == keys + offset)
            narrowness = self._depths_mm[here] ** -2 + self._depths_mm[there[here]] ** -2
            edges.append((np.linalg.norm(move @ self._steps_mm) * narrowness, here, there[here]))
        costs, *ends = map(np.concatenate, zip(*edges, strict=True))
        return sparse.csr_array((costs, [end.astype(np.int32) for end in ends]), (len(keys),) * 2)

    def _roots(self, graph: sparse.csr_array) -> Array:
        """The top of the trachea and, of each other piece, the voxel nearest to the main one."""
        pieces = csgraph.connected_components(graph, directed=False)[1]
        in_main = pieces == np.bincount(pieces).argmax()
        main, places, depths = (
            np.flatnonzero(in_main),
            self._places_mm[in_main],
            self._depths_mm[in_main],
        )
        wide = places[depths >= depths.max() / 2]
        aside_mm = np.linalg.norm((places - wide[wide[:, 2].argmax()])[:, :2], axis=1)
        heights = np.where(
            aside_mm < _TRACHEA_BEND_MM, self._keys[main] // self._shape[1:].prod(), -1
        )
        top = heights == heights.max()
        root = main[top][np.linalg.norm(places[top] - places[top].mean(axis=0), axis=1).argmin()]
        if not len(rest := np.flatnonzero(~in_main)):
            return np.array([root])
        rest = rest[KDTree(places).query(self._places_mm[rest])[0].argsort()]
        return np.append(root, rest[np.unique(pieces[rest], return_index=True)[1]])

    def centre_lines(self) -> CentreLines:
        graph = self._graph()
        roots = self._roots(graph)
        before = csgraph.dijkstra(graph, False, roots, return_predecessors=True, min_only=True)[1]
        before = before.clip(-1)
        steps_mm = np.linalg.norm(self._places_mm - self._places_mm[before], axis=1) * (before >= 0)
        paths = self._paths(roots[0], before, steps_mm)
        voxels = np.concatenate([path[1:] for path in paths])
        points = np.full(len(before) + 1, -1)
        points[voxels] = np.arange(len(voxels))
        parents = points[np.concatenate([path[:-1] for path in paths])]
        places_mm = self._places_mm[voxels]
        for path in paths:
            line = points[path[path >= 0]]
            places_mm[line] = _smoothed(places_mm[line])
        # The wall lies half-way between the last voxel inside and the first outside.
        half_voxel_mm = np.linalg.norm(self._steps_mm, axis=1).min() / 2
        return CentreLines(places_mm, parents, self._depths_mm[voxels] - half_voxel_mm)

    def _paths(self, root: int, before: Array, steps_mm: Array) -> list[Array]:
        """The voxels of each line, outwards. The first is on an earlier line, or -1 for none."""
        search, towards_root = KDTree(self._places_mm), before.tolist()
        reach_mm = _REACH_RADII * self._depths_mm + np.linalg.norm(self._steps_mm, axis=1).max()
        on_line, explained, tried = np.zeros((3, len(before)), bool)
        paths, on_line[root] = [np.array([-1, root])], True

        def around(voxels: Array) -> Array:
            balls = search.query_ball_point(self._places_mm[voxels], reach_mm[voxels])
            return np.fromiter(chain.from_iterable(balls), int)

        for end in np.argsort(-_sums_from_root(before, steps_mm), kind="stable").tolist():
            if tried[end] or on_line[end]:
                continue
            inwards = [end]
            while (fork := towards_root[inwards[-1]]) >= 0 and not on_line[fork]:
                inwards.append(fork)
            path = np.array(inwards[::-1])
            fresh = path[~explained[path]]
            width_mm = self._depths_mm[around(np.array([fork]))].max() if fork >= 0 else 0
            if steps_mm[fresh].sum() < max(_SHORTEST_TWIG_MM, width_mm):
                tried[around(fresh)] = True
                continue
            along_mm = steps_mm[path].cumsum()
            beside = along_mm < along_mm[explained[path].argmin()] - _FORK_RADII * width_mm
            if fork >= 0 and beside.any():
                near = around(path[beside][-1:])
                if len(near := near[on_line[near]]):
                    path = path[~beside]
                    apart_mm = self._places_mm[near] - self._places_mm[path[0]]
                    fork = near[np.linalg.norm(apart_mm, axis=1).argmin()]
            paths.append(np.append(fork, path))
            lumen = around(path)
            on_line[path] = explained[lumen] = tried[lumen] = True
        return paths


def _smoothed(line: Array) -> Array:
    """Without the staircase of the voxels, which would add to its length. The ends stay."""
    margin = len(line) - 1
    mirrored = np.pad(line, ((margin, margin), (0, 0)), "reflect", reflect_type="odd")
    smooth = ndimage.gaussian_filter1d(mirrored, _SMOOTHING_POINTS, axis=0, mode="nearest")
    return smooth[margin : margin + len(line)]
