"""Voxels on a grid, described as ITK describes it, since PyRadiomics' values follow from that."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pneumoct.volume.geometry import Array, Box, Geometry, bounds_of, widened

if TYPE_CHECKING:
    import SimpleITK


@dataclass(frozen=True, eq=False)
class Raster:
    """An image or mask of two or three axes.

    `spacing`, `origin` and the columns of `direction` list the fastest axis first, which is the
    last axis of `values`. `known_bounds` spares a mask the search for its voxels.
    """

    values: Array = field(repr=False)
    spacing: Array
    origin: Array
    direction: Array
    known_bounds: Box | None = None

    @classmethod
    def on(cls, values: Array, grid: Geometry) -> Raster:
        steps_mm = grid.steps_mm[::-1]
        spacing = np.sqrt((steps_mm**2).sum(axis=1))
        return cls(values, spacing, grid.origin_mm, steps_mm.T / spacing)

    @classmethod
    def like_itk(cls, values: Array, header: SimpleITK.Image | SimpleITK.ImageFileReader) -> Raster:
        """On the grid of a SimpleITK image or file reader."""
        spacing, origin = np.array(header.GetSpacing()), np.array(header.GetOrigin())
        return cls(values, spacing, origin, np.reshape(header.GetDirection(), (len(origin), -1)))

    @property
    def size(self) -> Array:
        return np.array(self.values.shape[::-1])

    @property
    def steps(self) -> Array:
        """Its columns are the step in millimetres along each axis."""
        return self.direction * self.spacing

    def holding(self, values: Array, known_bounds: Box | None = None) -> Raster:
        return Raster(values, self.spacing, self.origin, self.direction, known_bounds)

    def has_grid_of(self, other: Raster) -> bool:
        """To the last digit."""
        ours, theirs = ((grid.spacing, grid.origin, grid.direction) for grid in (self, other))
        return self.values.shape == other.values.shape and all(map(np.array_equal, ours, theirs))

    def to_point(self, index: Array) -> Array:
        """Summed in ITK's order: the last bit decides for a new voxel midway between two."""
        total = np.zeros(len(index))
        for column, count in zip(self.steps.T, index, strict=True):
            total = total + column * count
        return total + self.origin

    def to_index(self, point: Array) -> Array:
        return np.linalg.solve(self.steps, point - self.origin)

    def cropped(self, box: Box) -> Raster:
        corner = np.array([side.start for side in box[::-1]])
        return Raster(self.values[box], self.spacing, self.to_point(corner), self.direction)

    @cached_property
    def bounds(self) -> Box | None:
        """The smallest box around a mask's voxels, if it has any."""
        return self.known_bounds or bounds_of(self.values)

    def box(self, margin: int = 0) -> Box:
        """Around the voxels of a mask that has some."""
        assert self.bounds
        return widened(self.bounds, margin, self.values.shape)[0] if margin else self.bounds

    def to_itk(self) -> SimpleITK.Image:
        import SimpleITK

        values = self.values.view(np.uint8) if self.values.dtype == bool else self.values
        image = SimpleITK.GetImageFromArray(values, isVector=False)
        image.SetSpacing(self.spacing.tolist())
        image.SetOrigin(self.origin.tolist())
        image.SetDirection(self.direction.ravel().tolist())
        return image
