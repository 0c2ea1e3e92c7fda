"""The whole airway tree, from the trachea to about the subsegmental bronchi."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial import KDTree

from pneumoct.measure.trees.airways import CentralAirways, labels_around
from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.measure.trees.grid import millimetre_shape, nearest_regridded, regridded, voxels_of
from pneumoct.segment.airways import SIZE_MULTIPLE, network_input
from pneumoct.segment.slices import Predictor
from pneumoct.segment.user_masks.numbering import UNNUMBERED
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Airway, Side
from pneumoct.volume.components import labelled
from pneumoct.volume.filters import box_minimum, grown, shrunk
from pneumoct.volume.geometry import (
    Array,
    Box,
    Geometry,
    blank_labels,
    bounding_box,
    bounds_of,
    thinning,
    widened,
)

# The network learnt at 1 mm, on adults. A lung of less than this is enlarged to it, up to twice.
VOXEL_MM, _SMALLEST_LUNG_ML = 1.0, 1000
_ABOVE_APEX_MM = 25.0
# No bronchus that a scan shows comes this near to the pleura.
_PERIPHERY_MM, _CELL_MM = 8.0, 4.0
# Beside a single lung, the trachea lies within this.
_MEDIASTINUM_MM = 60.0
# The network sees tiles that overlap, since all at once would take over a gigabyte.
_TILE_VOXELS, _OVERLAP_VOXELS = 3_000_000, 16

# A piece continues a branch if it is no speck, starts near the tree, and points away from it.
_SMALLEST_PIECE_VOXELS = 8
_WIDEST_GAP_VOXELS = 8.0
# A piece as large as a segment's tree may start farther off and, across air, point anywhere.
_SUBTREE_VOXELS, _WIDEST_SUBTREE_GAP_VOXELS = 300, 20.0
_POINTING_VOXELS, _LEAST_COSINE = 10.0, 0.6
# Across a gap of a voxel or two, the direction says nothing.
_TOUCHING_VOXELS = 2.5
# A gap is not bridged through solid tissue: there the bronchus is blocked, if it is one.
_SOLID_HU = -100

# The network may miss much of a wide trachea. Its air is followed this far, through openings of at
# least 3 voxels, and ends half-way between air and wall.
_MOST_MISSED_VOXELS, _AIR_BELOW_HU, _WALL_HU = 16, -850, -500


@dataclass(frozen=True, eq=False)
class AirwayTree:
    """`labels` are voxel for voxel with the scan, and `lines` lie in the patient."""

    labels: Array
    lines: CentreLines


def find_airways(network: Predictor, hu: Array, lungs: Array, geometry: Geometry) -> AirwayTree:
    """The patient is supine, and `lungs` is numbered by side."""
    box, voxel_mm = _searched(lungs, geometry)
    grid = geometry.cropped(box).resized(
        millimetre_shape(hu[box].shape, geometry.spacing_mm, voxel_mm)
    )
    cubic = regridded(hu[box], grid.shape)
    outside_lungs = nearest_regridded(lungs[box], grid.shape) == 0
    tree = _to_the_wall(joined_tree(_lumen(network, cubic), cubic), cubic, outside_lungs)
    lines, labels = CentreLines.of(tree, grid), blank_labels(hu.shape, mostly_blank=True)
    if len(lines):
        inside = regridded(tree.view(np.uint8), hu[box].shape) > 0.5
        # A bronchus that is thinner than a slice would otherwise fall apart.
        inside[tuple(lines.voxels_on(geometry.cropped(box)).T)] = True
        voxels = voxels_of(inside) + [side.start for side in box]
        labels[tuple(voxels.T)] = _parts(voxels, lines, lungs, geometry)
    return AirwayTree(labels, lines)


def numbered(airways: Array, lungs: Array, geometry: Geometry) -> Array:
    """A user's mask, in which the centre lines tell the part of each unnumbered voxel."""
    if airways.max() < UNNUMBERED:
        return airways
    labels, voxels = airways.copy(), voxels_of(airways == UNNUMBERED)
    lines = CentreLines.of(airways, geometry)
    labels[tuple(voxels.T)] = _parts(voxels, lines, lungs, geometry)
    return labels


def _parts(voxels: Array, lines: CentreLines, lungs: Array, geometry: Geometry) -> Array:
    central = CentralAirways.of(lines, labels_around(lines, lungs, geometry)).points
    is_central = np.isin(lines.nearest(geometry.to_patient(voxels)), central)
    return np.where(is_central, Airway.CENTRAL, Airway.PERIPHERAL)


