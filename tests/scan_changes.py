"""The same chest as another scanner, or another day, would have shown it."""

import numpy as np
from scipy import ndimage

from pneumoct import CTVolume, Geometry
from pneumoct.volume.resample import average_slices


def _like(ct, hu):
    spacing_mm = np.multiply(ct.geometry.spacing_mm, ct.hu.shape) / hu.shape
    return CTVolume.from_array(hu.astype(np.int16), Geometry.from_spacing(hu.shape, spacing_mm))


def _blurred(ct, mm):
    sigmas = mm / np.array(ct.geometry.spacing_mm[1:])
    return ndimage.gaussian_filter(ct.hu, sigmas, output=np.float32, axes=(1, 2))


def _noise(ct, hu):
    return hu * np.random.default_rng(0).standard_normal(ct.hu.shape, np.float32)


def thick(ct):
    return _like(ct, average_slices(ct.hu, round(len(ct.hu) * ct.geometry.spacing_mm[0] / 5)))


def smoothed(ct):
    return _like(ct, _blurred(ct, 1.0))


def sharpened(ct):
    return _like(ct, (2.5 * ct.hu - 1.5 * _blurred(ct, 1.0)).clip(-1024))


def low_dose(ct):
    return _like(ct, (ct.hu + _noise(ct, 60)).clip(-1024))


RECONSTRUCTIONS = (thick, smoothed, sharpened, low_dose)


def breathing(ct, lungs):
    """A third of the exposure is taken 4 mm away, and in the next slice."""
    return _like(
        ct, (2 * ct.hu + np.roll(ct.hu, (1, round(4 / ct.geometry.spacing_mm[1])), (0, 1))) / 3
    )


def enhanced(ct, lungs):
    """Contrast: blood is 250 HU denser, in the vessels and in the parenchyma."""
    blood = np.clip((ct.hu + 1000) / 1040, 0, 1) * (lungs > 0)
    return _like(ct, ct.hu + 250 * blood)


def dependent(ct, lungs):
    """A haze of 250 HU at the very back of each slice, which fades over 10 mm."""
    rows = np.arange(ct.hu.shape[1])[:, None]
    back = np.max((lungs > 0) * rows, axis=(1, 2), keepdims=True)
    haze = 250 * np.exp(-np.abs(back - rows) * ct.geometry.spacing_mm[1] / 10)
    return _like(ct, ct.hu + haze * (lungs > 0) * (ct.hu < -300))


MIMICS = (breathing, enhanced, dependent)


def filled(ct, mask, lungs, hu):
    """Soft tissue or fluid in place of part of the lungs."""
    wider = ndimage.binary_dilation(mask, np.ones((1, 3, 3)), 2) & (mask | (lungs == 0))
    tissue = np.random.default_rng(0).normal(hu, 15, mask.shape)
    return _like(ct, np.where(wider, np.maximum(ct.hu, tissue), ct.hu))


def effusion(ct, lungs):
    """Where a crescent of fluid 25 mm deep would lie behind the right lung."""
    lung, depth = lungs == 1, round(25 / ct.geometry.spacing_mm[1])
    rows = np.arange(lung.shape[1])[:, None]
    back = (lung * rows).max(axis=1, keepdims=True)
    deepest = back.max(axis=2, keepdims=True)
    return (
        lung & (rows > back - depth + 0.5 * (deepest - back)) & (deepest > back.max() - 2 * depth)
    )
