"""The figures of each lobe, each lung and both, side by side, with their verdicts."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from pneumoct.analysis.result import Analysis
from pneumoct.followup.change_map import LOBE_BINS
from pneumoct.followup.document import Difference, FocusChange, RegionChange, Regions
from pneumoct.followup.registration.register import Correspondence
from pneumoct.followup.verdict import MAP_NOISE_ML, focus_sign, judged
from pneumoct.measure.severity import Opacity
from pneumoct.measure.sides import pleural_volumes_ml
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lobe, Pleura, Side
from pneumoct.volume.geometry import Array, filled_slices, thinning
from pneumoct.volume.images import AIR_HU

_AS_MEASURED = (
    "opacity_ml",
    "opacity_percent",
    "ground_glass_percent",
    "consolidation_percent",
    "volume_ml",
    "mean_hu",
)
_POINTS_APART_MM = 10
# An edge is carried over to the other scan by the points that lie this near to it.
_NEAR_EDGE_MM = 30
_LEAST_POINTS = 20


def compare_regions(
    before: Analysis,
    after: Analysis,
    volumes_ml: dict[str, Array] | None,
    pleura_ml: list[Array] | None,
    foci: Sequence[FocusChange],
    *,
    withheld: bool,
) -> Regions:
    """`volumes_ml` has the map's figures by lobe number, and `pleura_ml` is `covered_pleura_ml`.

    With `withheld` nothing is judged.
    """
    scans = before, after
    weights = in_threads(_opacity_mass_g, scans)

    def region(
        lobes: Sequence[Lobe], measured: Sequence[Opacity], parts: Sequence[RegionChange] = ()
    ) -> RegionChange:
        pair = [
            _figures(scan, region_of_scan, lobes, *grams, with_pleura=bool(parts))
            for scan, region_of_scan, grams in zip(scans, measured, weights, strict=True)
        ]
        figures: dict[str, Any] = {n: Difference.of(pair[0][n], pair[1][n]) for n in pair[0]}
        if volumes_ml is not None:
            figures |= _mapped(volumes_ml, lobes, figures["opacity_ml"])
        if parts and pleura_ml:
            figures |= _covered(pleura_ml, lobes)
        change = RegionChange.model_validate({"verdict": "withheld", "noise_ml": None} | figures)
        if withheld or change.opacity_percent.change is None:
            return change
        signs = [part.verdict for part in parts] or [
            focus_sign(focus) for focus in foci if focus.lobe == lobes[0].key
        ]
        return change.model_copy(update={"verdict": judged(change, signs)})

    lobes = {lobe.key: region([lobe], [scan.lobes[lobe.key] for scan in scans]) for lobe in Lobe}
    sides = {}
    for side in Side:
        of_side = [lobe for lobe in Lobe if lobe.side is side]
        measured = [scan.sides[side.key] for scan in scans]
        sides[side.key] = region(of_side, measured, [lobes[lobe.key] for lobe in of_side])
    lungs = region(list(Lobe), [scan.lungs for scan in scans], list(sides.values()))
    return Regions(lungs, sides, lobes)


def _figures(
    scan: Analysis,
    measured: Opacity,
    lobes: Sequence[Lobe],
    opacity_g: Array,
    lobe_g: Array,
    *,
    with_pleura: bool,
) -> dict[str, float | None]:
    points = [scan.document.lobes[lobe.key].score for lobe in lobes]
    mass_g = float(lobe_g[lobes].sum())
    figures = {name: getattr(measured, name) for name in _AS_MEASURED} | {
        "score": None if set(points) == {None} else sum(filter(None, points)),
        "mass_g": mass_g,
        "opacity_mass_percent": 100 * float(opacity_g[lobes].sum()) / mass_g if mass_g else None,
    }
    sides = [scan.document.sides[side.key] for side in sorted({lobe.side for lobe in lobes})]
    for name in ("effusion_ml", "pneumothorax_ml") * with_pleura:
        figures[name] = sum(getattr(side, name) for side in sides)
    return figures


def _covered(pleura_ml: list[Array], lobes: Sequence[Lobe]) -> dict[str, Difference]:
    sides = sorted({lobe.side for lobe in lobes})
    return {
        f"covered_{kind.name.lower()}_ml": Difference.of(
            *(float(by_side[sides, kind].sum()) for by_side in pleura_ml)
        )
        for kind in Pleura
    }


def _mapped(
    volumes_ml: dict[str, Array], lobes: Sequence[Lobe], opacity_ml: Difference
) -> dict[str, float]:
    figures = {
        name: float(by_lobe[lobes].max() if name.startswith("largest") else by_lobe[lobes].sum())
        for name, by_lobe in volumes_ml.items()
    }
    other_ml = (opacity_ml.change or 0) - figures["new_ml"] + figures["resolved_ml"]
    return figures | {"other_ml": other_ml, "noise_ml": MAP_NOISE_ML.limit(opacity_ml)}


def _opacity_mass_g(scan: Analysis) -> tuple[Array, Array]:
    """By lobe number: the weight of the opacity, and that of the whole lobe."""
    found, grams = scan.segmentation, np.zeros(2 * LOBE_BINS)
    for index in np.flatnonzero(found.lobes.any(axis=(1, 2))):
        inside = found.lobes[index] > 0
        codes = found.lobes[index][inside] + LOBE_BINS * (found.lesions[index][inside] > 0)
        density = 1 - scan.ct.hu[index][inside] / AIR_HU
        grams += np.bincount(codes, density, len(grams)) * scan.ct.geometry.voxel_ml
    clear, opaque = grams.reshape(2, LOBE_BINS)
    return opaque, clear + opaque


def covered_pleura_ml(
    before: Analysis, after: Analysis, correspondence: Correspondence
) -> list[Array] | None:
    """For each scan, millilitres by `Side` and `Pleura` label. None if nothing is left out.

    An effusion reaches lower than the lung. A scan that stops a little higher would seem to have
    drained it, so what lies beyond the other scan's edge must not decide the verdict.
    """
    scans = before, after
    if not any(scan.segmentation.pleura.any() for scan in scans):
        return None
    voxels = _matching_voxels(before, after, correspondence)
    masks = []
    for this, other in ((0, 1), (1, 0)):
        edges = _cutting_edges(scans[other], voxels[other], voxels[this])
        masks.append(_inside(scans[this].segmentation.pleura, list(edges)))
    pairs = list(zip(scans, masks, strict=True))
    if all(np.array_equal(scan.segmentation.pleura, mask) for scan, mask in pairs):
        return None
    return [pleural_volumes_ml(mask, s.segmentation.lungs, s.ct.geometry) for s, mask in pairs]


def _matching_voxels(
    before: Analysis, after: Analysis, correspondence: Correspondence
) -> tuple[Array, Array]:
    """Points throughout the later chest, as indices of the earlier scan and of the later one."""
    found, first, second = after.segmentation, before.ct.geometry, after.ct.geometry
    sample, strides = thinning(_POINTS_APART_MM, second.spacing_mm)
    later = np.argwhere(found.lungs[sample] | found.pleura[sample]) * strides
    earlier_mm = correspondence(second.to_patient(later))
    return first.to_index(earlier_mm), later


def _cutting_edges(scan: Analysis, voxels: Array, elsewhere: Array) -> Iterator[Array]:
    """Each edge of the scan that cuts through the chest, as a plane in the other scan.

    A plane's four numbers, times a voxel's three indices and 1, give how far inside that lies.
    """
    found, grid = scan.segmentation, scan.ct.geometry
    for axis, end in product(range(3), (0, -1)):
        if not any(np.moveaxis(mask, axis, 0)[end].any() for mask in (found.lungs, found.pleura)):
            continue
        depths = grid.shape[axis] - 0.5 - voxels[:, axis] if end else voxels[:, axis] + 0.5
        near = np.abs(depths) * grid.spacing_mm[axis] < _NEAR_EDGE_MM
        if np.count_nonzero(near) >= _LEAST_POINTS:
            yield np.linalg.lstsq(np.insert(elsewhere[near], 3, 1, axis=1), depths[near])[0]


def _inside(pleura: Array, planes: list[Array]) -> Array:
    if not planes:
        return pleura
    kept = pleura.copy()
    rows, columns = np.ogrid[: pleura.shape[1], : pleura.shape[2]]
    for index, (a, b, c, offset) in product(filled_slices(pleura), planes):
        kept[index][a * index + b * rows + c * columns + offset < 0] = 0
    return kept
