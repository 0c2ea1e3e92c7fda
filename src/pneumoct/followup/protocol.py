"""The figures that hold only within one protocol: densitometry, airways and vessels."""

from collections.abc import Mapping
from typing import Any, Literal

from pneumoct.analysis.findings import joined_with_and
from pneumoct.analysis.result import Analysis
from pneumoct.followup.document import Difference, Figures, RegionChange, Regions
from pneumoct.measure.noise import noise_differs, thickness_differs
from pneumoct.notes import Code

Kind = Literal["density", "airways", "vessels"]
TREES: tuple[Kind, ...] = ("airways", "vessels")
# The finest branches come and go with the voxels' size and the noise, so trees need these closer.
_TREE_RATIO = 1.25
_TREE_NOISE_GAP_HU = 5.0


def protocol_differences(before: Analysis, after: Analysis) -> list[str]:
    """What differs enough to move densities. The noise tells kernels apart that have no name."""
    scans = before, after
    kernels = {scan.ct.acquisition.kernel for scan in scans}
    contrast = {any(note.code == Code.CONTRAST for note in scan.notes) for scan in scans}
    differs = {
        "slice thickness": thickness_differs(*(scan.ct.slice_thickness_mm for scan in scans)),
        "kernel": len(kernels - {None}) > 1,
        "contrast": len(contrast) > 1,
    }
    found = [title for title, differ in differs.items() if differ]
    # Other slices or another kernel explain the noise.
    noises_hu = _noises_hu(before, after)
    return found or ["noise"] * bool(noises_hu and noise_differs(*noises_hu))


def why_not_compared(before: Analysis, after: Analysis, *, whole: bool) -> dict[Kind, str | None]:
    """For each kind of figure that a scan has. `whole` says that both have the same lungs."""
    differences = protocol_differences(before, after)
    in_part = None if whole else "The scans do not have the same parts of the lungs."
    reasons: dict[Kind, str | None] = {"density": _differing(differences) or in_part}
    differing = _differing(differences or _fine_differences(before, after))
    for kind in TREES:
        if any(kind in scan.document.provenance.masks for scan in (before, after)):
            reasons[kind] = _unlike_masks(kind, before, after) or differing or in_part
    return reasons


def _differing(titles: list[str]) -> str | None:
    return f"The scans differ in {joined_with_and(titles)}." if titles else None


def _noises_hu(*scans: Analysis) -> list[float]:
    """The lower first, or nothing unless both are known."""
    known = [hu for scan in scans if (hu := scan.document.provenance.noise_hu) is not None]
    return sorted(known) if len(known) == len(scans) else []


def _fine_differences(before: Analysis, after: Analysis) -> list[str]:
    first, second = (
        (scan.ct.slice_thickness_mm, *sorted(scan.ct.geometry.spacing_mm))
        for scan in (before, after)
    )
    apart = [max(pair) > _TREE_RATIO * min(pair) for pair in zip(first, second, strict=True)]
    if any(apart):
        return ["slice thickness" if apart[0] else "the size of their voxels"]
    low_hu, high_hu = _noises_hu(before, after) or (0, 0)
    return ["noise"] * (high_hu > max(_TREE_RATIO * low_hu, low_hu + _TREE_NOISE_GAP_HU))


def _unlike_masks(kind: Kind, before: Analysis, after: Analysis) -> str | None:
    for which, scan in (("earlier", before), ("later", after)):
        if kind not in scan.document.provenance.masks:
            return f"The {which} scan was analysed without {kind}."
    first, second = (
        (source.masks[kind], source.models.get(kind), kind in source.edits)
        for source in (before.document.provenance, after.document.provenance)
    )
    return None if first == second else "The two masks were not made in the same way."


def with_protocol_figures(
    regions: Regions, before: Analysis, after: Analysis, reasons: Mapping[Kind, str | None]
) -> Regions:
    """`reasons` is what `why_not_compared` gave."""
    kinds = [kind for kind, reason in reasons.items() if not reason]
    first, second = (scan.document.model_dump(exclude={"foci"}) for scan in (before, after))
    bands = (scan.document.provenance.settings.bands for scan in (before, after))
    # A user may have given one name to two bands.
    redefined = {name for name, _ in set.symmetric_difference(*(set(b.items()) for b in bands))}

    def added(region: RegionChange, *path: str) -> RegionChange:
        figures: dict[str, Figures | None] = {
            kind: _differences(_stored(first, kind, path), _stored(second, kind, path), redefined)
            for kind in kinds
        }
        return region.model_copy(update=figures)

    return Regions(
        added(regions.lungs),
        {key: added(side, "sides", key) for key, side in regions.sides.items()},
        {key: added(lobe, "lobes", key) for key, lobe in regions.lobes.items()},
    )


def _stored(result: dict[str, Any], kind: Kind, region: tuple[str, ...]) -> dict[str, Any]:
    """A region's figures within result.json. The trees have none for a side."""
    for key in (*(region or ("lungs",)), kind) if kind == "density" else (kind, *region):
        result = result.get(key) or {}
    return result


def _differences(
    before: Mapping[str, Any], after: Mapping[str, Any], bands_left_out: set[str]
) -> Figures | None:
    return {
        name: Difference.of(before[name], after[name])
        for name in before
        if name in after
        and name.rpartition("_")[0] not in bands_left_out
        and any(isinstance(figures[name], int | float) for figures in (before, after))
    } or None
