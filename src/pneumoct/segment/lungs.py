"""What fills the pleural cavities: the slice network's logits, and their post-processing.

Each rule here has a test, on a real or painted scan, that fails without it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.segment.cavities import Cavities
from pneumoct.segment.diaphragm import floor_blur
from pneumoct.segment.pleura import effusions, free_air
from pneumoct.segment.qc.mass import LungWeight
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slices import (
    CERTAIN_LOGIT,
    MINIMUM_PIECE_SHARE,
    POSSIBLE_CAVITY_LOGIT,
    cropped_logits,
    main_pieces,
    predict_logits,
)
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import together
from pneumoct.volume.anatomy import Pleura, Side
from pneumoct.volume.components import without_holes
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array, blank_labels, bounding_box
from pneumoct.volume.resample import interpolated

# Around the cavities, in slices and pixels: the thin edges of the lungs, and some chest wall.
_MARGIN = (5, 12, 12)
_HU_PER_LOGIT = 30
# Solid tissue that holds a disc this wide, in pixels, is no vessel.
_WIDER_THAN_A_VESSEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
_SOLID_FROM_HU = -150
_LUNG_BENEATH_MM, _LEAST_OVERHANG = 60, 0.25


@dataclass(frozen=True, eq=False)
class CavityContents:
    """On the scan's grid: the lungs by side, their lesions as a binary mask, and the pleura."""

    lungs: Array
    lesions: Array
    pleura: Array


def find_contents(
    segmenter: Segmenter,
    cavities: Cavities,
    airways: Callable[[], Array],
    grid: WorkingGrid,
    working_hu: Array,
) -> CavityContents:
    """`airways` waits for their logits, which are not needed until the network has run."""
    found = CavityContents(*(blank_labels(grid.source.shape).view(to) for to in ("u1", bool, "u1")))
    cavity = interpolated(cavities.inside, grid.shape)
    if cavity.max() <= 0:
        return found
    box = bounding_box(cavity > 0, margin=_MARGIN)
    hu, cavity = np.ascontiguousarray(working_hu[box]), np.ascontiguousarray(cavity[box])
    if segmenter.finds_pleura:
        lung, lesion, fluid, air = cropped_logits(segmenter.predict_on_one_core, hu, cavity)
        filled = np.maximum(np.maximum(lung, fluid), air)
        for logits in (fluid, air):
            logits -= lung
            logits /= 2
    else:
        # The papers' networks see whole slices, and know neither the cavities nor the pleura.
        lung, lesion, *_ = predict_logits(segmenter.predict, hu)
        if segmenter.fills_contours:
            _fill_contours(lung)
        fluid, air = (interpolated(a, grid.shape, box) for a in (cavities.fluid, cavities.free_air))
        filled = np.minimum(
            np.maximum(np.maximum(lung, fluid), air), cavity - POSSIBLE_CAVITY_LOGIT
        )
    _drop_stray_pieces(filled)
    _fill_islands(filled, lesion, hu, grid.spacing_mm[0])
    np.minimum(filled, -airways()[box], out=filled)
    voxel_ml = float(np.prod(grid.spacing_mm)) / 1000
    fluid = effusions(fluid, hu, filled > 0, voxel_ml)
    air = free_air(air, hu, filled > 0, voxel_ml)
    lung = np.minimum(filled, -np.maximum(fluid, air))
    only_side = _drop_scraps_of_a_side(lung, interpolated(cavities.leftness, grid.shape, box) > 0)

    def paint(labels: Array, label: int, logits: Array) -> None:
        if logits.max() > 0:
            whole = np.full(grid.shape, -CERTAIN_LOGIT, np.float32)
            whole[box] = logits
            grid.paint(labels, whole, label)

    def paint_lungs() -> None:
        paint(found.lungs, only_side or Side.RIGHT, lung)
        if not only_side:
            grid.paint(found.lungs, cavities.leftness, Side.LEFT, over=Side.RIGHT)

    def paint_disease() -> None:
        lungs = lung > 0
        _add_solid_tissue(lesion, lungs, hu)
        _add_diffuse_disease(lesion, lungs, hu, voxel_ml)
        lesion[floor_blur(lungs & (lesion > 0), lungs, hu, grid.spacing_mm)] = -CERTAIN_LOGIT
        paint(found.lesions.view(np.uint8), 1, np.minimum(lesion, lung, out=lesion))
        paint(found.pleura, Pleura.EFFUSION, np.minimum(fluid, filled, out=fluid))
        paint(found.pleura, Pleura.PNEUMOTHORAX, np.minimum(air, filled, out=air))

    together(paint_lungs, paint_disease)
    return found


