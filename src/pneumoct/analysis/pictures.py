"""The affected share of slice pictures, which have no HU, no scale and no lobes."""

from dataclasses import dataclass

import numpy as np

from pneumoct.errors import InputError, NoLungsError
from pneumoct.measure.kinds import classify_lesions
from pneumoct.segment.pictures import WORKING_PIXELS, estimated_hu, find_in_picture, is_inverted
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.working_grid import PIXEL_MM
from pneumoct.volume.anatomy import Lesion
from pneumoct.volume.geometry import Array

# Less than this share of a picture is the lungs' very tip, or no lung.
_LEAST_LUNG_SHARE = 0.002


@dataclass(frozen=True)
class PictureFigures:
    """One picture's row. Shares are of its lungs, and None where `problem` says why.

    `lung_percent` is the lungs' share of the picture, by which pictures of one scan are weighed.

    >>> lungs, lesions = np.ones((2, 2), bool), np.array([[0, 0], [1, 2]])
    >>> picture_figures("slice.png", lungs, lesions, "overlay-1.png").opacity_percent
    50.0
    """

    file: str
    opacity_percent: float | None = None
    ground_glass_percent: float | None = None
    consolidation_percent: float | None = None
    lung_percent: float | None = None
    overlay: str | None = None
    problem: str | None = None


def segment_picture(grey: Array, segmenter: Segmenter) -> tuple[Array, Array]:
    """Binary lungs, and lesions numbered by kind. The window is told from the picture itself."""
    hu = estimated_hu(grey[None])[0]
    if is_inverted(grey):
        raise InputError(
            "The picture's middle is dark, so its greys are inverted or it is no whole chest. "
            "Save it with air dark and tissue bright."
        )
    lungs, lesions = find_in_picture(segmenter.both_ways, hu)
    if lungs.mean() < _LEAST_LUNG_SHARE:
        raise NoLungsError("No lungs found in the picture.")
    likely_pixel_mm = PIXEL_MM * WORKING_PIXELS / max(grey.shape)
    return lungs, classify_lesions(hu[None], lesions[None], (likely_pixel_mm,) * 3)[0]


def picture_figures(file: str, lungs: Array, lesions: Array, overlay: str) -> PictureFigures:
    percent = 100 * np.bincount(lesions[lungs], minlength=len(Lesion) + 1) / lungs.sum()
    return PictureFigures(
        file,
        opacity_percent=round(float(percent[1:].sum()), 2),
        ground_glass_percent=round(float(percent[Lesion.GROUND_GLASS]), 2),
        consolidation_percent=round(float(percent[Lesion.CONSOLIDATION]), 2),
        lung_percent=round(100 * float(lungs.mean()), 2),
        overlay=overlay,
    )
