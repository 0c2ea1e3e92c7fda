"""How much of each lobe is opaque, and the 0-25 score that follows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, Geometry

# Under this share a lobe counts as clear. docs/methods.md says how it was set.
FLOOR_PERCENT = 0.5
# The usual boundary between ground glass and consolidation.
CONSOLIDATION_FROM_HU = -200
SMOOTHING_MM = 1.0
POINTS_PER_LOBE = 5

_KINDS = len(Lesion) + 1


@dataclass(frozen=True)
class Opacity:
    """One region's measurements. Shares and density are None if the region is absent."""

    volume_ml: float
    opacity_ml: float
    opacity_percent: float | None
    ground_glass_percent: float | None
    consolidation_percent: float | None
    mean_hu: float | None


@dataclass(frozen=True)
class LobeOpacity(Opacity):
    score: int | None
    score_range: list[int] | None = None


@dataclass(frozen=True)
class Severity:
    """The sum of the lobes' points, or None with the reason why it was withheld.

    `score_range` is what a plausible shift of estimated lobe boundaries could make of it.
    """

    score: int | None
    maximum: int
    withheld: str | None = None
    score_range: list[int] | None = None


def lobe_points(percent: float) -> int:
    """The bands of Pan et al. (2020), with their gaps closed."""
    return sum((percent >= FLOOR_PERCENT, percent >= 5, percent > 25, percent >= 50, percent > 75))


def classify_lesions(hu: Array, lesions: Array, spacing_mm: tuple[float, ...]) -> Array:
    """Ground glass or consolidation, by density smoothed within the lesion and the slice."""
    labels = np.zeros(lesions.shape, np.uint8)
    sigmas = {"sigmaX": SMOOTHING_MM / spacing_mm[2], "sigmaY": SMOOTHING_MM / spacing_mm[1]}
    for index in np.flatnonzero(lesions.any(axis=(1, 2))):
        x, y, width, height = cv2.boundingRect(lesions[index].view(np.uint8))
        box = (index, slice(y, y + height), slice(x, x + width))
        # Only the sign matters, so the weights need no normalising.
        excess = np.where(lesions[box], hu[box].astype(np.float32) - CONSOLIDATION_FROM_HU, 0)
        smoothed = cv2.GaussianBlur(
            excess,
            (0, 0),
            sigmas["sigmaX"],
            sigmaY=sigmas["sigmaY"],
            borderType=cv2.BORDER_CONSTANT,
        )
        labels[box] = lesions[box] * np.where(
            smoothed >= 0, Lesion.CONSOLIDATION, Lesion.GROUND_GLASS
        )
    return labels


def measure_opacity(
    hu: Array, lobes: Array, lesions: Array, geometry: Geometry, *, scored: bool = True
) -> tuple[Opacity, dict[str, LobeOpacity]]:
    """Both lungs together, and each lobe by its key."""
    cells = (len(Lobe) + 1) * _KINDS
    counts, sums = np.zeros(cells), np.zeros(cells)
    for index in np.flatnonzero(lobes.any(axis=(1, 2))):
        inside = lobes[index] > 0
        codes = (lobes[index] * _KINDS + lesions[index])[inside].astype(np.intp)
        counts += np.bincount(codes, minlength=cells)
        sums += np.bincount(codes, hu[index][inside], minlength=cells)
    by_lobe, hu_sums = counts.reshape(-1, _KINDS), sums.reshape(-1, _KINDS).sum(axis=1)
    measured = {}
    for lobe in Lobe:
        own = _opacity(by_lobe[lobe], hu_sums[lobe], geometry.voxel_ml)
        percent = own.opacity_percent if scored else None
        measured[lobe.key] = LobeOpacity(
            **vars(own), score=None if percent is None else lobe_points(percent)
        )
    return _opacity(by_lobe.sum(axis=0), hu_sums.sum(), geometry.voxel_ml), measured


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
            if (own := ranged[lobe.key]).score is None:
                continue
            volume, opacity = (shifts[:, lobe] + (own.volume_ml, own.opacity_ml)).T
            points = np.array(
                [
                    lobe_points(100 * part / whole) if whole > 0 and moved.any() else own.score
                    for part, whole, moved in zip(opacity, volume, shifts[:, lobe], strict=True)
                ]
            )
            changes += points - own.score
            reached = [*points.tolist(), *(own.score_range or [own.score])]
            ranged[lobe.key] = replace(own, score_range=[min(reached), max(reached)])
        low, high = low + min(0, int(changes.min())), high + max(0, int(changes.max()))
    return replace(total, score_range=[low, high]), ranged


def _opacity(by_kind: Array, hu_sum: float, voxel_ml: float) -> Opacity:
    _, ground_glass, consolidation = (int(count) for count in by_kind)
    if not (total := int(by_kind.sum())):
        return Opacity(0.0, 0.0, None, None, None, None)
    return Opacity(
        volume_ml=total * voxel_ml,
        opacity_ml=(ground_glass + consolidation) * voxel_ml,
        opacity_percent=100 * (ground_glass + consolidation) / total,
        ground_glass_percent=100 * ground_glass / total,
        consolidation_percent=100 * consolidation / total,
        mean_hu=float(hu_sum) / total,
    )
