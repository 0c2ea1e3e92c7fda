"""Pictures of a scan under its masks, for reports, the editor and notebooks.

A viewer takes the masks as layers. Still images are key slices and projections, marked R and L.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from pneumoct.measure.bands import AERATION_BANDS, Band, band_title
from pneumoct.measure.projection import peeled_mips
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.geometry import Array, Box, bounds_of, widened
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import (
    LESIONS,
    LOBES,
    PLEURA,
    STRUCTURES,
    VESSELS,
    WINDOWS,
    Part,
    Structure,
)

# The two ends of each array axis.
SUPINE_LETTERS = ("IS", "AP", "RL")
# By the axis that each cuts.
PLANES = ("Axial", "Coronal", "Sagittal")
_MARGIN_MM = (8.0, 22.0, 22.0)
# Partial volume blurs the lung's upper and lower ends this far, and in quiet breathing the
# diaphragm moves this far.
_GRAZED_MM, _SWEPT_MM, _SWEPT_WEIGHT = 8.0, 20.0, 0.25

Colour = tuple[int, int, int]
Parts = Mapping[int, tuple[str, Colour]]

LUNG_WINDOW = "Lung"
MIP_WINDOW = (-300, 1400)
# Slices nearer than this add nothing that a small picture could show.
_MIP_STEP_MM = 1.3
FILL_OPACITY = 0.36
# A band is speckled, and would not show through a faint fill.
_BAND_OPACITY, _BAND_COLOUR = 0.62, (255, 60, 210)
_AERATION_COLOURS = ((50, 90, 255), (70, 190, 170), (255, 205, 40), (255, 75, 50))

_JPEG_QUALITY = 82
_WIDTH_PIXELS = 560
_THUMBNAIL_PIXELS = 220
# Which plane shows most is judged on every third row.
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
    opacity: float = FILL_OPACITY

    @classmethod
    def of(cls, structure: Structure, labels: Array) -> Layer:
        parts = {int(part.label): (part.title, part.colour) for part in structure.parts}
        outline = structure.drawn == "outline"
        return cls(structure.name, structure.title, labels, parts, outline)

    @cached_property
    def bounds(self) -> Box | None:
        """None if it is empty."""
        return bounds_of(self.labels)

    @property
    def palette(self) -> Array:
        """Red, green and blue by label."""
        colours = np.zeros((256, 3), np.float32)
        colours[list(self.parts)] = [colour for _, colour in self.parts.values()]
        return colours

    def description(self) -> dict[str, Any]:
        """All but the voxels, as the scripts take it."""
        parts = {int(n): {"title": title, "colour": rgb} for n, (title, rgb) in self.parts.items()}
        about = {"name": self.name, "title": self.title, "outline": self.outline}
        return about | {"shown": self.shown, "opacity": self.opacity, "parts": parts}


@dataclass(frozen=True)
class BandOverlay:
    """Bands of density that are shown together, each in its colour, by their titles."""

    name: str
    title: str
    bands: Mapping[str, tuple[Band, Colour]]

    @property
    def ends_hu(self) -> set[float]:
        ends = (end for band, _ in self.bands.values() for end in (band.low_hu, band.high_hu))
        return {end for end in ends if end is not None}

    def layer(self, hu: Array, lungs: Array | bool = True) -> Layer:
        labels, parts = np.zeros(hu.shape, np.uint8), {}
        for label, (title, (band, colour)) in enumerate(self.bands.items(), 1):
            labels[np.logical_and(band.holds(hu), lungs)] = label
            parts[label] = (title, colour)
        return Layer(self.name, self.title, labels, parts, opacity=_BAND_OPACITY)


def band_caption(name: str, band: Band) -> str:
    return f"{band_title(name)} " + f"({band})".replace("-", "\u2212")


def band_overlays(bands: Mapping[str, Band]) -> list[BandOverlay]:
    """The four bands of aeration as one map, and each of `bands` alone."""
    titles = {name: band_caption(name, band) for name, band in {**AERATION_BANDS, **bands}.items()}
    colours = dict(zip(AERATION_BANDS, _AERATION_COLOURS, strict=True))
    aeration = {titles[name]: (band, colours[name]) for name, band in AERATION_BANDS.items()}
    alone = (
        BandOverlay(name, titles[name], {titles[name]: (band, _BAND_COLOUR)})
        for name, band in bands.items()
    )
    return [BandOverlay("aeration", "Aeration bands", aeration), *alone]


def scan_layers(found: Segmentation) -> list[Layer]:
    """Each drawn structure that is not empty."""
    layers = (Layer.of(structure, found.masks[structure.name].labels) for structure in found.drawn)
    # Vessels are everywhere, and would hide the rest.
    layers = (replace(one, shown=False) if one.name == VESSELS.name else one for one in layers)
    return [layer for layer in layers if layer.bounds]


def viewer_box(layers: Sequence[Layer], spacing_mm: Sequence[float]) -> Box:
    around = tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*filter(None, (layer.bounds for layer in layers)), strict=True)
    )
    return widened(around, np.ceil(np.divide(_MARGIN_MM, spacing_mm)), layers[0].labels.shape)[0]


def busiest_voxel(labels: Array) -> tuple[int, int, int]:
    """A labelled voxel in the fullest row of the fullest slice."""
    index = int(_areas(labels).argmax())
    return index, *_busiest_pixel(labels[index])


def slice_interest(
    lungs: Array, lesions: Array | None, pleura: Array | None, step_mm: float
) -> Array:
    """How much disease each slice shows or, among slices that show as much, how much lung.

    Where a slice grazes the diaphragm or the apex, partial volume looks like a wide sheet of
    ground glass. So opacity counts only where the lung goes on above and below it, and counts
    little where the diaphragm may have moved through it.
    """
    lung_areas = _areas(lungs)
    interest = lung_areas / (lung_areas.max() + 1)
    grazed, swept = (math.ceil(mm / step_mm) for mm in (_GRAZED_MM, _SWEPT_MM))

    def lung_at(index: int) -> Array:
        return lungs[min(max(index, 0), len(lungs) - 1)]

    for index, opacity in enumerate(() if lesions is None else lesions):
        enclosed = np.minimum(opacity, np.minimum(lung_at(index - grazed), lung_at(index + grazed)))
        still = np.count_nonzero(np.minimum(enclosed, lung_at(index - swept)))
        interest[index] += still + _SWEPT_WEIGHT * (np.count_nonzero(enclosed) - still)
    return interest if pleura is None else interest + _areas(pleura)


def section(volume: Array, axis: int, index: int) -> Array:
    """The plane that cuts an axis, as radiologists view it: the head, or else the front, is up."""
    plane = np.moveaxis(volume, axis, 0)[index]
    return plane[::-1] if axis else plane


def side_letters(axis: int) -> str:
    """The patient's sides at the left and the right of a `section`."""
    return SUPINE_LETTERS[1 if axis == 2 else 2]


