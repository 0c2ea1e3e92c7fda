"""Grey-level co-occurrence (GLCM)."""

import math
from typing import Any

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.firstorder import spread_of
from pneumoct.radiomics.names import FEATURES
from pneumoct.radiomics.region import Bins, Region
from pneumoct.volume.geometry import Array

_FEATURE_COUNT = len(FEATURES["glcm"])
# PyRadiomics adds this to each product of two shares, which shows in MCC for the rarest levels.
_EPSILON = 2.0**-52

# With fewer voxels than this share of the matrix's cells, going through the cells costs more.
_SPARSE_BELOW_SHARE = 0.2

_LANCZOS_TOLERANCE = 1e-7
_STEPS_BETWEEN_CHECKS = 3
_INTERLEAVED = 8
_GOLDEN_RATIO = 0.6180339887498949


def cooccurrence_features(
    region: Region,
    levels: Array,
    binnings: list[Bins],
    steps: Array,
    weights: Array | None,
    symmetric: bool,
) -> Array:
    """By direction, binning and feature. A direction that has no pair is left out.

    `levels` is of the first binning, and each other one merges its levels. With `weights`, the
    directions are summed into one.
    """
    fine, offsets = binnings[0], region.offsets(steps)
    middles = fine.first + fine.width * np.arange(0.5, fine.count)
    merged = np.array([(middles - bins.first) / bins.width for bins in binnings], np.int64)
    is_flat = np.array([bins.is_flat for bins in binnings])
    found = np.empty((len(offsets) if weights is None else 1, len(binnings), _FEATURE_COUNT))
    weights = np.empty(0) if weights is None else weights
    return found[
        : _by_direction(levels, region.spans, offsets, weights, merged, is_flat, symmetric, found)
    ]


@kernel
def _by_direction(
    levels: Array,
    spans: Array,
    offsets: Array,
    weights: Array,
    merged: Array,
    is_flat: Array,
    symmetric: bool,
    found: Array,
) -> int:
    size = merged.shape[1]
    counts = np.zeros((size + 1, size + 1), np.uint32)
    voxels = 0
    for span in range(len(spans)):
        voxels += spans[span, 1] - spans[span, 0]
    # The filled cells of the matrix, which for a small mask are few.
    room = min(size * size, voxels * max(len(weights), 1)) + 1
    cells, amounts = np.empty((room, 2), np.uint16), np.empty(room)
    summed = np.zeros((size if len(weights) else 0, size))
    done = 0
    for direction in range(len(offsets)):
        if voxels < _SPARSE_BELOW_SHARE * counts.size:
            filled = _list_pairs(
                levels, spans, offsets[direction], counts, symmetric, cells, amounts
            )
        else:
            _count_pairs(levels, spans, offsets[direction], counts)
            filled = _drain(counts, symmetric, cells, amounts)
        if len(weights):
            for n in range(filled):
                summed[cells[n, 0], cells[n, 1]] += weights[direction] * amounts[n]
            filled = _list_cells(summed, cells, amounts) if direction == len(offsets) - 1 else 0
        if not filled:
            continue
        _features(cells[:filled], amounts[:filled], size, symmetric, is_flat[0], found[done, 0])
        for binning in range(1, len(merged)):
            to = merged[binning]
            coarse = np.zeros((to[size - 1] + 1, to[size - 1] + 1))
            for n in range(filled):
                coarse[np.uintp(to[cells[n, 0]]), np.uintp(to[cells[n, 1]])] += amounts[n]
            coarse_cells, coarse_shares = np.empty((filled + 1, 2), np.uint16), np.empty(filled + 1)
            fewer = _list_cells(coarse, coarse_cells, coarse_shares)
            flat, out = is_flat[binning], found[done, binning]
            _features(
                coarse_cells[:fewer], coarse_shares[:fewer], len(coarse), symmetric, flat, out
            )
        done += 1
    return done


@kernel
def _count_pairs(levels: Array, spans: Array, offset: int, counts: Array) -> None:
    """Neighbours outside the mask fall into row 0, which saves a branch."""
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here, there = levels[start:stop], levels[start - offset : stop - offset]
        for i in range(len(here)):
            counts[there[i], here[i]] += 1


