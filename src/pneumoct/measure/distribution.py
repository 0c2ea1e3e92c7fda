"""Where in the lungs the opacity lies."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from pneumoct.measure.regions import THIRDS, third_of
from pneumoct.measure.severity import FLOOR_PERCENT, LobeOpacity, Percent
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array

# A convention. It makes a little under half of an adult's lungs peripheral.
PERIPHERY_MM = 20.0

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


class Periphery:
    """What lies within `PERIPHERY_MM` of a lung's front, back or outer side, in each axial slice.

    The surface that faces the heart does not count, so opacity around the hilum is central.
    """

    def __init__(self, lungs: Array, spacing_mm: tuple[float, ...]) -> None:
        self._lungs, width = lungs, lungs.shape[2]
        self._columns = np.arange(width, dtype=np.int16)
        self._right_from = _first_central_columns(lungs, Side.RIGHT, spacing_mm)
        self._left_to = width - 1 - _first_central_columns(lungs, Side.LEFT, spacing_mm)

    def centre(self, index: int) -> Array:
        """The lung of one slice that is not peripheral."""
        plane = self._lungs[index]
        right = (plane == Side.RIGHT.value) & (self._columns >= self._right_from[index, :, None])
        left = (plane == Side.LEFT.value) & (self._columns <= self._left_to[index, :, None])
        return right | left


def _first_central_columns(lungs: Array, side: Side, spacing_mm: tuple[float, ...]) -> Array:
    """By slice and row, counted from the side of the image that the lung lies on."""
    _, row_mm, column_mm = spacing_mm
    reach, height = int(PERIPHERY_MM / row_mm + 0.5), lungs.shape[1]
    # The lung's edge in each row. A row without lung is chest wall all the way across.
    edges = np.full((len(lungs), height + 2 * reach), np.inf, np.float32)
    for edge, plane in zip(edges[:, reach : reach + height], lungs, strict=True):
        inside = (plane if side is Side.RIGHT else cv2.flip(plane, 1)) == side.value
        first = inside.argmax(axis=1)
        np.copyto(edge, first - 0.5, where=inside[np.arange(height), first])
    limits = np.zeros((len(lungs), height), np.float32)
    for offset in range(-reach, reach + 1):
        across = np.sqrt(max(PERIPHERY_MM**2 - (offset * row_mm) ** 2, 0)) / column_mm
        np.maximum(limits, edges[:, reach + offset :][:, :height] + np.float32(across), out=limits)
    return np.ceil(limits.clip(max=lungs.shape[2])).astype(np.int16)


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
        third = THIRDS[third_of(index, len(lungs))]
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
