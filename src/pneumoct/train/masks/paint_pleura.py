"""Fluid and free air beside a lung, painted into a crop and its labels."""

import cv2
import numpy as np

from pneumoct.segment.slice_channels import EFFUSION, LESION, PNEUMOTHORAX
from pneumoct.train.masks.crop import (
    Crop,
    consolidation_hu,
    each,
    one_lung,
    quantile,
    scanner_noise,
    smooth_noise,
)
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import AIR_HU


def paint_effusion(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Fluid sinks to the back and climbs the wall. The lung beside it may collapse."""
    if not (found := one_lung(lungs, rng)):
        return
    side, rows, columns = found
    field = rows + rng.normal(0, 0.2) * columns + rng.uniform(0, 4) * smooth_noise(3, rng)
    field += rng.uniform(5, 60) * _along_wall(lungs, rng.uniform(3, 9))
    share = min(1, 0.03 + 1.05 * rng.random() ** 2.2)
    inside = field[side * lungs > 0.5]
    fluid = side * np.clip((field - quantile(inside, 1 - share)) / 2 + 0.5, 0, 1)
    paintable = crop.with_rim(lungs, rng)
    if share > 0.12 and rng.random() < 0.5:
        level = quantile(inside, max(0, 1 - share - rng.uniform(0.03, 0.25)))
        collapsed = side * np.clip((field + 5 * smooth_noise(9, rng) - level) / 4 + 0.5, 0, 1)
        crop.add_tissue(collapsed * paintable, consolidation_hu(rng) + 12, rng)
        crop.mark_lesion(collapsed[1])
    fluid_hu = rng.uniform(-5, 18) + scanner_noise(rng)
    # Vessels go with the lung, but the wall behind the mask's edge keeps its density.
    change = np.where(lungs > 0.9, fluid_hu - crop.hu, (fluid_hu - crop.hu).clip(0, 2000))
    crop.hu[...] += fluid * paintable * change
    crop.mark_pleura(EFFUSION, fluid[1])


def paint_pneumothorax(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Air without vessels between the wall and a convex lung, whose pleura may show as a line."""
    if not (found := one_lung(lungs, rng)):
        return
    side, rows, columns = found
    # The lung falls towards its root, where the tissue between the lungs is.
    root = rng.uniform(5, 45), rng.normal(0, 22)
    field = np.hypot(rows - root[0], (columns - root[1]) * rng.uniform(0.7, 1.4))
    field = field + rng.uniform(0, 30) * _along_wall(lungs, rng.uniform(4, 9))
    field += rng.uniform(0, 3) * smooth_noise(4, rng)
    share = min(1, 0.05 + 1.05 * rng.random() ** 1.7)
    beyond = field - quantile(field[side * lungs > 0.5], 1 - share)
    air = side * np.clip(beyond / 1.5 + 0.5, 0, 1)
    denser = min(rng.uniform(0.02, 0.2) * share / (1.01 - share), 1)
    crop.add_tissue(side * lungs * denser, 40, rng)
    if denser > 0.3:
        crop.mark_lesion(side)
    elif denser > 0.12:
        crop.known[LESION] *= 1 - side * (1 - crop.labels[LESION])
    inner = each(cv2.erode, lungs, np.ones((3, 3), np.uint8))
    air_hu = AIR_HU + rng.uniform(-8, 15) + scanner_noise(rng) * rng.uniform(0.3, 1)
    # At the wall only the lung's own share of each pixel empties.
    change = inner * (air_hu - crop.hu) - (lungs - inner) * (100 + 700 * denser)
    line = side * inner * np.exp(-(beyond.clip(-6, 6) ** 2) / 1.2) * rng.uniform(0, 250)
    crop.hu[...] = np.maximum(crop.hu + air * change + line, np.minimum(air_hu, crop.hu))
    crop.mark_pleura(PNEUMOTHORAX, air[1])


def _along_wall(lungs: Array, reach_pixels: float) -> Array:
    whole = each(cv2.morphologyEx, lungs, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    return 1 - each(cv2.GaussianBlur, whole, (0, 0), reach_pixels)
