"""Scans with partial labels, and the batches of crops drawn from them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import cv2
import numpy as np

from pneumoct.segment.segmenter import CLAHE_UNETS, DEFAULT, equalised, resized_channels
from pneumoct.segment.slice_channels import (
    EFFUSION,
    INPUTS,
    LESION,
    LUNG,
    OUTPUTS,
    SLICES,
    network_inputs,
)
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.train.masks.augment import Augmentation, augment, random_pose
from pneumoct.train.masks.crop import CROP_PIXELS, Crop
from pneumoct.train.masks.sampling import by_weight
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU

FULL = 255
_SHAPE = (CROP_PIXELS, CROP_PIXELS)
_NOTCH = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (11, 11))
_RIM = np.ones((3, 3), np.uint8)
_DENSE_HU = -300


@dataclass(frozen=True)
class Example:
    """A scan on the working grid, with a label for each output or None where that is not known.

    Labels are the share of each pixel, from 0 to `FULL`. A single slice counts as a picture.
    """

    hu: Array
    slab_mm: float
    labels: tuple[Array | None, ...]
    weight: float

    @classmethod
    def from_scan(
        cls, hu: Array, geometry: Geometry, masks: tuple[Array | None, ...], weight: float
    ) -> Example:
        grid = WorkingGrid.around_body(hu, geometry)
        labels = tuple(
            None if mask is None else np.rint(grid.from_source(mask).clip(0, 1) * FULL).astype("u1")
            for mask in masks
        )
        return cls(grid.from_source(hu).astype(np.int16), grid.spacing_mm[0], labels, weight)

    @cached_property
    def _highest(self) -> Array:
        """Each label's highest value, by (output, slice)."""
        absent = np.zeros(len(self.hu))
        return np.array([absent if label is None else label.max((1, 2)) for label in self.labels])

    @cached_property
    def _cumulative_odds(self) -> Array:
        """Slices with lung or disease teach most, but neck and abdomen must be seen too."""
        return np.cumsum(1 + 1.5 * (self._highest > FULL // 2).sum(axis=0))

    def draw(self, rng: np.random.Generator, *, entire: bool) -> Crop:
        """Only the crop's own pixels are prepared, since a slice has three times as many."""
        index = int(self._cumulative_odds.searchsorted(rng.random() * self._cumulative_odds[-1]))
        reach = 0 if rng.random() < 0.05 else int(rng.integers(1, 3 if self.slab_mm < 3.5 else 2))
        step = reach if rng.random() < 0.5 else -reach
        indices = [min(max(index + offset, 0), len(self.hu) - 1) for offset in (-step, 0, step)]
        pose = random_pose(self.hu.shape[1:], rng, entire=entire)

        def cropped(plane: Array, method: int = cv2.INTER_LINEAR, outside: int = 0) -> Array:
            flags = method | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(plane, pose, _SHAPE, flags=flags, borderValue=outside)

        hu = np.stack([cropped(self.hu[n].astype("f4"), cv2.INTER_CUBIC, AIR_HU) for n in indices])
        shares, known = np.zeros((OUTPUTS, *_SHAPE), np.uint8), np.zeros((OUTPUTS, *_SHAPE), bool)
        for output, label in enumerate(self.labels):
            if label is not None:
                known[output] = True
                if self._highest[output, index]:
                    shares[output] = cropped(label[index])
        # A lesion is lung, and lung is no pleura.
        lung = np.maximum(shares[LUNG], shares[LESION], out=shares[LUNG])
        known[LUNG] |= lung > FULL // 2
        known[EFFUSION:] |= lung > FULL // 2
        lungs = None
        if self.labels[LUNG] is not None:
            known[LESION] |= lung < FULL // 10
            if not self._highest[LESION:, index].any():
                # Some conventions cut tumours and dense lung out of the mask. Teach neither way.
                closed = cv2.morphologyEx(lung, cv2.MORPH_CLOSE, _NOTCH) > FULL // 2
                notch = closed & (cv2.dilate(lung, _RIM) <= FULL // 2) & (hu[1] > _DENSE_HU)
                known[:EFFUSION] &= ~notch
            before, after = (cropped(self._whole_lung(n)) for n in indices[::2])
            lungs = np.stack([before, lung, after]) * np.float32(1 / FULL)
        return Crop(hu, shares * np.float32(1 / FULL), known.astype(np.float32), lungs)

    def _whole_lung(self, index: int) -> Array:
        return reduce(np.maximum, (a[index] for a in self.labels[:EFFUSION] if a is not None))


def draw_batch(
    examples: list[Example],
    size: int,
    augmentation: Augmentation,
    architecture: str,
    rng: np.random.Generator,
) -> tuple[Array, ...]:
    """Network inputs, targets, and where each target is known."""
    entire = architecture == CLAHE_UNETS
    inputs, targets, known = (
        np.empty((size, channels, *_SHAPE), np.float32) for channels in (INPUTS, OUTPUTS, OUTPUTS)
    )
    for n, example in enumerate(by_weight(examples, size, rng)):
        crop = example.draw(rng, entire=entire)
        cavity = augment(crop, rng, augmentation, picture=len(example.hu) == 1)
        inputs[n] = network_inputs(crop.hu[None], cavity)[0]
        targets[n], known[n] = crop.labels, crop.known
    if architecture == DEFAULT:
        return inputs, targets, known
    # The papers' networks see the slices alone, and find lungs and lesions alone.
    inputs, targets, known = inputs[:, :SLICES], targets[:, :EFFUSION], known[:, :EFFUSION]
    if entire:
        inputs = equalised(inputs)
        targets, known = (
            resized_channels(a, inputs.shape[2:]).clip(0, 1) for a in (targets, known)
        )
    return inputs, targets, known
