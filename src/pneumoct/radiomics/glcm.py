"""Grey-level co-occurrence: symmetric, at distance one, one direction at a time."""

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.firstorder import entropy_bits
from pneumoct.radiomics.region import Region
from pneumoct.volume.geometry import Array

_EIGENVALUE_TOLERANCE = 1e-9


def share_widths(widths_hu: list[float]) -> dict[float, list[float]]:
    """Each width that must be counted, with the multiples of it that can be summed from it."""
    groups: dict[float, list[float]] = {}
    for width in sorted(widths_hu):
        groups.setdefault(next((fine for fine in groups if width % fine == 0), width), []).append(
            width
        )
    return groups


def direction_features(
    region: Region, levels: Array, offset: int, widths_hu: list[float]
) -> dict[float, dict[str, float]]:
    """One direction's features at each width; `levels` is at the first. Empty if it has no pair."""
    fine_hu = widths_hu[0]
    counts = np.zeros((region.level_count(fine_hu) + 1,) * 2, np.uint32)
    _count_pairs(levels, region.spans, offset, counts)
    pairs = counts[1:, 1:]
    if not pairs.any():
        return {}
    bins = region.first_bin(fine_hu) + np.arange(len(pairs))
    by_width = {}
    for width in widths_hu:
        coarse = bins // round(width / fine_hu)
        by_width[width] = _features(_joint_shares(pairs, coarse - coarse[0]))
    return by_width


def _features(joint: Array) -> dict[str, float]:
    count = len(joint)
    marginal, of_sum, of_difference, energy, joint_entropy = _marginals(joint)
    levels, sums, gaps = (
        np.arange(1.0, count + 1),
        np.arange(2.0, 2 * count + 1),
        np.arange(0.0, count),
    )
    mean = marginal @ levels
    variance = marginal @ (levels - mean) ** 2
    centred = sums - 2 * mean
    tendency, contrast, mean_gap = (
        of_sum @ centred**2,
        of_difference @ gaps**2,
        of_difference @ gaps,
    )
    covariance = (tendency - contrast) / 4
    entropy = entropy_bits(marginal)
    varies = np.count_nonzero(marginal) > 1
    # For a symmetric matrix, both of Haralick's HXY1 and HXY2 are twice the marginal entropy.
    information = max(2 * entropy - joint_entropy, 0.0) if varies else 0.0
    return {
        "Autocorrelation": covariance + mean**2,
        "ClusterProminence": of_sum @ centred**4,
        "ClusterShade": of_sum @ centred**3,
        "ClusterTendency": tendency,
        "Contrast": contrast,
        "Correlation": covariance / variance if varies else 1.0,
        "DifferenceAverage": mean_gap,
        "DifferenceEntropy": entropy_bits(of_difference),
        "DifferenceVariance": of_difference @ (gaps - mean_gap) ** 2,
        "Id": of_difference @ (1 / (1 + gaps)),
        "Idm": of_difference @ (1 / (1 + gaps**2)),
        "Idmn": of_difference @ (1 / (1 + (gaps / count) ** 2)),
        "Idn": of_difference @ (1 / (1 + gaps / count)),
        "Imc1": -information / entropy if varies else 0.0,
        "Imc2": np.sqrt(-np.expm1(-2 * information)),
        "InverseVariance": of_difference[1:] @ gaps[1:] ** -2,
        "JointAverage": mean,
        "JointEnergy": energy,
        "JointEntropy": joint_entropy,
        "MCC": _maximal_correlation(joint, marginal) if varies else float(count == 1),
        "MaximumProbability": joint.max(),
        "SumAverage": 2 * mean,
        "SumEntropy": entropy_bits(of_sum),
        "SumSquares": variance,
    }


