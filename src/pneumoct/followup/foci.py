"""What became of each focus: new, grown, shrunk, gone or unchanged.

Some points of each focus are carried into the other scan. Foci that lie on one another there are
followed together. As in the map, a difference between the masks counts only where the density
bears it out.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from pneumoct.analysis.findings import joined_with_and
from pneumoct.analysis.result import Analysis
from pneumoct.followup.change_map import Tissue
from pneumoct.followup.document import Difference, FocusChange, FocusCourse
from pneumoct.followup.registration.register import Correspondence
from pneumoct.followup.verdict import MAP_NOISE_ML, Noise
from pneumoct.measure.foci import Focus, nearest_indices, opacity_pieces, ranked_foci
from pneumoct.measure.pieces import Pieces
from pneumoct.volume.components import joined
from pneumoct.volume.geometry import Array, Geometry, bounding_box

# A focus must grow by a quarter, which is the usual limit for a nodule's volume, and the density
# must bear out half of that. recipes/change.py counts the false changes that this leaves.
VOLUME_NOISE_ML, _PROVEN_SHARE = Noise(0.1, 0.2), 0.5
# Two foci are one if this share of either lies on the other, or within this reach or a slice.
_MATCHED_SHARE, _REACH_MM = 0.25, 3.0
_POINTS_PER_ML, _FEWEST_POINTS, _MOST_POINTS = 8, 24, 1500
_COURSES: tuple[FocusCourse, ...] = get_args(FocusCourse)


@dataclass(frozen=True, eq=False)
class _Scan:
    """One scan's foci, which are counted from 0 in the order of its table."""

    analysis: Analysis

    @cached_property
    def foci(self) -> tuple[Focus, ...]:
        return self.analysis.foci.all if self.analysis.foci else ()

    @cached_property
    def volumes_ml(self) -> Array:
        return np.array([focus.volume_ml for focus in self.foci], float)

    @cached_property
    def _pieces(self) -> Pieces:
        found = self.analysis.segmentation
        box = bounding_box(found.lungs)
        grid = self.analysis.ct.geometry.cropped(box)
        return opacity_pieces(found.lobes[box], found.lesions[box], grid)

    def points_mm(self) -> tuple[Array, Array]:
        """Some places within each focus, and the focus of each."""
        counts = (_POINTS_PER_ML * self.volumes_ml).clip(_FEWEST_POINTS, _MOST_POINTS).astype(int)
        indices, of_point = self._pieces.samples(ranked_foci(self._pieces), counts)
        return self._pieces.geometry.to_patient(indices), of_point

    def foci_near(self, points_mm: Array, steps_mm: Array) -> Array:
        """By step and point: the focus that lies there, or -1."""
        ranks = np.full(self._pieces.count + 1, -1)
        ranks[ranked_foci(self._pieces)] = np.arange(len(self.foci))
        places_mm = (points_mm + steps_mm[:, None]).reshape(-1, 3)
        found = ranks[self._pieces.at(nearest_indices(self._pieces.geometry, places_mm))]
        return found.reshape(len(steps_mm), -1)

    def is_lung_near(self, points_mm: Array, steps_mm: Array) -> Array:
        grid, lungs = self.analysis.ct.geometry, self.analysis.segmentation.lungs
        return np.any([_values(lungs, grid, points_mm + step) for step in steps_mm], axis=0)


class _Evidence(NamedTuple):
    """By focus of one scan: the millilitres that the other scan does not have, with the density
    to prove it, and those that lie in its lungs. `links` pairs foci with the other scan's."""

    proven_ml: Array
    covered_ml: Array
    links: Array


