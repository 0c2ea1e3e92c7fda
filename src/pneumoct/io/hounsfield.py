"""From stored values to Hounsfield units, and the signs that values are something else."""

from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.stored import StoredVolume
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU, CTVolume, FileValues

# Noise reaches a little below -1024; scanners pad with -1500, -2000, -2048, -3024 or -32768.
PADDING_BELOW_HU = -1400

# A smaller image may be a crop or a phantom, whose values say nothing about their scale.
_WHOLE_SLICE_MM = 100
_NORMALISED_REACH = 20
_BELOW_FAT_HU, _SOFT_TISSUE_UP_TO_HU = -200, 180


def read_hounsfield(
    stored: StoredVolume,
    *,
    slope: float,
    offset: float,
    every_digit: bool = False,
) -> tuple[Array, Array | None, FileValues, list[Note]]:
    """The voxels with padding and non-numbers made air; where the latter were; the rest; notes.

    `every_digit` also keeps the values that single precision cannot hold.
    """
    hu: Array = np.empty(stored.geometry.shape, np.int16)
    unknown = None
    padded, replaced = False, {}
    voxel_type: np.dtype[Any] = np.dtype(np.uint8)
    for index, plane in enumerate(stored.planes()):
        plane_type = np.dtype(stored.voxel_type or plane.dtype.type)
        voxel_type = np.promote_types(voxel_type, plane_type) if index else plane_type
        if (slope, offset) != (1, 0):
            plane = plane * np.float64(slope) + offset
        if plane.dtype.kind == "f" and not (finite := np.isfinite(plane)).all():
            unknown = np.zeros(hu.shape, bool) if unknown is None else unknown
            unknown[index] = ~finite
            plane = np.where(finite, plane, AIR_HU)
        original, changed = plane, None
        if plane.min() < PADDING_BELOW_HU:
            padded, changed = True, plane < PADDING_BELOW_HU
            plane = np.where(changed, AIR_HU, plane)
        if hu.dtype == np.int16 and not _fits_int16(plane):
            hu, read_so_far = np.empty(hu.shape, np.float32), hu[:index]
            hu[:index] = read_so_far
        hu[index] = np.minimum(plane, np.float32(1e30)) if plane.dtype == np.float64 else plane
        if every_digit and hu.dtype != np.int16 and plane_type != np.float32:
            changed = hu[index] != original
        if changed is not None and len(values := original[changed]):
            one_value = values.min() == values.max()
            replaced[index] = np.packbits(changed), values[:1].copy() if one_value else values
    if (slope, offset) != (1, 0):
        voxel_type = np.promote_types(hu.dtype, voxel_type)
    notes = []
    if padded or unknown is not None:
        notes.append(Note(Code.PADDING_REPLACED, "Padding outside the image was set to air."))
    return hu, unknown, FileValues(voxel_type, replaced), notes


def refuse_other_scales(hu: Array, geometry: Geometry, name: str) -> None:
    """Refuse a whole scan whose values are recognisably shifted, windowed or normalised."""
    if not _is_whole(geometry):
        return
    refuse_lost_intercept(hu, geometry, name)
    sample = _sample(hu)
    low, high = float(sample.min()), float(sample.max())
    if low >= 0 and _NORMALISED_REACH < high <= 255:
        raise InputError(
            f"{_not_hounsfield(name, sample)}, like a windowed picture. Use the original scan or, "
            "if you know the window, give its level and width as `window` (for example -600 1500)."
        )
    if -_NORMALISED_REACH <= low < high <= _NORMALISED_REACH:
        raise InputError(
            f"{_not_hounsfield(name, sample)}, like a mask or a normalised image. "
            "Use the original scan."
        )


def refuse_lost_intercept(hu: Array, geometry: Geometry, name: str, advice: str = "") -> None:
    sample = _sample(hu)

    def share(start: float, stop: float) -> float:
        return float(np.mean((sample >= start) & (sample <= stop)))

    is_shifted = share(850, 1150) > 0.05 and share(-950, -300) < 0.002 and share(-100, 300) > 0.05
    if is_shifted and _is_whole(geometry):
        raise InputError(
            f"{_not_hounsfield(name, sample)}, with air near 0 and soft tissue near 1000. The "
            "rescale intercept was probably lost. If so, and if this is CT and not MR, pass "
            f"`hu_offset` -1024.{advice}"
        )


def is_hounsfield(ct: CTVolume) -> bool:
    """False where the values are surely something else: every CT has air or fat, below 0."""
    if ct.acquisition.modality:
        return False
    # One slice nearly always settles it, in a thirtieth of the time.
    if ct.hu[len(ct.hu) // 2].min() < _BELOW_FAT_HU:
        return True
    sample = _sample(ct.hu)
    if (low := float(sample.min())) < _BELOW_FAT_HU:
        return True
    high = float(sample.max())
    is_whole = _is_whole(ct.geometry)
    if low < -_NORMALISED_REACH:
        # Noise and ringing take MR, and CT that has lost its intercept, a little below 0.
        return not (is_whole and np.mean(sample > _SOFT_TISSUE_UP_TO_HU) > 0.1)
    return not (is_whole and low < high) and bool(np.median(sample) <= _SOFT_TISSUE_UP_TO_HU)


def _is_whole(geometry: Geometry) -> bool:
    return bool(sorted(np.multiply(geometry.shape, geometry.spacing_mm))[1] >= _WHOLE_SLICE_MM)


def _sample(hu: Array) -> Array:
    return hu[:: max(1, len(hu) // 32), ::3, ::3]


def _not_hounsfield(name: str, sample: Array) -> str:
    low, high = float(sample.min()), float(sample.max())
    return f"{name} is not in Hounsfield units: its values run from {low:g} to {high:g}"


def _fits_int16(plane: Array) -> bool:
    whole = plane.dtype.kind != "f" or bool((plane == np.rint(plane)).all())
    return whole and bool(plane.max() <= np.iinfo(np.int16).max)
