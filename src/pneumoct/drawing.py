"""Pictures of a scan under its masks, for reports, the editor and notebooks.

A viewer takes the masks as layers. Still images are key slices and projections, marked R and L.
"""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from pneumoct.measure.projection import peeled_mips
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.geometry import Array, Box, bounding_box
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import DRAWN, LESIONS, LOBES, STRUCTURES, WINDOWS, Structure

# The two ends of each array axis.
SUPINE_LETTERS = ("IS", "AP", "RL")
_MARGIN_MM = (8.0, 22.0, 22.0)

Parts = Mapping[int, tuple[str, tuple[int, int, int]]]

LUNG_WINDOW = "Lung"
MIP_WINDOW = (-300, 1400)
FILL_OPACITY = 0.38

_JPEG_QUALITY = 82
_WIDTH_PIXELS = 560
_THUMBNAIL_PIXELS = 220
# Which plane shows most is judged on every third row and column.
_SAMPLE = 3


@dataclass(frozen=True, eq=False)
class Layer:
    """An overlay, voxel for voxel with the scan. `parts` has each label's title and colour."""

    name: str
    title: str
    labels: Array = field(repr=False)
    parts: Parts
    outline: bool = False
    shown: bool = True

    @classmethod
    def of(cls, structure: Structure, labels: Array) -> Layer:
        parts = {int(part.label): (part.title, part.colour) for part in structure.parts}
        return cls(structure.name, structure.title, labels, parts, structure.drawn == "outline")

    def description(self) -> dict[str, Any]:
        """All but the voxels, as the scripts take it."""
        parts = {int(n): {"title": title, "colour": rgb} for n, (title, rgb) in self.parts.items()}
        about = {"name": self.name, "title": self.title, "outline": self.outline}
        return about | {"shown": self.shown, "parts": parts}


def scan_layers(found: Segmentation) -> list[Layer]:
    """Each drawn structure that is not empty."""
    masks = found.masks
    layers = (Layer.of(one, masks[one.name].labels) for one in DRAWN if one.name in masks)
    return [layer for layer in layers if layer.labels.max()]


