"""The size of the airway tree, from its mask and its centre lines."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.measure.trees.figures import AirwayFigures, LobeAirways, too_thick
from pneumoct.measure.trees.grid import voxels_of
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import CTVolume, LabelMap

# Many lung masks leave a bronchus and its wall out, so the lung is looked for this far beyond it.
_BEYOND_WALL_MM = 2.5
# A main bronchus ends where at least this much tree leaves it.
_LOBAR_TREE_MM = 12.0
# The trachea is measured between these heights above the carina, which every chest scan covers.
_ABOVE_CARINA_MM = (15.0, 55.0)
_ALONG_MAIN_BRONCHUS = (0.5, 0.8)
_SECTION_MM = np.arange(-20, 20.1, 0.5)
_TANGENT_POINTS = 5
_PROBES = np.array([move for move in product((-1, 0, 1), repeat=3) if any(move)])
_PROBES = _PROBES / np.linalg.norm(_PROBES, axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class CentralAirways:
    """Points of the centre lines, from the top down.

    Where the tree reaches one lung only there is no carina: `trachea` then runs on to the first
    lobar bronchus, and `main_bronchi` is empty.
    """

    trachea: Array
    main_bronchi: dict[Side, Array]

    @classmethod
    def of(cls, lines: CentreLines, sides: Array) -> CentralAirways:
        """`sides` has the lung in which each point lies, or 0."""
        reached = {side: lines.beyond(sides == side) for side in Side}
        # These points lead to most of a lung's tree, so they form one path.
        trunks = {
            side: np.flatnonzero(sums > sums[0] / 2) for side, sums in reached.items() if sums[0]
        }
        trunks = {side: trunk[lines.joins_trachea[trunk]] for side, trunk in trunks.items()}
        tree_mm = lines.beyond(lines.steps_mm)

        def to_first_lobe(path: Array) -> Array:
            leaving_mm = tree_mm[path[:-1]] - lines.steps_mm[path[:-1]] - tree_mm[path[1:]]
            forks = np.flatnonzero(leaving_mm >= _LOBAR_TREE_MM)
            return path[: forks[0] + 1] if len(forks) else path

        if len(trunks) < len(Side):
            longest = lines.path_to(int((lines.distances_mm * lines.joins_trachea).argmax()))
            return cls(to_first_lobe(longest), {})
        trachea = np.intersect1d(trunks[Side.RIGHT], trunks[Side.LEFT])
        return cls(
            trachea, {side: to_first_lobe(trunk[len(trachea) :]) for side, trunk in trunks.items()}
        )

    @property
    def points(self) -> Array:
        return np.concatenate([self.trachea, *self.main_bronchi.values()])


def labels_around(lines: CentreLines, labels: Array, geometry: Geometry) -> Array:
    """The lung or lobe that surrounds most of the bronchus at each point, or 0."""
    reach_mm = (lines.radii_mm + _BEYOND_WALL_MM)[:, None, None]
    indices = np.rint(geometry.to_index(lines.places_mm[:, None] + reach_mm * _PROBES)).astype(int)
    found = labels[tuple(np.moveaxis(indices.clip(0, np.array(labels.shape) - 1), -1, 0))]
    votes = np.stack([(found == label).sum(axis=1) for label in range(1, len(Lobe) + 1)])
    return np.where(votes.sum(axis=0) > len(_PROBES) / 3, votes.argmax(axis=0) + 1, 0)


def measure_airways(ct: CTVolume, airways: LabelMap, lobes: Array) -> AirwayFigures:
    """The masks are voxel for voxel with the scan. A user's is measured on slices of any size."""
    geometry, mask = ct.geometry, airways.labels
    lines = CentreLines.of(mask, geometry)
    voxels = voxels_of(mask)
    withheld = too_thick(ct, airways, "the small bronchi, so their figures are withheld")
    lobe_of_point = labels_around(lines, lobes, geometry)
    diameters_mm: dict[Side | None, float | None] = {}
    lobe_of_voxel = np.zeros(len(voxels), int)
    if len(lines):
        central = CentralAirways.of(lines, SIDE_OF_LOBE[lobe_of_point])
        lobe_of_point[central.points] = 0
        lobe_of_voxel = lobe_of_point[lines.nearest(geometry.to_patient(voxels))]
        diameters_mm = _diameters_mm(mask, geometry, lines, central)
    elif airways.made_by == "network":
        withheld = "No airway was found."
    branches, branch_of_point = np.unique(lines.branches, return_inverse=True)
    # A branch counts in the lobe that holds most of it.
    votes = np.zeros((len(branches), len(Lobe) + 1))
    np.add.at(votes, (branch_of_point, lobe_of_point), lines.steps_mm)
    lobe_of_branch = votes.argmax(axis=1)

    def within(labels: list[int]) -> LobeAirways:
        return LobeAirways(
            volume_ml=int(np.isin(lobe_of_voxel, labels).sum()) * geometry.voxel_ml,
            length_mm=None if withheld else float(votes[:, labels].sum()),
            branches=None if withheld else int(np.isin(lobe_of_branch, labels).sum()),
        )

    unknown = LobeAirways(volume_ml=None, length_mm=None, branches=None)
    return AirwayFigures(
        **vars(within([0, *Lobe])),
        generations=None
        if withheld
        else int(lines.generations[lines.joins_trachea].max(initial=0)),
        trachea_diameter_mm=diameters_mm.get(None),
        right_main_diameter_mm=diameters_mm.get(Side.RIGHT),
        left_main_diameter_mm=diameters_mm.get(Side.LEFT),
        lobes={lobe.key: unknown if withheld else within([lobe]) for lobe in Lobe},
        withheld=withheld,
    )


