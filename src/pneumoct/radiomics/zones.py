"""Grey-level size zones: 26-connected voxels of one level.

One pass of union-find over the runs of equal voxels along rows. The usual cost is 13 unpredictable
comparisons a voxel; here they are made for a whole span at once, and a table reduces each voxel's
pattern of equal neighbours to those not yet known to be joined. Most voxels are left with none.
"""

from functools import cache

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.region import Region, directions
from pneumoct.volume.geometry import Array

# The last of the 13 neighbours is the one before a voxel in its row.
_IN_ROW = 12
_LOWEST_BIT = np.array([(n & -n).bit_length() - 1 if n else 0 for n in range(1 << 13)], np.uint8)


def zone_tally(
    region: Region, levels: Array, level_count: int, flat_axis: int | None = None
) -> tuple[Array, Array]:
    """The zones, counted by level and size; and the size that each column stands for."""
    back = np.array([*region.offsets(directions()).tolist(), 0], np.uint32)
    # Runs are needed back to the farthest neighbour only, so they live in rings.
    rings = np.zeros((2, 1 << int(back[0] + region.shape[2]).bit_length()), np.uint32)
    parents, sizes, zone_levels = np.empty((3, region.count + 1), np.uint32)
    first, others = _pattern_tables(flat_axis)
    # The lowest pattern that continues a run, which none does if rows lie across the plane.
    in_run = 1 << (_IN_ROW + (flat_axis == 2))
    count = _label(
        levels, region.spans, back, in_run, first, others, rings, parents, sizes, zone_levels
    )
    # Zones of n different sizes hold more than n * n / 2 voxels, so this table stays half empty.
    by_size = np.zeros(4 << ((region.count.bit_length() + 1) // 2), np.uint32)
    return _tally(parents[:count], sizes, zone_levels, level_count, by_size)


@cache
def _pattern_tables(flat_axis: int | None) -> tuple[Array, Array]:
    """For each set of equal neighbours: one to take the label from, and a bit for each to join.

    Neighbours that touch each other were joined when the later of them was passed. Where there
    is none to take the label from, its number is 13.
    """
    steps = directions()
    touching = np.abs(steps[:, None] - steps).max(axis=2) <= 1
    bits = (1 << np.arange(len(steps))).astype(np.uint16)
    patterns = np.arange(1 << len(steps), dtype=np.uint16)
    with_contacts = np.zeros_like(patterns)
    for bit, contacts in zip(bits, touching @ bits, strict=True):
        with_contacts[bit : 2 * bit] = with_contacts[:bit] | contacts
    if flat_axis is not None:
        patterns &= bits[steps[:, flat_axis] == 0].sum(dtype=np.uint16)
    groups = patterns & bits[:, None]
    while not np.array_equal(groups, grown := with_contacts[groups] & patterns):
        groups = grown
    # A voxel that continues a run has that run's label already.
    leaders = np.bitwise_or.reduce(groups & -groups) & ~groups[_IN_ROW]
    first = np.where(patterns > 0, _LOWEST_BIT[patterns], np.uint8(len(steps)))
    return first, np.where(groups[_IN_ROW] > 0, leaders, leaders & (leaders - 1))


@kernel
def _label(
    levels: Array,
    spans: Array,
    back: Array,
    in_run: int,
    first: Array,
    others: Array,
    rings: Array,
    parents: Array,
    sizes: Array,
    zone_levels: Array,
) -> int:
    run_of_voxel, label_of_run = rings[0], rings[1]
    one, wrap = np.uintp(1), np.uintp(len(run_of_voxel) - 1)
    count = earlier_runs = np.uintp(0)
    patterns = np.empty(back[0] + 32, np.uint16)
    starts, joining = np.empty(len(patterns), np.uintp), np.empty(len(patterns), np.uintp)
    for span in range(len(spans)):
        _equal_neighbours(levels, spans[span, 0], spans[span, 1], back, patterns)
        start, length = np.uintp(spans[span, 0]), np.uintp(spans[span, 1] - spans[span, 0])
        # Each list is written for every voxel and grows only for some, which needs no branch.
        runs = joins = np.uintp(0)
        for i in range(length):
            pattern = patterns[i]
            starts[runs] = joining[joins] = i
            runs += np.uintp(pattern < in_run)
            joins += np.uintp(others[pattern] != 0)
            run_of_voxel[(start + i) & wrap] = (earlier_runs + runs) & wrap
        starts[runs] = length
        earlier_labels = count
        for run in range(runs):
            place = start + starts[run]
            distance = back[first[patterns[starts[run]]]]
            known = np.uintp(label_of_run[run_of_voxel[(place - distance) & wrap]])
            # Likewise a new label is made ready for every run, and kept if no neighbour is equal.
            is_new = np.uintp(distance == 0)
            label_of_run[(earlier_runs + run + one) & wrap] = known + (count - known) * is_new
            zone_levels[count] = levels[place]
            count += is_new
        for new in range(earlier_labels, count):
            parents[new], sizes[new] = new, 0
        for run in range(runs):
            label = label_of_run[(earlier_runs + run + one) & wrap]
            sizes[label] += starts[run + one] - starts[run]
        earlier_runs += runs
        for join in range(joins):
            place, rest = start + joining[join], others[patterns[joining[join]]]
            while rest:
                a = label_of_run[run_of_voxel[place & wrap]]
                b = label_of_run[run_of_voxel[(place - back[_LOWEST_BIT[rest]]) & wrap]]
                rest &= rest - np.uint16(1)
                # Rem's union, which keeps each parent lower than its child.
                while parents[a] != parents[b]:
                    if parents[a] < parents[b]:
                        a, b = b, a
                    above, parents[a] = parents[a], parents[b]
                    a = above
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
def _tally(
    parents: Array, sizes: Array, zone_levels: Array, level_count: int, by_size: Array
) -> tuple[Array, Array]:
    """Each size that occurs gets a column, which the hash table `by_size` remembers."""
    found, columns, zones = np.zeros(len(by_size), np.int64), 1, len(parents)
    # A parent is always lower than its child, so going down completes each size in time.
    for label in range(len(parents) - 1, -1, -1):
        size = sizes[label]
        if parents[label] != label:
            sizes[parents[label]] += size
            continue
        slot = size & (len(by_size) - 1)
        while by_size[slot] and found[by_size[slot]] != size:
            slot = (slot + 1) & (len(by_size) - 1)
        if not by_size[slot]:
            by_size[slot], found[columns] = columns, size
            columns += 1
        # The zones are listed where the labels that are done with were.
        zones -= 1
        zone_levels[zones], sizes[zones] = zone_levels[label], by_size[slot]
    matrix = np.zeros((level_count + 1, columns))
    for zone in range(zones, len(parents)):
        matrix[zone_levels[zone], sizes[zone]] += 1
    return matrix, found[:columns]
