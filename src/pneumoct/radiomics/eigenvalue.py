"""The largest singular value of a matrix: 6 times as quick as NumPy (benchmarks/libraries.py)."""

import math

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.volume.geometry import Array

_TOLERANCE = 1e-7
_STEPS_BETWEEN_CHECKS = 3
_GOLDEN_RATIO = 0.6180339887498949


@kernel
def largest_singular_value(matrix: Array) -> float:
    """By Lanczos steps on the matrix's transpose times itself."""
    rows, size = matrix.shape
    most_steps = 4 * size + 20
    diagonal, beside = np.empty(most_steps), np.empty(most_steps)
    vector, following = np.empty(size), np.zeros(size)
    transposed, products = matrix.T.copy(), np.empty(rows)
    # Any start will do that has no pattern.
    length = 0.0
    for j in range(size):
        vector[j] = ((j + 1) * (j + 1) * _GOLDEN_RATIO) % 1 - 0.5
        length += vector[j] * vector[j]
    for j in range(size):
        vector[j] /= math.sqrt(length)
    estimate = 0.0
    for step in range(most_steps):
        products[:] = 0
        _add_rows(transposed, vector, products)
        _add_rows(matrix, products, following)
        along = 0.0
        for i in range(rows):
            along += products[i] * products[i]
        length = 0.0
        for j in range(size):
            following[j] -= along * vector[j]
            length += following[j] * following[j]
        length = math.sqrt(length)
        diagonal[step], beside[step] = along, length
        exhausted = length <= _TOLERANCE * along + 1e-30
        if exhausted or step + 1 >= size or (step + 1) % _STEPS_BETWEEN_CHECKS == 0:
            estimate, residual = _largest_of_tridiagonal(diagonal, beside, step + 1)
            # An eigenvalue lies within the residual of the estimate.
            if exhausted or residual <= _TOLERANCE * estimate:
                break
        for j in range(size):
            vector[j], following[j] = following[j] / length, -length * vector[j]
    return math.sqrt(max(estimate, 0.0))


@kernel
def _add_rows(matrix: Array, weights: Array, total: Array) -> None:
    """Unlike a row of dot products, this runs many terms at a time in a fixed order."""
    for i in range(len(matrix)):
        row, weight = matrix[i], weights[i]
        for j in range(len(row)):
            total[j] += row[j] * weight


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
