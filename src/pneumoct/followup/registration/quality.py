"""How well two chests agree under a mapping, and what follows from that.

recipes/change.py measures these figures on pairs of one patient and of two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pneumoct.followup.registration.pyramid import Level
from pneumoct.followup.registration.transform import Spline
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array

# At a place the vessels match if their patterns correlate this well, over 2 or 3 cm around it.
_MATCHING_CORRELATION = 0.3
_NEIGHBOURHOOD_VOXELS = 3.0
# Shares of the lung in which they match.
_SETTLED_SHARE, _ALIGNED_SHARE, _OTHER_PATIENT_SHARE = 0.93, 0.85, 0.5
_LEAST_DICE = 0.85
_LEAST_COVERED_SHARE = 0.25
_LEAST_CLEAR_SHARE = 0.1
# Real lung has about 0.4, and even tissue next to none.
_LEAST_CONTRAST = 0.15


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
        return self.contrast >= _LEAST_CONTRAST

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
