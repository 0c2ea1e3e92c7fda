"""What the registration sees of two chests, and how well they agree under a mapping.

It sees the lungs' outline and the pattern of their vessels. Opacity has no say. Clear and opaque
lung are each freed of their own local mean and contrast, and the border between them is left out,
so a focus that comes, grows or goes leaves no edge to pull at.

recipes/change.py measures the agreement on pairs of one patient and of two.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pneumoct.followup.chest import COARSEST, WorkingChest
from pneumoct.followup.registration.transform import Spline
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import halved, sampled_together

FINEST = 2
_LOCAL_VOXELS = 2.0
# Vessels vary the density by more than this, in g/ml, and the noise of a scan by less.
_LEAST_CONTRAST = 0.015
# The texture of an opacity may have changed from one scan to the next.
_OPAQUE_TRUST = 0.5
# Where solid lung or fluid meets the chest wall no edge shows, and each scan's mask is a guess.
_SOLID_DENSITY, _UNSEEN_EDGE_TRUST = 0.75, 0.02

# At a place the vessels match if their patterns correlate this well, over 2 or 3 cm around it.
_MATCHING_CORRELATION = 0.3
_NEIGHBOURHOOD_VOXELS = 3.0
# Shares of the lung in which they match.
_SETTLED_SHARE, _ALIGNED_SHARE, _OTHER_PATIENT_SHARE = 0.93, 0.85, 0.5
_LEAST_DICE = 0.85
_LEAST_COVERED_SHARE = 0.25
_LEAST_CLEAR_SHARE = 0.1
# Real lung has about 0.4, and even tissue next to none.
_LEAST_PATTERN_POWER = 0.15


class Channels(NamedTuple):
    outline: Array
    vessels: Array
    outline_trust: Array
    vessel_trust: Array


@dataclass(frozen=True, eq=False)
class Level:
    """A chest at a scale that is `factor` times coarser. `clear` is lung well away from opacity."""

    factor: int
    channels: Channels
    seen: Array
    clear: Array
    pleura: Array

    def with_pleura(self) -> Level:
        """With the outline of the cavities, which fluid and air beside the lungs do not move."""
        outline = self.channels.outline + self.pleura
        return replace(self, channels=self.channels._replace(outline=outline))

    def warped(self, spline: Spline, *volumes: Array) -> Array:
        """Up to four volumes of this level, on the grid of the other chest's level."""
        positions = (spline.positions(self.factor) + 0.5) / self.factor - 0.5
        return sampled_together(volumes, positions)


Pyramid = dict[int, Level]


def pyramid_of(chest: WorkingChest) -> Pyramid:
    """By their factors."""
    clear, opaque = (
        # 1 deep within the part, and 0 from a voxel short of its border.
        (4 * blurred(part * chest.seen, 0.7) - 3).clip(0, 1)
        for part in (chest.lungs - chest.opacity, chest.opacity)
    )
    solid = (chest.opacity + chest.pleura) * (chest.density > _SOLID_DENSITY)
    volumes = [chest.lungs, chest.pleura, solid, chest.seen, clear, opaque]
    volumes += [clear * chest.density, opaque * chest.density]
    pyramid = {}
    for factor in (FINEST, 4, COARSEST):
        volumes = [halved(volume) for volume in volumes]
        lungs, pleura = (blurred(volume, 0.8) for volume in volumes[:2])
        seen, clear, opaque, clear_mass, opaque_mass = (
            blurred(volume, 0.5) for volume in volumes[3:]
        )
        vessels = _pattern(clear_mass, clear) + _pattern(opaque_mass, opaque)
        edge_shows = (1 - 8 * blurred(volumes[2], 1.5)).clip(_UNSEEN_EDGE_TRUST)
        seen **= 4
        channels = Channels(lungs, vessels, seen * edge_shows, clear + _OPAQUE_TRUST * opaque)
        pyramid[factor] = Level(factor, channels, seen, clear, pleura)
    return pyramid


