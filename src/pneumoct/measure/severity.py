"""How much of each lobe is opaque, and the 0-25 score that follows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import Field

from pneumoct.measure.kinds import high_opacity
from pneumoct.measure.regions import BOTH, CELLS, LOBE_LABELS, OF_LOBE, Region, third_of
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU

# Under this share a lobe counts as clear. docs/methods.md says how it was set.
FLOOR_PERCENT = 0.5
POINTS_PER_LOBE = 5

Percent = Annotated[float, Field(ge=0, le=100)]
Score = Annotated[int, Field(ge=0, le=POINTS_PER_LOBE * len(Lobe))]
ScoreRange = Annotated[list[Score], Field(min_length=2, max_length=2)]

# Within this of the lungs' surface, the kernel and the slice's thickness blur the chest wall in.
RIM_MM = 4.0
# Clear lung, the kinds of opacity, and clear lung in the rim.
_KINDS, _RIM = len(Lesion) + 2, len(Lesion) + 1


@dataclass(frozen=True)
class Opacity:
    """One region's measurements. An absent region has a volume of 0, and no shares or density.

    High opacity is the part of the opacity from -200 HU, whichever kind the mask calls it.
    """

    volume_ml: float
    opacity_ml: float
    opacity_percent: Percent | None
    ground_glass_percent: Percent | None
    consolidation_percent: Percent | None
    high_opacity_percent: Percent | None
    mean_hu: float | None


@dataclass(frozen=True)
class LobeOpacity(Opacity):
    score: Annotated[int, Field(ge=0, le=POINTS_PER_LOBE)] | None
    score_range: ScoreRange | None = None


@dataclass(frozen=True)
class Severity:
    """The sum of the lobes' points, or no score and the reason why it was `withheld`.

    `score_range` is what a plausible shift of estimated lobe boundaries could make of it.
    """

    score: Score | None
    maximum: Score
    withheld: str | None = None
    score_range: ScoreRange | None = None


def lobe_points(percent: float) -> int:
    """The bands of Pan et al. (2020), with their gaps closed."""
    return sum((percent >= FLOOR_PERCENT, percent >= 5, percent > 25, percent >= 50, percent > 75))


@dataclass(frozen=True, eq=False)
class OpacityCounts:
    """By `CELLS`: the voxels of each kind and the sum of their HU, and those of high opacity."""

    by_kind: Array
    high: Array
    hu_sums: Array
    voxel_ml: float

    @classmethod
    def of(cls, hu: Array, lobes: Array, lesions: Array, geometry: Geometry) -> OpacityCounts:
        """The thirds are those of the arrays, so cut these to the lungs' box."""
        (by_kind, hu_sums), high = np.zeros((2, *CELLS, _KINDS)), np.zeros(CELLS)
        for index, rim in enumerate(_rims(lobes, geometry.spacing_mm)):
            third = third_of(index, len(lobes))
            kinds = lesions[index] + (rim & (lesions[index] == 0)) * np.uint8(_RIM)
            runs = LabelRuns(lobes[index] * _KINDS + kinds, LOBE_LABELS * _KINDS)
            counts = runs.counts().reshape(-1, _KINDS)
            by_kind[third] += counts
            hu_sums[third] += runs.sums(hu[index]).reshape(-1, _KINDS)
            if counts[1:, 1:_RIM].any():
                opaque = (lobes[index] > 0) & (lesions[index] > 0)
                dense = high_opacity(hu[index], opaque, geometry.spacing_mm)
                high[third] += np.bincount(lobes[index][dense], minlength=LOBE_LABELS)
        return cls(by_kind, high, hu_sums, geometry.voxel_ml)

    def opacity(self, region: Region) -> Opacity:
        clear, ground_glass, consolidation, rim = map(int, region.total(self.by_kind))
        if not (total := clear + ground_glass + consolidation + rim):
            return Opacity(0.0, 0.0, None, None, None, None, None)
        return Opacity(
            volume_ml=total * self.voxel_ml,
            opacity_ml=(ground_glass + consolidation) * self.voxel_ml,
            opacity_percent=100 * (ground_glass + consolidation) / total,
            ground_glass_percent=100 * ground_glass / total,
            consolidation_percent=100 * consolidation / total,
            high_opacity_percent=100 * float(region.total(self.high)) / total,
            mean_hu=float(region.total(self.hu_sums).sum()) / total,
        )

    def rim_excess_g(self, region: Region) -> float:
        """By how much the clear rim outweighs as much of the clear lung within it."""
        inner, rim = self.by_kind[..., 0], self.by_kind[..., _RIM]
        inner_hu = self.hu_sums[..., 0] / np.maximum(inner, 1)
        excess_hu = np.where(inner > 0, self.hu_sums[..., _RIM] - rim * inner_hu, 0)
        return float(region.total(excess_hu)) / -AIR_HU * self.voxel_ml

    def lobes(self, *, scored: bool = True) -> dict[str, LobeOpacity]:
        measured = {}
        for key, region in OF_LOBE.items():
            opacity = self.opacity(region)
            percent = opacity.opacity_percent if scored else None
            score = None if percent is None else lobe_points(percent)
            measured[key] = LobeOpacity(**vars(opacity), score=score)
        return measured


