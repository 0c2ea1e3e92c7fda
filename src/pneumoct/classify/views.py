"""What an image classifier is shown of a case, the same in training and in use."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pneumoct.measure.projection import BACKGROUND_HU, lung_mip, peeled
from pneumoct.segment.pictures import WORKING_PIXELS, estimated_hu, find_picture_lungs
from pneumoct.segment.segmenter import shipped_segmenter
from pneumoct.segment.slices import main_pieces
from pneumoct.segment.working_grid import PIXEL_MM, WorkingGrid
from pneumoct.volume.geometry import Array, bounding_box
from pneumoct.volume.images import CTVolume
from pneumoct.volume.resample import resize_planes

# Level -300 and width 1400, as in the capsule paper.
PAPER_WINDOW_HU = (-1000.0, 400.0)
# Many pictures show everything above 0 HU as white. All are clipped there, so that a model cannot
# tell a picture's source from its window.
NORMALISED_WINDOW_HU = (-1000.0, 0.0)
# The usual lung window, in which a scan looks most like the pictures that were left as they came.
LUNG_WINDOW_HU = (-1350.0, 150.0)
MOST_SLICES = 32
_MARGIN_PIXELS = 4
# Slices through the very tip or base of the lungs show too little to be judged.
LEAST_AREA_SHARE = 0.15


@dataclass(frozen=True, eq=False)
class Views:
    """Square grey images: one projection, or the slices of these `numbers`, counted from 1.

    Public cohorts hold pictures in which no lung is found. Those have no `lung_slices`.
    """

    images: Array
    numbers: list[int]
    lung_slices: int
    is_scan: bool


@dataclass(frozen=True)
class Preparation:
    size: int
    project: bool
    lung_mask: bool
    normalise: bool
    from_pictures: bool = False

    @property
    def window_hu(self) -> tuple[float, float]:
        if not self.from_pictures:
            return PAPER_WINDOW_HU
        return NORMALISED_WINDOW_HU if self.normalise else LUNG_WINDOW_HU

    def of_scan(self, ct: CTVolume, lungs: Array) -> Views:
        # From the head down, as the report counts slices.
        body = (np.s_[::-1], *WorkingGrid.around_body(ct.hu, ct.geometry).box[1:])
        return self._views(ct.hu[body], lungs[body] > 0, self.window_hu, ct.geometry.spacing_mm)

    def of_pictures(self, grey: Array, lungs: Array | None = None) -> Views:
        """`lungs` are those of `picture_lungs`, if they are known already."""
        lungs = picture_lungs(grey) if lungs is None else lungs
        grey = _enlarged(grey)
        hu = estimated_hu(grey)
        if self.normalise or not self.from_pictures:
            return self._views(hu, lungs, self.window_hu, None)
        return self._views(grey, lungs, (0, 255), None)

    def _views(
        self,
        values: Array,
        lungs: Array,
        window: tuple[float, float],
        spacing_mm: tuple[float, ...] | None,
    ) -> Views:
        areas = np.count_nonzero(lungs, axis=(1, 2))
        if self.project:
            indices = np.zeros(0, int)
            planes = [self._projection(*self._cropped(values, lungs), spacing_mm)]
        else:
            indices = np.flatnonzero(areas >= LEAST_AREA_SHARE * areas.max())
            evenly = np.linspace(0, len(indices) - 1, min(len(indices), MOST_SLICES))
            indices = indices[np.rint(evenly).astype(int)]
            # Each by itself, so that a scan's slice is framed as a lone picture is.
            crops = (self._cropped(values[[index]], lungs[[index]]) for index in indices)
            planes = [
                np.where(lung | (not self.lung_mask), crop, window[0])[0] for crop, lung in crops
            ]
        shares = (
            (np.clip(plane, *window) - window[0]) / (window[1] - window[0]) for plane in planes
        )
        images = np.concatenate([resize_planes(grey[None], (self.size,) * 2) for grey in shares])
        return Views(
            np.rint(255 * images.clip(0, 1)).astype(np.uint8),
            (indices + 1).tolist(),
            int(np.count_nonzero(areas)),
            spacing_mm is not None,
        )

    def _cropped(self, values: Array, lungs: Array) -> tuple[Array, Array]:
        if not self.lung_mask or not lungs.any():
            return values, lungs
        outline = main_pieces(lungs.max(axis=0, keepdims=True))
        box = (slice(None), *bounding_box(outline, margin=_MARGIN_PIXELS)[1:])
        return values[box], lungs[box]

    def _projection(
        self, values: Array, lungs: Array, spacing_mm: tuple[float, ...] | None
    ) -> Array:
        if not self.lung_mask:
            return values.max(axis=0, where=lungs.any((1, 2), keepdims=True), initial=BACKGROUND_HU)
        if spacing_mm:
            return lung_mip(values, peeled(lungs.view(np.uint8), spacing_mm))
        # The next picture may lie anywhere, so each is peeled by itself.
        alone = (PIXEL_MM,) * 3
        cores = [peeled(lung[None].view(np.uint8), alone) for lung in lungs]
        return lung_mip(values, np.concatenate(cores))


def picture_lungs(grey: Array) -> Array:
    """The lungs in one case's pictures. They are the same for every preparation."""
    return find_picture_lungs(shipped_segmenter().predict, estimated_hu(_enlarged(grey)))


def _enlarged(grey: Array) -> Array:
    if (factor := WORKING_PIXELS / max(grey.shape[1:])) <= 1:
        return grey
    shape = tuple(round(side * factor) for side in grey.shape[1:])
    return resize_planes(grey, shape).clip(0, 255)


def network_input(images: Array) -> Array:
    return images[:, None].astype(np.float32) / 255


def network_batches(images: Array, pixels: int) -> Iterator[Array]:
    """The images as network input, about `pixels` at a time."""
    step = max(1, pixels // images.shape[1] ** 2)
    for start in range(0, len(images), step):
        yield network_input(images[start : start + step])
