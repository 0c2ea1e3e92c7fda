"""Repairs and doubts that travel with a result. The codes are stable; docs/notes.md lists them."""

from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    SERIES_CHOSEN = "series_chosen"
    LOCALIZER_DROPPED = "localizer_dropped"
    DUPLICATES_DROPPED = "duplicates_dropped"
    SLICES_INTERPOLATED = "slices_interpolated"
    UNREADABLE_FILES = "unreadable_files"
    GANTRY_TILT = "gantry_tilt"
    HEADER_REPAIRED = "header_repaired"
    PADDING_REPLACED = "padding_replaced"
    LOSSY_COMPRESSION = "lossy_compression"
    ORIENTATION_STATED = "orientation_stated"
    INTENSITY_STATED = "intensity_stated"
    MONOENERGETIC = "monoenergetic"
    AVERAGE_IMAGE = "average_image"
    METAL = "metal"
    CONTRAST = "contrast"
    THICK_SLICES = "thick_slices"
    EXPIRATION = "expiration"
    CHILD = "child"
    USER_MASK = "user_mask"
    MASK_MISMATCH = "mask_mismatch"
    USER_SEGMENTER = "user_segmenter"
    LESIONS_OUTSIDE_LUNGS = "lesions_outside_lungs"
    LOBES_ESTIMATED = "lobes_estimated"
    LOBES_COMPLETED = "lobes_completed"
    LOBE_MISSING = "lobe_missing"
    REMOVED = "removed"
    ONE_LUNG = "one_lung"
    LUNG_NOT_FOUND = "lung_not_found"
    DIFFUSE_DENSITY = "diffuse_density"
    LUNGS_CLIPPED = "lungs_clipped"
    LUNGS_INCOMPLETE = "lungs_incomplete"
    LUNG_VOLUME_UNUSUAL = "lung_volume_unusual"
    LUNGS_ASYMMETRIC = "lungs_asymmetric"
    LOBE_SHARE_UNUSUAL = "lobe_share_unusual"
    SEGMENTATION_IMPLAUSIBLE = "segmentation_implausible"
    PNEUMOTHORAX_SUSPECTED = "pneumothorax_suspected"
    CENTRAL_OPACITY = "central_opacity"
    TURNED_UPRIGHT = "turned_upright"
    HEART_ON_RIGHT = "heart_on_right"
    ORIENTATION_DOUBTFUL = "orientation_doubtful"
    LOW_AERATION_PEAK = "low_aeration_peak"
    VOXELS_OUT_OF_RANGE = "voxels_out_of_range"
    FEATURES_LEFT_OUT = "features_left_out"
    ONE_LABEL_MEASURED = "one_label_measured"
    NOT_HOUNSFIELD = "not_hounsfield"
    DICOM_UNLINKED = "dicom_unlinked"
    TRANSFER_INTERRUPTED = "transfer_interrupted"
    SIMULATED = "simulated"
    CORRECTED = "corrected"
    ORDER_SWAPPED = "order_swapped"
    BREATH_DIFFERS = "breath_differs"
    PROTOCOL_DIFFERS = "protocol_differs"
    PATIENT_UNCONFIRMED = "patient_unconfirmed"
    PARTLY_COMPARED = "partly_compared"
    MAP_WITHHELD = "map_withheld"
    LUNGS_HEAVIER = "lungs_heavier"


# These record what was done. Every other code is a reason to look at the images.
_ROUTINE = {
    Code.SERIES_CHOSEN,
    Code.LOCALIZER_DROPPED,
    Code.DUPLICATES_DROPPED,
    Code.GANTRY_TILT,
    Code.PADDING_REPLACED,
    Code.ORIENTATION_STATED,
    Code.USER_MASK,
    Code.REMOVED,
    Code.USER_SEGMENTER,
    Code.LOBES_ESTIMATED,
    Code.CORRECTED,
    Code.BREATH_DIFFERS,
}


@dataclass(frozen=True)
class Note:
    code: Code
    message: str

    @property
    def level(self) -> str:
        return "info" if self.code in _ROUTINE else "warning"
