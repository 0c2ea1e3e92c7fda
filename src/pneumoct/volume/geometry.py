"""Where voxels lie in the patient."""

from __future__ import annotations

import math
import mmap
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pneumoct.errors import InputError

Array = NDArray[Any]
Box = tuple[slice, ...]

# Two grids are the same if their corners agree to this share of a voxel. Headers are stored
# in single precision or as short decimals, so equality would be too strict.
SAME_GRID_VOXELS = 0.1

_SPARSE_FROM_VOXELS = 2**27
_LETTERS = (("R", "L"), ("A", "P"), ("I", "S"))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A voxel grid. `affine` maps an array index to DICOM patient (LPS) millimetres.

    In the canonical orientation the three array axes run to the head, the back and the
    patient's left, so `array[k]` is an axial slice as radiologists view it.

    Args:
        shape: The size of each of the three array axes.
        affine: A 4 x 4 matrix.

    >>> Geometry.from_spacing((40, 64, 64), (5.0, 2.0, 2.0)).spacing_mm
    (5.0, 2.0, 2.0)
    """

    shape: tuple[int, ...]
    affine: Array

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or np.shape(self.affine) != (4, 4):
            raise InputError(
                f"A grid needs three sizes and a 4 x 4 affine, not the sizes {self.shape} and an "
                f"affine of shape {np.shape(self.affine)}."
            )
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "affine", read_only(np.array(self.affine, float)))

    @classmethod
    def from_spacing(cls, shape: tuple[int, ...], spacing_mm: tuple[float, ...]) -> Geometry:
        """A canonical grid whose first voxel is at the origin."""
        if len(spacing_mm) != 3 or not all(0 < mm < np.inf for mm in spacing_mm):
            raise InputError(f"A grid needs three spacings above 0 mm, not {spacing_mm}.")
        return cls.from_steps(shape, np.diag(spacing_mm)[:, ::-1], np.zeros(3))

    @classmethod
    def from_steps(cls, shape: tuple[int, ...], steps_mm: Array, origin_mm: Array) -> Geometry:
        """A grid from one patient-space step for each array axis."""
        if np.shape(steps_mm) != (3, 3) or np.shape(origin_mm) != (3,):
            raise InputError("A grid needs three steps and an origin, each of three numbers.")
        affine = np.eye(4)
        affine[:3, :3] = np.asarray(steps_mm, float).T
        affine[:3, 3] = origin_mm
        return cls(shape, affine)

    @property
    def steps_mm(self) -> Array:
        return self.affine[:3, :3].T

    @property
    def origin_mm(self) -> Array:
        return self.affine[:3, 3]

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        # Rounded so that choices made from the spacing do not hang on a header's last digit.
        return tuple(round(float(step), 5) for step in np.linalg.norm(self.steps_mm, axis=1))

    @property
    def voxel_ml(self) -> float:
        """From the determinant, which stays right when gantry tilt shears the grid."""
        return abs(float(np.linalg.det(self.steps_mm))) / 1000

    @property
    def directions(self) -> Array:
        return self.steps_mm / np.linalg.norm(self.steps_mm, axis=1, keepdims=True)

    @property
    def shear(self) -> float:
        """The largest cosine between two axes: 0 for a rectangular grid."""
        return float(np.abs(self.directions @ self.directions.T - np.eye(3)).max())

    @property
    def axis_codes(self) -> str:
        """Where each file axis points, fastest axis first, as nibabel spells it."""
        pairs = enumerate(self._patient_axes())
        return "".join(_LETTERS[p][int(self.steps_mm[a, p] > 0)] for a, p in pairs)[::-1]

    def to_patient(self, index: Array) -> Array:
        return np.asarray(index) @ self.steps_mm + self.origin_mm

    def to_index(self, place_mm: Array) -> Array:
        """The reverse of `to_patient`, not rounded."""
        return (place_mm - self.origin_mm) @ np.linalg.inv(self.steps_mm)

    def index_map(self, target: Geometry) -> Array:
        """The matrix that takes an index of this grid to that of the same place in `target`."""
        return np.linalg.solve(target.affine, self.affine)

    def to_canonical(self) -> Geometry:
        """The same voxels, with axes swapped and flipped to the canonical orientation."""
        patient_axes = self._patient_axes()
        order = [patient_axes.index(axis) for axis in (2, 1, 0)]
        backwards = np.array([self.steps_mm[a, p] < 0 for a, p in enumerate(patient_axes)])
        origin = self.to_patient(backwards * (np.array(self.shape) - 1))
        steps = self.steps_mm * np.where(backwards, -1, 1)[:, None]
        return Geometry.from_steps(tuple(self.shape[a] for a in order), steps[order], origin)

    def cropped(self, box: Box) -> Geometry:
        shape = tuple(side.stop - side.start for side in box)
        origin = self.to_patient(np.array([side.start for side in box]))
        return Geometry.from_steps(shape, self.steps_mm, origin)

    def resized(self, shape: tuple[int, ...]) -> Geometry:
        """The same extent in another number of voxels."""
        ratio = np.divide(self.shape, shape)
        steps_mm = self.steps_mm * ratio[:, None]
        return Geometry.from_steps(shape, steps_mm, self.to_patient((ratio - 1) / 2))

    def equals(self, other: Geometry) -> bool:
        """To the last digit, which is quick to tell."""
        return self.shape == other.shape and self.affine.tobytes() == other.affine.tobytes()

    def matches(self, other: Geometry) -> bool:
        """Whether both grids put the same index at the same place."""
        if self.shape != other.shape:
            return False
        corners = np.array(list(product(*((-0.5, size - 0.5) for size in self.shape))))
        apart_mm = self.to_patient(corners) - other.to_patient(corners)
        return bool(np.abs(apart_mm @ np.linalg.inv(self.steps_mm)).max() <= SAME_GRID_VOXELS)

    def box_of(self, other: Geometry) -> Box | None:
        """Where a grid lies on this one's lattice, if it does. The box may reach past the edge."""
        corner = np.rint(self.to_index(other.origin_mm))
        box = tuple(slice(int(n), int(n) + m) for n, m in zip(corner, other.shape, strict=True))
        return box if self.cropped(box).matches(other) else None

    def __str__(self) -> str:
        size = " x ".join(str(n) for n in self.shape[::-1])
        spacing = " x ".join(f"{mm:.4g}" for mm in self.spacing_mm[::-1])
        origin = ", ".join(f"{mm:.2f}" for mm in self.origin_mm)
        return f"{size} voxels of {spacing} mm, axes {self.axis_codes}, origin LPS ({origin})"

    def _patient_axes(self) -> tuple[int, ...]:
        alignment = np.abs(self.directions)
        return max(permutations(range(3)), key=lambda axes: alignment[range(3), axes].sum())


