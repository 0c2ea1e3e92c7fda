"""Telling diffuse ground glass from expiration: breathing out makes lung denser, not heavier."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array

# The limits are set from recipes/survey.py, on lungs without diffuse disease. Their front third
# is never denser than -736 HU, and their tissue weighs 450 to 1,100 g.
_DENSE_FRONT_HU = -705
_DENSE_LUNG_HU = -740
_LIGHT_G, _AMPLE_G, _HEAVY_G, _IMPOSSIBLE_G = 750, 1000, 1150, 1250
# With less clear lung than this the score is near its maximum, whatever that lung is.
_LEAST_CLEAR_SHARE = 0.15
# Opacity that covers this much of evenly dense lungs is itself a sign of diffuse disease.
_WIDESPREAD_SHARE = 0.3
_SAMPLED_VOXELS = 1_000_000


@dataclass(frozen=True)
class LungWeight:
    """Weights are the lungs' volume times a median density, which leaves the vessels out.

    `clear_g` is what the lungs would weigh if all of them were like their clear part.
    """

    volume_ml: float
    clear_share: float
    clear_hu: float
    clear_front_hu: float
    clear_g: float
    whole_g: float

    @classmethod
    def of(cls, hu: Array, lungs: Array, lesions: Array, voxel_ml: float) -> LungWeight:
        stride = int(np.ceil((hu.size / _SAMPLED_VOXELS) ** (1 / 3)))
        sample = (np.s_[::stride],) * 3
        inside = lungs[sample] > 0
        values, clear, rows = hu[sample][inside], lesions[sample][inside] == 0, inside.nonzero()[1]
        volume_ml = len(values) * voxel_ml * stride**3
        front = clear & (rows <= np.quantile(rows, 1 / 3)) if len(rows) else clear
        whole_hu, clear_hu, front_hu = (
            float(np.median(part)) if len(part) else -np.inf
            for part in (values, values[clear], values[front if front.any() else clear])
        )
        grams = (volume_ml * max(1 + median_hu / 1000, 0) for median_hu in (clear_hu, whole_hu))
        return cls(volume_ml, clear.sum() / max(len(clear), 1), clear_hu, front_hu, *grams)

    @property
    def shows_diffuse_disease(self) -> bool:
        """What passes for clear lung is dense even in front, and too heavy to be breathed out."""
        least_g = _AMPLE_G if self.clear_share < 1 - _WIDESPREAD_SHARE else _IMPOSSIBLE_G
        return self.clear_front_hu > _DENSE_FRONT_HU and self.clear_g > least_g

    @property
    def densest_healthy_hu(self) -> float:
        """For ample lungs that are inflated to this volume."""
        return float(np.clip(1000 * _AMPLE_G / self.volume_ml - 1000, -800, _DENSE_FRONT_HU))


def diffuse_density_notes(lung_weight: LungWeight) -> list[Note]:
    """Withhold the score where the lungs' weight speaks against the opacity that was found."""
    opaque_share = 1 - lung_weight.clear_share
    if (
        opaque_share > _WIDESPREAD_SHARE
        and lung_weight.whole_g < _LIGHT_G
        and _is_hazy(lung_weight)
    ):
        message = (
            f"{opaque_share:.0%} of the lungs look opaque, but their tissue weighs only "
            f"{lung_weight.whole_g:,.0f} g. Expiration cannot be told from ground glass here."
        )
    elif lung_weight.clear_share > _LEAST_CLEAR_SHARE and _is_too_dense(lung_weight):
        message = (
            f"The lung that looks clear is at {lung_weight.clear_hu:.0f} HU, so that the lungs' "
            f"tissue weighs {lung_weight.clear_g:,.0f} g. Diffuse ground glass cannot be told from "
            "expiration here."
        )
    else:
        return []
    return [
        Note(Code.DIFFUSE_DENSITY, f"{message} Check the opacities, or give your own `lesions`.")
    ]


def _is_hazy(lung_weight: LungWeight) -> bool:
    """No well-inflated lung shows that the patient breathed in."""
    return (
        lung_weight.clear_share < _LEAST_CLEAR_SHARE or lung_weight.clear_hu > _DENSE_LUNG_HU - 40
    )


def _is_too_dense(lung_weight: LungWeight) -> bool:
    if lung_weight.clear_front_hu > _DENSE_FRONT_HU:
        return lung_weight.clear_g > _LIGHT_G
    return lung_weight.clear_hu > _DENSE_LUNG_HU and lung_weight.clear_g > _HEAVY_G
