"""The connected pieces of a mask, with their sizes and shapes.

A mask is held as its runs along the rows, so the work grows with its outline and not with the scan.
"""

from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np

from pneumoct.volume.components import joined
from pneumoct.volume.geometry import Array, Geometry

# The longest diameter is sought in a few directions in every section, and then finely in the
# sections that may hold it. Steps of 2 degrees miss 0.02% of it at most.
_ROUGH_DIRECTIONS, _FINE_DIRECTIONS = 6, 90
# A piece's outline passes beyond its outermost voxels' centres: on painted balls and ellipsoids,
# by this much of a pixel at both ends together.
_LONGEST_MARGIN_PIXELS, _PERPENDICULAR_MARGIN_PIXELS = 0.5, 0.65


class Pieces:
    """What is not 0 in some slices of labels, in pieces that are numbered from 0.

    `planes` gives those slices in order, each with its index.

    Voxels hang together by a side or a corner within a slice, and by a face between slices. A
    section is a connected part of one slice. A run ends where its label does.

    `starts`, `lengths`, `labels`, `sections` and `pieces` have an entry for each run.
    """

    def __init__(self, planes: Iterable[tuple[int, Array]], geometry: Geometry) -> None:
        self.geometry = geometry
        # With a blank row and column, so that no neighbour lies in the wrong row or slice.
        self._padded = tuple(size + 1 for size in geometry.shape)
        self._firsts, self.lengths, self.labels = _runs(planes, self._padded)
        self.starts = np.column_stack(np.unravel_index(self._firsts, self._padded))
        row, plane = self._padded[2], self._padded[1] * self._padded[2]
        # Of two runs that touch, one begins beside the other.
        within = self._links((-1, -row - 1, -row, row - 1, row))
        self.sections = joined(len(self._firsts), *within) - 1
        between = self.sections[self._links((-plane, plane))]
        self._piece_of_section = joined(int(self.sections.max(initial=-1)) + 1, *between) - 1
        self.pieces = self._piece_of_section[self.sections]
        self.count = int(self.pieces.max(initial=-1)) + 1

    def at(self, indices: Array) -> Array:
        """The piece at each of some voxels, one a row, or -1."""
        # Beyond any edge lies the blank border.
        inside = indices.clip(-1, self.geometry.shape)
        runs = self._run_at(np.ravel_multi_index(tuple(inside.T), self._padded, mode="wrap"))
        return np.append(self.pieces, -1)[runs]

    def total(self, of_runs: Array) -> Array:
        return np.bincount(self.pieces, of_runs, self.count)

    @cached_property
    def volumes_ml(self) -> Array:
        return self.total(self.lengths) * self.geometry.voxel_ml

    def voxels(self, runs: Array) -> tuple[Array, Array]:
        """The index of every voxel of some runs, and the run that holds it."""
        lengths = self.lengths[runs]
        of_voxel = np.repeat(runs, lengths)
        indices = self.starts[of_voxel]
        indices[:, 2] += np.arange(len(of_voxel)) - np.repeat(lengths.cumsum() - lengths, lengths)
        return indices, of_voxel

    def samples(self, pieces: Array, counts: Array) -> tuple[Array, Array]:
        """So many voxels of each piece, evenly spread, and the place in `pieces` of each's."""
        runs = np.argsort(self.pieces, kind="stable")
        stops, sizes = self.lengths[runs].cumsum(), self.total(self.lengths)
        of_sample = np.repeat(np.arange(len(pieces)), counts)
        steps = np.arange(len(of_sample)) - (counts.cumsum() - counts)[of_sample]
        # Steps of the golden ratio do not fall into line with the rows.
        shares, numbers = (steps * (5**0.5 - 1) / 2 + 0.5) % 1, pieces[of_sample]
        voxels = ((sizes.cumsum() - sizes)[numbers] + shares * sizes[numbers]).astype(int)
        at = np.searchsorted(stops, voxels, "right")
        indices = self.starts[runs[at]]
        indices[:, 2] += voxels - stops[at] + self.lengths[runs[at]]
        return indices, of_sample

    def means(self, values: Array) -> Array:
        """Of a volume on the same grid, within each piece."""
        sums = np.zeros(len(self.lengths))
        bounds = np.searchsorted(self.starts[:, 0], np.arange(len(values) + 1))
        firsts = self.starts[:, 1] * values.shape[2] + self.starts[:, 2]
        lengths_before = self.lengths.cumsum() - self.lengths
        for index in np.flatnonzero(np.diff(bounds)):
            runs = np.s_[bounds[index] : bounds[index + 1]]
            offsets = lengths_before[runs] - lengths_before[runs][0]
            pixels = np.repeat(firsts[runs] - offsets, self.lengths[runs])
            inside = values[index].ravel()[pixels + np.arange(len(pixels))]
            sums[runs] = np.add.reduceat(inside, offsets, dtype=float)
        return self.total(sums) / self.total(self.lengths)

    def ellipsoid_axes_mm(self) -> Array:
        """The three diameters, shortest first, of the ellipsoid with each piece's moments."""
        middles = self.starts.T.astype(float)
        middles[2] += (self.lengths - 1) / 2
        sizes = self.total(self.lengths)
        for axis in middles:
            axis -= (self.total(axis * self.lengths) / sizes)[self.pieces]
        moments = np.zeros((self.count, 3, 3))
        for a, b in zip(*np.triu_indices(3), strict=True):
            moments[:, a, b] = moments[:, b, a] = self.total(middles[a] * middles[b] * self.lengths)
        # A run is a rod, one voxel thick, and no point.
        moments[:, range(3), range(3)] += (
            np.column_stack([sizes, sizes, self.total(self.lengths**3)]) / 12
        )
        steps_mm = self.geometry.steps_mm
        variances = np.linalg.eigvalsh(steps_mm.T @ (moments / sizes[:, None, None]) @ steps_mm)
        return 2 * np.sqrt(5 * variances)

    def axial_diameters_mm(self, pieces: Array) -> tuple[Array, Array]:
        """The longest diameter of any section, and that section's longest one at right angles."""
        sections = np.flatnonzero(np.isin(self._piece_of_section, pieces))
        rough_mm = self._widths_mm(sections, _ROUGH_DIRECTIONS).max(axis=0)
        of_piece, best_mm = self._piece_of_section[sections], np.zeros(self.count)
        np.maximum.at(best_mm, of_piece, rough_mm)
        sections = sections[rough_mm >= best_mm[of_piece] * np.cos(np.pi / 2 / _ROUGH_DIRECTIONS)]
        widths_mm = self._widths_mm(sections, _FINE_DIRECTIONS)
        longest_mm = widths_mm.max(axis=0)
        best = self._best(sections, longest_mm.round(3), pieces)
        angles = widths_mm[:, best].argmax(axis=0) * np.pi / _FINE_DIRECTIONS
        longest_mm = longest_mm[best] + _LONGEST_MARGIN_PIXELS * self._pixel_mm(angles)
        across_mm = self._longest_chords_mm(sections[best], angles)
        across_mm += _PERPENDICULAR_MARGIN_PIXELS * self._pixel_mm(angles + np.pi / 2)
        return longest_mm, np.minimum(across_mm, longest_mm)

    def innermost_voxels(self, pieces: Array) -> Array:
        """For each piece, the voxel of its largest section that lies farthest from the edge."""
        areas = np.bincount(self.sections, self.lengths)
        runs, firsts = self._runs_of(self._best(np.arange(len(areas)), areas, pieces))
        voxels, _ = self.voxels(runs)
        firsts = np.append(0, self.lengths[runs].cumsum())[firsts]
        corners, ends = np.minimum.reduceat(voxels, firsts), np.maximum.reduceat(voxels, firsts)
        pixels_mm = self.geometry.spacing_mm[1:]
        repeats = [round(mm / min(pixels_mm)) for mm in pixels_mm]
        for corner, end, section in zip(corners, ends, np.split(voxels, firsts[1:]), strict=True):
            inside = np.zeros(end[1:] - corner[1:] + 3, np.uint8)
            inside[section[:, 1] - corner[1] + 1, section[:, 2] - corner[2] + 1] = 1
            square = inside.repeat(repeats[0], 0).repeat(repeats[1], 1)
            column, row = cv2.minMaxLoc(cv2.distanceTransform(square, cv2.DIST_L2, 3))[3]
            corner += (0, row // repeats[0] - 1, column // repeats[1] - 1)
        return corners

    def _run_at(self, places: Array) -> Array:
        runs = np.searchsorted(self._firsts, places, "right") - 1
        return np.where(places < np.append(self._firsts + self.lengths, 0)[runs], runs, -1)

    def _links(self, offsets: tuple[int, ...]) -> Array:
        """Pairs of runs, as two rows: the second lies at one of the offsets from the first."""
        others = np.stack([self._run_at(self._firsts + offset) for offset in offsets])
        return np.stack([np.nonzero(others >= 0)[1], others[others >= 0]])

    def _best(self, sections: Array, sizes: Array, pieces: Array) -> Array:
        """Where in `sections` each piece's largest stands: of several equal ones, the middle."""
        of_piece, largest = self._piece_of_section[sections], np.zeros(self.count)
        np.maximum.at(largest, of_piece, sizes)
        tied = np.flatnonzero(sizes == largest[of_piece])
        tied = tied[np.argsort(of_piece[tied], kind="stable")]
        low, high = (np.searchsorted(of_piece[tied], pieces, side) for side in ("left", "right"))
        return tied[(low + high) // 2]

    def _runs_of(self, sections: Array) -> tuple[Array, Array]:
        """The runs of one section after another, and where each section's begin."""
        ranks = np.full(len(self._piece_of_section), -1)
        ranks[sections] = np.arange(len(sections))
        ranks = ranks[self.sections]
        runs = np.flatnonzero(ranks >= 0)
        runs = runs[np.argsort(ranks[runs], kind="stable")]
        return runs, np.searchsorted(ranks[runs], np.arange(len(sections)))

    def _steps_along_mm(self, angles: Array) -> Array:
        """How far a step to the next row, and to the next column, goes in each direction."""
        in_plane_mm = np.linalg.qr(self.geometry.steps_mm[1:].T)[1]
        return in_plane_mm.T @ np.stack([np.cos(angles), np.sin(angles)])

    def _pixel_mm(self, angles: Array) -> Array:
        return np.hypot(*self._steps_along_mm(angles))

    def _widths_mm(self, sections: Array, directions: int) -> Array:
        """Between the centres of the outermost voxels, by direction and section."""
        runs, firsts = self._runs_of(sections)
        rows, columns = self.starts[runs, 1:].T.astype(np.float32)
        spans = (self.lengths[runs] - 1).astype(np.float32)
        widths_mm = []
        steps_mm = self._steps_along_mm(np.arange(directions) * np.pi / directions)
        for row_mm, column_mm in steps_mm.T.tolist():
            near = rows * row_mm + columns * column_mm
            far = near + spans * column_mm
            low, high = (near, far) if column_mm > 0 else (far, near)
            widths_mm.append(np.maximum.reduceat(high, firsts) - np.minimum.reduceat(low, firsts))
        return np.array(widths_mm, float)

    def _longest_chords_mm(self, sections: Array, angles: Array) -> Array:
        """At right angles to each section's direction, in strips that are a pixel wide."""
        runs, firsts = self._runs_of(sections)
        voxels = self.voxels(runs)[0][:, 1:].T
        firsts = np.append(0, self.lengths[runs].cumsum())[firsts]
        rank = np.repeat(np.arange(len(sections)), np.diff(firsts, append=voxels.shape[1]))
        along, across = (
            (voxels * self._steps_along_mm(turned)[:, rank]).sum(axis=0)
            for turned in (angles, angles + np.pi / 2)
        )
        along -= np.minimum.reduceat(along, firsts)[rank]
        strips = np.rint(along / self._pixel_mm(angles)[rank]).astype(int)
        counts = np.maximum.reduceat(strips, firsts) + 1
        first_strips = counts.cumsum() - counts
        strips += first_strips[rank]
        low, high = np.full(counts.sum(), np.inf), np.full(counts.sum(), -np.inf)
        np.minimum.at(low, strips, across)
        np.maximum.at(high, strips, across)
        return np.maximum.reduceat(high - low, first_strips)


def _runs(
    planes: Iterable[tuple[int, Array]], padded: tuple[int, ...]
) -> tuple[Array, Array, Array]:
    """Each run's first voxel, as a flat index into the padded shape, its length and its label."""
    line = np.zeros(padded[1] * padded[2] + 1, np.uint8)
    plane = line[1:].reshape(padded[1:])[:-1, :-1]
    found = [(np.zeros(0, int), np.zeros(0, int), line[:0])]
    for index, labels in planes:
        plane[:] = labels
        edges = np.flatnonzero(line[1:] != line[:-1])
        values = line[edges[:-1] + 1]
        kept = values.nonzero()
        found.append((edges[kept] + index * (len(line) - 1), np.diff(edges)[kept], values[kept]))
    firsts, lengths, values = map(np.concatenate, zip(*found, strict=True))
    return firsts, lengths, values
