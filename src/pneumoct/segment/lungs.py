"""What fills the pleural cavities: lung, opacity, fluid or free air."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from pneumoct.segment.cavities import Cavities
from pneumoct.segment.pleura import FLUID, FREE_AIR, Substance, collections
from pneumoct.segment.qc.mass import LungWeight
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slices import (
    CERTAIN_LOGIT,
    MINIMUM_PIECE_SHARE,
    cropped_logits,
    main_pieces,
    predict_logits,
    probability,
)
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.threads import together
from pneumoct.volume.anatomy import Pleura, Side
from pneumoct.volume.geometry import Array, Box, blank_labels, bounding_box
from pneumoct.volume.resample import interpolated

# Around the cavities, in slices and pixels: the thin edges of the lungs, and some chest wall.
_MARGIN = (5, 12, 12)
# The slice network may overrule the chest network until that is this sure, in logits.
_SURELY_OUTSIDE, _SURELY_INSIDE = -2.5, 3.0
# Fluid seeps into recesses too narrow for the chest network, which must be surer to deny it.
_NO_FLUID_BELOW = -5.0
_AIRLESS_FROM_HU = -300
# The chest network's say on fluid and free air, beside the slice network's.
_CHEST_WEIGHT = 0.5
_HU_PER_LOGIT = 30
# Solid tissue that holds a disc this wide, in pixels, is no vessel.
_WIDER_THAN_A_VESSEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
_SOLID_FROM_HU = -150
_ON_SURFACE_SHARE = 0.6


@dataclass(frozen=True, eq=False)
class CavityContents:
    """On the scan's grid: the lungs by side, their lesions as a binary mask, and the pleura."""

    lungs: Array
    lesions: Array
    pleura: Array


def find_contents(
    segmenter: Segmenter, cavities: Cavities, airways: Array, grid: WorkingGrid, working_hu: Array
) -> CavityContents:
    found = CavityContents(*(blank_labels(grid.source.shape).view(to) for to in ("u1", bool, "u1")))
    cavity = interpolated(cavities.inside, grid.shape)
    if cavity.max() <= 0:
        return found
    box = bounding_box(cavity > 0, margin=_MARGIN)
    hu, cavity = np.ascontiguousarray(working_hu[box]), np.ascontiguousarray(cavity[box])
    if segmenter.finds_pleura:
        lung, lesion, fluid, air = cropped_logits(segmenter.predict_on_one_core, hu, cavity)
    else:
        # The papers' networks were not taught where the cavities are, and need whole slices.
        lung, lesion, fluid, air = predict_logits(segmenter.predict, hu)
    if segmenter.fills_contours:
        _fill_contours(lung)
    filled = _within_cavity(np.maximum(lung, air), fluid, cavity, hu)
    _fill_islands(filled)
    np.minimum(filled, -airways[box], out=filled)
    # Its coarse voxels miss a thin collection, so the chest network's say fades towards the wall.
    weight = _CHEST_WEIGHT * probability(cavity - _SURELY_INSIDE) if segmenter.finds_pleura else 1.0
    voxel_ml = float(np.prod(grid.spacing_mm)) / 1000

    def collect(substance: Substance, own: Array, coarse: Array, room: Array) -> None:
        both = (1 - weight) * (own - lung) / 2 + weight * interpolated(coarse, grid.shape, box)
        own[...] = collections(substance, both, hu, room, voxel_ml)

    together(
        partial(collect, FLUID, fluid, cavities.fluid, filled > 0),
        # Gas in the bowel looks the same, but for where it lies.
        partial(collect, FREE_AIR, air, cavities.free_air, (filled > 0) & (cavity > -1)),
    )
    lung = np.minimum(filled, -np.maximum(fluid, air))
    _drop_scraps_of_a_side(lung, interpolated(cavities.leftness, grid.shape, box) > 0)
    lungs = lung > 0
    _add_solid_tissue(lesion, lungs, hu)
    _add_diffuse_disease(lesion, lungs, hu, voxel_ml)
    _drop_surface_blur(lesion, lungs)
    for labels, label, logits in (
        (found.lungs, Side.RIGHT, lung),
        (found.lesions.view(np.uint8), 1, np.minimum(lesion, lung)),
        (found.pleura, Pleura.EFFUSION, np.minimum(fluid, filled)),
        (found.pleura, Pleura.PNEUMOTHORAX, np.minimum(air, filled)),
    ):
        if logits.max() > 0:
            grid.paint(labels, _unboxed(logits, box, grid), label)
    grid.paint(found.lungs, cavities.leftness, Side.LEFT, over=Side.RIGHT)
    return found


