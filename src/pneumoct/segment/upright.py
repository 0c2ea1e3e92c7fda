"""Turning a scan about its long axis, so that a patient who lay on one side is seen supine."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import warped_planes


@dataclass(frozen=True, eq=False)
class Upright:
    """`degrees` is how far the patient's back points from the bottom of a slice to its right.

    At 0 arrays pass through untouched, and quarter turns move voxels without changing them.
    """

    source: Geometry
    degrees: float = 0.0

    @cached_property
    def geometry(self) -> Geometry:
        if not self.degrees:
            return self.source
        step_mm, *pixel_mm = self.source.spacing_mm
        extent_mm = np.abs(self._rotation) @ np.multiply(self.source.shape[1:], pixel_mm)
        if abs(self._rotation[0, 1]) > abs(self._rotation[0, 0]):
            pixel_mm.reverse()
        rows, columns = np.rint(extent_mm / pixel_mm)
        return Geometry.from_spacing((self.source.shape[0], rows, columns), (step_mm, *pixel_mm))

    @property
    def in_scanner(self) -> Geometry:
        """Where the upright voxels lie among the source's."""
        source, shape = self.source, self.geometry.shape
        within = np.diag(self.geometry.spacing_mm[1:]) @ self._rotation.T @ source.directions[1:]
        steps_mm = np.vstack([source.steps_mm[0], within])
        middle_mm = source.to_patient((np.array(source.shape) - 1) / 2)
        return Geometry.from_steps(
            shape, steps_mm, middle_mm - (np.array(shape) - 1) / 2 @ steps_mm
        )

    def scan(self, hu: Array) -> Array:
        return self._warped(hu, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, self.geometry, AIR_HU)

    def voxels(self, values: Array, outside: float = 0) -> Array:
        """Labels, or HU whose histogram must stay as it is."""
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        return self._warped(values, flags, self.geometry, outside)

    def back(self, labels: Array) -> Array:
        """Upright labels on the scan's own grid."""
        return self._warped(labels, cv2.INTER_NEAREST, self.source, 0)

    def place(self, index: tuple[int, ...]) -> tuple[int, ...]:
        """Where a voxel of the scan comes to lie."""
        column, row = cv2.invertAffineTransform(self._to_source_pixel) @ (index[2], index[1], 1)
        return (index[0], round(row), round(column))

    @cached_property
    def _rotation(self) -> Array:
        """Its columns are the patient's back and left, by the scan's (row, column)."""
        cosine, sine = np.cos(np.radians(self.degrees)), np.sin(np.radians(self.degrees))
        return np.array([[cosine, -sine], [sine, cosine]]).round(12)

    @cached_property
    def _to_source_pixel(self) -> Array:
        to_pixels = np.diag(np.reciprocal(self.source.spacing_mm[1:]))
        linear = to_pixels @ self._rotation @ np.diag(self.geometry.spacing_mm[1:])
        source_centre, centre = (
            (np.array(grid.shape[1:]) - 1) / 2 for grid in (self.source, self.geometry)
        )
        # OpenCV counts (column, row).
        return np.column_stack([linear[::-1, ::-1], (source_centre - linear @ centre)[::-1]])

    def _warped(self, volume: Array, flags: int, target: Geometry, outside: float) -> Array:
        if not self.degrees:
            return volume
        return warped_planes(volume, self._to_source_pixel, target.shape, flags, outside)
