"""The images of a report: the viewer's volume, key slices and projections."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from pneumoct.analysis import Analysis
from pneumoct.measure.projection import lung_mip, peeled
from pneumoct.report.pages import data_url
from pneumoct.volume.anatomy import Lesion, Lobe
from pneumoct.volume.geometry import Array, bounding_box

LUNG_WINDOW = (-600, 1500)
MIP_WINDOW = (-300, 1400)
# Cool colours for lobes and warm ones for opacities, apart for colour-blind readers too.
LOBE_COLOURS = {
    Lobe.LEFT_UPPER: (86, 180, 233),
    Lobe.LEFT_LOWER: (190, 150, 255),
    Lobe.RIGHT_UPPER: (60, 205, 150),
    Lobe.RIGHT_MIDDLE: (245, 245, 245),
    Lobe.RIGHT_LOWER: (100, 125, 255),
}
LESION_COLOURS = {Lesion.GROUND_GLASS: (255, 205, 40), Lesion.CONSOLIDATION: (255, 75, 50)}
LESION_OPACITY = 0.38

# These bound the report's size, whatever the scan's.
_MAXIMUM_SLICES = 160
_WIDTH_PIXELS = 448
_THUMBNAIL_PIXELS = 220
_SLICES_PER_SHEET = 16
_MARGIN_MM = (8.0, 22.0, 22.0)
_KINDS = len(Lesion) + 1
# Labels are stored this far apart, as some browsers perturb the pixels read from a canvas.
_LABEL_GREY = 14


def windowed(hu: Array, window: tuple[float, float]) -> Array:
    level, width = window
    scaled = (hu.astype(np.float32) - (level - width / 2)) * (255 / width)
    return (scaled.clip(0, 255) + 0.5).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class DisplayVolume:
    """The lungs' surroundings in square pixels, from the head down. Labels join lobe and lesion."""

    grey: Array
    labels: Array
    slice_numbers: list[int]
    slice_pixels: float

    @classmethod
    def of(cls, analysis: Analysis, pixels: int = _WIDTH_PIXELS) -> DisplayVolume:
        ct, found = analysis.ct, analysis.segmentation
        spacing_mm = np.array(ct.geometry.spacing_mm)
        box = bounding_box(found.lungs, margin=tuple(np.ceil(_MARGIN_MM / spacing_mm).astype(int)))
        _, depth_mm, width_mm = ct.geometry.cropped(box).shape * spacing_mm
        pixel_mm = max(depth_mm, width_mm) / pixels
        size = (max(1, round(width_mm / pixel_mm)), max(1, round(depth_mm / pixel_mm)))
        stride = int(np.ceil((box[0].stop - box[0].start) / _MAXIMUM_SLICES))
        slices = list(range(box[0].start, box[0].stop))[::-stride]
        method = cv2.INTER_AREA if pixel_mm > 1.3 * spacing_mm[2] else cv2.INTER_LINEAR
        grey, labels = np.empty((2, len(slices), *size[::-1]), np.uint8)
        for shown, index in enumerate(slices):
            plane = (index, box[1], box[2])
            grey[shown] = cv2.resize(
                windowed(ct.hu[plane], LUNG_WINDOW), size, interpolation=method
            )
            joined = found.lobes[plane] * _KINDS + found.lesions[plane]
            labels[shown] = cv2.resize(joined, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(
            grey, labels, [len(ct.hu) - i for i in slices], stride * spacing_mm[0] / pixel_mm
        )

    @property
    def key_slice(self) -> int:
        return int(self._interest.sum(axis=(1, 2)).argmax())

    @property
    def key_row(self) -> int:
        return int(self._interest.sum(axis=(0, 2)).argmax())

    @cached_property
    def _interest(self) -> Array:
        lesions = self.labels % _KINDS > 0
        return lesions if lesions.any() else self.labels > 0

    def axial(self, index: int) -> Array:
        return _overlaid(self.grey[index], self.labels[index])

    def coronal(self, row: int) -> Array:
        size = (self.grey.shape[2], max(1, round(len(self.grey) * self.slice_pixels)))
        labels = cv2.resize(self.labels[:, row], size, interpolation=cv2.INTER_NEAREST_EXACT)
        return _overlaid(cv2.resize(self.grey[:, row], size), labels)

    def key_images(self) -> dict[str, Array]:
        """The most affected slice of each third of the lungs, and coronal plane."""
        interest = self._interest.sum(axis=(1, 2)) * 1000 + (self.labels > 0).sum(axis=(1, 2))
        thirds = np.array_split(np.flatnonzero(interest), 3)
        indices = [int(third[interest[third].argmax()]) for third in thirds if len(third)]
        images = {f"Axial {self.slice_numbers[i]}": self.axial(i) for i in indices}
        return images | {"Coronal": self.coronal(self.key_row)}

    def viewer_data(self) -> dict[str, Any]:
        count, rows, columns = self.grey.shape

        def sheets(volume: Array, *, lossless: bool) -> list[str]:
            starts = range(0, count, _SLICES_PER_SHEET)
            stacked = (volume[n : n + _SLICES_PER_SHEET].reshape(-1, columns) for n in starts)
            return [data_url(sheet, lossless=lossless) for sheet in stacked]

        return {
            "shape": [count, rows, columns],
            "slicePixels": self.slice_pixels,
            "sliceNumbers": self.slice_numbers,
            "start": {"axial": self.key_slice, "coronal": self.key_row},
            "grey": sheets(self.grey, lossless=False),
            "labels": sheets(self.labels * _LABEL_GREY, lossless=True),
            "labelGrey": _LABEL_GREY,
            "kinds": _KINDS,
            "lobeNames": [None, *(f"{lobe.title_text} lobe" for lobe in Lobe)],
            "lobeColours": [None, *LOBE_COLOURS.values()],
            "lesionNames": [None, "ground glass", "consolidation"],
            "lesionColours": [None, *LESION_COLOURS.values()],
            "lesionOpacity": LESION_OPACITY,
        }


def thumbnail(analysis: Analysis) -> Array:
    volume = DisplayVolume.of(analysis, _THUMBNAIL_PIXELS)
    views = volume.axial(volume.key_slice), volume.coronal(volume.key_row)
    height = max(len(view) for view in views)
    return np.hstack([np.pad(view, ((0, height - len(view)), (0, 0), (0, 0))) for view in views])


def projections(analysis: Analysis) -> dict[str, Array]:
    box = bounding_box(analysis.segmentation.lungs, margin=4)
    hu, spacing_mm = analysis.ct.hu[box], analysis.ct.geometry.spacing_mm
    lungs = peeled(analysis.segmentation.lungs[box], spacing_mm)
    extent_mm = np.multiply(hu.shape, spacing_mm)
    length, depth, width = np.ceil(extent_mm * _WIDTH_PIXELS / extent_mm.max()).astype(int).tolist()
    views = (
        ("Axial", lung_mip(hu, lungs, 0), (width, depth)),
        ("Coronal", lung_mip(hu, lungs, 1)[::-1], (width, length)),
    )
    return {caption: cv2.resize(windowed(mip, MIP_WINDOW), size) for caption, mip, size in views}


def _overlaid(grey: Array, labels: Array) -> Array:
    picture = np.repeat(grey[..., None], 3, axis=2)
    lobes, lesions = np.divmod(labels, _KINDS)
    for kind, colour in LESION_COLOURS.items():
        inside = lesions == kind
        picture[inside] = picture[inside] * (1 - LESION_OPACITY) + np.multiply(
            colour, LESION_OPACITY
        )
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    edges = lobes * (cv2.morphologyEx(lobes, cv2.MORPH_GRADIENT, cross) > 0)
    for lobe, colour in LOBE_COLOURS.items():
        picture[edges == lobe] = colour
    return picture