def _diameters_mm(
    mask: Array, geometry: Geometry, lines: CentreLines, central: CentralAirways
) -> dict[Side | None, float | None]:
    """Of the trachea (None) and the main bronchi, each on a stretch clear of the forks."""
    along_mm = lines.distances_mm[central.trachea]
    lowest_mm, highest_mm = _ABOVE_CARINA_MM
    if central.main_bronchi:
        chosen = (along_mm[-1] - along_mm >= lowest_mm) & (along_mm[-1] - along_mm <= highest_mm)
    else:
        # A main bronchus may make up the lower half.
        chosen = along_mm <= along_mm[-1] / 2
    # Where the mask ends, a section may be cut short.
    chosen &= along_mm > lines.radii_mm[central.trachea]
    diameters_mm: dict[Side | None, float | None] = {
        None: _diameter_mm(mask, geometry, lines.places_mm[central.trachea], chosen)
    }
    for side, path in central.main_bronchi.items():
        along_mm = lines.steps_mm[path].cumsum()
        share = along_mm / along_mm.max(initial=1e-6)
        chosen = (share >= _ALONG_MAIN_BRONCHUS[0]) & (share <= _ALONG_MAIN_BRONCHUS[1])
        (other,) = (points for each, points in central.main_bronchi.items() if each is not side)
        diameters_mm[side] = _diameter_mm(
            mask, geometry, lines.places_mm[path], chosen, lines.places_mm[other]
        )
    return diameters_mm


def _diameter_mm(
    mask: Array, geometry: Geometry, line_mm: Array, chosen: Array, other_mm: Array | None = None
) -> float | None:
    """From the median area of the sections that stand square to a line, at the chosen points.

    A short main bronchus is still joined to the other, so what is nearer to that is left out.
    """
    areas_mm2, middle = [], len(_SECTION_MM) // 2
    for point in np.flatnonzero(chosen):
        near = line_mm[max(point - _TANGENT_POINTS, 0) : point + _TANGENT_POINTS + 1]
        _, down, across = np.linalg.svd((near[-1] - near[0])[None])[2]
        offsets_mm = _SECTION_MM[:, None, None] * down + _SECTION_MM[:, None] * across
        plane_mm = line_mm[point] + offsets_mm
        inside = _share_inside(mask, np.moveaxis(geometry.to_index(plane_mm), -1, 0)) >= 0.5
        if other_mm is not None and len(other_mm):
            from_other_mm = KDTree(other_mm).query(plane_mm[inside])[0]
            inside[inside.copy()] = np.linalg.norm(offsets_mm[inside], axis=1) <= from_other_mm
        pieces, _ = ndimage.label(inside)
        if lumen := pieces[middle, middle]:
            areas_mm2.append(np.count_nonzero(pieces == lumen) * np.diff(_SECTION_MM)[0] ** 2)
    return float(2 * np.sqrt(np.median(areas_mm2) / np.pi)) if areas_mm2 else None


def _share_inside(mask: Array, indices: Array) -> Array:
    first = np.floor(indices.min(axis=(1, 2))).astype(int).clip(0)
    box = tuple(map(slice, first, np.ceil(indices.max(axis=(1, 2))).astype(int) + 1))
    inside = (mask[box] > 0).astype(np.float32)
    return ndimage.map_coordinates(inside, indices - first[:, None, None], order=1, mode="nearest")
