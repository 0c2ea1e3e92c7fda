"""The grid on which the slice network sees a scan, the same in training and in use."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from pneumoct.threads import in_threads, thread_count
from pneumoct.volume.components import large_pieces
from pneumoct.volume.filters import box_opened
from pneumoct.volume.geometry import Array, Box, Geometry, bounding_box
from pneumoct.volume.resample import (
    interpolated_planes,
    resized,
    slices_near,
)

PIXEL_MM = 1.5
# Thinner slices are averaged to this: noise and time then hardly depend on the reconstruction.
SLAB_MM = 3.0
# A narrower body, such as a child's, is enlarged to this many pixels.
MINIMUM_BODY_PIXELS = 190
WINDOW_HU = (-1024.0, 250.0)
# The network halves its input four times.
SIZE_MULTIPLE = 16

_BODY_FROM_HU = -500
_SEARCH_STEP_MM = (10.0, 4.0, 4.0)
_BODY_MARGIN_MM = 8.0


@dataclass(frozen=True)
class WorkingGrid:
    """A box around the body, and the shape to which it is resampled."""

    source: Geometry
    box: Box
    shape: tuple[int, ...]

    @classmethod
    def around_body(cls, hu: Array, geometry: Geometry) -> WorkingGrid:
        box = _body_box(hu, geometry.spacing_mm)
        length, depth, width = np.multiply(geometry.cropped(box).shape, geometry.spacing_mm)
        pixel_mm = min(PIXEL_MM, max(width, depth) / MINIMUM_BODY_PIXELS)
        sizes = (min(len(hu), length / SLAB_MM), depth / pixel_mm, width / pixel_mm)
        return cls(geometry, box, tuple(max(1, round(size)) for size in sizes))

    @property
    def box_shape(self) -> tuple[int, ...]:
        return self.source.cropped(self.box).shape

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(np.multiply(self.source.spacing_mm, self.box_shape) / self.shape)

    def from_source(self, volume: Array) -> Array:
        return resized(volume[self.box], self.shape)

    def paint(self, labels: Array, logits: Array, label: int, *, over: int = 0) -> None:
        """On the source's grid, raise `labels` to `label` where the logits are above zero.

        With `over`, only voxels of that label change. Rows without a change are not touched,
        for the sake of `blank_labels`.
        """
        slices = slices_near(logits.max(axis=(1, 2)) > 0, len(labels))

        def paint_slices(part: Array) -> None:
            planes = interpolated_planes(logits, self.box_shape, part)
            for index, plane in zip(part, planes, strict=True):
                target, found = labels[self.box][index], plane > 0
                if over:
                    found &= target == over
                _, top, _, height = cv2.boundingRect(found.view(np.uint8))
                rows = np.s_[top : top + height]
                np.maximum(
                    target[rows], found[rows].view(np.uint8) * np.uint8(label), out=target[rows]
                )

        in_threads(paint_slices, np.array_split(slices, thread_count()))

    def to_source_mask(self, logits: Array) -> Array:
        mask = np.zeros(self.source.shape, np.uint8)
        self.paint(mask, logits, 1)
        return mask.view(bool)


def to_network_range(hu: Array) -> Array:
    low, high = WINDOW_HU
    scaled = (np.clip(hu, low, high) - (low + high) / 2) * (4 / (high - low))
    return scaled.astype(np.float32, copy=False)


def _body_box(hu: Array, spacing_mm: tuple[float, ...]) -> Box:
    strides = np.maximum(np.divide(_SEARCH_STEP_MM, spacing_mm), 1).astype(int)
    tissue = hu[:: strides[0], :: strides[1], :: strides[2]] > _BODY_FROM_HU
    # Opening removes the table, which is thin.
    if not (thick := box_opened(tissue, (1, 3, 3))).any():
        return tuple(slice(0, size) for size in hu.shape)
    # A tight field of view cuts the chest wall into several pieces.
    found = bounding_box(large_pieces(thick, share_of_largest=0.1))
    box = [slice(0, len(hu))]
    for axis in (1, 2):
        margin = round(_BODY_MARGIN_MM / spacing_mm[axis])
        start, stop = found[axis].start * strides[axis], found[axis].stop * strides[axis]
        box.append(slice(int(max(start - margin, 0)), int(min(stop + margin, hu.shape[axis]))))
    return tuple(box)
