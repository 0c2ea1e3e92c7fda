"""What became of each piece of lung, once the earlier chest lies over the later one.

Two masks of one opacity never agree at its edge, and a network marks a faint haze on one day and
not on the next. So a difference between the masks counts only where it is thicker than that edge,
and where the tissue's density bears it out.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pneumoct.followup.chest import WorkingChest
from pneumoct.followup.spline import Spline
from pneumoct.volume.filters import blurred, grown
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import halved, sampled, sampled_together

# In g/ml, of which 0.001 is 1 HU. The faintest ground glass is about 100 HU denser than lung.
LEAST_CHANGE = 0.05
LEAST_CHANGE_WITHIN_OPACITY = 0.1
# A focus that gains this share of its size on all sides has grown, however thin the new rim.
LEAST_GROWTH = 0.2
_AIRY_DENSITY = 0.25
_DENSITY_ERROR = 0.15
_LEAST_CORE_ML = 0.2
# From the core of a change, its faint or thin edge is followed this far.
_EDGE_VOXELS = 3


class Fate(IntEnum):
    """The labels of change.nii.gz."""

    NEW = 1
    RESOLVED = 2
    PERSISTENT = 3


class Pieces(NamedTuple):
    """Two binary masks: one kind of change, and the band along other opacity that motion blurs."""

    changed: Array
    rims: Array


@dataclass(frozen=True, eq=False)
class Tissue:
    """On the later chest's grid. Each array passes 0.5 where its name holds.

    `resolved` is to be read where the later scan has no opacity, and the others where it has some,
    so that its own masks give the fine edges. The `pieces` stand by themselves.
    """

    new: Array
    resolved: Array
    denser: Array
    fainter: Array
    was_ground_glass: Array
    uncovered: Array
    pieces: dict[Fate, Pieces]


def compare_tissue(
    earlier: WorkingChest, later: WorkingChest, spline: Spline, thickness_mm: float
) -> Tissue:
    positions, shrinkage = spline.positions(), spline.volume_ratios().clip(0.4, 2.5)
    volumes = (earlier.density, earlier.lungs, earlier.opacity, earlier.consolidation)
    density, lungs, opacity, consolidation = sampled_together(volumes, positions)
    # What a user drew needs no density to bear it out.
    as_drawn = later.drawn > 0.25
    if earlier.drawn.any():
        as_drawn |= sampled(earlier.drawn, positions) > 0.25
    covered = (
        sampled(earlier.seen, positions) > 0.5 if earlier.is_cut else np.ones_like(lungs, bool)
    )
    # The chest wall must not leak into the lung's density.
    within = ((2 * lungs - 1).clip(0) * (2 * later.lungs - 1).clip(0)) ** 2
    weight = blurred(within, 1.0) + 0.01
    before, after = (blurred(own * within, 1.0) / weight for own in (density, later.density))
    clear = (opacity + later.opacity < 0.01) & (np.maximum(before, after) < 1.5 * _AIRY_DENSITY)
    exponent = _breath_exponent(before, after, shrinkage, within * covered * later.seen * clear)
    rise = after - _densest_after_breath(before, shrinkage, exponent)
    fall = before - _densest_after_breath(after, 1 / shrinkage, exponent)
    rose, fell = (as_drawn | (own > LEAST_CHANGE) for own in (rise, fall))
    slices = max(round(thickness_mm / 2 / later.voxel_mm), 1)
    was, now = (opacity > 0.5) & covered, (later.opacity > 0.5) & covered
    gained = now & ~was & rose
    lost = was & ~now & fell & (later.lungs > 0.5) & (later.seen > 0.5)
    grew, shrank = _growing_foci(was, now, gained, lost, shrinkage)
    voxel_ml = later.geometry.voxel_ml
    new_zone = _zone(gained & (grew | ~_near(was, slices)), slices, voxel_ml)
    resolved_zone = _zone(lost & (shrank | ~_near(now, slices)), slices, voxel_ml)
    return Tissue(
        new=new_zone * covered * (1 - opacity),
        resolved=resolved_zone * covered * opacity,
        denser=rise / (2 * LEAST_CHANGE_WITHIN_OPACITY),
        fainter=fall / (2 * LEAST_CHANGE_WITHIN_OPACITY),
        was_ground_glass=opacity - consolidation,
        uncovered=~covered,
        pieces={
            Fate.NEW: Pieces(new_zone & now & ~was, grown(was & ~grew, _EDGE_VOXELS)),
            Fate.RESOLVED: Pieces(
                resolved_zone & was & ~now & (later.lungs > 0.5), grown(now & ~shrank, _EDGE_VOXELS)
            ),
        },
    )


def _densest_after_breath(density: Array, shrinkage: Array, exponent: float) -> Array:
    """The most that a breath and the error of measuring could make of a density.

    Airy lung follows the breath. What lies in it, vessel or opacity, may or may not.
    """
    airy = np.minimum(density, _AIRY_DENSITY)
    squeezed = airy * shrinkage**exponent + (density - airy) * np.maximum(shrinkage, 1)
    return squeezed * (1 + _DENSITY_ERROR)


def _breath_exponent(before: Array, after: Array, shrinkage: Array, clear: Array) -> float:
    """How closely clear lung's density follows its volume: 1 if it keeps its weight, 0 not at all.

    Blood comes and goes with a breath, so it is fitted, and drawn towards 1 if there was no breath.
    """
    weights, *sums = (
        halved(halved(clear * own)) for own in (np.float32(1), before, after, shrinkage)
    )
    sound = (weights > 0.25) & (sums[0] > 0) & (sums[1] > 0)
    if not sound.any():
        return 1.0
    volume = np.log(sums[2][sound] / weights[sound])
    density = np.log(sums[1][sound] / sums[0][sound])
    pull = 0.05**2
    return float(np.clip((np.mean(volume * density) + pull) / (np.mean(volume**2) + pull), 0, 1))


def _near(mask: Array, slices: int) -> Array:
    """Within a voxel of the mask, or half a thick slice above or below it."""
    wider = grown(mask)
    for distance in range(2, slices + 1):
        wider[distance:] |= mask[:-distance]
        wider[:-distance] |= mask[distance:]
    return wider


def _growing_foci(
    was: Array, now: Array, gained: Array, lost: Array, shrinkage: Array
) -> tuple[Array, Array]:
    """The foci that grew as a whole, and those that shrank. One that only shifted does neither."""
    labels, count = ndimage.label(was | now)

    def total(mask: Array, weights: Array | None = None) -> Array:
        return np.bincount(labels[mask], None if weights is None else weights[mask], count + 1)

    gain, loss, size = total(gained), total(lost), total(now)
    # As the breath would have left it, and as it was: a solid focus does not breathe.
    sizes = total(was), total(was, shrinkage)
    grew = (gain - 3 * loss > LEAST_GROWTH * sizes[0]) & (size > (1 + LEAST_GROWTH) * sizes[1])
    shrank = (loss - 3 * gain > LEAST_GROWTH * size) & (sizes[1] > (1 + LEAST_GROWTH) * size)
    return grew[labels], shrank[labels]


def _zone(core: Array, slices: int, voxel_ml: float) -> Array:
    """Around each piece of a core that is more than a speck."""
    labels, _ = ndimage.label(core)
    large = np.bincount(labels[core], minlength=1) * voxel_ml >= _LEAST_CORE_ML
    return grown(_near(large[labels] & core, slices), _EDGE_VOXELS - 1)
