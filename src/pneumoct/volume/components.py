"""The connected pieces of a binary image or volume, and what lies nearest to each voxel."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from pneumoct.volume.geometry import Array, Box


def labelled(mask: Array, *, corners: bool = False, in_plane: bool = False) -> tuple[Array, int]:
    """The pieces numbered from 1 in the order of their first voxels, and how many there are.

    Voxels are joined by their faces, or with `corners` by any touch. `in_plane` keeps the slices
    apart.
    """
    runs = _Runs(mask, corners, in_plane)
    return runs.painted(runs.pieces), int(runs.pieces.max(initial=0))


def large_pieces(
    mask: Array, *, voxels: float = 0, share_of_largest: float = 0, corners: bool = False
) -> Array:
    """The pieces that have at least so many voxels, and at least that share of the largest's."""
    runs = _Runs(mask, corners, in_plane=False)
    sizes = np.bincount(runs.pieces, runs.stops - runs.starts, 1)
    return runs.painted((sizes >= max(voxels, share_of_largest * sizes.max()))[runs.pieces])


def piece_boxes(pieces: Array) -> list[Box]:
    """The box around each piece of `labelled`, in order."""
    places = np.nonzero(pieces)
    numbers, sides = pieces[places] - 1, []
    for indices, size in zip(places, pieces.shape, strict=True):
        first, last = (np.full(pieces.max(initial=0), start) for start in (size, 0))
        np.minimum.at(first, numbers, indices)
        np.maximum.at(last, numbers, indices)
        sides.append(map(slice, first.tolist(), (last + 1).tolist()))
    return list(zip(*sides, strict=True))


def without_holes(mask: Array) -> Array:
    """The mask with all that it encloses."""
    gaps, _ = labelled(np.pad(~mask, 1, constant_values=True))
    return gaps[(np.s_[1:-1],) * mask.ndim] != 1


class _Runs:
    """A mask as its unbroken runs along the last axis, which are far fewer than its voxels."""

    def __init__(self, mask: Array, corners: bool, in_plane: bool) -> None:
        self._shape = mask.shape
        # An empty voxel ends each axis, so that nothing touches around an edge.
        padded = np.zeros(np.add(mask.shape, 1), bool)
        padded[(np.s_[:-1],) * mask.ndim] = mask
        ends = np.flatnonzero(np.diff(padded.ravel(), prepend=False))
        starts, stops = ends[::2], ends[1::2]
        moves = np.array(list(product((-1, 0, 1), repeat=mask.ndim - 1)))
        moves = moves[(np.abs(moves).sum(axis=1) == 1) | corners]
        steps = moves[(moves[:, 0] == 0) | (not in_plane)] @ padded.strides[:-1]
        pairs = [_overlaps(starts, stops, step, int(corners)) for step in steps[steps > 0]]
        self.pieces = joined(len(starts), *np.hstack(pairs))
        self.starts = np.ravel_multi_index(np.unravel_index(starts, padded.shape), mask.shape)
        self.stops = self.starts + (stops - starts)

    def painted(self, values: Array) -> Array:
        """Each run with its value, on zeros."""
        ends = np.column_stack([self.starts, self.stops]).ravel()
        with_gaps = np.zeros(len(ends) + 1, values.dtype)
        with_gaps[1::2] = values
        lengths = np.diff(ends, prepend=0, append=np.prod(self._shape))
        return with_gaps.repeat(lengths).reshape(self._shape)


def _overlaps(starts: Array, stops: Array, step: int, reach: int) -> Array:
    """The pairs of runs that meet when the first is moved by `step` and widened by `reach`."""
    first = np.searchsorted(stops, starts + (step - reach), "right")
    counts = np.searchsorted(starts, stops + (step + reach)) - first
    met = np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)
    return np.stack([np.arange(len(starts)).repeat(counts), met])


def joined(count: int, first: Array, second: Array) -> Array:
    """The number of each node's component, by union-find on all the edges at once."""
    roots = np.arange(count)
    while len(first):
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        first, second = roots[first], roots[second]
        apart = first != second
        first, second = first[apart], second[apart]
    return np.cumsum(roots == np.arange(count), dtype=np.int32)[roots]


def nearest_values(values: Array, known: Array, spacing: float | Sequence[float] = 1.0) -> Array:
    """Each voxel with the value of the nearest `known` one, of which there must be some.

    For coarse grids: the time grows with the voxels times the widest gap.
    """
    squared = np.where(known, np.float32(0), np.float32(np.inf))
    for step in np.broadcast_to(spacing, values.ndim).tolist():
        best, found = squared.copy(), values.copy()
        for shift in range(1, len(values)):
            if (cost := (shift * step) ** 2) >= best.max():
                break
            for to, of in ((np.s_[shift:], np.s_[:-shift]), (np.s_[:-shift], np.s_[shift:])):
                offered = squared[of] + cost
                np.copyto(found[to], values[of], where=offered < best[to])
                np.minimum(best[to], offered, out=best[to])
        # The next axis comes first, where shifting along it is quickest.
        squared, values = (np.ascontiguousarray(np.moveaxis(a, 0, -1)) for a in (best, found))
    return values
