"""A piece of a slice with its labels, and the brushes that every painter uses on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from pneumoct.segment.slice_channels import EFFUSION, LESION, LUNG, SLICES
from pneumoct.volume.geometry import Array

CROP_PIXELS = 144
RIM = np.ones((5, 5), np.uint8)
ROWS, COLUMNS = np.indices((CROP_PIXELS,) * 2, np.float32)
# Each slice's distance from the middle one, which is the one that is labelled.
SLICE_OFFSETS = np.arange(-1, 2, dtype=np.float32)[:, None, None]
_NOISE_BLURS = (0.3, 0.45, 0.6, 0.75, 0.9)
_NOISE_PIXELS = 512


@dataclass(frozen=True)
class Crop:
    """By (channel, row, column): three slices of HU, each output's label and whether that is
    known, and the lung in all three slices.
    """

    hu: Array
    labels: Array
    known: Array
    lungs: Array | None

    def mark_lesion(self, extent: Array) -> None:
        painted = extent * self.labels[LUNG]
        np.maximum(self.labels[LESION], painted, out=self.labels[LESION])
        np.maximum(self.known[LESION], painted > 0.5, out=self.known[LESION])

    def mark_pleura(self, channel: int, extent: Array) -> None:
        """That part of the lung is lung no longer."""
        painted = extent * self.labels[LUNG]
        self.labels[:EFFUSION] *= 1 - extent
        np.maximum(self.labels[channel], painted, out=self.labels[channel])
        np.maximum(self.known, painted > 0.5, out=self.known)

    def add_tissue(self, share: Array, tissue_hu: float | Array, rng: np.random.Generator) -> None:
        """Replace a share of the air by tissue, keeping the noise that mixing would flatten."""
        missing_hu = (tissue_hu - self.hu).clip(0, 2000)
        self.hu[...] += share * (missing_hu + scanner_noise(rng) * (missing_hu / 300).clip(0, 1))

    def with_rim(self, lungs: Array, rng: np.random.Generator) -> Array:
        """Paint must pass the mask's edge, or a dark rim would give the pleura away."""
        return np.maximum(lungs, each(cv2.dilate, lungs, RIM) * (self.hu < rng.uniform(-140, 30)))


def each(image_filter: Callable[..., Array], slices: Array, *arguments: object) -> Array:
    """One of OpenCV's filters, slice by slice."""
    return np.stack([image_filter(plane, *arguments) for plane in slices])


def smooth_plane(cells: int, rng: np.random.Generator) -> Array:
    """A smooth random field, with so many cells a side."""
    enlarging = _enlarging(cells)
    return enlarging @ rng.standard_normal((cells, cells), np.float32) @ enlarging.T


def smooth_noise(cells: int, rng: np.random.Generator, *, drift: float = 0.25) -> Array:
    """Such a field for each of three slices, which differ by `drift`."""
    base, change = rng.standard_normal((2, cells, cells), np.float32)
    return _enlarging(cells) @ (base + drift * SLICE_OFFSETS * change) @ _enlarging(cells).T


@cache
def _enlarging(cells: int) -> Array:
    """Cubic interpolation as a matrix, which is ten times as quick as resizing each field."""
    identity = np.eye(cells, dtype=np.float32)
    return cv2.resize(identity, (cells, CROP_PIXELS), interpolation=cv2.INTER_CUBIC)


def unit_noise(blur_pixels: float, rng: np.random.Generator) -> Array:
    """Three windows on one large field, since drawing it anew would cost more than all else."""
    field = _noise_field(blur_pixels)
    corners = rng.integers(_NOISE_PIXELS - CROP_PIXELS, size=(SLICES, 2))
    return np.stack([field[top:, left:][:CROP_PIXELS, :CROP_PIXELS] for top, left in corners])


@cache
def _noise_field(blur_pixels: float) -> Array:
    white = np.random.default_rng(0).standard_normal((_NOISE_PIXELS,) * 2, np.float32)
    field = cv2.GaussianBlur(white, (0, 0), blur_pixels) if blur_pixels else white
    return field / field.std()


def scanner_noise(rng: np.random.Generator) -> Array:
    return unit_noise(_NOISE_BLURS[rng.integers(len(_NOISE_BLURS))], rng) * rng.uniform(4, 25)


def displaced(image: Array, across: Array, down: Array) -> Array:
    return cv2.remap(
        image, COLUMNS + across, ROWS + down, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )


def quantile(values: Array, share: float) -> float:
    """Of every third value, which is exact enough for painting."""
    sample = values[::3]
    index = round(share * (len(sample) - 1))
    return float(np.partition(sample, index)[index])


def consolidation_hu(rng: np.random.Generator) -> Array:
    """Denser than pleural fluid, and much denser if contrast enhances it."""
    mean = rng.uniform(24, 60) if rng.random() < 0.8 else rng.uniform(60, 110)
    return mean + rng.uniform(0, 9) * smooth_noise(20, rng)


def one_lung(lungs: Array, rng: np.random.Generator) -> tuple[Array, Array, Array] | None:
    """The surroundings of one lung's section, and each pixel's row and column from its centre."""
    count, pieces, boxes, centres = cv2.connectedComponentsWithStats(
        cv2.erode((lungs[1] > 0.5).view(np.uint8), RIM)
    )
    if count < 2:
        return None
    areas = boxes[1:, cv2.CC_STAT_AREA]
    chosen = 1 + rng.choice(len(areas), p=areas / areas.sum())
    to_chosen, to_other = (
        cv2.distanceTransform((~near).view(np.uint8), cv2.DIST_L2, 3)
        for near in (pieces == chosen, (pieces > 0) & (pieces != chosen))
    )
    column, row = centres[chosen].astype(np.float32)
    return (to_chosen < to_other.clip(0, 14)).astype(np.float32), ROWS - row, COLUMNS - column


def ball(lungs: Array, radius: float, rng: np.random.Generator) -> Array:
    """Each pixel's depth, in pixels, inside a lumpy ball whose centre lies in the lung."""
    row, column = divmod(int(rng.choice(np.flatnonzero(lungs[1] > 0.5))), CROP_PIXELS)
    distance = cv2.magnitude(ROWS - row, COLUMNS - column)
    lumps = smooth_noise(int(np.clip(150 / radius, 4, 30)), rng) * rng.uniform(0.03, 0.2)
    return radius * (1 + lumps) - distance + rng.normal(0, 1.2) * SLICE_OFFSETS