@kernel
def _list_pairs(
    levels: Array,
    spans: Array,
    offset: int,
    counts: Array,
    symmetric: bool,
    cells: Array,
    amounts: Array,
) -> Any:
    """As `_count_pairs` and `_drain`, by listing each cell when its first pair is met."""
    filled = np.uintp(0)
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here, there = levels[start:stop], levels[start - offset : stop - offset]
        for n in range(len(here)):
            i = max(there[n], here[n]) if symmetric else there[n]
            j = min(there[n], here[n]) if symmetric else here[n]
            cells[filled, 0], cells[filled, 1] = i - 1, j - 1
            filled += np.uintp((counts[i, j] == 0) & (there[n] > 0))
            counts[i, j] += 1
    for n in range(filled):
        i, j = cells[n, 0] + np.uint16(1), cells[n, 1] + np.uint16(1)
        amounts[n], counts[i, j] = counts[i, j], 0
    return np.int64(filled)


@kernel
def _drain(counts: Array, symmetric: bool, cells: Array, amounts: Array) -> int:
    """List the filled cells, and empty them. Of a symmetric matrix, list the lower half."""
    filled = 0
    for i in range(1, len(counts)):
        row = counts[i]
        if symmetric:
            for j in range(1, i):
                row[j] += counts[j, i]
                counts[j, i] = 0
        for j in range(1, i + 1 if symmetric else len(counts)):
            slot = np.uintp(filled)
            cells[slot, 0], cells[slot, 1], amounts[slot] = i - 1, j - 1, row[j]
            filled += row[j] > 0
            row[j] = 0
    return filled


@kernel
def _list_cells(matrix: Array, cells: Array, amounts: Array) -> int:
    filled = 0
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            slot = np.uintp(filled)
            cells[slot, 0], cells[slot, 1], amounts[slot] = i, j, matrix[i, j]
            filled += matrix[i, j] > 0
    return filled


@kernel
def _features(
    cells: Array, amounts: Array, size: int, symmetric: bool, is_flat: bool, out: Array
) -> None:
    """In the order of `FEATURES`. If `symmetric`, a cell's amount is shared with its mirror."""
    total = 0.0
    for n in range(len(amounts)):
        total += amounts[n]
    of_row, of_column = np.zeros(size), np.zeros(size)
    of_sum, of_gap = np.zeros(2 * size - 1), np.zeros(size)
    shares = np.empty(len(amounts))
    joint_energy = joint_entropy = highest = 0.0
    # Small counts recur, and so do their logarithms.
    logarithms = np.zeros(64)
    for count in range(1, len(logarithms)):
        logarithms[count] = math.log(count)
    for n in range(len(amounts)):
        i, j, amount = np.int64(cells[n, 0]), np.int64(cells[n, 1]), amounts[n]
        share, mirrored = amount / total, symmetric and i != j
        of_row[cells[n, 0]] += share
        of_column[cells[n, 1]] += share
        of_sum[np.uintp(i + j)] += share
        of_gap[np.uintp(abs(i - j))] += share
        shares[n] = share / 2 if mirrored else share
        is_small = amount < len(logarithms) and amount == int(amount)
        logarithm = logarithms[int(amount)] if is_small else math.log(amount)
        joint_entropy -= share * (logarithm - math.log(2) * mirrored)
        joint_energy += share * shares[n]
        highest = max(highest, shares[n])
    joint_entropy = max(joint_entropy + math.log(total), 0.0) / math.log(2)
    if symmetric:
        for level in range(size):
            of_row[level] = of_column[level] = (of_row[level] + of_column[level]) / 2

    mean, variance, rows = _mean_and_variance(of_row, 1)
    column_mean, column_variance, columns = _mean_and_variance(of_column, 1)
    mean_gap, gap_variance, _ = _mean_and_variance(of_gap, 0)
    tendency = shade = prominence = 0.0
    for k in range(len(of_sum)):
        centred = k + 2 - mean - column_mean
        tendency += of_sum[k] * centred**2
        shade += of_sum[k] * centred**3
        prominence += of_sum[k] * centred**4
    inverse = inverse_moment = inverse_normed = moment_normed = inverse_variance = 0.0
    for gap in range(size):
        inverse += of_gap[gap] / (1 + gap)
        inverse_moment += of_gap[gap] / (1 + gap * gap)
        inverse_normed += of_gap[gap] / (1 + gap / size)
        moment_normed += of_gap[gap] / (1 + (gap / size) ** 2)
        inverse_variance += of_gap[gap] / (gap * gap) if gap else 0.0
    covariance = (tendency - variance - column_variance) / 2
    row_entropy = spread_of(of_row)[0]
    column_entropy = row_entropy if symmetric else spread_of(of_column)[0]
    varies = rows > 1 and columns > 1
    # Both of Haralick's HXY1 and HXY2 are the sum of the two marginal entropies.
    information = max(row_entropy + column_entropy - joint_entropy, 0.0) if varies else 0.0

    out[0] = covariance + mean * column_mean  # Autocorrelation
    out[1] = prominence
    out[2] = shade
    out[3] = tendency
    out[4] = gap_variance + mean_gap**2  # Contrast
    out[5] = covariance / math.sqrt(variance * column_variance) if varies else 1.0  # Correlation
    out[6] = mean_gap
    out[7] = spread_of(of_gap)[0]  # DifferenceEntropy
    out[8] = gap_variance
    out[9] = inverse
    out[10] = inverse_moment
    out[11] = moment_normed
    out[12] = inverse_normed
    out[13] = -information / max(row_entropy, column_entropy) if varies else 0.0  # Imc1
    out[14] = math.sqrt(-math.expm1(-2 * information))  # Imc2
    out[15] = inverse_variance
    out[16] = mean  # JointAverage
    out[17] = joint_energy
    out[18] = joint_entropy
    out[19] = (
        maximal_correlation(cells, shares, of_row, of_column, symmetric) if varies else is_flat
    )
    out[20] = highest
    out[21] = mean + column_mean  # SumAverage
    out[22] = spread_of(of_sum)[0]  # SumEntropy
    out[23] = variance  # SumSquares


