"""The figures of each lobe, each lung and both, side by side, with their verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pneumoct.analysis.result import Analysis
from pneumoct.followup.document import Difference, RegionChange
from pneumoct.followup.tally import opacity_mass_g
from pneumoct.followup.verdict import MAP_NOISE_ML, judged
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lobe, Pleura, Side
from pneumoct.volume.geometry import Array

_AS_MEASURED = (
    "opacity_ml",
    "opacity_percent",
    "ground_glass_percent",
    "consolidation_percent",
    "volume_ml",
    "mean_hu",
)


@dataclass(frozen=True)
class Regions:
    lungs: RegionChange
    sides: dict[str, RegionChange]
    lobes: dict[str, RegionChange]


def compare_regions(
    before: Analysis,
    after: Analysis,
    volumes_ml: dict[str, Array] | None,
    pleura_ml: list[Array] | None,
    *,
    withheld: bool,
) -> Regions:
    """`volumes_ml` has the map's figures by lobe number, and `pleura_ml` is `covered_pleura_ml`.

    With `withheld` nothing is judged.
    """
    scans = before, after
    weights = in_threads(opacity_mass_g, scans)

    def region(
        lobes: Sequence[Lobe], measured: Sequence[Any], parts: Sequence[RegionChange] = ()
    ) -> RegionChange:
        pair = [
            _figures(scan, own, lobes, *grams, with_pleura=bool(parts))
            for scan, own, grams in zip(scans, measured, weights, strict=True)
        ]
        figures: dict[str, Any] = {n: Difference.of(pair[0][n], pair[1][n]) for n in pair[0]}
        if volumes_ml is not None:
            figures |= _mapped(volumes_ml, lobes, figures["opacity_ml"])
        if parts and pleura_ml:
            figures |= _covered(pleura_ml, lobes)
        change = RegionChange.model_validate({"verdict": "withheld", "noise_ml": None} | figures)
        if withheld or change.opacity_percent.change is None:
            return change
        return change.model_copy(update={"verdict": judged(change, [p.verdict for p in parts])})

    lobes = {lobe.key: region([lobe], [scan.lobes[lobe.key] for scan in scans]) for lobe in Lobe}
    sides = {}
    for side in Side:
        own = [lobe for lobe in Lobe if lobe.side is side]
        measured = [scan.sides[side.key] for scan in scans]
        sides[side.key] = region(own, measured, [lobes[lobe.key] for lobe in own])
    lungs = region(list(Lobe), [scan.lungs for scan in scans], list(sides.values()))
    return Regions(lungs, sides, lobes)


def _figures(
    scan: Analysis,
    measured: Any,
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
            *(float(own[sides, kind].sum()) for own in pleura_ml)
        )
        for kind in Pleura
    }


def _mapped(
    volumes_ml: dict[str, Array], lobes: Sequence[Lobe], opacity_ml: Difference
) -> dict[str, float]:
    figures = {
        name: float(own[lobes].max() if name.startswith("largest") else own[lobes].sum())
        for name, own in volumes_ml.items()
    }
    other_ml = (opacity_ml.change or 0) - figures["new_ml"] + figures["resolved_ml"]
    return figures | {"other_ml": other_ml, "noise_ml": MAP_NOISE_ML.limit(opacity_ml)}
