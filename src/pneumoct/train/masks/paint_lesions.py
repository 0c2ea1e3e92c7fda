"""Opacities, painted into a crop and its labels."""

import cv2
import numpy as np

from pneumoct.segment.slice_channels import LESION, LUNG
from pneumoct.train.masks.crop import (
    RIM,
    ROWS,
    Crop,
    ball,
    consolidation_hu,
    each,
    one_lung,
    quantile,
    smooth_noise,
)
from pneumoct.volume.geometry import Array

# Lung that is this dense even in front is diseased, however the patient breathes.
_DIFFUSE_FROM_HU = -660


def paint_opacity(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Patches, or a whole lobe's worth: real data has too little airless lung."""
    lobar = rng.random() < 0.55
    field = smooth_noise(3 if lobar else int(rng.integers(5, 11)), rng)
    if not lobar or rng.random() < 0.5:
        field += 0.2 * smooth_noise(24, rng, drift=0.6)
    inside = crop.labels[LUNG] > 0.5
    level = quantile(field[1][inside], rng.uniform(0.35, 0.8) if lobar else rng.uniform(0.7, 0.97))
    extent = np.clip((field - level) * rng.uniform(5, 25) + 0.5, 0, 1)
    density = (
        rng.uniform(0.85, 1.15)
        if rng.random() < (0.75 if lobar else 0.3)
        else rng.uniform(0.25, 0.8)
    )
    texture = density + rng.uniform(0, 0.1) * smooth_noise(40, rng, drift=0.7)
    if density > 0.7 and rng.random() < 0.75:
        bronchograms = smooth_noise(48, rng, drift=0.6) - rng.uniform(1.5, 2.3)
        texture -= np.clip(2 * bronchograms, 0, 0.9)
    _paint_lesion(crop, lungs, extent, texture.clip(0, 1), rng)


def fade_ground_glass(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Give real lesions some of their air back, and keep the reader's outline."""
    lesion = crop.labels[LESION]
    healthy = (lungs[1] > 0.9) & (lesion < 0.1)
    if healthy.sum() < 200 or not lesion.any():
        return
    # The median passes over vessels, which keep their density.
    local = each(cv2.medianBlur, crop.hu, 5)
    healthy_hu = quantile(local[1][healthy], 0.5)
    share = np.clip((local - healthy_hu) / -min(healthy_hu, -500), 0, 0.6)
    near = cv2.GaussianBlur(cv2.dilate(lesion, RIM), (0, 0), 1.5) * lungs
    faded = each(cv2.GaussianBlur, share, (0, 0), 0.8) * near * rng.uniform(0.25, 0.65)
    crop.hu[...] += crop.hu.clip(-2000, 0) * faded / (1 - share)


def paint_faint_foci(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Ground glass that fades out, outlined as readers do: near where it can last be seen."""
    field = smooth_noise(int(rng.integers(8, 20)), rng, drift=0.4)
    field += 0.6 * smooth_noise(4, rng) + 0.15 * smooth_noise(36, rng, drift=0.6)
    level = quantile(field[1][lungs[1] > 0.3], rng.uniform(0.8, 0.985))
    rise = np.clip((field - level) * rng.uniform(1, 3) + 0.4, 0, 1)
    texture = np.clip(1 + rng.uniform(0.05, 0.35) * smooth_noise(56, rng, drift=0.7), 0.2, 2)
    crop.add_tissue(rise * texture * rng.uniform(0.13, 0.36) * lungs, 40, rng)
    crop.mark_lesion(np.clip((rise[1] - 0.4) * 6 + 0.5, 0, 1))


def paint_diffuse_ground_glass(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Ground glass with little or no clear lung beside it: even, mottled or sparing lobules."""
    clear_hu = quantile(crop.hu[1][lungs[1] > 0.5], 0.5)
    wanted_hu = _DIFFUSE_FROM_HU + 380 * rng.random() ** 2
    density = max(0.17, (wanted_hu - clear_hu) / (40 - min(clear_hu, -300)))
    extent = np.ones_like(lungs)
    if rng.random() < 0.55:
        lobules = smooth_noise(int(rng.integers(10, 22)), rng, drift=0.5) + smooth_noise(4, rng)
        extent = np.clip((rng.uniform(0.3, 2) - lobules) * rng.uniform(2, 6) + 0.5, 0, 1)
        density *= rng.uniform(0.75, 1)
    if rng.random() < 0.2 and (found := one_lung(lungs, rng)):
        extent *= found[0]
    mottle = rng.uniform(0, 0.2) * smooth_noise(48, rng, drift=0.7)
    mottle += rng.uniform(0, 0.15) * smooth_noise(5, rng)
    share = extent * lungs * np.clip(density * (1 + mottle), 0, 1)
    crop.hu[...] += share * (40 - crop.hu).clip(0, 2000)
    crop.mark_lesion(extent[1])


def paint_distress(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Both lungs solid at the back, and ground glass in front."""
    level = quantile(ROWS[lungs[1] > 0.5], rng.uniform(0.1, 0.8))
    field = ROWS - level + rng.uniform(2, 14) * smooth_noise(int(rng.integers(4, 16)), rng)
    haze = rng.uniform(0.3, 0.8)
    density = haze + (1 - haze) * np.clip(field / rng.uniform(5, 70) + 0.6, 0, 1)
    density += rng.uniform(0, 0.3) * (1 - density) * smooth_noise(32, rng, drift=0.6)
    _paint_lesion(crop, lungs, np.ones_like(lungs), (density - _bronchograms(rng)).clip(0, 1), rng)


def paint_airless_lobe(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """One lung's whole section, or the part of it on one side of a fissure."""
    if found := one_lung(lungs, rng):
        side, rows, columns = found
        extent = np.stack([side] * 3)
        if rng.random() < 0.45:
            across = int(rng.choice((-1, 1))) * (rows + rng.normal(0, 0.4) * columns) + rng.normal(
                8, 16
            )
            extent *= np.clip(across + 4 * smooth_noise(3, rng, drift=0.7), 0, 1)
        _paint_lesion(crop, lungs, extent, 1 - _bronchograms(rng), rng)


def paint_mass(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """A solid nodule or tumour, in the lung or against its wall."""
    depth = ball(lungs, 4 + 26 * rng.random() ** 1.5, rng)
    _paint_lesion(crop, lungs, np.clip(depth / rng.uniform(1, 3) + 0.5, 0, 1), 1.0, rng)


def _bronchograms(rng: np.random.Generator) -> Array:
    return np.clip(2 * (smooth_noise(48, rng, drift=0.6) - rng.uniform(1.8, 4.5)), 0, 0.9)


def _paint_lesion(
    crop: Crop, lungs: Array, extent: Array, density: Array | float, rng: np.random.Generator
) -> None:
    crop.add_tissue(extent * density * crop.with_rim(lungs, rng), consolidation_hu(rng), rng)
    crop.mark_lesion(extent[1])