def read_only(array: Array) -> Array:
    """A view through which the array cannot be changed."""
    view = array.view()
    view.flags.writeable = False
    return view


def blank_labels(shape: tuple[int, ...], *, mostly_blank: bool = False) -> Array:
    """Zeros of one byte. If large or `mostly_blank`, only rows that are written take memory."""
    size = math.prod(shape)
    if size < _SPARSE_FROM_VOXELS and not mostly_blank:
        return np.zeros(shape, np.uint8)
    # NumPy asks for pages of 2 MB, of which a single label fills eight slices' worth.
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8).reshape(shape)


def reorient(array: Array, source: Geometry, target: Geometry) -> Array:
    """A view of `array` on `target`, which must be `source` with axes swapped or flipped."""
    if source.equals(target):
        return array.view()
    if not source.to_canonical().matches(target.to_canonical()):
        raise InputError(f"The grids differ: one is {source}, the other {target}.")
    mapping = np.rint(target.steps_mm @ np.linalg.inv(source.steps_mm))
    order = np.abs(mapping).argmax(axis=1)
    flips = tuple(axis for axis in range(3) if mapping[axis, order[axis]] < 0)
    return np.flip(array.transpose(order), flips)


def thinning(apart_mm: float, spacing_mm: ArrayLike) -> tuple[Box, Array]:
    """The index that keeps voxels about this far apart, and its stride along each axis."""
    strides = np.maximum(np.rint(np.divide(apart_mm, spacing_mm)), 1).astype(int)
    return tuple(np.s_[::stride] for stride in strides), strides


def filled_slices(labels: Array) -> Array:
    """The indices of the slices that hold any label."""
    # On labels, `max` is several times as quick as `any`.
    return np.flatnonzero(labels.max(axis=(1, 2), initial=0))


def bounding_box(mask: Array, *, margin: int | tuple[int, ...] = 0) -> Box:
    """The smallest box around the non-zero voxels of a mask that has some."""
    box = bounds_of(mask)
    assert box
    return widened(box, margin, mask.shape)[0]


def bounds_of(mask: Array) -> Box | None:
    """The smallest box around what is not 0. Only the first axis needs a pass over all of it."""
    box = []
    while mask.ndim:
        filled = mask.max(axis=tuple(range(1, mask.ndim))).nonzero()[0]
        if not len(filled):
            return None
        box.append(slice(int(filled[0]), int(filled[-1]) + 1))
        mask = mask[box[-1]].max(axis=0)
    return tuple(box)


def widened(box: Box, margins: ArrayLike, shape: tuple[int, ...]) -> tuple[Box, Box]:
    """The box with margins, as far as `shape` allows; and where the box lies within that."""
    outer, inner = [], []
    for side, margin, size in zip(box, np.broadcast_to(margins, len(box)), shape, strict=True):
        start = max(side.start - int(margin), 0)
        outer.append(slice(start, min(side.stop + int(margin), size)))
        inner.append(slice(side.start - start, side.stop - start))
    return tuple(outer), tuple(inner)


def box_of_label(labels: Array, label: int) -> Box | None:
    """The smallest box around one label, found without a copy of the volume."""
    slices, seen = [], np.zeros(labels.shape[1:], bool)
    for index, plane in enumerate(labels):
        if (found := plane == int(label)).any():
            slices.append(index)
            seen |= found
    return (slice(slices[0], slices[-1] + 1), *bounding_box(seen[None])[1:]) if slices else None