def windowed(hu: Array, window: tuple[float, float]) -> Array:
    level, width = window
    scaled = (hu.astype(np.float32) - (level - width / 2)) * (255 / width)
    return (scaled.clip(0, 255) + 0.5).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class DisplayVolume:
    """The lungs' surroundings, supine, from which planes are drawn `pixels` wide.

    `hu` and `layers` are the `box` of a scan of `scan_shape`. There is a layer for each drawn
    structure that is not empty.
    """

    hu: Array
    layers: dict[str, Layer]
    spacing_mm: tuple[float, ...]
    box: Box
    scan_shape: tuple[int, ...]
    pixels: int = _WIDTH_PIXELS

    @classmethod
    def of(cls, scan: CTVolume, masks: Segmentation, pixels: int = _WIDTH_PIXELS) -> DisplayVolume:
        ct, found = masks.supine(scan)
        volume = cls.around(ct.hu, ct.geometry.spacing_mm, scan_layers(found))
        return replace(volume, pixels=pixels)

    @classmethod
    def around(
        cls,
        hu: Array,
        spacing_mm: Sequence[float],
        layers: Sequence[Layer],
        *,
        box: Box | None = None,
    ) -> DisplayVolume:
        """A box of a supine scan, by default the one around its layers."""
        box = box or viewer_box(layers, spacing_mm)
        cropped = {layer.name: replace(layer, labels=layer.labels[box]) for layer in layers}
        return cls(hu[box], cropped, tuple(spacing_mm), box, hu.shape)

    def in_scan(self, voxel: Sequence[int]) -> tuple[int, ...]:
        return tuple(index + side.start for index, side in zip(voxel, self.box, strict=True))

    @property
    def lungs(self) -> Array:
        """As their lobes."""
        return self.layers[LOBES.name].labels

    @cached_property
    def key_voxel(self) -> tuple[int, int, int]:
        """Where to look first: within the disease of the slice that shows most."""
        index = int(self._interest.argmax())
        names = (LESIONS.name, PLEURA.name)
        planes = (self.layers[name].labels[index] for name in names if name in self.layers)
        return index, *_busiest_pixel(next(filter(np.any, planes), self.lungs[index]))

    @property
    def key_slice(self) -> int:
        return self.key_voxel[0]

    @property
    def key_row(self) -> int:
        return self.key_voxel[1]

    @cached_property
    def _interest(self) -> Array:
        sampled = {name: layer.labels[:, ::_SAMPLE] for name, layer in self.layers.items()}
        disease = sampled.get(LESIONS.name), sampled.get(PLEURA.name)
        return slice_interest(sampled[LOBES.name], *disease, self.spacing_mm[0])

    def axial(self, index: int, window: str = LUNG_WINDOW) -> Array:
        return self._plane(0, index, window)

    def coronal(self, row: int, window: str = LUNG_WINDOW) -> Array:
        return self._plane(1, row, window)

    @property
    def key_images(self) -> dict[str, Array]:
        return self.lung_images | self.pleura_images

    @cached_property
    def lung_images(self) -> dict[str, Array]:
        """By caption: the most affected slice of each third of the lungs, and a coronal plane."""
        interest = self._interest
        thirds = np.array_split(np.flatnonzero(interest)[::-1], 3)
        indices = [int(third[interest[third].argmax()]) for third in thirds if len(third)]
        images = {f"Axial {self.slice_number(0, index)}": self.axial(index) for index in indices}
        return images | {"Coronal": self.coronal(self.key_row)}

    @cached_property
    def pleura_images(self) -> dict[str, Array]:
        """By caption: the largest section of each part that has a key image of its own."""
        return {
            f"{part.title}, axial {self.slice_number(0, index)}": self.axial(index, window)
            for part, index in self._largest_sections.items()
            if (window := part.key_window)
        }

    @cached_property
    def _largest_sections(self) -> dict[Part, int]:
        """Of each part that the scan has, among those with a key image of their own."""
        indices = {}
        for name, layer in self.layers.items():
            for part in (part for part in STRUCTURES[name].parts if part.key_window):
                areas = _areas(plane[::_SAMPLE] == int(part.label) for plane in layer.labels)
                if areas.any():
                    indices[part] = int(areas.argmax())
        return indices

    @cached_property
    def projections(self) -> dict[str, Array]:
        """The lungs' MIPs by caption."""
        stride = max(1, int(_MIP_STEP_MM / self.spacing_mm[0]))
        spacing_mm = (stride * self.spacing_mm[0], *self.spacing_mm[1:])
        axial, coronal = peeled_mips(self.hu[::stride], self.lungs[::stride], spacing_mm)
        return {
            PLANES[axis]: _picture(windowed(hu, MIP_WINDOW), [], spacing_mm, axis, self.pixels)
            for axis, hu in enumerate((axial, coronal[::-1]))
        }

    @property
    def legend(self) -> dict[str, Colour]:
        """The colour of each part of the filled layers in the key images."""
        return {
            part.title: part.colour
            for layer in self._pictured
            for part in STRUCTURES[layer.name].parts
            if not layer.outline and (not part.key_window or part in self._largest_sections)
        }

    def slice_number(self, axis: int, index: int) -> int:
        """Within the whole scan, from 1: counted from the head, the front or the right."""
        in_scan = self.box[axis].start + index
        return in_scan + 1 if axis else self.scan_shape[0] - in_scan

    @property
    def _pictured(self) -> list[Layer]:
        """Airways and vessels would hide the disease that a key image is for."""
        return [layer for name, layer in self.layers.items() if not STRUCTURES[name].optional]

    def _plane(self, axis: int, index: int, window: str) -> Array:
        return plane_picture(
            self.hu, self._pictured, self.spacing_mm, axis, index, window=window, pixels=self.pixels
        )


