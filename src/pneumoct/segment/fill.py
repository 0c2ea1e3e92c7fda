"""The margin of 0 HU that registration and padding leave, and that would pass for soft tissue."""

import cv2
import numpy as np

from pneumoct.volume.geometry import Array
from pneumoct.volume.images import AIR_HU

# Real tissue is noisy, so it is never exactly 0 HU over this many adjoining pixels.
_FEWEST_FILL_PIXELS = 30


def without_zero_fill(hu: Array) -> Array:
    """With air wherever an area of exactly 0 HU reaches a slice's edge. Else, the same array."""
    edges = np.hstack([hu[:, 0], hu[:, -1], hu[:, :, 0], hu[:, :, -1]]) == 0
    runs = edges[:, :-2] & edges[:, 1:-1] & edges[:, 2:]
    cleaned = hu
    for index in np.flatnonzero(runs.any(axis=1)):
        zeros = np.ascontiguousarray(hu[index] == 0).view(np.uint8)
        _, areas, facts, _ = cv2.connectedComponentsWithStats(zeros, connectivity=4)
        is_fill = np.zeros(len(facts), bool)
        is_fill[areas[[0, -1]]] = is_fill[areas[:, [0, -1]]] = True
        is_fill &= facts[:, cv2.CC_STAT_AREA] >= _FEWEST_FILL_PIXELS
        is_fill[0] = False
        if is_fill.any():
            cleaned = hu.copy() if cleaned is hu else cleaned
            cleaned[index][is_fill[areas]] = AIR_HU
    return cleaned
