"""The map of change: what became of each piece of lung, once the scans are registered.

Two masks of one opacity never agree at its edge, and a network marks a faint haze on one day and
not on the next. So a difference between the masks counts only where it is thicker than that edge,
and where the tissue's density bears it out. `compare_tissue` decides that on the working grid, and
`tally` carries it to the later scan's voxels.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pneumoct.analysis.result import Analysis
from pneumoct.followup.chest import WorkingChest
from pneumoct.followup.registration.transform import Spline
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.filters import blurred, grown
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.resample import halved, sampled, sampled_plane, sampled_together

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
LOBE_BINS = len(Lobe) + 1
_POINTS_IN_ROW = 256
_LEAST_FOCUS_ML = 0.5
_RIM_SHARE = 0.75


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
    so that its own masks give the fine edges. `rose` and `fell` say where the density bears out a
    change of the masks. The `pieces` stand by themselves.
    """

    new: Array
    resolved: Array
    denser: Array
    fainter: Array
    was_ground_glass: Array
    uncovered: Array
    rose: Array
    fell: Array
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
    before, after = (
        blurred(grams_per_ml * within, 1.0) / weight for grams_per_ml in (density, later.density)
    )
    clear = (opacity + later.opacity < 0.01) & (np.maximum(before, after) < 1.5 * _AIRY_DENSITY)
    exponent = _breath_exponent(before, after, shrinkage, within * covered * later.seen * clear)
    rise = after - _densest_after_breath(before, shrinkage, exponent)
    fall = before - _densest_after_breath(after, 1 / shrinkage, exponent)
    rose, fell = (as_drawn | (step > LEAST_CHANGE) for step in (rise, fall))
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
        rose=rose,
        fell=fell,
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
        halved(halved(clear * volume)) for volume in (np.float32(1), before, after, shrinkage)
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


class ChangedFocus(NamedTuple):
    """One connected piece of new or resolved opacity, and its middle in the later scan."""

    fate: Fate
    volume_ml: float
    lobe: Lobe
    voxel: tuple[int, ...]
    is_rim: bool


@dataclass(frozen=True, eq=False)
class Tally:
    """`labels` is voxel for voxel with the later scan. `volumes_ml` has arrays by lobe number."""

    labels: Array
    volumes_ml: dict[str, Array]
    foci: list[ChangedFocus]


def tally(tissue: Tissue, grid: Geometry, later: Analysis) -> Tally:
    """`grid` is that of `tissue`."""
    found, to_grid = later.segmentation, later.ct.geometry.index_map(grid).astype(np.float32)
    labels = np.zeros(found.lungs.shape, np.uint8)
    of_opacity = np.stack(
        [tissue.new, tissue.denser, tissue.fainter, tissue.was_ground_glass], -1, dtype=np.float32
    )
    any_resolved = (tissue.resolved > 0.5).any()
    uncovered = tissue.uncovered.astype(np.float32) if tissue.uncovered.any() else None

    def holds(volume: Array, index: int, where: Array) -> Array:
        """At the marked voxels of one slice."""
        count = np.count_nonzero(where)
        # OpenCV wants the points as a picture, so they are repeated to fill its last row.
        shape = (count // _POINTS_IN_ROW + 1, _POINTS_IN_ROW)
        rows, columns = (np.resize(indices, shape) for indices in np.nonzero(where))
        places = (a * index + b * rows + c * columns + shift for a, b, c, shift in to_grid[:3])
        values = sampled_plane(volume, *(place.astype(np.float32) for place in places))
        return values.reshape(-1, *volume.shape[3:])[:count].T > 0.5

    def count(index: int) -> dict[str, Array]:
        lobes, lesions = found.lobes[index], found.lesions[index]
        opaque, clear = (lobes > 0) & (lesions > 0), (lobes > 0) & (lesions == 0)
        new, denser, fainter, was_ground_glass = holds(of_opacity, index, opaque)
        outside = np.zeros_like(new) if uncovered is None else holds(uncovered, index, opaque)
        new &= ~outside
        persistent = ~new & ~outside
        labels[index][opaque] = new * Fate.NEW + persistent * Fate.PERSISTENT
        if any_resolved:
            labels[index][clear] = holds(tissue.resolved, index, clear) * Fate.RESOLVED
        solid = lesions[opaque] == Lesion.CONSOLIDATION
        parts = {
            "new_ml": new,
            "persistent_ml": persistent,
            "denser_ml": persistent & denser,
            "fainter_ml": persistent & fainter,
            "consolidated_ml": persistent & denser & was_ground_glass & solid,
            "not_compared_ml": outside,
        }
        voxels = {name: lobes[opaque][part] for name, part in parts.items()}
        voxels["resolved_ml"] = lobes[labels[index] == Fate.RESOLVED.value]
        return {name: np.bincount(numbers, minlength=LOBE_BINS) for name, numbers in voxels.items()}

    counts = in_threads(count, np.flatnonzero(found.lobes.any(axis=(1, 2))).tolist())
    voxel_ml = later.ct.geometry.voxel_ml
    volumes_ml = {
        name: voxel_ml * np.sum([of_slice[name] for of_slice in counts], 0) for name in counts[0]
    }
    foci = [
        # Counted on the coarser grid, a piece may come out a little larger than the whole.
        focus._replace(
            volume_ml=min(focus.volume_ml, volumes_ml[f"{focus.fate.name.lower()}_ml"].sum())
        )
        for focus in _foci(tissue, grid, later)
    ]
    for fate in (Fate.NEW, Fate.RESOLVED):
        largest_ml = np.zeros(LOBE_BINS)
        for focus in foci:
            if focus.fate is fate and not focus.is_rim:
                largest_ml[focus.lobe] = max(largest_ml[focus.lobe], focus.volume_ml)
        volumes_ml[f"largest_{fate.name.lower()}_ml"] = largest_ml
    return Tally(labels, volumes_ml, foci)


def _foci(tissue: Tissue, grid: Geometry, later: Analysis) -> list[ChangedFocus]:
    """The largest first. Each counts for the lobe that holds most of it."""
    lobes, to_scan = later.segmentation.lobes, grid.index_map(later.ct.geometry)
    foci = []
    for fate, (mask, rims) in tissue.pieces.items():
        pieces, _ = ndimage.label(mask)
        voxels = np.rint(np.argwhere(mask) @ to_scan[:3, :3].T + to_scan[:3, 3]).astype(int)
        voxels = voxels.clip(0, np.array(lobes.shape) - 1)
        numbers = pieces[mask]
        sizes_ml = np.bincount(numbers) * grid.voxel_ml
        rim_ml = np.bincount(numbers, rims[mask]) * grid.voxel_ml
        for number in np.flatnonzero(sizes_ml >= _LEAST_FOCUS_ML):
            members = voxels[numbers == number]
            offsets_mm = (members - members.mean(axis=0)) @ later.ct.geometry.steps_mm
            middle = tuple(members[np.linalg.norm(offsets_mm, axis=1).argmin()].tolist())
            lobe = Lobe(
                1 + int(np.bincount(lobes[tuple(members.T)], minlength=LOBE_BINS)[1:].argmax())
            )
            is_rim = bool(rim_ml[number] > _RIM_SHARE * sizes_ml[number])
            foci.append(ChangedFocus(fate, float(sizes_ml[number]), lobe, middle, is_rim))
    return sorted(foci, key=lambda focus: -focus.volume_ml)
