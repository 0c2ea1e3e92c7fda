"""What looks like disease and is none, painted into a crop."""

import cv2
import numpy as np

from pneumoct.segment.slice_channels import LESION, LUNG
from pneumoct.train.masks.crop import (
    RIM,
    ROWS,
    Crop,
    ball,
    displaced,
    each,
    quantile,
    scanner_noise,
    smooth_noise,
    smooth_plane,
)
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import AIR_HU

# The median of healthy lung after breathing out is seldom above this.
_EXPIRED_TO_HU = -700


def paint_dependent_density(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """The thin, even haze along the back of lungs that lie on it. It is no lesion."""
    hull = cv2.morphologyEx(lungs[1], cv2.MORPH_CLOSE, np.ones((15, 15), np.uint8))
    lung_below = np.cumsum(hull[::-1], axis=0)[::-1]
    back = ROWS[lungs[1] > 0.3][-1]
    haze = np.exp(-lung_below / rng.uniform(3, 9) - ((back - ROWS) / rng.uniform(12, 25)) ** 2)
    crop.add_tissue(cv2.GaussianBlur(haze, (0, 0), 1) * rng.uniform(0.15, 0.45) * lungs, 30, rng)


def paint_motion(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Breathing doubles the edges of the heart, diaphragm and vessels."""
    across, down = (smooth_plane(4, rng) * rng.uniform(1, 3) for _ in range(2))
    ghost = each(displaced, crop.hu, across, down)
    crop.hu[...] += rng.uniform(0.2, 0.45) * (ghost - crop.hu)


def paint_expiration(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Healthy lung is denser on breathing out, and most at the back."""
    front, back = ROWS[inside := lungs[1] > 0.5][[0, -1]]
    towards_back = (ROWS[:, :1] - front) / (back - front + 1)
    room = (_EXPIRED_TO_HU - quantile(crop.hu[1][inside], 0.5)) / 850
    slope = rng.uniform(0, 1.8) * (towards_back.clip(0, 1) ** 1.5 - 0.42)
    share = max(room, 0) * rng.uniform(0.2, 1) * (1 + slope)
    crop.hu[...] -= lungs * share * crop.hu.clip(-2000, 0)


def paint_emphysema(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Beside holes or trapped air, ordinary lung looks like ground glass."""
    field = smooth_noise(int(rng.integers(4, 9)), rng)
    field += rng.uniform(0.2, 1.2) * smooth_noise(int(rng.integers(24, 56)), rng, drift=0.6)
    holes = np.clip((field - rng.uniform(-0.7, 0.5)) * rng.uniform(1, 3), 0, 1)
    healthy = lungs * (1 - cv2.dilate(crop.labels[LESION], RIM))
    without_vessels = each(cv2.medianBlur, crop.hu, 5)
    tissue = np.clip(each(cv2.GaussianBlur, without_vessels, (0, 0), 1) - AIR_HU, 0, 300)
    crop.hu[...] -= healthy * tissue * (holes * rng.uniform(0.5, 1.2) - rng.uniform(0, 0.3))


def paint_bullae(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """Round spaces with thin walls. They are as dark as a pneumothorax, and are lung."""
    healthy = lungs * (1 - cv2.dilate(crop.labels[LESION], RIM))
    air = AIR_HU + rng.uniform(0, 25) + scanner_noise(rng)
    for _ in range(rng.integers(1, 6)):
        depth = ball(lungs, rng.uniform(4, 26), rng)
        wall = np.exp(-(depth.clip(-5, 5) ** 2) / 0.8) * rng.uniform(0, 250)
        hollow = np.clip(depth + 0.5, 0, 1) * (air - crop.hu) * (healthy > 0.95)
        crop.hu[...] += hollow + wall * healthy


def paint_partial_volume(crop: Crop, lungs: Array, rng: np.random.Generator) -> None:
    """A slice that grazes the diaphragm or the heart is hazy there, and healthy."""
    if not crop.labels[LESION].any():
        other, share = rng.choice((0, 2)), rng.uniform(0.25, 0.6)
        crop.hu[1] += share * (crop.hu[other] - crop.hu[1])
        crop.labels[LUNG] += share * (lungs[other] - crop.labels[LUNG])