def follow_foci(
    before: Analysis, after: Analysis, tissue: Tissue, correspondence: Correspondence
) -> list[FocusChange]:
    """By course, and then by the size of the change."""
    earlier, later = _Scan(before), _Scan(after)
    slice_mm = max(scan.ct.geometry.spacing_mm[0] for scan in (before, after))
    reach_mm = np.diag([_REACH_MM, _REACH_MM, max(_REACH_MM, slice_mm)])
    steps_mm = np.vstack([np.zeros(3), reach_mm, -reach_mm])

    def evidence(scan: _Scan, other: _Scan) -> _Evidence:
        points_mm, of_point = scan.points_mm()
        moved_mm = correspondence(points_mm) if scan is later else correspondence.inverse(points_mm)
        changed, later_mm = (tissue.rose, points_mm) if scan is later else (tissue.fell, moved_mm)
        near, covered = other.foci_near(moved_mm, steps_mm), other.is_lung_near(moved_mm, steps_mm)
        proven = covered & (near[0] < 0) & _values(changed, correspondence.later, later_mm)
        counts = np.bincount(of_point, minlength=len(scan.foci))
        nearest = near[(near >= 0).argmax(axis=0), np.arange(len(of_point))]
        links, shared = np.unique([of_point, nearest], axis=1, return_counts=True)
        links = links[:, (links[1] >= 0) & (shared >= _MATCHED_SHARE * counts[links[0]])]
        proven_ml, covered_ml = (
            np.bincount(of_point, part, len(counts)) / counts * scan.volumes_ml
            for part in (proven, covered)
        )
        return _Evidence(proven_ml, covered_ml, links)

    lost, gained, count = evidence(earlier, later), evidence(later, earlier), len(earlier.foci)
    first, second = np.hstack([lost.links, gained.links[::-1]])
    groups: dict[int, tuple[list[int], list[int]]] = {}
    for rank, group in enumerate(joined(count + len(later.foci), first, count + second).tolist()):
        is_later = rank >= count
        groups.setdefault(group, ([], []))[is_later].append(rank - count * is_later)
    places_mm = [_places_mm(before, earlier.foci), _places_mm(after, later.foci)]
    places_mm[0] = correspondence.inverse(places_mm[0])
    changes = []
    for were, are in groups.values():
        foci = [earlier.foci[rank] for rank in were], [later.foci[rank] for rank in are]
        figures = _figures(*foci)
        course = _course(
            figures["volume_ml"],
            gained.proven_ml[are].sum() - lost.proven_ml[were].sum(),
            gained.covered_ml[are].sum() + lost.covered_ml[were].sum(),
        )
        grid = after.ct.input_grid
        voxel = nearest_indices(grid.true, places_mm[1][are[0]] if are else places_mm[0][were[0]])
        voxel = voxel.clip(0, np.array(grid.true.shape) - 1)
        changes.append(
            FocusChange(
                course=course,
                before=[rank + 1 for rank in were],
                after=[rank + 1 for rank in are],
                lobe=(foci[1] or foci[0])[0].lobes[0],
                voxel=voxel[::-1].tolist(),
                position_mm=grid.header.to_patient(voxel).round(1).tolist(),
                **figures,
            )
        )
    return sorted(changes, key=_importance)


def _course(volume_ml: Difference, proven_ml: float, covered_ml: float) -> FocusCourse:
    """`proven_ml` is the gain less the loss that the density bears out."""
    before, after = volume_ml.before or 0, volume_ml.after or 0
    if 2 * covered_ml < before + after:
        return "not_compared"
    if not (before and after):
        if 2 * abs(proven_ml) < covered_ml:
            return "unchanged"
        return "new" if after else "gone"
    # A breath changes the volume and proves nothing. A shift proves a gain and as much loss.
    # In a large focus, what counts in the map counts too.
    limit_ml = min(VOLUME_NOISE_ML.limit(volume_ml), MAP_NOISE_ML.limit(volume_ml))
    if (
        abs(after - before) <= limit_ml
        or np.sign(after - before) * proven_ml <= _PROVEN_SHARE * limit_ml
    ):
        return "unchanged"
    return "grown" if after > before else "shrunk"


def _figures(*groups: Sequence[Focus]) -> dict[str, Difference]:
    """Of the foci before and after, each with the largest first."""

    def of(foci: Sequence[Focus]) -> dict[str, float | None]:
        volume_ml = sum(focus.volume_ml for focus in foci)
        hu_ml = sum(focus.volume_ml * (focus.mean_hu or 0) for focus in foci)
        rounded = [part for focus in foci for part in focus.rounded_pieces]
        largest = max(rounded, key=lambda part: part.volume_ml, default=None)
        return {
            "volume_ml": volume_ml,
            "longest_diameter_mm": foci[0].longest_diameter_mm if foci else None,
            "mean_hu": hu_ml / volume_ml if foci else None,
            "rounded_solid_diameter_mm": largest.longest_diameter_mm if largest else None,
        }

    before, after = map(of, groups)
    return {name: Difference.of(before[name], after[name]) for name in before}


def _importance(focus: FocusChange) -> tuple[int, float]:
    volume_ml = focus.volume_ml
    if focus.has_changed:
        return 0, -abs(volume_ml.change or 0)
    return _COURSES.index(focus.course), -max(volume_ml.before or 0, volume_ml.after or 0)


def foci_summary(foci: Sequence[FocusChange]) -> str | None:
    """Such as "Foci: 2 new (1 rounded and solid), 1 gone and 5 unchanged." None without any."""
    counts = Counter(focus.course for focus in foci)
    rounded = Counter(
        focus.course for focus in foci if focus.has_changed and focus.is_rounded_solid
    )
    parts = [
        f"{counts[course]:,} {course.replace('_', ' ')}"
        + f" ({rounded[course]:,} rounded and solid)" * bool(rounded[course])
        for course in _COURSES
        if counts[course]
    ]
    return f"Foci: {joined_with_and(parts)}." if parts else None


def _places_mm(scan: Analysis, foci: Sequence[Focus]) -> Array:
    voxels = np.reshape([focus.voxel[::-1] for focus in foci], (-1, 3))
    return scan.ct.input_grid.true.to_patient(voxels)


def _values(volume: Array, grid: Geometry, points_mm: Array) -> Array:
    """Whether a mask holds each point. Beyond its grid it holds none."""
    indices = nearest_indices(grid, points_mm)
    inside = indices.clip(0, np.array(grid.shape) - 1)
    return (volume[*inside.T] > 0) & (indices == inside).all(axis=1)
