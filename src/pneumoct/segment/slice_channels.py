"""What a slice network is shown and what it answers, the same in training and in use."""

import numpy as np

from pneumoct.segment.working_grid import to_network_range
from pneumoct.volume.geometry import Array

# One logit for each. The papers' networks give the first two only.
LUNG, LESION, EFFUSION, PNEUMOTHORAX = range(4)
OUTPUTS = 4
# Three neighbouring slices, the middle one in a soft-tissue window, and the pleural cavities.
SLICES, INPUTS = 3, 5
# The chance of lying in a cavity where there is no whole chest to tell it from, as in a picture.
UNKNOWN_CAVITY = 0.5

_SOFT_CENTRE_HU, _SOFT_HALF_WIDTH_HU = 10, 130


def network_inputs(hu: Array, cavity: Array | float) -> Array:
    """From HU by (image, slice, row, column) and the chance of cavity by (image, row, column)."""
    inputs = np.empty((len(hu), INPUTS, *hu.shape[2:]), np.float32)
    inputs[:, :SLICES] = to_network_range(hu)
    np.clip((hu[:, 1] - _SOFT_CENTRE_HU) * (2 / _SOFT_HALF_WIDTH_HU), -2, 2, out=inputs[:, 3])
    inputs[:, 4] = 4 * (cavity - UNKNOWN_CAVITY)
    return inputs
