"""Running a slice network over a volume on the working grid."""

from collections.abc import Callable

import numpy as np

from pneumoct.segment.slice_channels import (
    LESION,
    LUNG,
    OUTPUTS,
    UNKNOWN_CAVITY,
    network_inputs,
)
from pneumoct.segment.working_grid import SIZE_MULTIPLE, WINDOW_HU
from pneumoct.threads import in_threads
from pneumoct.volume.components import large_pieces
from pneumoct.volume.geometry import Array, Box, bounding_box

Predictor = Callable[[Array], Array]

# A separate piece smaller than this share of the largest is bowel gas, trachea or noise.
MINIMUM_PIECE_SHARE = 0.04
CERTAIN_LOGIT = 8.0

_BATCH_SLICES = 4
# A slice is cropped to where a cavity is possible within a few slices of it, and some chest wall.
POSSIBLE_CAVITY_LOGIT = -2.5
_NEAR_SLICES, _WALL_PIXELS, _SMALLEST_CROP_PIXELS = 3, 8, 80


def probability(logits: Array) -> Array:
    # The logistic function, in a form that is quicker than SciPy's expit.
    return 0.5 + 0.5 * np.tanh(logits / 2)


def predict_logits(
    predict: Predictor, hu: Array, cavity: Array | None = None, *, slices: Array | None = None
) -> Array:
    """Logits by (output, slice, row, column). Each slice is shown with its two neighbours.

    `cavity` is each pixel's probability of lying in a pleural cavity, if that is known. `slices`
    picks some of the slices. An output that the network lacks is certainly absent.
    """
    count, rows, columns = hu.shape
    slices = np.arange(count) if slices is None else slices
    padding = ((0, 0), (0, -rows % SIZE_MULTIPLE), (0, -columns % SIZE_MULTIPLE))
    logits = np.full((OUTPUTS, len(slices), rows, columns), -CERTAIN_LOGIT, np.float32)
    for start in range(0, len(slices), _BATCH_SLICES):
        centres = slices[start : start + _BATCH_SLICES]
        stacks = hu[np.clip(centres[:, None] + (-1, 0, 1), 0, count - 1)]
        inside = UNKNOWN_CAVITY if cavity is None else cavity[centres]
        if rows % SIZE_MULTIPLE or columns % SIZE_MULTIPLE:
            stacks = np.pad(stacks, ((0, 0), *padding), constant_values=WINDOW_HU[0])
            inside = inside if cavity is None else np.pad(inside, padding)
        found = predict(network_inputs(stacks, inside))[:, :, :rows, :columns]
        logits[: found.shape[1], start : start + _BATCH_SLICES] = found.swapaxes(0, 1)
    logits.clip(-CERTAIN_LOGIT, CERTAIN_LOGIT, out=logits)
    # Diseased lung is lung, however dense.
    np.maximum(logits[LUNG], logits[LESION], out=logits[LUNG])
    return logits


def cropped_logits(predict: Predictor, hu: Array, cavity: Array) -> Array:
    """As `predict_logits`, a slice to a core, and only where `cavity`'s logits allow a lung."""
    logits = np.empty((OUTPUTS, *hu.shape), np.float32)
    possible = cavity > POSSIBLE_CAVITY_LOGIT

    def predict_slice(index: int) -> None:
        logits[:, index] = -CERTAIN_LOGIT
        if (near := possible[max(index - _NEAR_SLICES, 0) : index + _NEAR_SLICES + 1]).any():
            crop = _crop(bounding_box(near, margin=_WALL_PIXELS)[1:], hu.shape[1:])
            inside = np.broadcast_to(probability(cavity[index][crop]), hu[:, *crop].shape)
            found = predict_logits(predict, hu[:, *crop], inside, slices=np.array([index]))
            logits[:, index][:, *crop] = found[:, 0]

    in_threads(predict_slice, range(len(hu)))
    return logits


def _crop(box: Box, shape: tuple[int, ...]) -> Box:
    """The box at a size that the network takes, with real pixels in place of padding."""
    widened = []
    for side, size in zip(box, shape, strict=True):
        length = max(side.stop - side.start, _SMALLEST_CROP_PIXELS)
        length = min(length + -length % SIZE_MULTIPLE, size)
        start = min(max((side.start + side.stop - length) // 2, 0), size - length)
        widened.append(slice(start, start + length))
    return tuple(widened)


def main_pieces(mask: Array) -> Array:
    """The mask without its small separate pieces."""
    return large_pieces(mask, share_of_largest=MINIMUM_PIECE_SHARE)
