"""A smooth mapping from one grid into another: a cubic B-spline, and its least-squares update."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from pneumoct.volume.filters import blurred, grown
from pneumoct.volume.geometry import Array
from pneumoct.volume.resample import transformed_indices

# The entries of a symmetric 3 x 3 matrix that are kept, and where each of the nine is found.
PAIRS = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
_SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])
# No piece of tissue may shrink to less than this share of what the lungs do as a whole.
LEAST_VOLUME_RATIO = 0.15
_UNFOLDING_PASSES = 40
_SOLVER_STEPS = 12
_INVERSE_STEPS, _INVERSE_DAMPING, _INVERSE_VOXELS = 20, 0.8, 0.2
# A little stretching energy beside the bending energy keeps the corners of the box quiet.
_STRETCHING = 0.02


def centres(size: int, factor: int) -> Array:
    """Where the voxels of an axis that is `factor` times coarser lie, as fine indices."""
    return (np.arange(size // factor) + 0.5) * factor - 0.5


@dataclass(frozen=True, eq=False)
class Spline:
    """For each index of a grid of `shape`, an index in the other grid.

    `knots` holds those by (axis, slice, row, column), one every `step` voxels.
    """

    shape: tuple[int, ...]
    step: int
    knots: Array

    @classmethod
    def affine(cls, matrix: Array, shape: tuple[int, ...], step: int) -> Spline:
        return cls(shape, step, transformed_indices(matrix, *_knot_places(shape, step)))

    def positions(self, factor: int = 1) -> Array:
        """At every voxel of the grid, or of one that is `factor` times coarser."""
        return _along_axes(self.knots, self._bases(factor))

    def at(self, indices: Array) -> Array:
        """At points given by (point, axis). Beyond the grid, its edge's displacement holds."""
        inside = indices.clip(-0.5, np.array(self.shape) - 0.5)
        places = (inside.T + 0.5) / self.step + 1
        moved = [ndimage.map_coordinates(along, places, prefilter=False) for along in self.knots]
        return np.stack(moved, axis=1) + indices - inside

    def inverse_at(self, others: Array) -> Array:
        """The points that `at` takes to these, found by iteration from the affine part's."""
        terms = self._affine_terms
        matrix = np.linalg.lstsq(terms.T, self.knots.reshape(3, -1).T)[0]
        back = np.linalg.inv(matrix[:3])
        indices, unsettled = (others - matrix[3]) @ back, np.arange(len(others))
        for _ in range(_INVERSE_STEPS):
            errors = others[unsettled] - self.at(indices[unsettled])
            indices[unsettled] += _INVERSE_DAMPING * errors @ back
            unsettled = unsettled[np.abs(errors).max(axis=1, initial=0) > _INVERSE_VOXELS]
        return indices

    def volume_ratios(self, factor: int = 1) -> Array:
        """The Jacobian determinant: how much larger each voxel is in the other grid."""
        plain, slopes = self._bases(factor), self._bases(factor, slope=True)
        (a, b, c), (d, e, f), (g, h, i) = (
            _along_axes(self.knots, [*plain[:axis], slopes[axis], *plain[axis + 1 :]])
            for axis in range(3)
        )
        return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)

    def refined(self, step: int) -> Spline:
        """The same mapping, with knots that are closer together."""
        if step == self.step:
            return self
        matrices = []
        for size in self.shape:
            points = np.linspace(-0.5, size - 0.5, size)
            old, new = (
                _basis(points, size, spacing).astype(float) for spacing in (self.step, step)
            )
            matrices.append(np.linalg.lstsq(new, old)[0].astype(np.float32))
        return Spline(self.shape, step, _along_axes(self.knots, matrices))

    def gathered(self, fields: Array, factor: int) -> Array:
        """Values at each voxel, summed onto the knots that move that voxel."""
        return _along_axes(fields, [basis.T for basis in self._bases(factor)], shrinking=True)

    @cached_property
    def _affine_terms(self) -> Array:
        places = np.meshgrid(*_knot_places(self.shape, self.step), indexing="ij")
        return np.stack([*places, np.ones(places[0].shape)]).reshape(4, -1)

    def _affine_part(self) -> Array:
        terms = self._affine_terms
        matrix = np.linalg.solve(terms @ terms.T, terms @ self.knots.reshape(3, -1).T)
        return (matrix.T @ terms).astype(np.float32).reshape(self.knots.shape)

    def improved(self, curvature: Array, slope: Array, stiffness: float, reach: float) -> Spline:
        """One Gauss-Newton step on a mismatch plus the energy of all that is not affine.

        `curvature` (by `PAIRS`) and `slope` are the mismatch's, at each knot. No knot moves by
        more than `reach` along an axis, since the slopes hold only that far.
        """
        # In a basis of cosines the energy is diagonal.
        cosines = [_cosines(size) for size in self.knots.shape[1:]]
        inverse = [matrix.T for matrix in cosines]
        angles = np.ix_(*(np.pi * np.arange(size) / size for size in self.knots.shape[1:]))
        waves = 6 - 2 * (np.cos(angles[0]) + np.cos(angles[1]) + np.cos(angles[2]))
        energy = (stiffness * waves * (waves + _STRETCHING)).astype(np.float32)
        blocks = curvature[_SYMMETRIC]
        typical = np.einsum("ii...->...", blocks).mean() / 3 + 1e-6

        def product(direction: Array) -> Array:
            moved = np.einsum("ij...,j...->i...", blocks, _along_axes(direction, inverse))
            return _along_axes(moved, cosines) + (energy + 1e-3 * typical) * direction

        bent = _along_axes(self.knots - self._affine_part(), cosines)
        residual = -_along_axes(slope, cosines) - energy * bent
        step = _conjugate_gradients(product, residual, 1 / (energy + typical))
        return replace(self, knots=self.knots + _along_axes(step, inverse).clip(-reach, reach))

    def unfolded(self) -> Spline | None:
        """Smoothed where it would crush or fold tissue. None if that does not help."""
        spline, affine, factor = self, self._affine_part(), max(self.step // 4, 1)
        least = LEAST_VOLUME_RATIO * abs(replace(self, knots=affine).volume_ratios(8).mean())
        for _ in range(_UNFOLDING_PASSES):
            crushed = spline.volume_ratios(factor) < least
            if not crushed.any():
                return spline
            near = grown(spline.gathered(crushed[None].astype(np.float32), factor)[0] > 0.01)
            smooth = affine + np.stack([blurred(along, 0.8) for along in spline.knots - affine])
            spline = replace(
                spline, knots=np.where(near, (smooth + spline.knots) / 2, spline.knots)
            )
        return None

    def _bases(self, factor: int, *, slope: bool = False) -> list[Array]:
        return [_basis(centres(n, factor), n, self.step, slope=slope) for n in self.shape]


def _knot_places(shape: tuple[int, ...], step: int) -> list[Array]:
    return [(np.arange(-(-size // step) + 3) - 1) * step - 0.5 for size in shape]


def _basis(points: Array, size: int, step: int, *, slope: bool = False) -> Array:
    """The weight of each knot at each point of one axis, or that weight's derivative."""
    offsets = (points[:, None] - _knot_places((size,), step)[0]) / step
    outer, inner = (np.maximum(reach - np.abs(offsets), 0) for reach in (2, 1))
    if slope:
        return (np.sign(offsets) * (4 * inner**2 - outer**2) / (2 * step)).astype(np.float32)
    return ((outer**3 - 4 * inner**3) / 6).astype(np.float32)


def _cosines(size: int) -> Array:
    """The orthonormal matrix of the discrete cosine transform."""
    matrix = np.cos(np.pi * np.outer(np.arange(size), np.arange(size) + 0.5) / size)
    return (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).astype(np.float32)


def _along_axes(fields: Array, matrices: Sequence[Array], *, shrinking: bool = False) -> Array:
    """One matrix applied along each of the last three axes, in the order that costs least."""

    def along_slices(values: Array) -> Array:
        flat = matrices[0] @ values.reshape(*values.shape[:2], -1)
        return flat.reshape(len(values), -1, *values.shape[2:])

    def within_slices(values: Array) -> Array:
        wide = values.reshape(-1, values.shape[3]) @ matrices[2].T
        return matrices[1] @ wide.reshape(*values.shape[:3], -1)

    if shrinking:
        return within_slices(along_slices(fields))
    return along_slices(within_slices(fields))


def _conjugate_gradients(product: Callable[[Array], Array], target: Array, scale: Array) -> Array:
    """A fixed number of steps towards `product(x) == target`. `scale` is the preconditioner."""
    solution, residual = np.zeros_like(target), target
    direction, size = scale * residual, np.vdot(residual, scale * residual)
    for _ in range(_SOLVER_STEPS):
        if size < 1e-12:
            break
        mapped = product(direction)
        length = size / np.vdot(direction, mapped)
        solution, residual = solution + length * direction, residual - length * mapped
        size, earlier = np.vdot(residual, scale * residual), size
        direction = scale * residual + size / earlier * direction
    return solution
