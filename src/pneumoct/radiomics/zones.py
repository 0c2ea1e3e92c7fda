"""Grey-level size zones: 26-connected voxels of one level.

One pass of union-find. The usual cost is 13 unpredictable comparisons a voxel; here they are
made for a whole span at once, and a table reduces each voxel's pattern of equal neighbours to
those not yet known to be joined. Most voxels are left with one or none, and need no branch.
"""

from functools import cache

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.region import DIRECTIONS, Region
from pneumoct.radiomics.tallies import Tally
from pneumoct.volume.geometry import Array

# Zones below this size are counted in a matrix; the few larger ones are listed.
_COMMON_SIZES = 128
_LOWEST_BIT = np.array([(n & -n).bit_length() - 1 if n else 0 for n in range(1 << 13)], np.uint8)


def zone_tally(region: Region, width_hu: float) -> Tally:
    offsets, (first, others) = region.offsets, _pattern_tables()
    # Labels are needed back to the farthest neighbour only, so they live in a ring.
    ring = np.zeros(1 << int(offsets.max()).bit_length(), np.uint32)
    parents, sizes, zone_levels = np.empty((3, len(region.values) + 1), np.uint32)
    back = np.r_[offsets, 0].astype(np.uint32)
    count = _label(
        region.levels(width_hu),
        region.spans,
        back,
        back[first],
        others,
        ring,
        parents,
        sizes,
        zone_levels,
    )
    matrix = np.zeros((region.level_count(width_hu) + 1, _COMMON_SIZES), np.int64)
    large = _tally(parents[:count], sizes, zone_levels, matrix)
    cells, counts = np.unique(
        zone_levels[large].astype(np.int64) << 32 | sizes[large], return_counts=True
    )
    small = Tally.from_matrix(matrix)
    return Tally(
        np.r_[small.levels, cells >> 32],
        np.r_[small.sizes, cells & 0xFFFFFFFF],
        np.r_[small.counts, counts],
    )


@cache
def _pattern_tables() -> tuple[Array, Array]:
    """For each set of equal neighbours: one to take the label from, and a bit for each to join.

    Neighbours that touch each other were joined when the later of them was passed.
    """
    count = len(DIRECTIONS)
    touching = np.abs(DIRECTIONS[:, None] - DIRECTIONS).max(axis=2) <= 1
    bits = 1 << np.arange(count)
    patterns = np.arange(1 << count)
    present = patterns[:, None] & bits > 0
    with_contacts = np.bitwise_or.reduce(present * (touching @ bits), axis=1)
    groups = patterns[:, None] & bits
    for _ in range(count):
        groups = with_contacts[groups] & patterns[:, None]
    leaders = np.bitwise_or.reduce(groups & -groups, axis=1)
    first = np.where(patterns > 0, present.argmax(axis=1), count)
    return first, (leaders & (leaders - 1)).astype(np.uint16)


@kernel
def _root(parents: Array, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@kernel
def _label(
    levels: Array,
    spans: Array,
    back: Array,
    first_back: Array,
    others: Array,
    ring: Array,
    parents: Array,
    sizes: Array,
    zone_levels: Array,
) -> int:
    wrap, count = np.uintp(len(ring) - 1), np.uintp(0)
    patterns = np.empty(back[0] + 32, np.uint16)
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here = levels[start:stop]
        _equal_neighbours(levels, start, stop, back, patterns)
        for i in range(len(here)):
            place, pattern = np.uintp(start + i), patterns[i]
            # A new label is made ready for every voxel, and kept only if no neighbour is equal.
            ring[place & wrap] = parents[count] = count
            sizes[count], zone_levels[count] = 0, here[i]
            label = ring[(place - first_back[pattern]) & wrap]
            count += np.uintp(pattern == 0)
            sizes[label] += 1
            rest = others[pattern]
            while rest:
                neighbour = _LOWEST_BIT[rest]
                rest &= rest - np.uint16(1)
                one, other = (
                    _root(parents, label),
                    _root(parents, ring[(place - back[neighbour]) & wrap]),
                )
                label = min(one, other)
                parents[max(one, other)] = label
            ring[place & wrap] = label
    return int(count)


@kernel
def _equal_neighbours(levels: Array, start: int, stop: int, back: Array, patterns: Array) -> None:
    # Rounded up to whole vectors: the box's last plane leaves room, and the surplus is unused.
    length = min((stop - start + 31) & -32, len(levels) - start, len(patterns))
    here = np.uintp(start)
    a, b, c, d, e = here - back[0], here - back[3], here - back[6], here - back[9], here - back[12]
    one, two = np.uintp(1), np.uintp(2)
    for i in range(np.uintp(length)):
        level = levels[here + i]
        patterns[i] = (
            (levels[a + i] == level)
            | (levels[a + i + one] == level) << 1
            | (levels[a + i + two] == level) << 2
            | (levels[b + i] == level) << 3
            | (levels[b + i + one] == level) << 4
            | (levels[b + i + two] == level) << 5
            | (levels[c + i] == level) << 6
            | (levels[c + i + one] == level) << 7
            | (levels[c + i + two] == level) << 8
            | (levels[d + i] == level) << 9
            | (levels[d + i + one] == level) << 10
            | (levels[d + i + two] == level) << 11
            | (levels[e + i] == level) << 12
        )


@kernel
def _tally(parents: Array, sizes: Array, zone_levels: Array, matrix: Array) -> Array:
    """Count the small zones into the matrix, and return the labels of the large ones."""
    large = np.empty(len(parents), np.uint32)
    count = 0
    # A parent is always lower than its child, so going down completes each size in time.
    for label in range(len(parents) - 1, -1, -1):
        if parents[label] != label:
            sizes[parents[label]] += sizes[label]
        elif sizes[label] < _COMMON_SIZES:
            matrix[zone_levels[label], sizes[label]] += 1
        else:
            large[count] = label
            count += 1
    return large[:count]
