"""The coded terms of the DICOM objects."""

from pneumoct.measure.bands import AERATION_BANDS, ATTENUATION_BANDS, Band, band_title
from pneumoct.measure.distribution import PARTINGS
from pneumoct.measure.foci import LISTED_FOCI
from pneumoct.volume.anatomy import Side
from pneumoct.volume.structures import Term

RESEARCH_USE = "research use only"
# For what has no standard code. Private designators begin with 99.
PRIVATE_SCHEME = "99PNEUMOCT"

SIDES = {Side.LEFT: Term("7771000", "SCT", "Left"), Side.RIGHT: Term("24028007", "SCT", "Right")}
ARTIFICIAL_INTELLIGENCE = Term("123110", "DCM", "Artificial Intelligence")
MULTI_SCALE_FILTERING = Term("123106", "DCM", "Multi-Scale/Resolution Filtering")
CHEST_CT = Term("169069000", "SCT", "Computed tomography of chest")
COMMENT = Term("121106", "DCM", "Comment")
FINDINGS = Term("59776-5", "LN", "Findings")
SOURCE_IMAGE = Term("121322", "DCM", "Source image for image processing operation")
SEGMENTATION = Term("113076", "DCM", "Segmentation")
# The template of a measurement report, TID 1500.
REPORT = Term("126000", "DCM", "Imaging Measurement Report")
LANGUAGE = Term("121049", "DCM", "Language of Content Item and Descendants")
ENGLISH = Term("en-US", "RFC5646", "English (United States)")
OBSERVER_TYPE = Term("121005", "DCM", "Observer Type")
DEVICE = Term("121007", "DCM", "Device")
DEVICE_UID = Term("121012", "DCM", "Device Observer UID")
DEVICE_NAME = Term("121013", "DCM", "Device Observer Name")
PROCEDURE = Term("121058", "DCM", "Procedure reported")
IMAGING_MEASUREMENTS = Term("126010", "DCM", "Imaging Measurements")
GROUP = Term("125007", "DCM", "Measurement Group")
TRACKING_ID = Term("112039", "DCM", "Tracking Identifier")
TRACKING_UID = Term("112040", "DCM", "Tracking Unique Identifier")
FINDING = Term("121071", "DCM", "Finding")
FINDING_SITE = Term("363698007", "SCT", "Finding Site")
LATERALITY = Term("272741003", "SCT", "Laterality")
REFERENCED_SEGMENT = Term("121191", "DCM", "Referenced Segment")
SOURCE_SERIES = Term("121232", "DCM", "Source Series for Segmentation")

OPACITY_SIDES = Term("OPACITY_SIDES", PRIVATE_SCHEME, "Laterality of the opacity")
INVOLVED_SIDES = {side.key: code for side, code in SIDES.items()} | {
    "both": Term("51440002", "SCT", "Bilateral")
}

_ML, _PERCENT = Term("mL", "UCUM", "milliliter"), Term("%", "UCUM", "Percent")
_HU, _GRAM = Term("[hnsf'U]", "UCUM", "Hounsfield unit"), Term("g", "UCUM", "gram")
_MM = Term("mm", "UCUM", "millimeter")
_POINTS, _COUNT = Term("{score}", "UCUM", "score"), Term("1", "UCUM", "no units")


def _private(value: str, meaning: str, unit: Term) -> tuple[Term, Term]:
    """A value has 16 characters at most."""
    return Term(value, PRIVATE_SCHEME, meaning), unit


_VOLUME = Term("118565006", "SCT", "Volume"), _ML
_OF_A_REGION = {
    "mean_hu": (Term("112031", "DCM", "Attenuation Coefficient"), _HU),
    "opacity_ml": _private("OPACITY_VOLUME", "Opacity volume", _ML),
    "opacity_percent": _private("OPACITY", "Opacity share", _PERCENT),
    "ground_glass_percent": _private("GROUND_GLASS", "Ground glass share", _PERCENT),
    "consolidation_percent": _private("CONSOLIDATION", "Consolidation share", _PERCENT),
    "high_opacity_percent": _private("HIGH_OPACITY", "High opacity share", _PERCENT),
    "mass_g": (Term("118538004", "SCT", "Mass"), _GRAM),
    "rim_corrected_mass_g": _private("MASS_NO_RIM", "Mass without the chest wall's blur", _GRAM),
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


def _of_side(side: Side) -> dict[str, tuple[Term, Term]]:
    """Concepts of their own, since many readers tell a group's measurements apart by name only."""
    figures = {"volume_ml": _private(f"VOLUME_{side.name}", f"Volume on the {side.key}", _ML)}
    for key, (concept, unit) in _OF_A_REGION.items():
        stem = concept.value if concept.scheme == PRIVATE_SCHEME else key.upper()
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
    "foci_count": (Term("246206008", "SCT", "Number of lesions"), _COUNT),
    **{
        f"focus_{rank}_ml": _private(f"FOCUS_{rank}", f"Volume of focus {rank}", _ML)
        for rank in range(1, LISTED_FOCI + 1)
    },
}


def band_share(band: Band) -> tuple[Term, Term]:
    """For a band of the user's. It goes by its range, which means the same at every site."""
    return _private(f"HU_{band.option_text}", f"Unfiltered share: {band}", _PERCENT)