def _maximal_correlation(joint: Array, marginal: Array) -> float:
    """The second largest absolute eigenvalue of P[i,j] / sqrt(p[i] p[j]).

    The largest is 1, for the vector sqrt(p). Lanczos steps kept clear of that vector reach
    the next in a small part of the time that all the eigenvalues would take.
    """
    present = np.flatnonzero(marginal)
    root = np.sqrt(marginal[present])
    matrix = (joint if len(present) == len(joint) else joint[np.ix_(present, present)]) / np.outer(
        root, root
    )
    if len(root) <= 64:
        return float(np.sort(np.abs(np.linalg.eigvalsh(matrix)))[-2])
    basis = np.zeros((len(root) + 1, len(root)))
    basis[0] = root
    start = np.random.default_rng(0).standard_normal(len(root))
    start -= root * (root @ start)
    basis[1] = start / np.linalg.norm(start)
    diagonal, beside = np.zeros((2, len(root)))
    done = 0
    while True:
        done = _lanczos(
            matrix, basis, diagonal, beside, done, min(max(16, 2 * done), len(root) - 1)
        )
        values, vectors = np.linalg.eigh(np.diag(diagonal[:done]) + np.diag(beside[: done - 1], -1))
        # An eigenvalue lies within its residual of each estimate; either end may be the largest.
        sizes, residuals = np.abs(values[[0, -1]]), np.abs(beside[done - 1] * vectors[-1, [0, -1]])
        if (sizes + residuals).max() <= sizes.max() + _EIGENVALUE_TOLERANCE or done == len(
            root
        ) - 1:
            return float(sizes.max())


@kernel
def _lanczos(
    matrix: Array, basis: Array, diagonal: Array, beside: Array, start: int, stop: int
) -> int:
    """Extend the orthonormal basis and its tridiagonal matrix; return the number of steps."""
    size = len(matrix)
    for step in range(start, stop):
        vector = np.zeros(size)
        for i in range(size):
            row, weight = matrix[i], basis[step + 1, i]
            for j in range(size):
                vector[j] += row[j] * weight
        for _ in range(2):
            for earlier in range(step + 2):
                along = 0.0
                for j in range(size):
                    along += vector[j] * basis[earlier, j]
                for j in range(size):
                    vector[j] -= along * basis[earlier, j]
                if earlier == step + 1:
                    diagonal[step] += along
        length = 0.0
        for j in range(size):
            length += vector[j] ** 2
        beside[step] = np.sqrt(length)
        if beside[step] < 1e-12:
            return step + 1
        for j in range(size):
            basis[step + 2, j] = vector[j] / beside[step]
    return stop


@kernel
def _count_pairs(levels: Array, spans: Array, offset: int, counts: Array) -> None:
    """Neighbours outside the mask fall into column 0, which saves a branch."""
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here, there = levels[start:stop], levels[start - offset : stop - offset]
        for i in range(len(here)):
            counts[here[i], there[i]] += 1


@kernel
def _joint_shares(pairs: Array, coarse: Array) -> Array:
    joint = np.zeros((coarse[-1] + 1, coarse[-1] + 1))
    total = 0.0
    for i in range(len(pairs)):
        row = joint[coarse[i]]
        for j in range(len(pairs)):
            row[np.uintp(coarse[j])] += pairs[i, j]
            total += pairs[i, j]
    for i in range(len(joint)):
        for j in range(i + 1):
            joint[i, j] = joint[j, i] = (joint[i, j] + joint[j, i]) / (2 * total)
    return joint


@kernel
def _marginals(joint: Array) -> tuple[Array, Array, Array, float, float]:
    """The shares by level, by sum and by difference; the joint energy and entropy."""
    count = len(joint)
    marginal, of_sum, of_difference = np.zeros(count), np.zeros(2 * count - 1), np.zeros(count)
    energy = entropy = 0.0
    for i in range(count):
        for j in range(i + 1):
            share = joint[i, j]
            if share > 0:
                both = share if i == j else 2 * share
                marginal[i] += both / 2
                marginal[j] += both / 2
                of_sum[i + j] += both
                of_difference[i - j] += both
                energy += both * share
                entropy -= both * np.log2(share)
    return marginal, of_sum, of_difference, energy, entropy
