"""Turning scores into probabilities."""

import numpy as np

from pneumoct.volume.geometry import Array

# A model that ranks no better than chance is flattened, but never turned round.
_LEAST_SLOPE = 0.02


def platt(scores: Array, labels: Array) -> tuple[float, float]:
    """The slope and offset that make logits of held-out `scores`, by Platt's method."""
    from scipy.optimize import minimize

    positives, negatives = np.count_nonzero(labels), np.count_nonzero(~labels)
    # Softened targets keep the slope finite where the classes separate fully.
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def loss(line: Array) -> float:
        logits = line[0] * scores + line[1]
        return float(np.mean(np.logaddexp(0, logits) - targets * logits))

    slope, offset = minimize(loss, (1.0, 0.0), bounds=((_LEAST_SLOPE, None), (None, None))).x
    return float(slope), float(offset)
