"""What the fissure network sees of a lung: where its vessels run, and where opacity hides them.

No large vessel crosses a fissure, so the vessels show the lobes even where the fissure itself
does not. They are given by their rank within the lung, which changes little with the kernel, the
slices or contrast.
"""

import cv2
import numpy as np

from pneumoct.volume.filters import shrunk
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import resized

# A lung's box is stretched to this grid, whose cells are about 3.5 mm wide.
PATTERN_GRID = (64, 56, 40)
PATTERN_CHANNELS = 8
# In half cells.
_WIDEST_VESSEL = np.ones((5, 5), np.uint8)
_FULL_VESSEL_HU = 500.0
# Haze is 0 in a lung's clearest parts and 1 this far above them. No vessel shows in dense haze.
_CLEAR_PERCENTILE, _CLEAR_UP_TO_HU, _FULL_HAZE_HU, _DENSE_HAZE = 15, -800.0, 650.0, 0.75
_RANKS = np.linspace(0, 1, 33)
_SURE_LOGIT = 6.0
# A lobe by its place in either lung.
UPPER, MIDDLE, LOWER = 1, 2, 3
# For each fissure, the sign of a bronchus of no known lobe, and of the upper, middle and lower.
BRONCHUS_SIGNS = np.array([[0, -1, -1, 1], [0, -1, 1, 0]], np.float32)


def vessels_and_haze(hu: Array, lung: Array) -> tuple[Array, Array]:
    """From a lung's box, how much brighter each cell is than the lung around it, and the haze."""
    slices, rows, columns = PATTERN_GRID
    fine = resized(hu, (slices, 2 * rows, 2 * columns))
    around = np.stack([cv2.morphologyEx(plane, cv2.MORPH_OPEN, _WIDEST_VESSEL) for plane in fine])
    vessels = np.minimum(fine - around, _FULL_VESSEL_HU)
    background = resized(around, PATTERN_GRID)
    clear_hu = min(
        np.percentile(background[lung >= lung.max() / 2], _CLEAR_PERCENTILE), _CLEAR_UP_TO_HU
    )
    # Equal values, as in a lung that was filled in or clipped, would all take the top rank.
    dither = np.random.default_rng(0).random(PATTERN_GRID, np.float32)
    return resized(vessels, PATTERN_GRID) + dither, ((background - clear_hu) / _FULL_HAZE_HU).clip(
        0, 1
    )


def pattern_input(lung: Array, vessels: Array, haze: Array, guess: Array, bronchi: Array) -> Array:
    """All on the pattern's grid. `guess` and `bronchi` have a field for each of two fissures.

    Both are positive below the fissure. `guess` holds logits; `bronchi` is 1 or -1 in a bronchus
    whose lobe is known, and 0 elsewhere.
    """
    # The filter rings beside the pleura.
    core = shrunk(lung > 0.5)
    clear = core & (haze < _DENSE_HAZE)
    ranks = np.zeros(PATTERN_GRID, np.float32)
    if clear.any():
        values = vessels[clear]
        ranks[clear] = np.interp(values, np.quantile(values[::5], _RANKS), _RANKS)
    pattern = (2 * ranks - 1) * clear, 3 * np.square(ranks * ranks * ranks)
    channels = (lung, 3 * core * haze, *pattern, *np.tanh(guess / _SURE_LOGIT) * 2, *bronchi * 3)
    return np.stack(channels, dtype=np.float32)
