"""Where in the lungs the opacity lies."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pneumoct.measure.periphery import Periphery
from pneumoct.measure.severity import FLOOR_PERCENT, LobeOpacity, Percent
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array

Zone = Literal[
    "peripheral", "central", "front", "back", "upper", "middle", "lower", "right", "left"
]
Laterality = Literal["none", "right", "left", "both"]

# Each of these parts the lungs wholly.
PARTINGS: tuple[tuple[Zone, ...], ...] = (
    ("peripheral", "central"),
    ("front", "back"),
    ("upper", "middle", "lower"),
    ("right", "left"),
)
# A zone predominates if it holds most of the opacity and is this much more affected than the rest.
PREDOMINANCE_RATIO = 2.0
# A lung in which no lobe reaches the score's floor is involved only with this much of the opacity.
_LEAST_SIDE_ML, _LEAST_SIDE_SHARE = 1.0, 0.25


@dataclass(frozen=True)
class Distribution:
    """Each zone's share of all the opacity, or None if there is none.

    `laterality` says which lungs are involved, and `predominant` names the zones that stand out.
    """

    peripheral_percent: Percent | None
    central_percent: Percent | None
    front_percent: Percent | None
    back_percent: Percent | None
    upper_percent: Percent | None
    middle_percent: Percent | None
    lower_percent: Percent | None
    right_percent: Percent | None
    left_percent: Percent | None
    laterality: Laterality
    predominant: tuple[Zone, ...]

    def percent(self, zone: Zone) -> float | None:
        return getattr(self, f"{zone}_percent")


def measure_distribution(
    lungs: Array, lesions: Array, periphery: Periphery, lobes: dict[str, LobeOpacity]
) -> Distribution:
    """The arrays show a supine patient, and are cut to the lungs' box."""
    lung, opaque = Counter[str](), Counter[str]()
    for index, (sides, kinds) in enumerate(zip(lungs, lesions, strict=True)):
        # Slices run from the base to the apex.
        third = ("lower", "middle", "upper")[int(3 * (index + 0.5) / len(lungs))]
        inside, centre, right = sides > 0, periphery.centre(index), sides == Side.RIGHT.value
        lung.update(_pixels_by_zone(inside, centre, right, third))
        opaque.update(_pixels_by_zone(inside & (kinds > 0), centre, right, third))
    total, zones = opaque["all"], [zone for parting in PARTINGS for zone in parting]
    return Distribution(
        **{f"{zone}_percent": 100 * opaque[zone] / total if total else None for zone in zones},
        laterality=_laterality(lobes),
        predominant=tuple(zone for zone in zones if _predominates(zone, opaque, lung)),
    )


def _pixels_by_zone(mask: Array, centre: Array, right: Array, third: str) -> dict[str, int]:
    parts = (mask, mask & centre, mask[: len(mask) // 2], mask & right)
    whole, central, front, on_right = (int(np.count_nonzero(part)) for part in parts)
    return {
        "all": whole,
        third: whole,
        "central": central,
        "peripheral": whole - central,
        "front": front,
        "back": whole - front,
        "right": on_right,
        "left": whole - on_right,
    }


def _predominates(zone: Zone, opaque: Counter[str], lung: Counter[str]) -> bool:
    opaque_elsewhere, lung_elsewhere = opaque["all"] - opaque[zone], lung["all"] - lung[zone]
    if opaque[zone] <= opaque_elsewhere or not lung_elsewhere:
        return False
    return opaque[zone] / lung[zone] >= PREDOMINANCE_RATIO * opaque_elsewhere / lung_elsewhere


def _laterality(lobes: dict[str, LobeOpacity]) -> Laterality:
    least_ml = max(
        _LEAST_SIDE_ML, _LEAST_SIDE_SHARE * sum(lobe.opacity_ml for lobe in lobes.values())
    )

    def is_involved(side: Side) -> bool:
        of_side = [lobes[lobe.key] for lobe in Lobe if lobe.side is side]
        scores = any((lobe.opacity_percent or 0) >= FLOOR_PERCENT for lobe in of_side)
        return scores or sum(lobe.opacity_ml for lobe in of_side) >= least_ml

    if is_involved(Side.RIGHT):
        return "both" if is_involved(Side.LEFT) else "right"
    return "left" if is_involved(Side.LEFT) else "none"
