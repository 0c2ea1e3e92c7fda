"""The coded terms of the DICOM objects, and what all three objects say about themselves."""

from typing import Any

import highdicom
from pydicom.sr.coding import Code

from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lesion, Lobe, Side

RESEARCH_USE = "research use only"
UTF_8 = "ISO_IR 192"
# For what has no standard code. Private designators begin with 99.
PRIVATE_SCHEME = "99PNEUMOCT"

LUNG = Code("39607008", "SCT", "Lung")
_UPPER, _LOWER = (
    Code("45653009", "SCT", "Upper lobe of lung"),
    Code("90572001", "SCT", "Lower lobe of lung"),
)
LOBES = {
    Lobe.LEFT_UPPER: _UPPER,
    Lobe.LEFT_LOWER: _LOWER,
    Lobe.RIGHT_UPPER: _UPPER,
    Lobe.RIGHT_MIDDLE: Code("72481006", "SCT", "Middle lobe of right lung"),
    Lobe.RIGHT_LOWER: _LOWER,
}
SIDES = {Side.LEFT: Code("7771000", "SCT", "Left"), Side.RIGHT: Code("24028007", "SCT", "Right")}
LESIONS = {
    Lesion.GROUND_GLASS: Code("112120", "DCM", "Ground glass opacity"),
    Lesion.CONSOLIDATION: Code("95436008", "SCT", "Lung consolidation"),
}
ANATOMY = Code("91723000", "SCT", "Anatomical Structure")
ABNORMALITY = Code("49755003", "SCT", "Morphologically Abnormal Structure")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
CHEST_CT = Code("169069000", "SCT", "Computed tomography of chest")
COMMENT = Code("121106", "DCM", "Comment")

_ML, _PERCENT = Code("mL", "UCUM", "milliliter"), Code("%", "UCUM", "Percent")
POINTS = Code("{score}", "UCUM", "score")
# By their key in result.json: the concept and its unit.
MEASUREMENTS = {
    "volume_ml": (Code("118565006", "SCT", "Volume"), _ML),
    "mean_hu": (
        Code("112031", "DCM", "Attenuation Coefficient"),
        Code("[hnsf'U]", "UCUM", "Hounsfield unit"),
    ),
    "opacity_ml": (Code("OPACITY_VOLUME", PRIVATE_SCHEME, "Opacity volume"), _ML),
    "opacity_percent": (Code("OPACITY", PRIVATE_SCHEME, "Opacity share"), _PERCENT),
    "ground_glass_percent": (Code("GROUND_GLASS", PRIVATE_SCHEME, "Ground glass share"), _PERCENT),
    "consolidation_percent": (
        Code("CONSOLIDATION", PRIVATE_SCHEME, "Consolidation share"),
        _PERCENT,
    ),
    "wave_th_percent": (
        Code("WAVE_TH", PRIVATE_SCHEME, "Well-aerated share by threshold"),
        _PERCENT,
    ),
    "wave_f_percent": (Code("WAVE_F", PRIVATE_SCHEME, "Well-aerated share by fit"), _PERCENT),
    "score": (Code("SCORE", PRIVATE_SCHEME, "Severity score"), POINTS),
    "maximum": (Code("SCORE_MAXIMUM", PRIVATE_SCHEME, "Highest possible severity score"), POINTS),
}


def new_series(number: int, what: str) -> dict[str, Any]:
    """The arguments that every highdicom object takes."""
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": number,
        "series_description": f"pneumoct {what} ({RESEARCH_USE})",
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "pneumoct",
        "manufacturer_model_name": "pneumoct",
        "software_versions": __version__,
        "device_serial_number": "0",
        "specific_character_set": UTF_8,
    }
