"""The first-order and texture families of one image, as jobs that can run side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.radiomics import neighbourhoods
from pneumoct.radiomics.firstorder import first_order
from pneumoct.radiomics.glcm import cooccurrence_features
from pneumoct.radiomics.names import FEATURES
from pneumoct.radiomics.region import Bins, Region, directions
from pneumoct.radiomics.tallies import tally_features
from pneumoct.radiomics.zones import zone_tally
from pneumoct.volume.geometry import Array

# A family's features, for each of its binnings in turn.
Found = list[dict[str, float]]
_NORM_ORDERS = {"manhattan": 1, "euclidean": 2, "infinity": np.inf}
_DIRECTIONS_A_JOB = 2


@dataclass(frozen=True, eq=False)
class Texture:
    """How voxels are compared. `spacing_mm` and `flat_axis` go by the axes of a 3D array."""

    spacing_mm: Array
    voxel_volume: float
    distances: tuple[int, ...] = (1,)
    flat_axis: int | None = None
    weighting: str | None = None
    symmetric: bool = True
    dependence_tolerance: int = 0
    shift: float = 0

    def lengths_mm(self, steps: Array) -> Array | None:
        """By the norm of the weighting, if it has one."""
        if self.weighting not in _NORM_ORDERS:
            return None
        return np.linalg.norm(steps * self.spacing_mm, _NORM_ORDERS[self.weighting], axis=1)


class Intensities:
    """One image's values in a region. With a pool, the families are computed in it."""

    def __init__(
        self, region: Region, values: Array, texture: Texture, pool: Executor | None
    ) -> None:
        self.region, self.texture, self._pool = region, texture, pool
        self._is_single = values.dtype == np.float32
        self.lowest, self.highest = float(values.min()), float(values.max())
        self.values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
        if not math.isfinite(self.highest - self.lowest):
            raise InputError("The image, or a filtered one, holds NaN or infinity in the mask.")
        self._levels: dict[Bins, Array] = {}

    def bins_of_width(self, width: float) -> Bins:
        return Bins.of_width(self.lowest, self.highest, width)

    def bins_of_count(self, count: int) -> Bins:
        return Bins.of_count(self.lowest, self.highest, count, single=self._is_single)

    def start(self, binnings: Mapping[str, list[Bins]]) -> Callable[[], dict[str, Found]]:
        """Begin each family with its binnings. What is returned waits for the features."""
        # Zones take longest. Co-occurrence comes in small jobs, which even out the end.
        order = sorted(binnings, key=lambda family: (family != "glszm", family == "glcm"))
        waiting = {family: self._start(family, binnings[family]) for family in order}
        return lambda: {family: wait() for family, wait in waiting.items()}

    def _start(self, family: str, binnings: list[Bins]) -> Callable[[], Found]:
        if family == "glcm":
            groups = {tuple(group): self._cooccurrence(group) for group in _sharing(binnings)}

            def in_order() -> Found:
                found: dict[Bins, dict[str, float]] = {}
                for group, wait in groups.items():
                    found.update(zip(group, wait(), strict=True))
                return [found[bins] for bins in binnings]

            return in_order
        jobs = [
            job(self._pool, self._family, family, self._levels_of(b), b.count) for b in binnings
        ]
        return lambda: [wait() for wait in jobs]

    def _family(self, family: str, levels: Array, count: int) -> dict[str, float]:
        texture, binned = self.texture, (self.region, levels, count)
        if family == "firstorder":
            ends = (self.lowest, self.highest)
            return first_order(*binned, self.values, ends, texture.voxel_volume, texture.shift)
        if family == "glszm":
            tally, sizes = zone_tally(*binned, texture.flat_axis)
            return tally_features(family, tally[None], sizes)
        if family == "glrlm":
            steps = directions((1,), texture.flat_axis)
            weights = texture.lengths_mm(steps)
            if texture.weighting and weights is None:
                weights = np.ones(len(steps))
            return neighbourhoods.run_features(*binned, steps, weights)
        steps = directions(texture.distances, texture.flat_axis)
        if family == "gldm":
            return neighbourhoods.dependence_features(*binned, steps, texture.dependence_tolerance)
        return neighbourhoods.tone_features(*binned, steps)

    def _cooccurrence(self, group: list[Bins]) -> Callable[[], Found]:
        texture, levels = self.texture, self._levels_of(group[0])
        steps, weights = directions(texture.distances, texture.flat_axis), None
        if texture.weighting:
            lengths_mm = texture.lengths_mm(steps)
            weights = np.ones(len(steps)) if lengths_mm is None else np.exp(-(lengths_mm**2))
        size = _DIRECTIONS_A_JOB if self._pool and weights is None else len(steps)
        jobs = [
            job(
                self._pool,
                cooccurrence_features,
                self.region,
                levels,
                group,
                steps[first : first + size],
                weights,
                texture.symmetric,
            )
            for first in range(0, len(steps), size)
        ]

        def means() -> Found:
            found = np.concatenate([wait() for wait in jobs])
            rows = found.sum(axis=0) / (len(found) or np.nan)
            return [dict(zip(FEATURES["glcm"], row, strict=True)) for row in rows.tolist()]

        return means

    def _levels_of(self, bins: Bins) -> Array:
        if bins not in self._levels:
            self._levels[bins] = bins.levels(self.region, self.values)
        return self._levels[bins]


def job(pool: Executor | None, work: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """Begin the work in the pool, or do it now. What is returned waits for its result."""
    if pool:
        return pool.submit(work, *arguments).result
    done = work(*arguments)
    return lambda: done


def _sharing(binnings: Sequence[Bins]) -> list[list[Bins]]:
    """Each binning whose pairs must be counted, with the wider ones that can be summed from it."""
    groups: list[list[Bins]] = []
    for bins in sorted(binnings, key=lambda bins: bins.width):
        if group := next((group for group in groups if bins.width % group[0].width == 0), None):
            group.append(bins)
        else:
            groups.append([bins])
    return groups
