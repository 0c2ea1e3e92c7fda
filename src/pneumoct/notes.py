"""Repairs and doubts that travel with a result.

A warning means "look at this case". What was merely done, or is true of every scan of a protocol,
is an `info`. The codes are stable, and the reference lists each with the text that follows it here.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    # The score is withheld
    LUNGS_INCOMPLETE = "lungs_incomplete"
    """The scan ends where the lungs have over half of their largest area, cuts a lung along over
    15% of its outline, or is cropped to one lung."""
    LUNG_NOT_FOUND = "lung_not_found"
    """One side has little or no lung, and no sign that it was removed."""
    DIFFUSE_DENSITY = "diffuse_density"
    """Ground glass cannot be told from expiration."""
    SEGMENTATION_IMPLAUSIBLE = "segmentation_implausible"
    """The network's lungs hold over 14 litres, or under 0.5 in an adult, leave out air that equals
    a fifth of them, or are denser than -500 HU where called clear. Or your mask lies on solid
    tissue."""

    # Reading the scan
    SERIES_CHOSEN = "series_chosen"
    """There were several series. The note says which was used, and why."""
    LOCALIZER_DROPPED = "localizer_dropped"
    """Localizers or other stray images in the series were left out."""
    DUPLICATES_DROPPED = "duplicates_dropped"
    """Some slices were there twice."""
    SLICES_INTERPOLATED = "slices_interpolated"
    """Slices were missing or unevenly spaced, and were interpolated from their true positions."""
    UNREADABLE_FILES = "unreadable_files"
    """Files outside the series' folders are damaged. `inspect` names them."""
    GANTRY_TILT = "gantry_tilt"
    """The slices are tilted by over 0.5 degrees. Volumes allow for it."""
    HEADER_REPAIRED = "header_repaired"
    """dcm2niix's uncorrected file of a tilted scan was given its true step between slices."""
    PADDING_REPLACED = "padding_replaced"
    """NaN, the header's padding and values under -1400 HU were set to air."""
    ORIENTATION_STATED = "orientation_stated"
    """You gave `--orientation`."""
    ORIENTATION_DOUBTFUL = "orientation_doubtful"
    """The anatomy contradicts the orientation that you confirmed."""
    TURNED_UPRIGHT = "turned_upright"
    """The patient lay on one side or obliquely. Sides, lobes and pictures follow the anatomy."""
    HEART_ON_RIGHT = "heart_on_right"
    """Dextrocardia, a loss of volume on the right, or a mirrored file."""
    TRANSFER_INTERRUPTED = "transfer_interrupted"
    """A sender to the DICOM node broke off, and never finished the study."""

    # The protocol
    CONTRAST = "contrast"
    """The blood is over 90 HU. From 65 to 90 HU, or if no blood is seen, the header decides."""
    THICK_SLICES = "thick_slices"
    """Slices are over 3 mm thick or apart."""
    NOISY_IMAGE = "noisy_image"
    """A sharp kernel or a low dose scatters so many voxels that low attenuation is overstated."""
    LOSSY_COMPRESSION = "lossy_compression"
    """The header says that the images were compressed with loss."""
    MONOENERGETIC = "monoenergetic"
    """The series is a virtual monoenergetic image of a spectral scan."""
    INTENSITY_STATED = "intensity_stated"
    """You gave `--hu-offset` or `--window`."""
    NOT_HOUNSFIELD = "not_hounsfield"
    """The image is not in HU, so the features' default range was not applied."""
    DICOM_UNLINKED = "dicom_unlinked"
    """The scan's UIDs are unusable. The note says what the DICOM results cannot link to."""

    # The image and the patient
    AVERAGE_IMAGE = "average_image"
    """The series is named as an average, such as a 4D scan's, which blurs lung into opacity."""
    EXPIRATION = "expiration"
    """Clear lung is denser than -775 HU, or the series is named as expiration."""
    METAL = "metal"
    """Over 1 ml at the level of the lungs is above 2,500 HU, and may cast streaks."""
    CHILD = "child"
    """The patient is under 18 or, if the age is unknown, the lungs are under 190 mm across."""
    SIMULATED = "simulated"
    """The demo's opacities are painted."""

    # The lungs and lobes
    LUNGS_CLIPPED = "lungs_clipped"
    """The scan ends where the lungs have over a quarter of their largest area, or cuts a lung along
    over 5% of its outline."""
    ONE_LUNG = "one_lung"
    """A lung is absent, so the other is measured alone."""
    LOBE_MISSING = "lobe_missing"
    """A lung lacks a lobe, so the highest possible score is lower."""
    REMOVED = "removed"
    """You gave `--removed`."""
    LUNG_VOLUME_UNUSUAL = "lung_volume_unusual"
    """An adult's lungs hold under 1.5 or over 9 litres. A single lung counts double."""
    LUNGS_ASYMMETRIC = "lungs_asymmetric"
    """The right lung has under 40% or over 67% of the volume."""
    LOBE_SHARE_UNUSUAL = "lobe_share_unusual"
    """A lobe's share of its lung is outside its usual range: right upper 18 to 65%, middle 4 to
    32%, right lower 20 to 68%, left upper 30 to 80%, left lower 20 to 70%."""
    LOBAR_BRONCHUS_MISSING = "lobar_bronchus_missing"
    """With `--airways`, the tree reaches far into the other lobes, but not into this one. It may
    have been removed, or its bronchus may be blocked."""
    LOBES_ESTIMATED = "lobes_estimated"
    """Lobes follow the fissures where these were seen, and are estimated elsewhere."""
    PNEUMOTHORAX_SUSPECTED = "pneumothorax_suspected"
    """The networks found free air. A bulla can look the same."""
    CENTRAL_OPACITY = "central_opacity"
    """Solid opacity joins the hilum or the mediastinum over 2 cm² or more, so its border there is
    an estimate."""
    LOW_AERATION_PEAK = "low_aeration_peak"
    """The lungs' density peaks under -950 HU, as in emphysema or a very deep breath. A second peak
    there withholds WAVE.f."""

    # Your masks and networks
    USER_MASK = "user_mask"
    """A mask was yours. The note also names stray labels and segments that were left out."""
    MASK_MISMATCH = "mask_mismatch"
    """A mask was drawn on another series or phase, reaches past the scan or skips slices. Or your
    effusion lies on lung, or your lungs are named the wrong way round."""
    LESIONS_OUTSIDE_LUNGS = "lesions_outside_lungs"
    """Part of your lesion mask lay outside the lungs, and was not counted."""
    LOBES_COMPLETED = "lobes_completed"
    """Your lobes were extended to fill your lungs."""
    USER_SEGMENTER = "user_segmenter"
    """The masks come from a network of yours."""

    # A reader's work
    CORRECTED = "corrected"
    """A reader changed the masks in the editor. The note says by how much."""
    RATED_UNUSABLE = "rated_unusable"
    """A reader rated these masks 1, Unusable."""
    SCORE_OVERRULED = "score_overruled"
    """A reader asked for a score that would be withheld. The cause keeps its warning."""
    PNEUMOTHORAX_CONFIRMED = "pneumothorax_confirmed"
    """A reader confirmed the free air that the networks found."""

    # Radiomics
    VOXELS_OUT_OF_RANGE = "voxels_out_of_range"
    """Over 15% of the mask is outside the range of HU, and was left out."""
    ONE_LABEL_MEASURED = "one_label_measured"
    """A parameter file names no label, so only label 1 was measured, though there are others."""
    FEATURES_LEFT_OUT = "features_left_out"
    """A region is empty or too small, or cannot give features that a parameter file asks for."""

    # Comparing two scans
    ORDER_SWAPPED = "order_swapped"
    """By the headers' dates the scans were given in the wrong order, so they were swapped."""
    BREATH_DIFFERS = "breath_differs"
    """The lung volumes differ by over 10%."""
    PROTOCOL_DIFFERS = "protocol_differs"
    """The scans differ in slice thickness, kernel or contrast."""
    READINGS_DIFFER = "readings_differ"
    """A reader corrected only one scan, or its masks are yours and the other's a network's."""
    PATIENT_UNCONFIRMED = "patient_unconfirmed"
    """The vessels do not confirm that this is one patient, or `--same-patient` overruled the
    headers."""
    PARTLY_COMPARED = "partly_compared"
    """Part of the lungs or of a pleural finding lies outside one scan, and is left out."""
    MAP_WITHHELD = "map_withheld"
    """The lungs could not be aligned, or a lobe was removed in between."""
    LUNGS_HEAVIER = "lungs_heavier"
    """The lungs gained weight that opacity does not explain: diffuse disease, fluid or contrast."""