def _fill_contours(lung: Array) -> None:
    for plane in lung:
        plane[without_holes(plane > 0) & (plane <= 0)] = CERTAIN_LOGIT


def _drop_stray_pieces(filled: Array) -> None:
    """Such as gas in the bowel, beside a lung's base."""
    found = filled > 0
    stray = found & ~main_pieces(found)
    for index in np.flatnonzero(stray.any(axis=(1, 2))):
        # With a rim, or interpolation from the next slice could bring part of it back.
        rim = cv2.dilate(stray[index].view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        filled[index][stray[index] | (rim & ~found[index])] = -CERTAIN_LOGIT


def _fill_islands(filled: Array, lesion: Array, hu: Array, slab_mm: float) -> None:
    """A hole with lung beneath it is a mass, if it is too wide for a vessel or adjoins a mass.

    The diaphragm's dome is an island in its slices too, but has no lung beneath it.
    """
    lung, depth = filled > 0, max(round(_LUNG_BENEATH_MM / slab_mm), 1)
    for index, plane in enumerate(lung):
        outlines, tree = cv2.findContours(plane.view("u1"), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        if not (inner := [line for n, line in enumerate(outlines) if tree[0, n, 3] >= 0]):
            continue
        cores = cv2.erode((hu[index] > _SOLID_FROM_HU).view("u1"), _WIDER_THAN_A_VESSEL).view(bool)
        for outline in inner:
            island = cv2.fillPoly(np.zeros(plane.shape, np.uint8), [outline], 1).view(bool) & ~plane
            beneath = lung[max(index - depth, 0) : index, island].any(axis=0)
            near = np.s_[max(index - 1, 0) : index + 2, island]
            caps_a_mass = ((lesion[near] > 0) & (hu[near] > _SOLID_FROM_HU)).mean(
                axis=1
            ).max() > 0.7
            if beneath.mean() > _LEAST_OVERHANG and (cores[island].any() or caps_a_mass):
                filled[index][island] = lesion[index][island] = CERTAIN_LOGIT


def _drop_scraps_of_a_side(lung: Array, left: Array) -> Side | None:
    """What is left where a lung is gone must not be scored as lobes. Returns the other side."""
    sizes = np.array([np.count_nonzero((lung > 0) & side) for side in (~left, left)])
    if sizes.min() >= MINIMUM_PIECE_SHARE * sizes.max():
        return None
    lung[left == sizes.argmin()] = -CERTAIN_LOGIT
    return Side.LEFT if sizes.argmax() else Side.RIGHT


def _add_diffuse_disease(lesion: Array, lungs: Array, hu: Array, voxel_ml: float) -> None:
    """A slice cannot show what the lungs weigh, so the network may take this for expiration."""
    lung_weight = LungWeight.of(hu, lungs, lesion > 0, voxel_ml)
    if lung_weight.shows_diffuse_disease:
        excess_hu = blurred(hu, (0, 1.5)) - lung_weight.densest_healthy_hu
        np.maximum(lesion, excess_hu / _HU_PER_LOGIT, out=lesion)


def _add_solid_tissue(lesion: Array, lungs: Array, hu: Array) -> None:
    for plane, solid in zip(lesion, lungs & (hu > _SOLID_FROM_HU), strict=True):
        wide = cv2.morphologyEx(solid.view(np.uint8), cv2.MORPH_OPEN, _WIDER_THAN_A_VESSEL)
        plane[wide > 0] = CERTAIN_LOGIT
