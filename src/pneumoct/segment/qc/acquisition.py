"""Acquisitions that bias the numbers."""

import numpy as np

from pneumoct.io.dicom import protocol
from pneumoct.notes import Code, Note
from pneumoct.segment.qc.signs import Signs
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume

ADULT_YEARS = 18
# Unenhanced blood stays under 60 HU on the real scans at hand; enhanced blood is over 115.
_UNENHANCED_BLOOD_HU = 65
_ENHANCED_BLOOD_HU = 90
# Lung at full inspiration lies near -860 HU, and near -750 after breathing out.
_EXPIRATION_HU = -775
_CHILD_CHEST_MM = 190
# The densest bone stays under this. A few clips or one wire cast no streak that matters.
_METAL_FROM_HU, _LEAST_METAL_ML = 2500, 1.0


def is_child(ct: CTVolume, signs: Signs) -> bool:
    age = ct.acquisition.age_years
    return signs.width_mm < _CHILD_CHEST_MM if age is None else age < ADULT_YEARS


def is_enhanced(ct: CTVolume, signs: Signs) -> bool:
    """The blood's density settles it. The header counts only where that is unclear or unseen."""
    blood_hu = signs.blood_hu
    if blood_hu is None or _UNENHANCED_BLOOD_HU < blood_hu <= _ENHANCED_BLOOD_HU:
        return bool(ct.acquisition.contrast)
    return blood_hu > _ENHANCED_BLOOD_HU


def acquisition_notes(ct: CTVolume, lungs: Array, signs: Signs, clear_lung_hu: float) -> list[Note]:
    """`clear_lung_hu` is the median density of the lung outside the opacities."""
    notes = []
    if is_enhanced(ct, signs):
        evidence = (
            "The header names a contrast agent"
            if ct.acquisition.contrast
            else "The blood is enhanced"
        )
        message = f"{evidence}. Contrast makes lung denser, and can add opacity."
        notes.append(Note(Code.CONTRAST, message))
    thickness_mm = round(max(ct.slice_thickness_mm, *ct.geometry.spacing_mm), 2)
    if thickness_mm > protocol.THIN_SLICE_MM:
        message = (
            f"Slices are {thickness_mm:g} mm thick or apart. Over {protocol.THIN_SLICE_MM:g} mm, "
            "small foci are missed, and vessels blur into ground glass."
        )
        notes.append(Note(Code.THICK_SLICES, message))
    dense = clear_lung_hu > _EXPIRATION_HU
    if dense or protocol.is_expiration(ct.acquisition.description):
        evidence = f"Clear lung is at {clear_lung_hu:.0f} HU" if dense else "The series is so named"
        message = (
            f"{evidence}: the scan may be in expiration, which makes the lungs smaller and "
            "denser, and can mimic ground glass."
        )
        notes.append(Note(Code.EXPIRATION, message))
    if _metal_ml(ct, lungs) > _LEAST_METAL_ML:
        message = (
            "There is metal, or undiluted contrast, at the level of the lungs. Its streaks can "
            "hide opacity or mimic it."
        )
        notes.append(Note(Code.METAL, message))
    if is_child(ct, signs):
        message = (
            "The patient seems to be a child. The networks and thresholds were made on adults."
        )
        notes.append(Note(Code.CHILD, message))
    return notes


def _metal_ml(ct: CTVolume, lungs: Array) -> float:
    pairs = zip(ct.hu, lungs, strict=True)
    planes = (plane for plane, lung in pairs if plane.max() > _METAL_FROM_HU and lung.any())
    return sum(np.count_nonzero(plane > _METAL_FROM_HU) for plane in planes) * ct.geometry.voxel_ml
