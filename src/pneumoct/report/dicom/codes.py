"""The coded terms of the DICOM objects, and what all three objects say about themselves."""

from typing import Any

import highdicom
from pydicom.sr.coding import Code

from pneumoct.measure.bands import AERATION_BANDS, ATTENUATION_BANDS, Band, band_title
from pneumoct.measure.distribution import PARTINGS
from pneumoct.measure.foci import LISTED_FOCI
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Side

RESEARCH_USE = "research use only"
UTF_8 = "ISO_IR 192"
# For what has no standard code. Private designators begin with 99.
PRIVATE_SCHEME = "99PNEUMOCT"

SIDES = {Side.LEFT: Code("7771000", "SCT", "Left"), Side.RIGHT: Code("24028007", "SCT", "Right")}
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
MULTI_SCALE_FILTERING = Code("123106", "DCM", "Multi-Scale/Resolution Filtering")
CHEST_CT = Code("169069000", "SCT", "Computed tomography of chest")
COMMENT = Code("121106", "DCM", "Comment")
FINDINGS = Code("59776-5", "LN", "Findings")
SOURCE_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
SEGMENTATION = Code("113076", "DCM", "Segmentation")
OPACITY_SIDES = Code("OPACITY_SIDES", PRIVATE_SCHEME, "Laterality of the opacity")
INVOLVED_SIDES = {side.key: code for side, code in SIDES.items()} | {
    "both": Code("51440002", "SCT", "Bilateral")
}

_ML, _PERCENT = Code("mL", "UCUM", "milliliter"), Code("%", "UCUM", "Percent")
_HU, _GRAM = Code("[hnsf'U]", "UCUM", "Hounsfield unit"), Code("g", "UCUM", "gram")
_MM = Code("mm", "UCUM", "millimeter")
_POINTS, _COUNT = Code("{score}", "UCUM", "score"), Code("1", "UCUM", "no units")


def _private(value: str, meaning: str, unit: Code) -> tuple[Code, Code]:
    """A value has 16 characters at most."""
    return Code(value, PRIVATE_SCHEME, meaning), unit


_VOLUME = Code("118565006", "SCT", "Volume"), _ML
_OF_A_REGION = {
    "mean_hu": (Code("112031", "DCM", "Attenuation Coefficient"), _HU),
    "opacity_ml": _private("OPACITY_VOLUME", "Opacity volume", _ML),
    "opacity_percent": _private("OPACITY", "Opacity share", _PERCENT),
    "ground_glass_percent": _private("GROUND_GLASS", "Ground glass share", _PERCENT),
    "consolidation_percent": _private("CONSOLIDATION", "Consolidation share", _PERCENT),
    "high_opacity_percent": _private("HIGH_OPACITY", "High opacity share", _PERCENT),
    "mass_g": (Code("118538004", "SCT", "Mass"), _GRAM),
    "gas_ml": _private("GAS_VOLUME", "Gas volume", _ML),
    "tissue_ml": _private("TISSUE_VOLUME", "Tissue volume", _ML),
    "emphysema_percent": _private("EMPHYSEMA", "Filtered share below -950 HU", _PERCENT),
    "perc15_hu": _private("PERC15", "Filtered 15th percentile of attenuation", _HU),
    "perc15_unfiltered_hu": _private(
        "PERC15_PLAIN", "Unfiltered 15th percentile of attenuation", _HU
    ),
    "perc15_adjusted_hu": _private("PERC15_5L", "Unfiltered 15th percentile, adjusted to 5 l", _HU),
    **{
        f"{name}_percent": _private(
            name.upper(), f"{band_title(name)}, unfiltered: {band}", _PERCENT
        )
        for name, band in ATTENUATION_BANDS.items()
    },
    **{
        f"{name}_percent": _private(
            f"AERATED_{name.split('_')[0].upper()[:4]}", f"{band_title(name)}: {band}", _PERCENT
        )
        for name, band in AERATION_BANDS.items()
    },
    "score": _private("SCORE", "Severity score", _POINTS),
}


def _of_side(side: Side) -> dict[str, tuple[Code, Code]]:
    """Concepts of their own, since many readers tell a group's measurements apart by name only."""
    figures = {"volume_ml": _private(f"VOLUME_{side.name}", f"Volume on the {side.key}", _ML)}
    for key, (concept, unit) in _OF_A_REGION.items():
        stem = concept.value if concept.scheme_designator == PRIVATE_SCHEME else key.upper()
        figures[key] = _private(
            f"{stem}_{side.name[0]}", f"{concept.meaning} on the {side.key}", unit
        )
    return {f"{side.key}_{key}": coded for key, coded in figures.items()}


# The concept and unit of each figure, mostly by its key in result.json.
MEASUREMENTS = {
    "volume_ml": _VOLUME,
    **_OF_A_REGION,
    "maximum": _private("SCORE_MAXIMUM", "Highest possible severity score", _POINTS),
    "wave_th_percent": _private("WAVE_TH", "Well-aerated share by threshold", _PERCENT),
    "wave_f_percent": _private("WAVE_F", "Well-aerated share by fit", _PERCENT),
    **_of_side(Side.RIGHT),
    **_of_side(Side.LEFT),
    **{
        f"zone_{zone}_percent": _private(
            f"ZONE_{zone.upper()}", f"Share of the opacity in the {zone} zone", _PERCENT
        )
        for zones in PARTINGS
        for zone in zones
    },
    "airways_volume_ml": _private("AIRWAY_VOLUME", "Volume of the airways' lumen", _ML),
    "airways_length_mm": _private("AIRWAY_LENGTH", "Length of the airways", _MM),
    "airways_branches": _private("AIRWAY_BRANCHES", "Number of airway branches", _COUNT),
    "airways_generations": _private("AIRWAY_DEPTH", "Deepest airway generation", _COUNT),
    "airways_trachea_diameter_mm": _private("TRACHEA", "Inner diameter of the trachea", _MM),
    "airways_right_main_diameter_mm": _private(
        "MAIN_BRONCHUS_R", "Inner diameter of the right main bronchus", _MM
    ),
    "airways_left_main_diameter_mm": _private(
        "MAIN_BRONCHUS_L", "Inner diameter of the left main bronchus", _MM
    ),
    "vessels_volume_ml": _private("VESSEL_VOLUME", "Volume of the vessels", _ML),
    "vessels_bv5_ml": _private("BV5_VOLUME", "Volume of the vessels under 5 mm2", _ML),
    "vessels_bv5_percent": _private("BV5", "Share of the vessel volume under 5 mm2", _PERCENT),
    "vessels_bv5_10_percent": _private(
        "BV5_10", "Share of the vessel volume from 5 to 10 mm2", _PERCENT
    ),
    "vessels_bv10_percent": _private("BV10", "Share of the vessel volume over 10 mm2", _PERCENT),
    "vessels_unmeasured_percent": _private(
        "VESSELS_HIDDEN", "Share of the lung too dense to show vessels", _PERCENT
    ),
    "foci_count": (Code("246206008", "SCT", "Number of lesions"), _COUNT),
    **{
        f"focus_{rank}_ml": _private(f"FOCUS_{rank}", f"Volume of focus {rank}", _ML)
        for rank in range(1, LISTED_FOCI + 1)
    },
}


def band_share(band: Band) -> tuple[Code, Code]:
    """For a band of the user's. It goes by its range, which means the same at every site."""
    return _private(f"HU_{band.option_text}", f"Unfiltered share: {band}", _PERCENT)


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
