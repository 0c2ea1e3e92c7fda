"""Blurring and dilating volumes, several times as quickly as SciPy does."""

import cv2
import numpy as np

from pneumoct.volume.geometry import Array


def blurred(volume: Array, sigma: float | tuple[float, float]) -> Array:
    """A Gaussian blur, as float32. `sigma` is in voxels: one, or across and within slices."""
    across, within = sigma if isinstance(sigma, tuple) else (sigma, sigma)
    result = np.array(volume, np.float32, order="C")
    if across:
        columns = result.reshape(len(result), -1)
        cv2.GaussianBlur(columns, (1, _taps(across)), 0, columns, across, cv2.BORDER_REPLICATE)
    if within:
        for plane in result:
            cv2.GaussianBlur(plane, (_taps(within),) * 2, within, plane, 0, cv2.BORDER_REPLICATE)
    return result


def _taps(sigma: float) -> int:
    return 2 * int(np.ceil(2.5 * sigma)) + 1


def grown(mask: Array, voxels: int = 1) -> Array:
    """A binary mask, dilated this many times by its six neighbours."""
    for _ in range(voxels):
        wider = mask.copy()
        for axis in range(3):
            source, target = np.moveaxis(mask, axis, 0), np.moveaxis(wider, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = wider
    return mask
