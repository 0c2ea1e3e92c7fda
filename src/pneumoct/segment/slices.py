"""Running a slice network over a volume on the working grid."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from pneumoct.segment.working_grid import SIZE_MULTIPLE, WINDOW_HU, to_network_range
from pneumoct.volume.geometry import Array, bounding_box

Predictor = Callable[[Array], Array]

# A separate piece smaller than this share of the largest is bowel gas, trachea or noise.
MINIMUM_PIECE_SHARE = 0.04
CERTAIN_LOGIT = 8.0

_BATCH_SLICES = 4
FIRST_STRIDE, _REACH_SLICES = 4, 2


def predict_logits(predict: Predictor, hu: Array) -> tuple[Array, Array]:
    """Lung and lesion logits. Each slice is shown with the one below and the one above.

    A few slices are tried first, and from those with lung the network works outwards.
    """
    count, rows, columns = hu.shape
    padding = ((0, 0), (0, -rows % SIZE_MULTIPLE), (0, -columns % SIZE_MULTIPLE))
    inputs = to_network_range(np.pad(hu, padding, constant_values=WINDOW_HU[0]))
    lung, lesion = np.full((2, *hu.shape), -CERTAIN_LOGIT, np.float32)
    done, has_lung = np.zeros((2, count), bool)
    wanted = np.arange(count) % FIRST_STRIDE == count // 2 % FIRST_STRIDE
    while len(waiting := np.flatnonzero(wanted & ~done)):
        for centres in np.array_split(waiting, -(-len(waiting) // _BATCH_SLICES)):
            logits = predict(inputs[np.clip(centres[:, None] + (-1, 0, 1), 0, count - 1)])
            logits = logits[:, :, :rows, :columns].clip(-CERTAIN_LOGIT, CERTAIN_LOGIT)
            # Diseased lung is lung, however dense.
            lung[centres], lesion[centres] = logits.max(axis=1), logits[:, 1]
            done[centres], has_lung[centres] = True, logits.max(axis=(1, 2, 3)) > 0
        wanted = ndimage.maximum_filter1d(has_lung, 2 * _REACH_SLICES + 1)
    return lung, lesion


def main_pieces(mask: Array) -> Array:
    """The mask without its small separate pieces."""
    kept = np.zeros(mask.shape, bool)
    if mask.any():
        box = bounding_box(mask)
        pieces, _ = ndimage.label(mask[box])
        sizes = np.bincount(pieces[mask[box]])
        kept[box] = (sizes > MINIMUM_PIECE_SHARE * sizes.max())[pieces]
    return kept
