"""Filtering a scan just enough that its noise no longer passes for emphysema."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.volume.geometry import Array

# More leaves false emphysema, and less erases small holes: see recipes/emphysema_noise.py.
TARGET_NOISE_HU = 15.0
# The width in pixels of each median filter in turn. A median keeps the edges of air spaces, and
# is moved neither by vessels nor by the clipping of the scan's lowest values.
_MEDIAN_WIDTHS = (3, 5, 5, 5, 5)

_SAMPLED_SLICES = 6
# Nearer pixels share their noise.
_PAIR_MM = 3.0
_AERATED_BELOW_HU = -750
_LEAST_PAIRS = 200
# The mean of the smaller half of the differences between two draws of a Gaussian, in its SDs.
_SMALLER_HALF_SDS = 0.459


@dataclass(frozen=True)
class NoiseFilter:
    """`noise_hu` is the scan's noise before filtering, or None if too little lung is aerated.

    `passes` counts median filters. Its fraction blends the last one in, so that a little more
    noise never makes a jump in the figures.
    """

    noise_hu: float | None
    passes: float

    @classmethod
    def of(cls, hu: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> NoiseFilter:
        """`hu` and `lungs` are cut to the lungs' box."""
        sampled = np.unique((np.arange(_SAMPLED_SLICES) + 1) * len(hu) // (_SAMPLED_SLICES + 1))
        planes, inside = [whole_hu(hu[index]) for index in sampled], lungs[sampled] > 0
        gap = max(1, round(_PAIR_MM / spacing_mm[2]))
        first = before = _noise_hu(np.stack(planes), inside, gap)
        if before is None or before <= TARGET_NOISE_HU:
            return cls(first, 0.0)
        for done, width in enumerate(_MEDIAN_WIDTHS):
            planes = [cv2.medianBlur(plane, width) for plane in planes]
            after = _noise_hu(np.stack(planes), inside, gap) or 0.0
            if after <= TARGET_NOISE_HU:
                return cls(first, done + (before - TARGET_NOISE_HU) / (before - after))
            before = after
        return cls(first, float(len(_MEDIAN_WIDTHS)))

    def applied(self, plane: Array) -> Array:
        """One slice of whole HU, filtered."""
        for done, width in enumerate(_MEDIAN_WIDTHS[: int(np.ceil(self.passes))]):
            filtered, share = cv2.medianBlur(plane, width), self.passes - done
            plane = cv2.addWeighted(filtered, share, plane, 1 - share, 0) if share < 1 else filtered
        return plane


def whole_hu(plane: Array) -> Array:
    """A slice as int16, rounded down so that what was below a threshold stays below it."""
    if plane.dtype == np.int16:
        return np.ascontiguousarray(plane)
    return np.floor(plane.clip(-(2**15), 2**15 - 1)).astype(np.int16)


def _noise_hu(planes: Array, lungs: Array, gap: int) -> float | None:
    """The SD in aerated lung. The larger differences are left out, since vessels cause them."""
    paired = lungs[..., gap:] & lungs[..., :-gap]
    one, other = (
        shifted[paired].astype(np.float32) for shifted in (planes[..., gap:], planes[..., :-gap])
    )
    differences = np.abs(one - other)[one + other < 2 * _AERATED_BELOW_HU]
    if len(differences) < _LEAST_PAIRS:
        return None
    smaller_half = np.sort(differences)[: len(differences) // 2]
    return float(smaller_half.mean(dtype=np.float64)) / _SMALLER_HALF_SDS