def viewer_box(layers: Sequence[Layer], spacing_mm: Sequence[float]) -> Box:
    margin = tuple(np.ceil(np.divide(_MARGIN_MM, spacing_mm)).astype(int))
    boxes = [bounding_box(layer.labels, margin=margin) for layer in layers if layer.labels.max()]
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def busiest_voxel(labels: Array) -> tuple[int, int, int]:
    """A labelled voxel in the fullest row of the fullest slice."""
    index = int(np.argmax([np.count_nonzero(plane) for plane in labels]))
    row = int(np.count_nonzero(labels[index], axis=1).argmax())
    columns = np.flatnonzero(labels[index, row])
    return index, row, int(columns[len(columns) // 2]) if len(columns) else 0


def windowed(hu: Array, window: tuple[float, float]) -> Array:
    level, width = window
    scaled = (hu.astype(np.float32) - (level - width / 2)) * (255 / width)
    return (scaled.clip(0, 255) + 0.5).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class DisplayVolume:
    """The lungs' surroundings, supine, from which planes are drawn `pixels` wide.

    `hu` and `labels` are the `box` of a scan of `scan_slices` slices. `labels` has each drawn
    structure that is not empty.
    """

    hu: Array
    labels: dict[str, Array]
    spacing_mm: tuple[float, ...]
    box: Box
    scan_slices: int
    pixels: int = _WIDTH_PIXELS

    @classmethod
    def of(cls, scan: CTVolume, masks: Segmentation, pixels: int = _WIDTH_PIXELS) -> DisplayVolume:
        ct, found = masks.supine(scan)
        layers, spacing_mm = scan_layers(found), ct.geometry.spacing_mm
        box = viewer_box(layers, spacing_mm)
        labels = {layer.name: layer.labels[box] for layer in layers}
        return cls(ct.hu[box], labels, spacing_mm, box, len(ct.hu), pixels)

    @property
    def key_slice(self) -> int:
        return int(self._interest.argmax())

    @property
    def key_row(self) -> int:
        shown = self.labels.get(LESIONS.name, self.labels[LOBES.name])
        every = max(1, len(shown) // 64)
        areas = np.count_nonzero(shown[::every, :, ::_SAMPLE], axis=(0, 2))
        return int(areas.argmax()) if areas.any() else len(areas) // 2

    @cached_property
    def _lung_areas(self) -> Array:
        return _areas(self.labels[LOBES.name][:, ::_SAMPLE])

    @cached_property
    def _interest(self) -> Array:
        """By slice: its opacity and, where that is equal, its lung."""
        opacity = _areas(self.labels[LESIONS.name]) if LESIONS.name in self.labels else 0
        return opacity + self._lung_areas / (self._lung_areas.max() + 1)

    def axial(self, index: int, window: str = LUNG_WINDOW) -> Array:
        labels = {name: mask[index] for name, mask in self.labels.items()}
        return self._picture(windowed(self.hu[index], WINDOWS[window]), labels, self.spacing_mm[1])

    def coronal(self, row: int, window: str = LUNG_WINDOW) -> Array:
        labels = {name: mask[::-1, row] for name, mask in self.labels.items()}
        grey = windowed(self.hu[::-1, row], WINDOWS[window])
        return self._picture(grey, labels, self.spacing_mm[0])

    @property
    def key_images(self) -> dict[str, Array]:
        return self.lung_images | self.pleura_images

    @cached_property
    def lung_images(self) -> dict[str, Array]:
        """By caption: the most affected slice of each third of the lungs, and coronal plane."""
        interest = self._interest
        thirds = np.array_split(np.flatnonzero(interest)[::-1], 3)
        indices = [int(third[interest[third].argmax()]) for third in thirds if len(third)]
        images = {f"Axial {self._slice_number(index)}": self.axial(index) for index in indices}
        return images | {"Coronal": self.coronal(self.key_row)}

    @cached_property
    def pleura_images(self) -> dict[str, Array]:
        """By caption: the largest section of each part that has a key image of its own."""
        images = {}
        for name, labels in self.labels.items():
            for part in (part for part in STRUCTURES[name].parts if part.key_window):
                areas = np.array([np.count_nonzero(plane == int(part.label)) for plane in labels])
                if areas[index := int(areas.argmax())]:
                    caption = f"{part.title}, axial {self._slice_number(index)}"
                    images[caption] = self.axial(index, part.key_window or LUNG_WINDOW)
        return images

    @cached_property
    def projections(self) -> dict[str, Array]:
        """The lungs' MIPs by caption."""
        axial, coronal = peeled_mips(self.hu, self.labels[LOBES.name], self.spacing_mm)
        return {
            "Axial": self._picture(windowed(axial, MIP_WINDOW), {}, self.spacing_mm[1]),
            "Coronal": self._picture(windowed(coronal[::-1], MIP_WINDOW), {}, self.spacing_mm[0]),
        }

    @property
    def legend(self) -> dict[str, tuple[int, int, int]]:
        """The colour of each part of the filled structures that the scan has."""
        filled = (
            structure
            for structure in DRAWN
            if structure.drawn == "fill" and structure.name in self.labels
        )
        return {part.title: part.colour for structure in filled for part in structure.parts}

    def _slice_number(self, index: int) -> int:
        """Counted from the head."""
        return self.scan_slices - self.box[0].start - index

    def _picture(self, grey: Array, labels: dict[str, Array], row_mm: float) -> Array:
        """A plane in square pixels, with its overlays and the patient's sides."""
        extent_mm = np.multiply(grey.shape[::-1], (self.spacing_mm[2], row_mm))
        size = (
            np.maximum(np.rint(extent_mm * self.pixels / extent_mm.max()), 1).astype(int).tolist()
        )
        method = cv2.INTER_AREA if grey.shape[1] > 1.3 * size[0] else cv2.INTER_CUBIC
        resized = {
            name: cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
            for name, mask in labels.items()
        }
        picture = overlaid(cv2.resize(grey, size, interpolation=method), resized)
        _mark_sides(picture)
        return picture


def thumbnail(scan: CTVolume, masks: Segmentation) -> Array:
    volume = DisplayVolume.of(scan, masks, _THUMBNAIL_PIXELS)
    views = volume.axial(volume.key_slice), volume.coronal(volume.key_row)
    height = max(len(view) for view in views)
    return np.hstack([np.pad(view, ((0, height - len(view)), (0, 0), (0, 0))) for view in views])


def overlaid(grey: Array, labels: dict[str, Array]) -> Array:
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    pixels, line_pixels = picture.reshape(-1, 3), max(1, round(max(grey.shape) / 300))
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * line_pixels + 1,) * 2)
    # The outlines come first in the table, and lie on top.
    for name, mask in reversed(labels.items()):
        opacity, colours = FILL_OPACITY, np.zeros((256, 3), np.float32)
        if STRUCTURES[name].drawn == "outline":
            mask, opacity = mask * (cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, cross) > 0), 1
        for part in STRUCTURES[name].parts:
            colours[part.label] = part.colour
        inside = np.flatnonzero(mask > 0)
        pixels[inside] = pixels[inside] * (1 - opacity) + colours[mask.ravel()[inside]] * opacity
    return picture


def encoded(picture: Array, *, quality: int = _JPEG_QUALITY) -> bytes:
    """A grey or RGB picture as a JPEG file."""
    blue_first = picture[..., ::-1] if picture.ndim == 3 else picture
    return cv2.imencode(".jpg", blue_first, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(picture: Array) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encoded(picture)).decode()}"


def _areas(labels: Array) -> Array:
    return np.array([np.count_nonzero(plane) for plane in labels])


def _mark_sides(picture: Array) -> None:
    """In the pixels themselves, so that the letters stay when a picture is copied."""
    height, width = picture.shape[:2]
    side = max(14, max(height, width) // 20)
    font, scale, weight = cv2.FONT_HERSHEY_SIMPLEX, side / 36, max(1, side // 14)
    for letter, left in (("R", 0), ("L", max(0, width - side))):
        picture[:side, left : left + side] = 0
        (across, up), _ = cv2.getTextSize(letter, font, scale, weight)
        corner = (left + (side - across) // 2, (side + up) // 2 - 1)
        cv2.putText(picture, letter, corner, font, scale, (255, 255, 255), weight, cv2.LINE_AA)
