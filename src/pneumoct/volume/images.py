"""CT volumes and label maps: voxels together with their geometry."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pneumoct.errors import InputError
from pneumoct.notes import Note
from pneumoct.volume.geometry import Array, Geometry, read_only, reorient

Maker = Literal["network", "user"]
HIGHEST_LABEL = 65535
AIR_HU = -1000


@dataclass(frozen=True)
class Acquisition:
    """What the headers say about a scan, without anything that names the patient.

    `modality` is set only for DICOM that is not CT.
    """

    series_number: int | None = None
    description: str | None = None
    scanner: str | None = None
    kernel: str | None = None
    slice_thickness_mm: float | None = None
    kvp: float | None = None
    contrast: bool | None = None
    age_years: float | None = None
    sex: str | None = None
    modality: str | None = None


@dataclass(frozen=True)
class ReadOptions:
    """What the user stated about a scan, as the keywords of `read_ct`."""

    orientation: str | None = None
    hu_offset: float | None = None
    window: tuple[float, float] | None = None
    age_years: float | None = None
    sex: str | None = None


@dataclass(frozen=True, eq=False)
class LabelMap:
    """Whole-number labels on a grid.

    Args:
        labels: 0 for the background, up to 65535. They are held as uint8 or uint16.
        geometry: The grid, of the same shape.
        oriented: False if the labels' file gave no orientation.
        names: Each segment's name by its label, where there are names.
        made_by: Whether a network found the labels, or a user gave them.

    >>> grid = Geometry.from_spacing((2, 3, 4), (1.0, 1.0, 1.0))
    >>> LabelMap(np.ones(grid.shape), grid, names={1: "Ground glass"}).labels.dtype
    dtype('uint8')
    """

    labels: Array = field(repr=False)
    geometry: Geometry
    oriented: bool = True
    names: Mapping[int, str] = field(default_factory=dict)
    made_by: Maker = "user"

    def __post_init__(self) -> None:
        labels = _checked(self.labels, self.geometry)
        if labels.dtype == bool:
            labels = labels.view(np.uint8)
        elif labels.dtype not in (np.uint8, np.uint16):
            highest = labels.max()
            fractional = labels.dtype.kind == "f" and any((plane % 1).any() for plane in labels)
            if fractional or labels.min() < 0 or highest > HIGHEST_LABEL:
                raise InputError(f"Labels must be whole numbers from 0 to {HIGHEST_LABEL}.")
            labels = labels.astype(np.uint8 if highest < 256 else np.uint16)
        object.__setattr__(self, "labels", labels)


@dataclass(frozen=True, eq=False)
class InputGrid:
    """The input's own axis order: as its header places it, and as it truly lies.

    The two differ only where the user has overruled the header's orientation; `confirmed`
    is set where the user has vouched for it instead.
    """

    header: Geometry
    true: Geometry
    confirmed: bool = False


@dataclass(frozen=True)
class DicomOrigin:
    """The folder or archive, and each image's file, frame and nearest slice of the input's grid.

    `instance_uids` and `positions_mm` are each image's too. The rest tells whether two scans are of
    one patient, and which came first. It is never shown. `series_key` selects it as `series`.
    """

    path: Path
    frames: tuple[tuple[str, int, int], ...]
    instance_uids: tuple[str, ...] = field(default=(), repr=False)
    positions_mm: tuple[tuple[float, ...] | None, ...] = field(default=(), repr=False)
    patient_id: str = field(default="", repr=False)
    patient_name: str = field(default="", repr=False)
    birth_date: str = field(default="", repr=False)
    study_moment: datetime | None = field(default=None, repr=False)
    series_key: str | None = None


@dataclass(frozen=True, eq=False)
class FileValues:
    """What reading changed: the file's type of voxel, and the values that `hu` does not hold.

    `replaced` has, for such a slice of the file, its changed voxels as packed bits, and their
    values, or their one value.
    """

    voxel_type: np.dtype[Any]
    replaced: Mapping[int, tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class CTVolume:
    """Hounsfield units in the canonical orientation: int16, or float32 if not whole numbers.

    `unknown` marks voxels that held no number; `bridged_mm` gives, where slices were uneven,
    the distance between the two from which each voxel was interpolated. `hu` is read-only.
    `file` is the volume file that was read.
    Get one from `read_ct`, or from `from_array`:

    >>> grid = Geometry.from_spacing((2, 3, 4), (5.0, 1.0, 1.0))
    >>> CTVolume.from_array(np.full(grid.shape, -850), grid).slice_thickness_mm
    5.0
    """

    hu: Array = field(repr=False)
    geometry: Geometry
    input_grid: InputGrid
    acquisition: Acquisition = field(default_factory=Acquisition)
    notes: tuple[Note, ...] = ()
    unknown: Array | None = field(default=None, repr=False)
    bridged_mm: Array | None = field(default=None, repr=False)
    dicom: DicomOrigin | None = field(default=None, repr=False)
    file: Path | None = field(default=None, repr=False)
    file_values: FileValues | None = field(default=None, repr=False)
    read_options: ReadOptions = field(default=ReadOptions(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hu", read_only(_checked(self.hu, self.geometry)))

    @classmethod
    def from_array(cls, hu: Array, geometry: Geometry) -> CTVolume:
        """A scan from a copy of `hu`, whose axes may lie in any order that `geometry` describes."""
        hu, canonical = _checked(hu, geometry), geometry.to_canonical()
        copied = np.array(reorient(hu, geometry, canonical))
        return cls(copied, canonical, InputGrid(geometry, geometry))

    @property
    def slice_thickness_mm(self) -> float:
        return self.acquisition.slice_thickness_mm or max(self.geometry.spacing_mm)

    def as_stored(self) -> Array:
        """The file's voxels, in its axis order and type, with its padding.

        Those that held no number have the lowest value of the rest.
        """
        hu = reorient(self.hu, self.geometry, self.input_grid.true)
        changes = self.file_values or FileValues(hu.dtype, {})
        if not changes.replaced and self.unknown is None:
            return hu.astype(changes.voxel_type, copy=False)
        values = hu.astype(changes.voxel_type, order="C")
        for index, (bits, stored) in changes.replaced.items():
            values[index].ravel()[np.unpackbits(bits, count=hu[0].size).view(bool)] = stored
        if self.unknown is not None and not self.unknown.all():
            unknown = reorient(self.unknown, self.geometry, self.input_grid.true)
            values[unknown] = values[~unknown].min()
        return values

    def to_input_grid(self, labels: Array) -> LabelMap:
        """Labels that are voxel for voxel with `hu`, in the axis order of the scan's file."""
        grid = self.input_grid
        return LabelMap(
            reorient(_checked(labels, self.geometry), self.geometry, grid.true), grid.header
        )

    def aligned(self, mask: LabelMap, name: str = "The mask") -> Array:
        """The labels of a mask of this scan, voxel for voxel with `hu`.

        The mask may be in any axis order, and cropped or padded by whole voxels.
        """
        grid = self.input_grid
        if mask.oriented and mask.geometry.equals(grid.header):
            return np.ascontiguousarray(reorient(mask.labels, grid.true, self.geometry))
        canonical = grid.header.to_canonical()
        labels = _placed(mask, canonical) if mask.oriented else None
        if labels is None:
            size = " x ".join(map(str, mask.geometry.shape[::-1]))
            found = mask.geometry if mask.oriented else f"{size} voxels, with no geometry"
            raise InputError(
                f"{name} is not on the scan's grid.\n  scan: {grid.header}\n  mask: {found}\n"
                "Export the mask with this scan as its reference volume."
            )
        in_file_order = reorient(labels, canonical, grid.header)
        return np.ascontiguousarray(reorient(in_file_order, grid.true, self.geometry))


