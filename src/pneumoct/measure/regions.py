"""The four geometrical subdivisions of the lungs (upper or lower, front or dorsal)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import Array

# Indexed by 2 * dorsal + lower.
SUBDIVISIONS = ("upper_front", "lower_front", "upper_dorsal", "lower_dorsal")


@dataclass(frozen=True, eq=False)
class Subdivisions:
    """Slices from `first_upper` on are upper; pixels under `dorsal` are dorsal in every slice."""

    first_upper: int
    dorsal: Array

    @classmethod
    def of(cls, lungs: Array) -> Subdivisions:
        """Halve the volume at the central slice, then cut along the line through the two
        lungs' centroids in that slice. With one lung the line is level."""
        below = np.cumsum([np.count_nonzero(plane) for plane in lungs])
        central = int(np.searchsorted(below, below[-1] / 2))
        first_upper = int(np.abs(np.r_[0, below] - below[-1] / 2).argmin())
        pixels = (np.argwhere(lungs[central] == side.value) for side in Side)
        centroids = [found.mean(axis=0) for found in pixels if len(found)]
        centroids = centroids or [np.zeros(2)]
        (row, column), (rise, run) = centroids[0], centroids[-1] - centroids[0]
        rows, columns = np.ogrid[: lungs.shape[1], : lungs.shape[2]]
        return cls(first_upper, rows > row + (columns - column) * (rise / run if run else 0.0))

    def numbers_in(self, index: int) -> Array:
        """For each pixel of a slice, the position of its subdivision in `SUBDIVISIONS`."""
        return 2 * self.dorsal.view(np.uint8) + np.uint8(index < self.first_upper)
