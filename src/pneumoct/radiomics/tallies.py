"""Zones, runs and dependences are all tallies of (grey level, size), with the same features."""

import math

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.names import TALLY_FAMILIES, TALLY_NAMES
from pneumoct.volume.geometry import Array

_FIGURE_COUNT = len(TALLY_NAMES)


def tally_features(family: str, tallies: Array, sizes: Array | None = None) -> dict[str, float]:
    """The mean over `tallies`, each of which counts by level and size.

    `sizes` is the size that each column stands for; by default, its index.
    """
    sizes = np.arange(tallies.shape[2]) if sizes is None else sizes
    figures = _mean_figures(np.ascontiguousarray(tallies, float), sizes.astype(float)).tolist()
    column = TALLY_FAMILIES.index(family)
    return {
        names[column] or "": value
        for names, value in zip(TALLY_NAMES.values(), figures, strict=True)
    }


@kernel
def _mean_figures(tallies: Array, sizes: Array) -> Array:
    """In the order of `TALLY_NAMES`."""
    out = np.zeros(_FIGURE_COUNT)
    for number in range(len(tallies)):
        by_level, by_size = np.zeros(tallies.shape[1]), np.zeros(len(sizes))
        # The first eight figures weigh each count by its size, its level or both.
        weighted = np.zeros(8)
        total = entropy = 0.0
        for level in range(1, len(by_level)):
            small = large = 0.0
            for column in range(1, len(sizes)):
                count = tallies[number, level, column]
                if count > 0:
                    by_level[level] += count
                    by_size[column] += count
                    small += count / sizes[column] ** 2
                    large += count * sizes[column] ** 2
                    entropy -= count * math.log(count)
            high = float(level * level)
            total += by_level[level]
            weighted[0] += small
            weighted[1] += large
            weighted[2] += by_level[level] / high
            weighted[3] += by_level[level] * high
            weighted[4] += small / high
            weighted[5] += small * high
            weighted[6] += large / high
            weighted[7] += large * high
        level_spread, level_variance, _ = _moments(by_level, np.arange(float(len(by_level))), total)
        size_spread, size_variance, mean_size = _moments(by_size, sizes, total)
        for i in range(len(weighted)):
            out[i] += weighted[i] / total
        out[8] += level_spread * total
        out[9] += level_spread
        out[10] += size_spread * total
        out[11] += size_spread
        out[12] += level_variance
        out[13] += size_variance
        out[14] += max(entropy / total + math.log(total), 0.0) / math.log(2)
        out[15] += 1 / mean_size
    for i in range(len(out)):
        out[i] /= len(tallies)
    return out


@kernel
def _moments(counts: Array, values: Array, total: float) -> tuple[float, float, float]:
    """The sum of the squared shares, the variance and the mean."""
    squares = mean = variance = 0.0
    for i in range(len(counts)):
        squares += counts[i] * counts[i]
        mean += counts[i] * values[i]
    mean /= total
    for i in range(len(counts)):
        variance += counts[i] * (values[i] - mean) ** 2
    return squares / total**2, variance / total, mean