def _checked(values: Array, geometry: Geometry) -> Array:
    array = np.asarray(values)
    if array.shape != geometry.shape or not array.size:
        raise InputError(f"The array has shape {array.shape}, its geometry {geometry.shape}.")
    if not np.isfinite(geometry.affine).all() or not geometry.voxel_ml:
        raise InputError("The geometry has a position or spacing that is no usable number.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"The array must hold real numbers, not {array.dtype}.")
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        raise InputError("The array holds NaN or infinite values. Replace them with numbers.")
    return array


def _placed(mask: LabelMap, canonical: Geometry) -> Array | None:
    """The labels on a canonical grid, or None unless each falls on one of its voxels."""
    mask_grid = mask.geometry.to_canonical()
    labels = reorient(mask.labels, mask.geometry, mask_grid)
    # A grid of the same size at another place was not cropped: it is another scan's.
    if mask_grid.shape == canonical.shape:
        return labels if mask_grid.matches(canonical) else None
    if (box := canonical.box_of(mask_grid)) is None:
        return None
    start = np.array([side.start for side in box])
    low, high = (np.clip(ends, 0, canonical.shape) for ends in (start, start + labels.shape))
    inside = labels[tuple(map(slice, low - start, high - start))]
    if not inside.size or np.count_nonzero(inside) < np.count_nonzero(labels):
        return None
    placed = np.zeros(canonical.shape, labels.dtype)
    placed[tuple(map(slice, low, high))] = inside
    return placed
