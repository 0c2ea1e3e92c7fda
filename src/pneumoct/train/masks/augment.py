"""Random changes of pose, disease and scanner that a slice network must see through."""

from bisect import bisect
from collections.abc import Callable
from enum import Enum, auto
from itertools import accumulate

import cv2
import numpy as np

from pneumoct.segment.slice_channels import EFFUSION, LESION, LUNG, PNEUMOTHORAX, UNKNOWN_CAVITY
from pneumoct.train.masks import paint_lesions, paint_mimics, paint_pleura
from pneumoct.train.masks.crop import CROP_PIXELS, Crop, displaced, smooth_plane, unit_noise
from pneumoct.volume.geometry import Array

Painter = Callable[[Crop, Array, np.random.Generator], None]


class Augmentation(Enum):
    """What is painted into the crops. All of it needs a network that knows lungs, or a teacher."""

    BASIC = auto()
    FULL = auto()


# The share of the crops that each painter gets.
_PAINTERS: dict[Augmentation, dict[Painter, float]] = {
    Augmentation.BASIC: {
        paint_lesions.paint_opacity: 0.14,
        paint_pleura.paint_effusion: 0.04,
        paint_mimics.paint_expiration: 0.18,
    },
    Augmentation.FULL: {
        paint_lesions.paint_airless_lobe: 0.07,
        paint_lesions.paint_distress: 0.03,
        paint_lesions.paint_mass: 0.05,
        paint_lesions.paint_opacity: 0.04,
        paint_lesions.paint_faint_foci: 0.05,
        paint_lesions.paint_diffuse_ground_glass: 0.05,
        paint_lesions.fade_ground_glass: 0.15,
        paint_pleura.paint_effusion: 0.07,
        paint_pleura.paint_pneumothorax: 0.06,
        paint_mimics.paint_expiration: 0.08,
        paint_mimics.paint_dependent_density: 0.04,
        paint_mimics.paint_emphysema: 0.04,
        paint_mimics.paint_bullae: 0.03,
        paint_mimics.paint_motion: 0.03,
        paint_mimics.paint_partial_volume: 0.06,
    },
}
# Where tissue has no true density, painted fluid and tissue could not be told apart.
_PICTURE_PAINTERS: dict[Painter, float] = {
    paint_lesions.paint_distress: 0.02,
    paint_lesions.paint_opacity: 0.03,
    paint_lesions.paint_diffuse_ground_glass: 0.02,
    paint_lesions.fade_ground_glass: 0.08,
}
_LEAST_LUNG_PIXELS = 600
_PICTURE_SHARE = 0.05
_THIN_EFFUSION_PIXELS = 500


def random_pose(shape: tuple[int, ...], rng: np.random.Generator, *, entire: bool) -> Array:
    """From a crop's pixels to a slice's: a part at about its scale or, if `entire`, all of it."""
    rows, columns = shape
    centre = np.array([columns * rng.uniform(0.27, 0.73), rows * rng.uniform(0.4, 0.62)])
    angle = np.radians(rng.normal(0, 9) + (180 if rng.random() < 0.04 else 0))
    scales = np.exp(rng.uniform(-0.24, 0.22) + rng.uniform(-0.08, 0.08, 2))
    if entire:
        sides = np.array([columns, rows])
        centre, scales = 0.4 * sides + 0.2 * centre, scales**0.3 * sides / CROP_PIXELS
    scales[0] *= 1 if rng.random() < 0.5 else -1
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scales
    return np.column_stack([linear, centre - linear @ np.full(2, CROP_PIXELS / 2)])


def augment(
    crop: Crop, rng: np.random.Generator, augmentation: Augmentation, *, picture: bool
) -> Array | float:
    """Paint and rescan a crop. Returns a probability of cavity, as the chest network might."""
    full = augmentation is Augmentation.FULL
    painters = _PICTURE_PAINTERS if picture and full else _PAINTERS[augmentation]
    cavity = UNKNOWN_CAVITY if crop.lungs is None else _rough_cavity(crop, crop.lungs, rng)
    if crop.lungs is not None and np.count_nonzero(crop.labels[LUNG] > 0.5) > _LEAST_LUNG_PIXELS:
        drawn = bisect(list(accumulate(painters.values())), rng.random())
        if drawn < len(painters):
            list(painters)[drawn](crop, crop.lungs, rng)
    _rescan(crop.hu, rng)
    if full and not picture and rng.random() < _PICTURE_SHARE:
        # A picture hides fluid and consolidation against the wall, so slices with much are spared.
        hidden = (crop.labels[LESION:PNEUMOTHORAX] * (crop.hu[1] > -100)).sum()
        if picture := hidden < 150:
            crop.hu[...] = _as_picture(crop.hu[1], rng)
    return UNKNOWN_CAVITY if rng.random() < (0.65 if picture else 0.04) else cavity


def _rough_cavity(crop: Crop, lungs: Array, rng: np.random.Generator) -> Array:
    """The true cavity, blurred, displaced, and with parts gained and lost."""
    fluid, shares = crop.labels[EFFUSION], rng.dirichlet((1, 3, 1)).astype(np.float32)
    lung = (shares @ lungs.reshape(len(shares), -1)).reshape(fluid.shape)
    # A thin effusion is narrower than the chest network's voxels.
    seen = min(1, rng.uniform(0, 1.5)) if fluid.sum() < _THIN_EFFUSION_PIXELS else 1
    cavity = lung + seen * fluid + crop.labels[PNEUMOTHORAX]
    reach_pixels = 0.5 + 3.5 * rng.random() ** 3
    moved = displaced(cavity, *(smooth_plane(5, rng) * reach_pixels for _ in range(2)))
    blur_pixels = 1.2 + reach_pixels * rng.uniform(0.3, 1)
    blurred = cv2.GaussianBlur(moved, (int(5 * blur_pixels) | 1,) * 2, blur_pixels)
    if rng.random() < 0.25:
        doubt = np.clip(smooth_plane(6, rng) - rng.uniform(0.3, 1.2), 0, 1)
        blurred += doubt * (rng.uniform(0.3, 0.7) - blurred)
    return blurred.clip(0, 1)


def _as_picture(hu: Array, rng: np.random.Generator) -> Array:
    """One small slice, in which all soft tissue is white."""
    side = int(CROP_PIXELS * rng.uniform(0.55, 1))
    plane = np.minimum(hu, rng.uniform(-120, 60))
    small = cv2.resize(plane, (side, side), interpolation=cv2.INTER_AREA)
    return cv2.resize(small, plane.shape, interpolation=cv2.INTER_CUBIC)


def _rescan(hu: Array, rng: np.random.Generator) -> None:
    """Another slice thickness, kernel, dose and calibration."""
    if rng.random() < 0.25:
        hu[1] += rng.uniform(0, 0.2) * (hu[0] + hu[2] - 2 * hu[1])
    if rng.random() < 0.4:
        hu += unit_noise(0, rng) * rng.uniform(5, 50)
    if rng.random() < 0.65:
        sharpening, blur_pixels = rng.uniform(-0.8, 1.0), rng.uniform(0.6, 1.1)
        for plane in hu:
            blurred = cv2.GaussianBlur(plane, (5, 5), blur_pixels)
            cv2.addWeighted(plane, 1 + sharpening, blurred, -sharpening, 0, dst=plane)
    hu *= rng.normal(1, 0.025)
    hu += rng.normal(0, 7)
    if rng.random() < 0.25:
        # Scans that were stored as windowed pictures are clipped near 150 HU.
        hu.clip(-np.inf, rng.uniform(130, 250), out=hu)
