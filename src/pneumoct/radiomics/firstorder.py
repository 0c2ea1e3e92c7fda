"""Statistics of the intensities, whatever their arrangement."""

import numpy as np
from scipy.special import entr

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.region import Region
from pneumoct.volume.geometry import Array


def entropy_bits(shares: Array) -> float:
    return float(entr(shares).sum() / np.log(2))


def first_order(
    region: Region, widths_hu: list[float], voxel_mm3: float
) -> dict[float, dict[str, float]]:
    ordered = np.sort(region.values)
    count = len(ordered)
    p10, p25, median, p75, p90 = (
        _percentile(ordered, share) for share in (0.1, 0.25, 0.5, 0.75, 0.9)
    )
    mean, deviation, variance, third, fourth = _moments(ordered)
    inner = ordered[_count_below(ordered, p10) : _count_below(ordered, np.nextafter(p90, np.inf))]
    energy = count * (variance + mean**2)
    features = {
        "10Percentile": p10,
        "90Percentile": p90,
        "Energy": energy,
        "InterquartileRange": p75 - p25,
        "Kurtosis": fourth / variance**2 if variance else 0.0,
        "Maximum": region.highest,
        "Mean": mean,
        "MeanAbsoluteDeviation": deviation,
        "Median": median,
        "Minimum": region.lowest,
        "Range": region.highest - region.lowest,
        "RobustMeanAbsoluteDeviation": _moments(inner)[1] if len(inner) else np.nan,
        "RootMeanSquared": np.sqrt(energy / count),
        "Skewness": third / variance**1.5 if variance else 0.0,
        "StandardDeviation": np.sqrt(variance),
        "TotalEnergy": energy * voxel_mm3,
        "Variance": variance,
    }
    by_width = {}
    for width in widths_hu:
        edges = (region.first_bin(width) + np.arange(1, region.level_count(width))) * width
        shares = np.diff([0, *(_count_below(ordered, edge) for edge in edges), count]) / count
        by_width[width] = features | {
            "Entropy": entropy_bits(shares),
            "Uniformity": shares @ shares,
        }
    return by_width


def _percentile(ordered: Array, share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = (float(ordered[i]) for i in (int(position), int(np.ceil(position))))
    return below + (above - below) * (position % 1)


def _count_below(ordered: Array, value: float) -> int:
    """In single precision, since a double would make NumPy convert the whole array."""
    rounded = np.float32(value)
    return int(ordered.searchsorted(rounded, "left" if float(rounded) >= value else "right"))


@kernel
def _moments(values: Array) -> tuple[float, float, float, float, float]:
    """The mean, the mean absolute deviation, and central moments two to four."""
    total = 0.0
    for i in range(len(values)):
        total += np.float64(values[i]) - values[0]
    mean = total / len(values) + values[0]
    first = second = third = fourth = 0.0
    for i in range(len(values)):
        distance = values[i] - mean
        square = distance * distance
        first += abs(distance)
        second += square
        third += square * distance
        fourth += square * square
    count = len(values)
    return mean, first / count, second / count, third / count, fourth / count
