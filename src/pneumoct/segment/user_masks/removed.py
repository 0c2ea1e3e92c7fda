"""Lungs and lobes that the user says a surgeon has removed."""

import re
from collections.abc import Iterable

import numpy as np

from pneumoct.errors import InputError
from pneumoct.segment.user_masks.numbering import renumbered
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.geometry import Array

# The lobes that grow into a removed one's place, the likeliest first.
_HEIRS = {
    Lobe.LEFT_UPPER: (Lobe.LEFT_LOWER,),
    Lobe.LEFT_LOWER: (Lobe.LEFT_UPPER,),
    Lobe.RIGHT_UPPER: (Lobe.RIGHT_MIDDLE, Lobe.RIGHT_LOWER),
    Lobe.RIGHT_MIDDLE: (Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER),
    Lobe.RIGHT_LOWER: (Lobe.RIGHT_MIDDLE, Lobe.RIGHT_UPPER),
}
_NAMES = {lobe.key: [lobe] for lobe in Lobe} | {
    f"{side.key}_lung": [lobe for lobe in Lobe if lobe.side is side] for side in Side
}
# As a manifest says it of the other patients.
_NOTHING = "none"
_MOSTLY_AIR_BELOW_HU = -500
# The remaining lung may bulge into the empty side, by less than this share of its air.
_MOST_BULGING_SHARE = 0.25


def removed_lobes(names: str | Iterable[str]) -> tuple[Lobe, ...]:
    """From names such as "left_lung", "Right upper" or "right-middle lobe", or a list of them."""
    lobes: set[Lobe] = set()
    text = names if isinstance(names, str) else ",".join(names)
    for name in filter(str.strip, re.split("[,;]", text)):
        key = "_".join(re.findall("[a-z]+", name.casefold())).removesuffix("_lobe")
        if key not in (*_NAMES, _NOTHING):
            raise InputError(f"`removed` takes {', '.join(_NAMES)}, and not {name.strip()!r}.")
        lobes.update(_NAMES.get(key, ()))
    if len(lobes) == len(Lobe):
        raise InputError("`removed` names every lobe, so nothing is left to measure.")
    return tuple(sorted(lobes))


def removed_side(removed: Iterable[Lobe]) -> Side | None:
    return next((side for side in Side if set(_NAMES[f"{side.key}_lung"]) <= set(removed)), None)


def without_side(lungs: Array, side: Side, hu: Array) -> Array:
    """What seemed lung on that side is scar and fluid or, if it holds air, the other lung."""
    on_side, aerated = lungs == side.value, (lungs > 0) & (hu < _MOSTLY_AIR_BELOW_HU)
    if (share := (on_side & aerated).sum() / max(aerated.sum(), 1)) > _MOST_BULGING_SHARE:
        raise InputError(
            f"`removed` names the {side.key} lung, but that side holds {share:.0%} of the aerated "
            "lung. Check the side, and the scan's orientation."
        )
    other = Side.LEFT if side is Side.RIGHT else Side.RIGHT
    return np.where(on_side, aerated * np.uint8(other), lungs)


def without_lobes(lobes: Array, removed: tuple[Lobe, ...]) -> Array:
    """Each removed lobe's place goes to a neighbour."""
    if not removed:
        return lobes
    heirs = {
        lobe: next((heir for heir in (lobe, *_HEIRS[lobe]) if heir not in removed), 0)
        for lobe in Lobe
    }
    return renumbered(lobes, {int(lobe): int(heir) for lobe, heir in heirs.items()})