def _unboxed(field: Array, box: Box, grid: WorkingGrid) -> Array:
    whole = np.full(grid.shape, -CERTAIN_LOGIT, np.float32)
    whole[box] = field
    return whole


def _fill_contours(lung: Array) -> None:
    for plane in lung:
        plane[ndimage.binary_fill_holes(plane > 0) & (plane <= 0)] = CERTAIN_LOGIT


def _within_cavity(filled: Array, fluid: Array, cavity: Array, hu: Array) -> Array:
    """Tissue needs the chest network's consent. Air need only be joined to the rest."""
    # Slice by slice, the arrays stay in the processor's cache.
    for own, wet, inside, plane_hu in zip(filled, fluid, cavity, hu, strict=True):
        limited = np.minimum(np.maximum(own, inside - _SURELY_INSIDE), inside - _SURELY_OUTSIDE)
        np.copyto(own, limited, where=plane_hu > _AIRLESS_FROM_HU)
        np.maximum(own, np.minimum(wet, inside - _NO_FLUID_BELOW), out=own)
    found = filled > 0
    stray = found & ~main_pieces(found)
    for index in np.flatnonzero(stray.any(axis=(1, 2))):
        # With a rim, or interpolation from the next slice could bring part of it back.
        rim = cv2.dilate(stray[index].view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
        filled[index][stray[index] | (rim & ~found[index])] = -CERTAIN_LOGIT
    return filled


def _fill_islands(filled: Array) -> None:
    """What lung encloses on every side is lung, such as the core of a mass."""
    rest, _ = ndimage.label(np.pad(filled <= 0, 1, constant_values=True))
    # The border is the first piece. SciPy's binary_fill_holes gives the same, more slowly.
    filled[rest[1:-1, 1:-1, 1:-1] > 1] = CERTAIN_LOGIT


def _drop_scraps_of_a_side(lung: Array, left: Array) -> None:
    """What is left where a lung is gone must not be scored as lobes."""
    sizes = np.array([np.count_nonzero((lung > 0) & side) for side in (~left, left)])
    if sizes.min() < MINIMUM_PIECE_SHARE * sizes.max():
        lung[left == sizes.argmin()] = -CERTAIN_LOGIT


def _add_diffuse_disease(lesion: Array, lungs: Array, hu: Array, voxel_ml: float) -> None:
    """A slice cannot show what the lungs weigh, so the network may take this for expiration."""
    lung_weight = LungWeight.of(hu, lungs, lesion > 0, voxel_ml)
    if lung_weight.shows_diffuse_disease:
        excess_hu = ndimage.gaussian_filter(hu, (0, 1.5, 1.5)) - lung_weight.densest_healthy_hu
        np.maximum(lesion, excess_hu / _HU_PER_LOGIT, out=lesion)


def _add_solid_tissue(lesion: Array, lungs: Array, hu: Array) -> None:
    for plane, solid in zip(lesion, lungs & (hu > _SOLID_FROM_HU), strict=True):
        wide = cv2.morphologyEx(solid.view(np.uint8), cv2.MORPH_OPEN, _WIDER_THAN_A_VESSEL)
        plane[wide > 0] = CERTAIN_LOGIT


def _drop_surface_blur(lesion: Array, lungs: Array) -> None:
    """Foci that lie flat on the lungs' floor: a slice that grazes the diaphragm looks opaque."""
    opaque = lungs & (lesion > 0)
    on_floor = np.zeros(lungs.shape, bool)
    on_floor[1:] = ~lungs[:-1]
    foci, count = ndimage.label(opaque)
    sizes, lying = (
        np.bincount(foci[part], minlength=count + 1) for part in (opaque, opaque & on_floor)
    )
    lesion[opaque] -= 2 * CERTAIN_LOGIT * (lying > _ON_SURFACE_SHARE * sizes)[foci[opaque]]
