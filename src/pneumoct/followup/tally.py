"""The map of change on the later scan's own voxels, and each lobe's share of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pneumoct.analysis.result import Analysis
from pneumoct.followup.tissue import Fate, Tissue
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import sampled_plane

_BINS = len(Lobe) + 1
_POINTS_IN_ROW = 256
_LEAST_FOCUS_ML = 0.5
_RIM_SHARE = 0.75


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
        rows, columns = (np.resize(own, shape) for own in np.nonzero(where))
        places = (a * index + b * rows + c * columns + shift for a, b, c, shift in to_grid[:3])
        values = sampled_plane(volume, *(own.astype(np.float32) for own in places))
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
        return {name: np.bincount(own, minlength=_BINS) for name, own in voxels.items()}

    counts = in_threads(count, np.flatnonzero(found.lobes.any(axis=(1, 2))).tolist())
    voxel_ml = later.ct.geometry.voxel_ml
    volumes_ml = {name: voxel_ml * np.sum([own[name] for own in counts], 0) for name in counts[0]}
    foci = [
        # Counted on the coarser grid, a piece may come out a little larger than the whole.
        own._replace(volume_ml=min(own.volume_ml, volumes_ml[f"{own.fate.name.lower()}_ml"].sum()))
        for own in _foci(tissue, grid, later)
    ]
    for fate in (Fate.NEW, Fate.RESOLVED):
        largest_ml = np.zeros(_BINS)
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
            own = voxels[numbers == number]
            offsets_mm = (own - own.mean(axis=0)) @ later.ct.geometry.steps_mm
            middle = tuple(own[np.linalg.norm(offsets_mm, axis=1).argmin()].tolist())
            lobe = Lobe(1 + int(np.bincount(lobes[tuple(own.T)], minlength=_BINS)[1:].argmax()))
            is_rim = bool(rim_ml[number] > _RIM_SHARE * sizes_ml[number])
            foci.append(ChangedFocus(fate, float(sizes_ml[number]), lobe, middle, is_rim))
    return sorted(foci, key=lambda focus: -focus.volume_ml)


def opacity_mass_g(scan: Analysis) -> tuple[Array, Array]:
    """By lobe number: the weight of the opacity, and that of the whole lobe."""
    found, grams = scan.segmentation, np.zeros(2 * _BINS)
    for index in np.flatnonzero(found.lobes.any(axis=(1, 2))):
        inside = found.lobes[index] > 0
        codes = found.lobes[index][inside] + _BINS * (found.lesions[index][inside] > 0)
        density = 1 - scan.ct.hu[index][inside] / AIR_HU
        grams += np.bincount(codes, density, len(grams)) * scan.ct.geometry.voxel_ml
    clear, opaque = grams.reshape(2, _BINS)
    return opaque, clear + opaque
