"""What a result says of the airways and the vessels."""

from dataclasses import dataclass

from pneumoct.measure.severity import Percent
from pneumoct.volume.images import CTVolume, LabelMap

# Here about three quarters of the bronchi of a thin scan are still found, and at 5 mm half.
THICKEST_SLICES_MM = 2.5


def too_thick(ct: CTVolume, tree: LabelMap, lost: str) -> str | None:
    """Why the finer figures of a tree that we found are withheld, if they are."""
    slices_mm = round(max(ct.slice_thickness_mm, *ct.geometry.spacing_mm), 2)
    if slices_mm <= THICKEST_SLICES_MM or tree.made_by == "user":
        return None
    return f"Slices of {slices_mm:g} mm do not show {lost}. The limit is {THICKEST_SLICES_MM:g} mm."


@dataclass(frozen=True, kw_only=True)
class LobeAirways:
    """The lumen's volume, and the length of its centre lines. A branch runs from one fork to the
    next, or to an end."""

    volume_ml: float | None
    length_mm: float | None
    branches: int | None


@dataclass(frozen=True, kw_only=True)
class AirwayFigures(LobeAirways):
    """The whole tree. `generations` is the deepest branch's, where the trachea's is 0. A diameter
    is that of a circle with the lumen's median cross-section. `withheld` says why figures are
    null."""

    generations: int | None
    trachea_diameter_mm: float | None
    right_main_diameter_mm: float | None
    left_main_diameter_mm: float | None
    lobes: dict[str, LobeAirways]
    withheld: str | None = None


@dataclass(frozen=True, kw_only=True)
class LobeVessels:
    """`bv5_percent` is the share of the volume in vessels of under 5 mm² in cross-section.
    `unmeasured_percent` is the share of the lung that is too dense to show its vessels."""

    volume_ml: float | None
    bv5_percent: Percent | None
    unmeasured_percent: Percent | None


@dataclass(frozen=True, kw_only=True)
class VesselFigures(LobeVessels):
    """Both lungs. The other shares are of vessels from 5 to 10 mm², and of wider ones. `withheld`
    says why figures are null."""

    bv5_ml: float | None
    bv5_10_percent: Percent | None
    bv10_percent: Percent | None
    lobes: dict[str, LobeVessels]
    withheld: str | None = None
