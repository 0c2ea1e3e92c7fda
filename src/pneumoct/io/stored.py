"""What every reader returns: a grid that has been checked, and voxels yet to be read."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from pneumoct import limits
from pneumoct.errors import InputError, LimitError
from pneumoct.notes import Note
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import Acquisition, DicomOrigin

# Gantries tilt by 30 degrees at most, which is a cosine of 0.5 between two axes.
_MAXIMUM_SHEAR = 0.6
_TEXT_LENGTH = 64


@dataclass(frozen=True, eq=False)
class StoredVolume:
    """A volume in its file's own axis order, slowest axis first.

    `unoriented` says why the header's orientation cannot be used, if it cannot. `layers` has the
    names of a mask's labels, layer by layer. Planes have a last axis for layers, if several.
    `voxel_type` is the type that ITK would give the voxels, where it is not that of the planes.
    """

    name: str
    geometry: Geometry
    planes: Callable[[], Iterator[Array]]
    unoriented: str | None = None
    acquisition: Acquisition = field(default_factory=Acquisition)
    notes: tuple[Note, ...] = ()
    bridged_mm: Array | None = None
    dicom: DicomOrigin | None = None
    layers: tuple[Mapping[int, str], ...] = ({},)
    voxel_type: type | None = None

    def __post_init__(self) -> None:
        check_geometry(self.name, self.geometry)


def check_size(name: str, shape: tuple[int, ...]) -> None:
    size = " x ".join(map(str, shape[::-1]))
    if min(shape) < 1:
        raise InputError(f"{name} claims a size of {size} voxels. Its header is damaged.")
    if (
        math.prod(shape) > limits.MAXIMUM_VOXELS
        or max(shape) > limits.MAXIMUM_SLICES
        or sorted(shape)[1] > limits.MAXIMUM_PIXELS_PER_SIDE
    ):
        raise LimitError(
            f"{name} claims {size} voxels. The limits are {limits.MAXIMUM_VOXELS:,} voxels, "
            f"{limits.MAXIMUM_SLICES:,} slices and {limits.MAXIMUM_PIXELS_PER_SIDE:,} pixels a "
            "side. If the header is right, crop the scan to the chest."
        )


def check_layers(name: str, shape: tuple[int, ...], count: int) -> None:
    if count > limits.MAXIMUM_MASK_LAYERS or count * math.prod(shape) > limits.MAXIMUM_MASK_VOXELS:
        raise LimitError(
            f"{name} has {count:,} layers of overlapping segments or more. The limits are "
            f"{limits.MAXIMUM_MASK_LAYERS} layers and {limits.MAXIMUM_MASK_VOXELS:,} voxels in "
            "all. Export only the segments that are needed."
        )


def check_geometry(name: str, geometry: Geometry) -> None:
    check_size(name, geometry.shape)
    if not (np.abs(geometry.affine) < 1e9).all():
        raise InputError(f"{name} has a position or spacing that is no usable number.")
    smallest, largest = limits.VOXEL_SIZE_RANGE_MM
    spacing = np.array(geometry.spacing_mm)
    if (
        spacing.min() < smallest
        or spacing.max() > largest
        or (spacing * geometry.shape).max() > limits.MAXIMUM_EXTENT_MM
    ):
        found = " x ".join(f"{mm:.4g}" for mm in spacing[::-1])
        raise LimitError(
            f"{name} claims voxels of {found} mm. The limits are {smallest:g} to {largest:g} mm a "
            f"voxel and {limits.MAXIMUM_EXTENT_MM:g} mm a scan. Check the header's spacing and "
            "units."
        )
    if geometry.shear > _MAXIMUM_SHEAR or geometry.voxel_ml * 1000 < 0.5 * spacing.prod():
        raise InputError(f"{name} has axes that are far from square. Its header is damaged.")


def printable(text: str) -> str:
    """A header's free text, made fit for one line of a message or table."""
    return "".join(c if c.isprintable() else " " for c in text.strip())[:_TEXT_LENGTH]