def _searched(lungs: Array, geometry: Geometry) -> tuple[Box, float]:
    """The box that can hold the tree, and the size of the voxels in which to search it."""
    spacing_mm = np.array(geometry.spacing_mm)
    cells, strides = thinning(_CELL_MM, spacing_mm)
    coarse = lungs[cells]
    sides_ml = np.bincount(coarse.ravel(), minlength=3)[1:3] * strides.prod() * geometry.voxel_ml
    scale = float(np.clip(np.cbrt(sides_ml.max() / _SMALLEST_LUNG_ML), 0.5, 1))
    whole = bounding_box(lungs)
    first, last = np.array([(side.start, side.stop) for side in whole]).T
    if core := bounds_of(shrunk(coarse > 0, round(scale * _PERIPHERY_MM / _CELL_MM))):
        first, last = np.array([(side.start - 1, side.stop) for side in core]).T * strides
    last[0] = whole[0].stop + scale * _ABOVE_APEX_MM / spacing_mm[0]
    # A lung that is missing, or has no core left, has not put the trachea into the box.
    reach = round(scale * _MEDIASTINUM_MM / spacing_mm[2])
    first[2] -= reach * (sides_ml[Side.RIGHT - 1] < sides_ml.max() / 4)
    last[2] += reach * (sides_ml[Side.LEFT - 1] < sides_ml.max() / 4)
    return tuple(map(slice, first.clip(0), np.minimum(last, lungs.shape))), scale * VOXEL_MM


def _lumen(network: Predictor, hu: Array) -> Array:
    inside = np.zeros(hu.shape, bool)

    def search(tile: tuple[tuple[slice, slice], ...]) -> None:
        seen, kept = zip(*tile, strict=True)
        padded = np.pad(hu[seen], [(0, -size % SIZE_MULTIPLE) for size in hu[seen].shape], "edge")
        inside[seen][kept] = network(network_input(padded))[0, 0][kept] > 0

    counts = np.ones(3, int)
    while (sizes := _tile_sizes(hu.shape, counts)).prod() > _TILE_VOXELS:
        counts[sizes.argmax()] += 1
    in_threads(search, product(*map(_tiles_along, hu.shape, sizes, counts)))
    return inside


def _tile_sizes(shape: tuple[int, ...], counts: Array) -> Array:
    return -(-(shape + _OVERLAP_VOXELS * (counts - 1)) // (counts * SIZE_MULTIPLE)) * SIZE_MULTIPLE


def _tiles_along(length: int, size: int, count: int) -> list[tuple[slice, slice]]:
    """What each tile sees of an axis, and the part of that which is not nearer to another tile."""
    starts = np.linspace(0, max(length - size, 0), count).astype(int)
    cuts = [0, *(starts[:-1] + size + starts[1:]) // 2, length]
    return [
        (slice(start, start + size), slice(cuts[index] - start, cuts[index + 1] - start))
        for index, start in enumerate(starts)
    ]


def joined_tree(lumen: Array, hu: Array) -> Array:
    """The largest piece, with those that plainly continue its branches. The voxels are cubes."""
    tree = np.zeros(lumen.shape, bool)
    if not (box := bounds_of(lumen)):
        return tree
    numbers = labelled(lumen[box], corners=True)[0][lumen[box]]
    voxels = voxels_of(lumen[box])[numbers.argsort(kind="stable")]
    pieces = np.split(voxels, np.bincount(numbers)[1:-1].cumsum())
    newest, *apart = sorted(pieces, key=len, reverse=True)
    apart = [piece for piece in apart if len(piece) >= _SMALLEST_PIECE_VOXELS]
    while len(newest):
        tree[box][tuple(newest.T)] = True
        search = KDTree(newest)
        bridges = [_bridge(search, piece, hu[box]) for piece in apart]
        joined = [
            part for pair in zip(apart, bridges, strict=True) if len(pair[1]) for part in pair
        ]
        apart = [piece for piece, bridge in zip(apart, bridges, strict=True) if not len(bridge)]
        newest = np.concatenate([voxels[:0], *joined])
    return tree


def _to_the_wall(tree: Array, hu: Array, outside_lungs: Array) -> Array:
    if not (box := bounds_of(tree & outside_lungs)):
        return tree
    box = widened(box, _MOST_MISSED_VOXELS, tree.shape)[0]
    air = box_minimum(outside_lungs[box] & (hu[box] < _AIR_BELOW_HU), 3)
    middle = grown(tree[box] & air, _MOST_MISSED_VOXELS, within=air)
    tree[box] |= grown(middle, 3, within=outside_lungs[box] & (hu[box] < _WALL_HU))
    return tree


def _bridge(tree: KDTree, piece: Array, hu: Array) -> Array:
    """The voxels from the tree to a piece, or none if the piece does not continue it."""
    is_subtree = len(piece) >= _SUBTREE_VOXELS
    widest = _WIDEST_SUBTREE_GAP_VOXELS if is_subtree else _WIDEST_GAP_VOXELS
    gaps, nearest = tree.query(piece, distance_upper_bound=widest)
    if not np.isfinite(gap := gaps.min()):
        return piece[:0]
    start, end = tree.data[nearest[gaps.argmin()]], piece[gaps.argmin()]
    heading = piece[np.linalg.norm(piece - end, axis=1) < _POINTING_VOXELS].mean(axis=0) - end
    points_away = heading @ (end - start) > _LEAST_COSINE * gap * np.linalg.norm(heading)
    bridge = np.rint(np.linspace(start, end, 2 * int(gap) + 2)).astype(int)
    densest_hu = hu[tuple(bridge.T)].max()
    continues = (points_away and densest_hu < _SOLID_HU) or (is_subtree and densest_hu < _WALL_HU)
    return bridge if gap <= _TOUCHING_VOXELS or continues else piece[:0]