def _rims(lobes: Array, spacing_mm: tuple[float, ...]) -> Iterator[Array]:
    """For each slice, what is within `RIM_MM` of a voxel that is no lung."""
    slices, rows, columns = (max(1, round(RIM_MM / mm)) for mm in spacing_mm)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * columns + 1, 2 * rows + 1))
    for index, plane in enumerate(lobes):
        if slices <= index < len(lobes) - slices:
            eroded = cv2.erode(plane, cross, borderType=cv2.BORDER_CONSTANT, borderValue=(0,))
            yield np.minimum(eroded, np.minimum(lobes[index - slices], lobes[index + slices])) == 0
        else:
            yield np.ones(plane.shape, bool)


def measure_opacity(
    hu: Array, lobes: Array, lesions: Array, geometry: Geometry, *, scored: bool = True
) -> tuple[Opacity, dict[str, LobeOpacity]]:
    """Both lungs together, and each lobe by its key."""
    counts = OpacityCounts.of(hu, lobes, lesions, geometry)
    return counts.opacity(BOTH), counts.lobes(scored=scored)


def combined(regions: Iterable[Opacity]) -> Opacity:
    """Several regions as one: millilitres add up, and the rest is averaged by volume."""
    present = [region for region in regions if region.volume_ml]
    volumes_ml = [region.volume_ml for region in present]
    joined: dict[str, Any] = {}
    for name in (field.name for field in fields(Opacity)):
        values = [getattr(region, name) for region in present]
        if name.endswith("_ml"):
            joined[name] = float(sum(values))
        elif values:
            # Rounding must not take the mean of shares past 100.
            joined[name] = min(float(np.average(values, weights=volumes_ml)), max(values))
        else:
            joined[name] = None
    return Opacity(**joined)


def total_severity(lobes: dict[str, LobeOpacity], withheld: str | None = None) -> Severity:
    present = [lobe for lobe in lobes.values() if lobe.volume_ml]
    score = None if withheld else sum(lobe.score or 0 for lobe in present)
    return Severity(score, POINTS_PER_LOBE * len(present), withheld)


def with_ranges(
    total: Severity, lobes: dict[str, LobeOpacity], shifts_ml: list[Array]
) -> tuple[Severity, dict[str, LobeOpacity]]:
    """`shifts_ml` has, for each lung, changes by (shift, lobe, volume or opacity).

    What one lobe loses its neighbour gains, so the total's range is not the sum of theirs.
    """
    if total.score is None:
        return total, lobes
    ranged, low, high = dict(lobes), total.score, total.score
    for shifts in shifts_ml:
        changes = np.zeros(len(shifts), int)
        for lobe in Lobe:
            if (measured := ranged[lobe.key]).score is None:
                continue
            volume, opacity = (shifts[:, lobe] + (measured.volume_ml, measured.opacity_ml)).T
            points = np.array(
                [
                    lobe_points(100 * part / whole) if whole > 0 and moved.any() else measured.score
                    for part, whole, moved in zip(opacity, volume, shifts[:, lobe], strict=True)
                ]
            )
            changes += points - measured.score
            reached = [*points.tolist(), *(measured.score_range or [measured.score])]
            ranged[lobe.key] = replace(measured, score_range=[min(reached), max(reached)])
        low, high = low + min(0, int(changes.min())), high + max(0, int(changes.max()))
    return replace(total, score_range=[low, high]), ranged


class LabelRuns:
    """One slice's labels as runs of equal pixels, over which sums are much quicker."""

    def __init__(self, labels: Array, label_count: int) -> None:
        flat = labels.ravel()
        self._edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [len(flat)]])
        self._labels, self._label_count = flat[self._edges[:-1]], label_count

    def counts(self) -> Array:
        """The number of pixels that have each label."""
        return np.bincount(self._labels, np.diff(self._edges), self._label_count)

    def sums(self, values: Array) -> Array:
        """The sum of a slice's values under each label."""
        by_run = np.add.reduceat(values.ravel(), self._edges[:-1], dtype=np.float64)
        return np.bincount(self._labels, by_run, self._label_count)
