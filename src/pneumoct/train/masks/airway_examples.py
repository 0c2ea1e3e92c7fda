"""Patches of labelled airways, bent, made ill and scanned anew."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from pneumoct.measure.trees.centre_lines import CentreLines
from pneumoct.measure.trees.grid import millimetre_shape, regridded, voxels_of
from pneumoct.segment.airways import network_input
from pneumoct.train.masks.sampling import by_weight
from pneumoct.volume.filters import blurred
from pneumoct.volume.geometry import Array, Geometry, bounding_box
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import average_slices, interpolated, sampled

# The lungs, the gullet and the stomach lie within this of the tree, and are no airway.
_MARGIN_MM = 60
# The shares of the patches that lie around a centre line, around the lumen, and anywhere.
_PLACES = (0.5, 0.2, 0.3)
_THICKEST_MM = 5.2
_CONSOLIDATED_HU = 30


@dataclass(frozen=True, eq=False)
class AirwayExample:
    """A scan at 1 mm. The last axis of `channels` has its HU, the lumen in percent, and the centre
    lines. `line_voxels` and `lumen_voxels` are indices."""

    channels: Array
    line_voxels: Array
    lumen_voxels: Array
    slices_mm: float
    weight: float

    @classmethod
    def from_scan(
        cls, hu: Array, airways: Array, geometry: Geometry, weight: float
    ) -> AirwayExample:
        spacing_mm = geometry.spacing_mm
        box = bounding_box(airways, margin=tuple(round(_MARGIN_MM / mm) for mm in spacing_mm))
        grid = geometry.cropped(box).resized(millimetre_shape(hu[box].shape, spacing_mm))
        channels = np.zeros((*grid.shape, 3), np.int16)
        channels[..., 0] = regridded(hu[box], grid.shape).clip(-2000, 2000)
        channels[..., 1] = 100 * regridded(np.minimum(airways[box], 1), grid.shape).clip(0, 1)
        lines = CentreLines.of(airways, geometry).voxels_on(grid)
        channels[(*lines.T, 2)] = 100
        return cls(channels, lines, voxels_of(channels[..., 1]), max(spacing_mm), weight)


def draw_patches(
    examples: list[AirwayExample], size: int, count: int, rng: np.random.Generator
) -> tuple[Array, ...]:
    """The network's input, the lumen, the centre lines, and where the scan reaches."""
    patches = [_patch(example, size, rng) for example in by_weight(examples, count, rng)]
    return tuple(np.stack(part)[:, None].astype(np.float32) for part in zip(*patches, strict=True))


def _patch(example: AirwayExample, size: int, rng: np.random.Generator) -> tuple[Array, ...]:
    shape = np.array(example.channels.shape[:3])
    choices = (example.line_voxels, example.lumen_voxels, rng.uniform(0, shape, (1, 3)))
    middle = rng.choice(choices[rng.choice(len(choices), p=_PLACES)]) + rng.normal(0, size / 8, 3)
    turn = Rotation.from_rotvec(rng.normal(0, 0.16, 3)).as_matrix() + rng.normal(0, 0.06, (3, 3))
    turn = turn * rng.uniform(0.8, 1.3) * (1, 1, rng.choice((-1, 1)))
    places = np.tensordot(turn, np.indices((size,) * 3) - (size - 1) / 2, 1)
    places += [at + 2 * _field(size, 30, rng) for at in middle.clip(0, shape - 1)]
    hu, lumen, lines = np.moveaxis(sampled(example.channels, places.astype(np.float32)), -1, 0)
    known = ((places >= 0) & (places <= shape[:, None, None, None] - 1)).all(axis=0)
    hu = _rescanned(_made_ill(hu, lumen / 100, rng), example.slices_mm, rng)
    return network_input(hu)[0, 0], lumen / 100, lines / 100, known


def _field(size: int, grain_voxels: float, rng: np.random.Generator) -> Array:
    """Smooth noise with an SD of under 1."""
    cells = round(size / grain_voxels) + 1
    return interpolated(rng.standard_normal((cells,) * 3, np.float32), (size,) * 3)


def _made_ill(hu: Array, lumen: Array, rng: np.random.Generator) -> Array:
    """Opacity fills the lung and emphysema empties it. Both spare the bronchi."""
    size, lung = len(hu), (1 - 1.6 * lumen).clip(0, 1)
    if rng.random() < 0.35:
        outline = _field(size, 24, rng) + 0.4 * _field(size, 6, rng) + rng.uniform(-0.9, 0.8)
        filling = (rng.uniform(0.15, 1.3) + 0.1 * _field(size, 3, rng)).clip(0, 1)
        filling *= (outline * rng.uniform(1, 6)).clip(0, 1) * lung
        hu = hu + filling * (_CONSOLIDATED_HU - hu).clip(0)
    if rng.random() < 0.15:
        holes = 2 * (_field(size, 4, rng) + 0.6 * _field(size, 24, rng) - rng.random())
        hu = hu - holes.clip(0, 1) * lung * (blurred(hu, 0.8) < -760) * (hu - AIR_HU).clip(0)
    if rng.random() < 0.2:
        # Breathing out.
        hu = hu + rng.uniform(0, 0.2) * lung * (-hu).clip(0)
    return hu


def _rescanned(hu: Array, slices_mm: float, rng: np.random.Generator) -> Array:
    """With other noise, another kernel, thicker slices and another calibration."""
    if rng.random() < 0.5:
        hu = hu + rng.uniform(5, 70) * rng.standard_normal(hu.shape, np.float32)
    hu = hu + rng.uniform(-0.7, 1.6) * (hu - blurred(hu, 0.8))
    thickness_mm = 1 + (_THICKEST_MM - 1) * rng.random() ** 1.5
    if rng.random() < 0.5 and thickness_mm > slices_mm:
        hu = interpolated(average_slices(hu, round(len(hu) / thickness_mm)), hu.shape)
    return hu * rng.uniform(0.96, 1.04) + rng.uniform(-20, 20)
