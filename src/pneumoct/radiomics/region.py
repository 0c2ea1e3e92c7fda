"""The voxels under a mask, laid out so that kernels need no bounds checks and skip the rest."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from pneumoct.errors import InputError, LimitError
from pneumoct.radiomics.compiled import kernel
from pneumoct.volume.geometry import Array

MAXIMUM_LEVELS = 4096


@cache
def directions(distances: tuple[int, ...] = (1,), flat_axis: int | None = None) -> Array:
    """The steps to the neighbours that come before a voxel in memory; the rest are their opposites.

    A neighbour's distance is its longest step along any axis. None lies along `flat_axis`.
    """
    reach = max(distances)
    steps = np.array(list(product(range(-reach, reach + 1), repeat=3)))
    steps = steps[: len(steps) // 2]
    steps = steps[np.isin(np.abs(steps).max(axis=1), distances)]
    return steps if flat_axis is None else steps[steps[:, flat_axis] == 0]


@dataclass(frozen=True, eq=False)
class Region:
    """The `spans` (start, stop) along rows that hold a mask's voxels.

    Spans index a flat box of `shape`, which has an empty border all round. A region's values are
    listed in the same order, as `image[mask]` gives them.
    """

    spans: Array
    shape: tuple[int, ...]
    count: int

    @classmethod
    def of(cls, inside: Array, border: int = 1) -> Region:
        """A mask of two axes counts as one slice."""
        inside = inside[None] if inside.ndim == 2 else inside
        box = np.zeros([size + 2 * border for size in inside.shape], bool)
        box[(slice(border, -border),) * 3] = inside
        flat = box.ravel()
        spans = ((flat[1:] != flat[:-1]).nonzero()[0] + 1).reshape(-1, 2)
        return cls(spans, box.shape, int(np.count_nonzero(flat)))

    def where(self, kept: Array) -> Region:
        """Only the voxels for which `kept`, listed as the region's values are, is true."""
        count = int(np.count_nonzero(kept))
        spans = np.empty((len(self.spans) + self.count - count, 2), self.spans.dtype)
        return Region(spans[: _cut_spans(self.spans, kept, spans)], self.shape, count)

    def offsets(self, steps: Array) -> Array:
        """How far back in the flat box each of these `directions` lies."""
        return steps @ (-self.shape[1] * self.shape[2], -self.shape[2], -1)


@dataclass(frozen=True, eq=False)
class Bins:
    """Grey level n, counted from 1, holds the values from `first` plus n - 1 steps on.

    Empty levels keep their numbers. `step` is `width` as PyRadiomics' arithmetic rounds it, and
    `single` rounds each edge to single precision.
    """

    first: float
    step: float
    width: float
    count: int
    is_flat: bool
    single: bool = False

    @classmethod
    def of_width(cls, lowest: float, highest: float, width: float) -> Bins:
        """Edges lie at multiples of the width."""
        _check_count((highest - lowest) / width, f"Bins of width {width:g}")
        width = float(width)
        first = lowest - lowest % width
        if not (step := first + width - first):
            raise InputError(f"The image's values are too large for bins of width {width:g}.")
        low, high = (_level(end, first, step, False) for end in (lowest, highest))
        return cls(first, step, width, high, low == high)

    @classmethod
    def of_count(cls, lowest: float, highest: float, count: int, *, single: bool) -> Bins:
        _check_count(count - 1, "The bins")
        margin = 0.5 * (lowest == highest)
        first, step = lowest - margin, (highest - lowest + 2 * margin) / count
        low, high = (min(_level(end, first, step, single), count) for end in (lowest, highest))
        return cls(first, step, step, high, low == high, single)

    def levels(self, region: Region, values: Array) -> Array:
        """The flat box of grey levels, with 0 outside the mask."""
        levels = np.zeros(math.prod(region.shape), np.uint16)
        _scatter(values, region.spans, self.first, self.step, self.single, self.count, levels)
        return levels


def _check_count(steps: float, subject: str) -> None:
    if not steps < MAXIMUM_LEVELS:
        raise LimitError(
            f"{subject} give {steps + 1:,.0f} grey levels; the limit is {MAXIMUM_LEVELS:,}. "
            "Use wider bins or a narrower range."
        )


@kernel
def _cut_spans(spans: Array, kept: Array, pieces: Array) -> int:
    taken = count = 0
    for span in range(len(spans)):
        first, stop = spans[span, 0], spans[span, 1]
        flags, start = kept[taken : taken + stop - first], first
        for i in range(len(flags)):
            if not flags[i]:
                pieces[count, 0], pieces[count, 1] = start, first + i
                count += first + i > start
                start = first + i + 1
        pieces[count, 0], pieces[count, 1] = start, stop
        count += stop > start
        taken += len(flags)
    return count


@kernel
def _level(value: float, first: float, step: float, single: bool) -> Any:
    # Only the nearest edge can be on the wrong side by rounding, so it is compared with itself.
    nearest = np.floor((value - first) * (1 / step) + 0.5)
    edge = first + nearest * step
    return np.int32(nearest + (value >= (np.float32(edge) if single else edge)))


@kernel
def _scatter(
    values: Array, spans: Array, first: float, step: float, single: bool, count: int, levels: Array
) -> None:
    taken = 0
    for span in range(len(spans)):
        target = levels[spans[span, 0] : spans[span, 1]]
        source = values[taken : taken + len(target)]
        for i in range(len(target)):
            target[i] = min(_level(np.float64(source[i]), first, step, single), np.int32(count))
        taken += len(target)
