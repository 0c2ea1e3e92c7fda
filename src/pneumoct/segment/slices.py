"""Running a slice network over a volume on the working grid."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from pneumoct.segment.working_grid import SIZE_MULTIPLE, WINDOW_HU, to_network_range
from pneumoct.volume.geometry import Array

Predictor = Callable[[Array], Array]

# A separate piece smaller than this share of the largest is bowel gas, trachea or noise.
MINIMUM_PIECE_SHARE = 0.04
CERTAIN_LOGIT = 8.0

_BATCH_SLICES = 4


def predict_logits(predict: Predictor, hu: Array) -> tuple[Array, Array]:
    """Lung and lesion logits. Each slice is shown with the one below and the one above."""
    count, rows, columns = hu.shape
    padding = ((0, 0), (0, 0), (0, -rows % SIZE_MULTIPLE), (0, -columns % SIZE_MULTIPLE))
    logits = np.empty((count, 2, rows, columns), np.float32)
    for start in range(0, count, _BATCH_SLICES):
        centres = np.arange(start, min(start + _BATCH_SLICES, count))
        stacks = hu[np.clip(centres[:, None] + (-1, 0, 1), 0, count - 1)]
        batch = to_network_range(np.pad(stacks, padding, constant_values=WINDOW_HU[0]))
        logits[centres] = predict(batch)[:, :, :rows, :columns]
    np.clip(logits, -CERTAIN_LOGIT, CERTAIN_LOGIT, out=logits)
    # Diseased lung is lung, however dense.
    return np.maximum(logits[:, 0], logits[:, 1]), logits[:, 1]


def main_pieces(mask: Array) -> Array:
    """The mask without its small separate pieces."""
    pieces, _ = ndimage.label(mask)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    return (sizes > MINIMUM_PIECE_SHARE * sizes.max())[pieces]
