"""The noise in aerated lung, and filtering a scan until it has fallen to a target."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

_SAMPLED_SLICES = 6
# Nearer pixels share their noise.
_PAIR_MM = 3.0
_AERATED_BELOW_HU = -750
_LEAST_PAIRS = 200
# The mean of the smaller half of the differences between two draws of a Gaussian, in its SDs.
_SMALLER_HALF_SDS = 0.459

# From this noise on, a scan's plain figures of low attenuation tell more of it than of the lung.
NOISY_FROM_HU = 50.0
# Slices of 1 and 1.25 mm, or of 2 and 3, give much the same figures.
_THICKNESS_RATIO = 1.5
# Within one protocol, a heavier patient is noisier by less than this.
_NOISE_RATIO, _LEAST_NOISE_GAP_HU = 1.75, 15.0

# From a slice and its noise in HU, to a smoother slice.
Pass = Callable[[Array, float], Array]


def thickness_differs(*thicknesses_mm: float) -> bool:
    """Too much for the scans' densities to be compared."""
    return round(max(thicknesses_mm), 2) > _THICKNESS_RATIO * round(min(thicknesses_mm), 2)


def noise_differs(*noises_hu: float) -> bool:
    """Too much for the scans' densities to be compared."""
    low, high = min(noises_hu), max(noises_hu)
    return high >= _NOISE_RATIO * low and high - low >= _LEAST_NOISE_GAP_HU


def sampled_slices(count: int) -> Array:
    """The few of the lungs' slices on which the noise is judged."""
    return np.unique((np.arange(_SAMPLED_SLICES) + 1) * count // (_SAMPLED_SLICES + 1))


@dataclass(frozen=True)
class NoiseFilter:
    """Filters a scan just enough that its noise falls to a target.

    `noise_hu` is the scan's noise before filtering, or None if too little lung is aerated. `steps`
    has each pass, the noise before it, and the share of it that is blended in. The last one's is
    under 1, so that a little more noise never makes a jump in the figures.
    """

    noise_hu: float | None
    steps: tuple[tuple[Pass, float, float], ...] = ()

    @classmethod
    def of(
        cls,
        planes: Sequence[Array],
        lungs: Array,
        pixel_mm: float,
        passes: Sequence[Pass],
        target_hu: float,
    ) -> NoiseFilter:
        """From the `sampled_slices` of a scan and of its lungs."""
        first = noise_hu(planes, lungs, pixel_mm)
        before, steps = first or 0.0, []
        for one_pass in passes:
            if before <= target_hu:
                break
            planes = [one_pass(plane, before) for plane in planes]
            after = noise_hu(planes, lungs, pixel_mm) or 0.0
            share = (before - target_hu) / (before - min(after, target_hu))
            steps.append((one_pass, before, share))
            before = after
        return cls(first, tuple(steps))

    @property
    def passes(self) -> float:
        return float(sum(share for _, _, share in self.steps))

    def applied(self, plane: Array) -> Array:
        for one_pass, before_hu, share in self.steps:
            filtered = one_pass(plane, before_hu)
            plane = cv2.addWeighted(filtered, share, plane, 1 - share, 0) if share < 1 else filtered
        return plane


def noise_hu(planes: Sequence[Array], lungs: Array, pixel_mm: float) -> float | None:
    """The SD in aerated lung. The larger differences are left out, since vessels cause them."""
    hu, gap = np.stack(planes), max(1, round(_PAIR_MM / pixel_mm))
    paired = (lungs[..., gap:] > 0) & (lungs[..., :-gap] > 0)
    one, other = (shifted[paired].astype(np.float32) for shifted in (hu[..., gap:], hu[..., :-gap]))
    differences = np.abs(one - other)[one + other < 2 * _AERATED_BELOW_HU]
    if len(differences) < _LEAST_PAIRS:
        return None
    smaller_half = np.sort(differences)[: len(differences) // 2]
    return float(smaller_half.mean(dtype=np.float64)) / _SMALLER_HALF_SDS
