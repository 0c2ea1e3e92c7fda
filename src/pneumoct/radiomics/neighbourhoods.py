"""Run lengths (GLRLM), dependence (GLDM) and neighbouring grey-tone difference (NGTDM)."""

import numpy as np

from pneumoct.radiomics.compiled import kernel
from pneumoct.radiomics.region import DIRECTIONS, Region
from pneumoct.radiomics.tallies import Tally
from pneumoct.volume.geometry import Array

# What PyRadiomics reports where coarseness is infinite.
_FLAT_COARSENESS = 1e6


def run_features(region: Region, width_hu: float) -> list[dict[str, float]]:
    """For each direction along which some line meets the mask twice."""
    levels, features = region.levels(width_hu), []
    for direction, offset in zip(DIRECTIONS, region.offsets, strict=True):
        matrix = np.zeros((region.level_count(width_hu) + 1, max(region.shape)), np.int64)
        _count_runs(levels, region.spans, offset, matrix)
        if matrix[:, 2:].any() or _lines_meet_twice(levels.reshape(region.shape), direction):
            features.append(Tally.from_matrix(matrix).features("glrlm"))
    return features


def dependence_features(region: Region, width_hu: float) -> dict[str, float]:
    matrix = np.zeros((region.level_count(width_hu) + 1, 2 * len(DIRECTIONS) + 2), np.int64)
    _count_dependence(region.levels(width_hu), region.spans, region.offsets, matrix)
    return Tally.from_matrix(matrix).features("gldm")


def tone_features(region: Region, width_hu: float) -> dict[str, float]:
    counts, differences = np.zeros((2, region.level_count(width_hu) + 1))
    _sum_differences(region.levels(width_hu), region.spans, region.offsets, counts, differences)
    levels = np.flatnonzero(counts)
    voxels = counts.sum()
    shares, differences = counts[levels] / voxels, differences[levels]
    weighted, gaps = shares * differences, np.abs(np.subtract.outer(levels, levels))
    pair_shares = np.add.outer(shares, shares)
    activity = np.abs(np.subtract.outer(levels * shares, levels * shares)).sum()
    pairs = len(levels) * (len(levels) - 1)
    return {
        "Busyness": weighted.sum() / activity if activity else 0.0,
        "Coarseness": 1 / weighted.sum() if weighted.any() else _FLAT_COARSENESS,
        "Complexity": (gaps * np.add.outer(weighted, weighted) / pair_shares).sum() / voxels,
        "Contrast": shares @ gaps**2 @ shares * differences.sum() / voxels / pairs
        if pairs
        else 0.0,
        "Strength": (pair_shares * gaps**2).sum() / differences.sum() if differences.any() else 0.0,
    }


def _lines_meet_twice(levels: Array, direction: Array) -> bool:
    # Voxels on one line have the same cross product with its direction.
    lines = np.cross(np.argwhere(levels), direction)
    return len(np.unique(lines, axis=0)) < len(lines)


@kernel
def _count_runs(levels: Array, spans: Array, offset: int, matrix: Array) -> None:
    for span in range(len(spans)):
        for end in range(spans[span, 0], spans[span, 1]):
            level = levels[end]
            if levels[end + offset] != level:
                length = 1
                while levels[end - length * offset] == level:
                    length += 1
                matrix[level, length] += 1


@kernel
def _count_dependence(levels: Array, spans: Array, offsets: Array, matrix: Array) -> None:
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here = levels[start:stop]
        equal = np.ones(len(here), np.uint16)
        for offset in offsets:
            before, after = (
                levels[start - offset : stop - offset],
                levels[start + offset : stop + offset],
            )
            for i in range(len(here)):
                equal[i] += (before[i] == here[i]) + (after[i] == here[i])
        for i in range(len(here)):
            matrix[here[i], equal[i]] += 1


@kernel
def _sum_differences(
    levels: Array, spans: Array, offsets: Array, counts: Array, differences: Array
) -> None:
    for span in range(len(spans)):
        start, stop = spans[span, 0], spans[span, 1]
        here = levels[start:stop]
        total, inside = np.zeros(len(here), np.uint32), np.zeros(len(here), np.uint32)
        for offset in offsets:
            before, after = (
                levels[start - offset : stop - offset],
                levels[start + offset : stop + offset],
            )
            for i in range(len(here)):
                total[i] += before[i] + after[i]
                inside[i] += (before[i] > 0) + (after[i] > 0)
        for i in range(len(here)):
            counts[here[i]] += 1
            if inside[i]:
                differences[here[i]] += abs(here[i] - total[i] / inside[i])