def plane_picture(
    hu: Array,
    layers: Sequence[Layer],
    spacing_mm: Sequence[float],
    axis: int,
    index: int,
    *,
    window: str = LUNG_WINDOW,
    pixels: int = _WIDTH_PIXELS,
) -> Array:
    """One plane of a supine scan in RGB, under the layers that are shown."""
    planes = [replace(one, labels=section(one.labels, axis, index)) for one in layers if one.shown]
    grey = windowed(section(hu, axis, index), WINDOWS[window])
    return _picture(grey, planes, spacing_mm, axis, pixels)


def thumbnail(scan: CTVolume, masks: Segmentation) -> Array:
    volume = DisplayVolume.of(scan, masks, _THUMBNAIL_PIXELS)
    views = volume.axial(volume.key_slice), volume.coronal(volume.key_row)
    height = max(len(view) for view in views)
    return np.hstack([np.pad(view, ((0, height - len(view)), (0, 0), (0, 0))) for view in views])


def overlaid(grey: Array, labels: dict[str, Array]) -> Array:
    """A grey picture under the masks of some structures, by their names."""
    return _painted(grey, [Layer.of(STRUCTURES[name], mask) for name, mask in labels.items()])


def encoded(picture: Array, *, quality: int = _JPEG_QUALITY) -> bytes:
    """A grey or RGB picture as a JPEG file."""
    blue_first = picture[..., ::-1] if picture.ndim == 3 else picture
    return cv2.imencode(".jpg", blue_first, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def data_url(picture: Array) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(encoded(picture)).decode()}"