@kernel
def _mean_and_variance(shares: Array, first: int) -> tuple[float, float, int]:
    """Of the numbers from `first` on; and how many of them occur."""
    mean = variance = 0.0
    present = 0
    for i in range(len(shares)):
        mean += shares[i] * i
        present += shares[i] > 0
    for i in range(len(shares)):
        variance += shares[i] * (i - mean) ** 2
    return mean + first, variance, present


@kernel
def maximal_correlation(
    cells: Array, shares: Array, of_row: Array, of_column: Array, symmetric: bool
) -> float:
    """The second singular value of P[i,j] / sqrt(p[i] q[j]).

    The first is 1, for the vectors sqrt(p) and sqrt(q), whose product is taken away here. If
    `symmetric`, only the lower half of P is listed.
    """
    size = len(of_row)
    places, row_roots, column_roots = np.empty(size, np.uint16), np.empty(size), np.empty(size)
    present = 0
    for i in range(size):
        places[i] = present
        row_roots[present], column_roots[present] = math.sqrt(of_row[i]), math.sqrt(of_column[i])
        present += of_row[i] + of_column[i] > 0
    # Cells of one row would wait for each other's sums, so the list is dealt out in turns.
    turn = -(-len(shares) // _INTERLEAVED)
    rows, columns = (
        np.zeros(turn * _INTERLEAVED, np.uint16),
        np.zeros(turn * _INTERLEAVED, np.uint16),
    )
    weights = np.zeros(len(rows))
    for hand in range(_INTERLEAVED):
        for n in range(hand * turn, min((hand + 1) * turn, len(shares))):
            i, j, slot = cells[n, 0], cells[n, 1], (n - hand * turn) * _INTERLEAVED + hand
            rows[slot], columns[slot] = places[i], places[j]
            scaled = shares[n] / math.sqrt(of_row[i] * of_column[j] + _EPSILON)
            weights[slot] = scaled / 2 if symmetric and i == j else scaled
    return _largest_singular_value(
        rows, columns, weights, row_roots[:present], column_roots[:present], symmetric
    )


@kernel
def _largest_singular_value(
    rows: Array, columns: Array, weights: Array, left: Array, right: Array, symmetric: bool
) -> float:
    """Of a matrix that is listed by its cells, less the outer product of `left` and `right`.

    By Lanczos steps on its transpose times itself. benchmarks/libraries.py sets it against NumPy.
    """
    size = len(left)
    most_steps = 4 * size + 20
    diagonal, beside = np.empty(most_steps), np.empty(most_steps)
    vector, following, products = np.empty(size), np.zeros(size), np.empty(size)
    # Any start will do that has no pattern.
    for j in range(size):
        turns = (j + 1) * (j + 1) * _GOLDEN_RATIO
        vector[j] = turns - math.floor(turns) - 0.5
    length = math.sqrt(_dot(vector, vector))
    for j in range(size):
        vector[j] /= length
    estimate = 0.0
    for step in range(most_steps):
        products[:] = 0
        _add_product(rows, columns, weights, left, right, symmetric, vector, products)
        _add_product(columns, rows, weights, right, left, symmetric, products, following)
        along = _dot(products, products)
        for j in range(size):
            following[j] -= along * vector[j]
        length = math.sqrt(_dot(following, following))
        diagonal[step], beside[step] = along, length
        exhausted = length <= _LANCZOS_TOLERANCE * along + 1e-30
        if exhausted or step + 1 >= size or (step + 1) % _STEPS_BETWEEN_CHECKS == 0:
            estimate, residual = _largest_of_tridiagonal(diagonal, beside, step + 1)
            # An eigenvalue lies within the residual of the estimate.
            if exhausted or residual <= _LANCZOS_TOLERANCE * estimate:
                break
        for j in range(size):
            vector[j], following[j] = following[j] * (1 / length), -length * vector[j]
    return math.sqrt(max(estimate, 0.0))


@kernel
def _add_product(
    rows: Array,
    columns: Array,
    weights: Array,
    left: Array,
    right: Array,
    symmetric: bool,
    vector: Array,
    total: Array,
) -> None:
    along = _dot(right, vector)
    for i in range(len(total)):
        total[i] -= along * left[i]
    for n in range(len(weights)):
        i, j, weight = rows[n], columns[n], weights[n]
        total[i] += weight * vector[j]
        if symmetric:
            total[j] += weight * vector[i]


@kernel
def _dot(first: Array, second: Array) -> float:
    """In four sums, which need not wait for each other."""
    a = b = c = d = 0.0
    for quarter in range(len(first) // 4):
        i = 4 * quarter
        a, b = a + first[i] * second[i], b + first[i + 1] * second[i + 1]
        c, d = c + first[i + 2] * second[i + 2], d + first[i + 3] * second[i + 3]
    for i in range(len(first) & -4, len(first)):
        a += first[i] * second[i]
    return a + b + c + d


@kernel
def _largest_of_tridiagonal(diagonal: Array, beside: Array, size: int) -> tuple[float, float]:
    """The largest eigenvalue, and the residual of its vector in the whole matrix."""
    value = 0.0
    for i in range(size):
        value = max(value, diagonal[i] + beside[i] + (beside[i - 1] if i else 0.0))
    # From above, Laguerre's method falls to the largest root of the characteristic polynomial.
    for _ in range(100):
        first = second = slope = curve = inverse = 0.0
        for i in range(size):
            coupling = beside[i - 1] * beside[i - 1] * inverse if i else 0.0
            pivot = value - diagonal[i] - coupling
            if pivot <= 0:
                first = math.inf
                break
            inverse = 1 / pivot
            curve = coupling * (curve - 2 * slope * slope) * inverse
            slope = (1 + coupling * slope) * inverse
            first += slope
            second += slope * slope - curve
        if first == math.inf:
            break
        fall = size / (first + math.sqrt(max((size - 1) * (size * second - first * first), 0.0)))
        value -= fall
        if fall <= 1e-14 * value:
            break
    later, current, squares = 0.0, 1.0, 1.0
    for i in range(size - 1, 0, -1):
        earlier = ((value - diagonal[i]) * current - beside[i] * later) / beside[i - 1]
        later, current = current, earlier
        squares += current * current
    return value, beside[size - 1] / math.sqrt(squares)
