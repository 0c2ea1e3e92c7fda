"""Parting opacity by density: consolidation as radiologists draw it, and high opacity."""

import cv2
import numpy as np

from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.geometry import Array, Box, blank_labels

# "High opacity" in Chaganti et al. (2020).
HIGH_OPACITY_FROM_HU = -200
HIGH_OPACITY_SMOOTHING_MM = 1.0
# Fitted to a radiologist's outlines by recipes/consolidation.py. The wide smoothing passes over
# vessels in ground glass, and over air bronchograms in consolidation.
CONSOLIDATION_FROM_HU = -350
CONSOLIDATION_SMOOTHING_MM = 3.5
# A solid lesion's edge is blurred over this width, and is no ground glass.
CONSOLIDATION_RIM_MM = 1.5
# Contrast and calcium make a voxel denser than tissue, and no more solid.
_AIRLESS_HU = 0


def classify_lesions(
    hu: Array,
    lesions: Array,
    spacing_mm: tuple[float, ...],
    *,
    from_hu: float = CONSOLIDATION_FROM_HU,
    smoothing_mm: float = CONSOLIDATION_SMOOTHING_MM,
    rim_mm: float = CONSOLIDATION_RIM_MM,
) -> Array:
    """A binary mask of lesions, numbered as ground glass or consolidation."""
    labels = blank_labels(lesions.shape)
    rows, columns = (2 * round(rim_mm / mm) + 1 for mm in spacing_mm[1:])
    rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (columns, rows))

    def classify(index: int) -> None:
        box = _box_around(lesions[index])
        plane, opaque = np.minimum(hu[index][box], _AIRLESS_HU), lesions[index][box]
        core = _dense_part(plane, opaque, spacing_mm, from_hu, smoothing_mm)
        labels[index][box][opaque] = Lesion.GROUND_GLASS
        labels[index][box][opaque & (cv2.dilate(core.view(np.uint8), rim) > 0)] = (
            Lesion.CONSOLIDATION
        )

    in_threads(classify, np.flatnonzero(lesions.any(axis=(1, 2))).tolist())
    return labels


def high_opacity(hu: Array, lesions: Array, spacing_mm: tuple[float, ...]) -> Array:
    """Of one slice and its binary lesions."""
    return _dense_part(hu, lesions, spacing_mm, HIGH_OPACITY_FROM_HU, HIGH_OPACITY_SMOOTHING_MM)


def _dense_part(
    hu: Array, lesions: Array, spacing_mm: tuple[float, ...], from_hu: float, smoothing_mm: float
) -> Array:
    """Where one slice's lesions reach a density, after smoothing within the lesions."""
    box = _box_around(lesions)
    # Only the sign matters, so the weights need no normalising.
    excess = np.where(lesions[box], hu[box].astype(np.float32) - from_hu, 0)
    smoothed = cv2.GaussianBlur(
        excess,
        (0, 0),
        smoothing_mm / spacing_mm[2],
        sigmaY=smoothing_mm / spacing_mm[1],
        borderType=cv2.BORDER_CONSTANT,
    )
    dense = np.zeros(lesions.shape, bool)
    dense[box] = lesions[box] & (smoothed >= 0)
    return dense


def _box_around(mask: Array) -> Box:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.s_[y : y + height, x : x + width]
