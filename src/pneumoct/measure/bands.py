"""Bands of density: the standard ones, and a user's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pneumoct.errors import InputError
from pneumoct.volume.geometry import Array


class Band(NamedTuple):
    """The values with `low_hu` <= HU < `high_hu`. None leaves an end open."""

    low_hu: int | None
    high_hu: int | None

    def holds(self, hu: Array) -> Array:
        low, high = self.ends_hu
        return (hu >= low) & (hu < high)

    @property
    def ends_hu(self) -> tuple[float, float]:
        low, high = self
        return -np.inf if low is None else low, np.inf if high is None else high

    @property
    def option_text(self) -> str:
        """LOW:HIGH"""
        return ":".join("" if end is None else str(end) for end in self)

    def __str__(self) -> str:
        if self.low_hu is None:
            return f"below {self.high_hu} HU"
        if self.high_hu is None:
            return f"from {self.low_hu} HU"
        return f"{self.low_hu} to {self.high_hu} HU"


# Low-attenuation areas: emphysema in inspiration (Gevenois et al. 1995) and air
# trapping in expiration (COPDGene). High-attenuation areas are those of Lederer et al. (2009).
ATTENUATION_BANDS = {
    "laa_950": Band(None, -950),
    "laa_910": Band(None, -910),
    "laa_856": Band(None, -856),
    "haa": Band(-600, -250),
}
# The bands of quantitative CT in acute lung injury.
AERATION_BANDS = {
    "over_inflated": Band(-1000, -900),
    "normally_aerated": Band(-900, -500),
    "poorly_aerated": Band(-500, -100),
    "non_aerated": Band(-100, 100),
}
STANDARD_BANDS = ATTENUATION_BANDS | AERATION_BANDS
_TITLES = {name: name.upper().replace("_", "-") for name in ATTENUATION_BANDS} | {
    "over_inflated": "Over-inflated",
    "normally_aerated": "Normally aerated",
    "poorly_aerated": "Poorly aerated",
    "non_aerated": "Non-aerated",
}

# Voxels are counted in this range. What lies beyond an end counts as lying at it.
LOWEST_HU, HIGHEST_HU = -2048, 4095
MOST_BANDS = 32
# It must serve as a key, as a column and in a file's name.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,31}")
_EXAMPLE = "ground_glass=-700:-300"

# By name, each as (low, high); or each as "NAME=LOW:HIGH".
BandSource = Mapping[str, Sequence[float | None]] | Iterable[str]


def band_title(name: str) -> str:
    """A user's band goes by the name that they gave it."""
    return _TITLES.get(name, name)


def user_bands(source: BandSource) -> dict[str, Band]:
    """The bands, checked."""
    if isinstance(source, Mapping):
        stated = list(source.items())
    else:
        stated = [_parsed(text) for text in ([source] if isinstance(source, str) else source)]
    if len(stated) > MOST_BANDS:
        raise InputError(f"There are {len(stated):,} bands. The limit is {MOST_BANDS}.")
    bands: dict[str, Band] = {}
    for name, ends in stated:
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise InputError(
                f"{name!r} cannot name a band. Begin with a letter, and use up to 32 of the "
                "letters A to Z, digits and _."
            )
        if standard := STANDARD_BANDS.get(name.lower()):
            raise InputError(
                f"{name} is the standard band of {standard}, which is always measured. Give yours "
                "another name."
            )
        if name.lower() in map(str.lower, bands):
            raise InputError(f"Two bands are called {name}. Give each a name of its own.")
        bands[name] = _band(name, ends)
    return bands


def _parsed(text: object) -> tuple[str, list[str | None]]:
    # A paper's minus sign, when it is copied, is no hyphen.
    name, _, ends = re.sub("[\u2212\u2013]", "-", str(text)).partition("=")
    if ends.count(":") != 1:
        raise InputError(f"The band {text!r} is not NAME=LOW:HIGH in HU, such as {_EXAMPLE}.")
    return name.strip(), [end.strip() or None for end in ends.split(":")]


def _band(name: str, ends: Iterable[float | str | None]) -> Band:
    try:
        low, high = (
            default if end is None else float(end)
            for end, default in zip(ends, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError, OverflowError):
        low = high = np.nan
    if isinstance(ends, str) or not all(np.isinf(end) or end.is_integer() for end in (low, high)):
        raise InputError(f"The band {name} needs two whole numbers of HU, such as {_EXAMPLE}.")
    if low >= high:
        raise InputError(
            f"The band {name} is empty, since {low:g} is not below {high:g}. Give the lower end "
            "first."
        )
    if high <= LOWEST_HU or low > HIGHEST_HU or (np.isinf(low) and np.isinf(high)):
        raise InputError(f"The band {name} needs an end from {LOWEST_HU} to {HIGHEST_HU} HU.")
    return Band(*(None if np.isinf(end) else int(end) for end in (low, high)))