def _areas(planes: Iterable[Array]) -> Array:
    return np.array([np.count_nonzero(plane) for plane in planes])


def _busiest_pixel(plane: Array) -> tuple[int, int]:
    row = int(np.count_nonzero(plane, axis=1).argmax())
    columns = np.flatnonzero(plane[row])
    return row, int(columns[len(columns) // 2]) if len(columns) else 0


def _picture(
    grey: Array, planes: Sequence[Layer], spacing_mm: Sequence[float], axis: int, pixels: int
) -> Array:
    """A plane in square pixels, with its overlays and the patient's sides."""
    extent_mm = np.multiply(grey.shape, np.delete(spacing_mm, axis))[::-1]
    size = np.maximum(np.rint(extent_mm * pixels / extent_mm.max()), 1).astype(int).tolist()
    method = cv2.INTER_AREA if grey.shape[1] > 1.3 * size[0] else cv2.INTER_CUBIC
    resized = [
        replace(one, labels=cv2.resize(one.labels, size, interpolation=cv2.INTER_NEAREST_EXACT))
        for one in planes
    ]
    picture = _painted(cv2.resize(grey, size, interpolation=method), resized)
    _mark_sides(picture, side_letters(axis))
    return picture


def _painted(grey: Array, planes: Sequence[Layer]) -> Array:
    picture = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    pixels, line_pixels = picture.reshape(-1, 3), max(1, round(max(grey.shape) / 300))
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (2 * line_pixels + 1,) * 2)
    for layer in sorted(planes, key=lambda layer: layer.outline):
        mask, opacity = layer.labels, layer.opacity
        if layer.outline:
            mask, opacity = mask * (cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, cross) > 0), 1
        inside = np.flatnonzero(mask > 0)
        colours = layer.palette.take(mask.ravel()[inside], axis=0)
        pixels[inside] = pixels.take(inside, axis=0) * np.float32(1 - opacity) + colours * opacity
    return picture


def _mark_sides(picture: Array, letters: str) -> None:
    """In the pixels themselves, so that the letters stay when a picture is copied."""
    height, width = picture.shape[:2]
    side = max(14, max(height, width) // 20)
    font, scale, weight = cv2.FONT_HERSHEY_SIMPLEX, side / 36, max(1, side // 14)
    for letter, left in zip(letters, (0, max(0, width - side)), strict=True):
        picture[:side, left : left + side] = 0
        (across, up), _ = cv2.getTextSize(letter, font, scale, weight)
        corner = (left + (side - across) // 2, (side + up) // 2 - 1)
        cv2.putText(picture, letter, corner, font, scale, (255, 255, 255), weight, cv2.LINE_AA)
