"""How far two masks agree."""

import numpy as np

from pneumoct.volume.geometry import Array


def dice(first: Array, second: Array) -> float:
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0