# These bias every scan of a protocol alike, so looking at one case would not help.
PROTOCOL = {
    Code.CONTRAST: "contrast, which makes lung denser and can add opacity",
    Code.THICK_SLICES: "slices over 3 mm, which hide small foci and blur vessels into ground glass",
    Code.NOISY_IMAGE: "noise, as from a sharp kernel, which overstates low attenuation",
    Code.LOSSY_COMPRESSION: "lossy compression, which alters noise and texture",
    Code.MONOENERGETIC: "virtual monoenergetic images, whose HU depend on the energy",
    Code.INTENSITY_STATED: "HU that were rebuilt from a stated offset or window",
    Code.NOT_HOUNSFIELD: "values that are not HU",
    Code.DICOM_UNLINKED: "unusable UIDs, to which the DICOM results cannot link",
}
# These record what was done.
_ROUTINE = {
    Code.SERIES_CHOSEN,
    Code.LOCALIZER_DROPPED,
    Code.DUPLICATES_DROPPED,
    Code.GANTRY_TILT,
    Code.HEADER_REPAIRED,
    Code.PADDING_REPLACED,
    Code.ORIENTATION_STATED,
    Code.USER_MASK,
    Code.REMOVED,
    Code.USER_SEGMENTER,
    Code.LOBES_ESTIMATED,
    Code.CORRECTED,
    Code.PNEUMOTHORAX_CONFIRMED,
    Code.BREATH_DIFFERS,
}


@dataclass(frozen=True)
class Note:
    code: Code
    message: str

    @property
    def level(self) -> str:
        return "info" if self.code in _ROUTINE or self.code in PROTOCOL else "warning"


def protocol_summary(codes_by_case: Iterable[Iterable[str]]) -> list[str]:
    """A sentence for each trait of the protocol in a cohort, from the measured cases' codes."""
    cases = [set(codes) for codes in codes_by_case]
    counts = Counter(code for codes in cases for code in codes)
    return [
        f"{counts[code]} of {len(cases)} {'scan' if len(cases) == 1 else 'scans'} "
        f"{'has' if counts[code] == 1 else 'have'} {trait}."
        for code, trait in PROTOCOL.items()
        if counts[code]
    ]
