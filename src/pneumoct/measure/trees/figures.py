"""What a result says of the airways and the vessels."""

from dataclasses import dataclass

from pneumoct.measure.severity import Percent


@dataclass(frozen=True, kw_only=True)
class LobeAirways:
    """The lumen's volume, and the length of its centre lines. A branch runs from one fork to the
    next, or to an end."""

    volume_ml: float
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
