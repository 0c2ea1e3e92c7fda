"""Lungs and lesions from the slice network."""

import cv2
import numpy as np
from scipy import ndimage

from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slices import CERTAIN_LOGIT, main_pieces, predict_logits
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array, bounding_box

_ON_SURFACE_SHARE = 0.6


def find_lungs_and_lesions(
    segmenter: Segmenter, grid: WorkingGrid, working_hu: Array
) -> tuple[Array, Array]:
    """Two binary masks on the scan's grid; the lesions lie inside the lungs."""
    lung, lesion = predict_logits(segmenter.both_ways, working_hu)
    if segmenter.fills_contours:
        _fill_contours(lung)
    found = lung > 0
    stray = found & ~main_pieces(found)
    for index in np.flatnonzero(stray.any(axis=(1, 2))):
        # With a rim, or interpolation from the next slice could bring part of it back.
        rim = cv2.dilate(stray[index].view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        lung[index][stray[index] | (rim & ~found[index])] = -CERTAIN_LOGIT
    if (opaque := found & (lesion > 0)).any():
        box = bounding_box(opaque, margin=1)
        lesion[box][_surface_blur(opaque[box], found[box])] = -CERTAIN_LOGIT
    lungs, lesions = in_threads(grid.to_source_mask, (lung, np.minimum(lesion, lung)))
    return lungs, lesions


def _fill_contours(lung: Array) -> None:
    for plane in lung:
        plane[ndimage.binary_fill_holes(plane > 0) & (plane <= 0)] = CERTAIN_LOGIT


def _surface_blur(lesions: Array, lungs: Array) -> Array:
    """Foci that lie flat on the lungs' floor: a slice that grazes the diaphragm looks opaque."""
    on_floor = np.zeros(lungs.shape, bool)
    on_floor[1:] = ~lungs[:-1]
    foci, count = ndimage.label(lesions)
    sizes, lying = (
        np.bincount(foci[part], minlength=count + 1) for part in (lesions, lesions & on_floor)
    )
    return (lying > _ON_SURFACE_SHARE * sizes)[foci]