def _pattern(mass: Array, weight: Array) -> Array:
    """How far the density lies from that around it, in units of the local contrast."""
    around = blurred(weight, _LOCAL_VOXELS) + 1e-4
    detail = mass - weight * blurred(mass, _LOCAL_VOXELS) / around
    variance = blurred(detail**2, _LOCAL_VOXELS) / around
    return detail / np.sqrt(variance + _LEAST_CONTRAST**2)


@dataclass(frozen=True)
class RegistrationQuality:
    """Of the lung that both scans cover.

    Attributes:
        covered_share: That lung, as a share of what the later scan shows.
        outline_dice: The overlap of the outlines.
        vessel_correlation: The correlation of the vessels' patterns.
        clear_share: The share that is clear in both scans, whose vessels disease has left alone.
        matched_share: Where the vessels match, as a share of the clear lung if there is enough of
            it, and otherwise of all.
        better_half_share: The same, of the right or the left half, whichever matches better.
        contrast: The power of the fainter scan's pattern, in the same lung.
    """

    covered_share: float
    outline_dice: float
    vessel_correlation: float
    clear_share: float
    matched_share: float
    better_half_share: float
    contrast: float

    @classmethod
    def of(cls, spline: Spline, earlier: Level, later: Level) -> RegistrationQuality:
        outline, vessels, _, trust = earlier.warped(spline, *earlier.channels)
        clear, seen = earlier.warped(spline, earlier.clear, earlier.seen)
        fixed = later.channels
        clear, seen, trust = clear * later.clear, seen * later.seen, trust * fixed.vessel_trust
        lungs = (outline > 0.5) * seen, (fixed.outline > 0.5) * seen
        clear_share = _ratio(clear, lungs[1])
        judged = clear if clear_share >= _LEAST_CLEAR_SHARE else trust
        products = [
            judged * product for product in (vessels * fixed.vessels, vessels**2, fixed.vessels**2)
        ]
        shared, *powers = (_ratio(product, judged) for product in products)
        near, *near_powers = (blurred(product, _NEIGHBOURHOOD_VOXELS) for product in products)
        matched = near > _MATCHING_CORRELATION * np.sqrt(near_powers[0] * near_powers[1])
        return cls(
            covered_share=_ratio(lungs[1], (fixed.outline > 0.5) * later.seen),
            outline_dice=2 * _ratio(np.minimum(*lungs), lungs[0] + lungs[1]),
            vessel_correlation=shared / max((powers[0] * powers[1]) ** 0.5, 1e-6),
            clear_share=clear_share,
            matched_share=_ratio(matched * judged, judged),
            better_half_share=max(_ratio(matched * half, half) for half in _halves(judged)),
            contrast=min(powers),
        )

    @property
    def shows_vessels(self) -> bool:
        return self.contrast >= _LEAST_PATTERN_POWER

    @property
    def outlines_agree(self) -> bool:
        return self.outline_dice >= _LEAST_DICE and self.covered_share >= _LEAST_COVERED_SHARE

    @property
    def is_acceptable(self) -> bool:
        """Good enough for a map. Where no vessels show, the outlines have to do."""
        matched = self.matched_share >= _ALIGNED_SHARE
        return self.outlines_agree and (matched or not self.shows_vessels)

    @property
    def is_settled(self) -> bool:
        """So good that no other first guess need be tried."""
        return self.outlines_agree and self.matched_share >= _SETTLED_SHARE

    @property
    def is_mismatch(self) -> bool:
        """Both scans show clear lung with vessels, and on neither side are they the same."""
        judged = self.shows_vessels and self.clear_share >= _LEAST_CLEAR_SHARE
        return judged and self.better_half_share < _OTHER_PATIENT_SHARE

    @property
    def merit(self) -> tuple[bool, float]:
        """For choosing between two mappings of the same chests."""
        vessels = self.vessel_correlation * self.shows_vessels
        return self.outlines_agree, (vessels + self.outline_dice / 4) * self.covered_share**0.5


def _halves(weights: Array) -> tuple[Array, Array]:
    by_column = weights.sum(axis=(0, 1)).cumsum()
    on_right = by_column <= by_column[-1] / 2
    return weights * on_right, weights * ~on_right


def _ratio(part: Array, whole: Array) -> float:
    return float(part.sum(dtype=float) / max(whole.sum(dtype=float), 1e-6))
