"""The columns of a batch's tables, each with its unit and meaning.

cohort.csv has a column for each figure of each region, and regions.csv a row for each region.
Both, and their dictionary, follow from the tables here.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pneumoct.volume.anatomy import Lobe, Side


class Column(NamedTuple):
    name: str
    unit: str
    meaning: str


def _columns(*rows: tuple[str, str, str]) -> tuple[Column, ...]:
    return tuple(Column(*row) for row in rows)


def _names(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)


BOTH_LUNGS = "both_lungs"
_SIDES = tuple(f"{side.key}_lung" for side in Side)
_LOBES = tuple(lobe.key for lobe in Lobe)
_THIRDS = ("upper_third", "middle_third", "lower_third")
_QUARTERS = ("upper_front", "lower_front", "upper_dorsal", "lower_dorsal")
# These are counted on the scan's own voxels. The quarters are the radiomics paper's.
COUNTED_REGIONS = (BOTH_LUNGS, *_SIDES, *_LOBES, *_THIRDS)
REGIONS = (*COUNTED_REGIONS, *_QUARTERS)


def column_name(region: str, figure: str) -> str:
    """What cohort.csv calls a region's figure."""
    return figure if region == BOTH_LUNGS else f"{region.removesuffix('_lung')}_{figure}"


def _band_figures(name: str, title: str) -> tuple[Column, ...]:
    return _columns(
        (f"{name}_percent", "%", f"{title}: its share of the volume"),
        (f"{name}_ml", "ml", f"{title}: its volume"),
        (f"{name}_g", "g", f"{title}: its mass"),
    )


_AERATION_BANDS = {
    "over_inflated": "Over-inflated lung, -1000 to -900 HU",
    "normally_aerated": "Normally aerated lung, -900 to -500 HU",
    "poorly_aerated": "Poorly aerated lung, -500 to -100 HU",
    "non_aerated": "Non-aerated lung, -100 to 100 HU",
}
_COUNTED = _columns(
    ("volume_ml", "ml", "Lung volume"),
    ("opacity_ml", "ml", "Volume of opacity"),
    ("opacity_percent", "%", "Share that is opaque"),
    ("ground_glass_percent", "%", "Share that is ground glass"),
    ("consolidation_percent", "%", "Share that is consolidated"),
    ("high_opacity_percent", "%", "Share that is opacity of -200 HU or more"),
    ("mean_hu", "HU", "Mean density"),
    ("mass_g", "g", "Mass"),
    ("rim_corrected_mass_g", "g", "Mass without the chest wall's blur into the outer 4 mm"),
    ("gas_ml", "ml", "Volume of gas"),
    ("tissue_ml", "ml", "Volume of tissue"),
    ("emphysema_percent", "%", "Share below -950 HU, with noise and airways filtered out"),
    ("perc15_hu", "HU", "15th percentile of density, with noise and airways filtered out"),
    ("laa_950_percent", "%", "Share below -950 HU, unfiltered (LAA-950)"),
    ("laa_910_percent", "%", "Share below -910 HU, unfiltered (LAA-910)"),
    ("laa_856_percent", "%", "Share below -856 HU (LAA-856): air trapping, in expiration only"),
    ("haa_percent", "%", "Share from -600 to -250 HU (high-attenuation areas, HAA)"),
    ("perc15_unfiltered_hu", "HU", "15th percentile of density, unfiltered (Perc15)"),
    ("perc15_adjusted_hu", "HU", "Unfiltered Perc15, adjusted to lungs of 5 litres"),
    *(column for band in _AERATION_BANDS.items() for column in _band_figures(*band)),
)
_SCORE = _columns(("score", "points", "Severity score; empty if it was withheld"))
_SCORE_RANGE = _columns(
    ("score_low", "points", "Lowest score if the lobes' boundaries lay a little elsewhere"),
    ("score_high", "points", "Highest score if the lobes' boundaries lay a little elsewhere"),
)
_PLEURA = _columns(
    ("effusion_ml", "ml", "Pleural effusion"), ("pneumothorax_ml", "ml", "Pneumothorax")
)
_WAVE = _columns(
    ("wave_th_percent", "%", "Well-aerated share, from -950 to -700 HU (WAVE.th)"),
    ("wave_f_percent", "%", "Well-aerated share, under the fitted peak of healthy lung (WAVE.f)"),
)
_WAVE_METHOD = Column("wave_method", "", "How that peak was found: fit, borrowed or threshold")
_STATISTICS = _columns(
    ("mean_hu", "HU", "Mean"),
    ("sd_hu", "HU", "Standard deviation"),
    ("skewness", "", "Skewness"),
    ("kurtosis", "", "Kurtosis (3 for a Gaussian)"),
    *((f"p{p}_hu", "HU", f"{p}th percentile") for p in (25, 50, 75, 90)),
)
_HISTOGRAM = _columns(
    ("histogram_fit_centre_hu", "HU", "Centre of the peak of healthy lung"),
    ("histogram_fit_width_hu", "HU", "Standard deviation of the peak of healthy lung"),
    *(
        (f"histogram_{name}", unit, f"{words} of the density, in slices of 3 mm")
        for name, unit, words in _STATISTICS
    ),
    *(
        (f"histogram_ill_{name}", unit, f"{words} of the lung outside that peak (ill histogram)")
        for name, unit, words in _STATISTICS
    ),
    *(
        (f"histogram_{name}_percent", "%", f"{title}, in slices of 3 mm")
        for name, title in _AERATION_BANDS.items()
    ),
)
_TREES = _columns(
    ("airways_volume_ml", "ml", "Volume of the airways' lumen"),
    ("airways_length_mm", "mm", "Length of the airways"),
    ("airways_branches", "count", "Branches of the airways"),
    ("vessels_volume_ml", "ml", "Volume of the vessels"),
    ("vessels_bv5_percent", "%", "Share of the vessels' volume in those of under 5 mm² (BV5)"),
    ("vessels_unmeasured_percent", "%", "Share of the lung that is too dense to show its vessels"),
)
# Each figure that several regions have, with those regions.
REGIONAL_FIGURES = {
    figure: regions
    for figures, regions in (
        (_SCORE, (BOTH_LUNGS, *_SIDES, *_LOBES)),
        (_SCORE_RANGE, (BOTH_LUNGS, *_LOBES)),
        (_COUNTED[:1], REGIONS),
        (_COUNTED[1:], COUNTED_REGIONS),
        (_PLEURA, _SIDES),
        ((*_WAVE, _WAVE_METHOD), (BOTH_LUNGS, *_LOBES, *_QUARTERS)),
        (_HISTOGRAM, (BOTH_LUNGS, *_QUARTERS)),
        (_TREES, (BOTH_LUNGS, *_LOBES)),
    )
    for figure in figures
}

_ZONES = {
    "peripheral": "within 20 mm of the chest wall",
    "central": "farther from the chest wall",
    "front": "in the front half",
    "back": "in the back half",
    "upper": "in the upper third",
    "middle": "in the middle third",
    "lower": "in the lower third",
    "right": "in the right lung",
    "left": "in the left lung",
}
_FISSURES = ("right_oblique", "right_horizontal", "left_oblique")
_SCAN_FIGURES = _columns(
    ("score_maximum", "points", "Highest possible score: 5 for each lobe that is present"),
    *(
        (f"opacity_{z}_percent", "%", f"Share of all opacity {place}")
        for z, place in _ZONES.items()
    ),
    ("foci_count", "count", "Separate foci of opacity of 0.1 ml or more"),
    ("largest_focus_ml", "ml", "Volume of the largest focus"),
    ("upper_lower_ratio", "", "Well-aerated volume (WAVE.th), upper half over lower half"),
    ("front_dorsal_ratio", "", "Well-aerated volume (WAVE.th), front half over dorsal half"),
    ("airways_generations", "count", "Deepest generation of the airways; the trachea's is 0"),
    ("airways_trachea_diameter_mm", "mm", "Inner diameter of the trachea"),
    ("airways_right_main_diameter_mm", "mm", "Inner diameter of the right main bronchus"),
    ("airways_left_main_diameter_mm", "mm", "Inner diameter of the left main bronchus"),
    ("vessels_bv5_ml", "ml", "Volume of the vessels of under 5 mm² in cross-section"),
    ("vessels_bv5_10_percent", "%", "Share of the vessels' volume in those of 5 to 10 mm²"),
    ("vessels_bv10_percent", "%", "Share of the vessels' volume in those of over 10 mm²"),
)

_IDENTITY = _columns(
    ("case", "", "The case's name, and that of its folder"),
    ("status", "", "ok, refused, failed, or kept for an earlier result that could not be renewed"),
    ("reason", "", "Why the status is not ok"),
    ("input", "", "The scan's path, with --keep-paths"),
    ("line", "", "The case's line in the manifest"),
    ("patient", "", "From the manifest, or else the name of the patient's first case"),
)
_ACQUISITION = _columns(
    ("age", "years", "From the manifest or the header"),
    ("sex", "", "From the manifest or the header"),
    ("scanner", "", "From the manifest or the header"),
    ("kernel", "", "The reconstruction kernel, from the manifest or the header"),
    ("slice_thickness_mm", "mm", "The slices' thickness"),
    ("pixel_mm", "mm", "The pixels' size within a slice"),
    ("kvp", "kV", "The tube's voltage"),
    ("noise_hu", "HU", "Standard deviation of the noise in aerated lung"),
)
_DESCRIPTION = _columns(
    ("laterality", "", "Which lungs are involved: right, left, both or none"),
    ("predominant", "", "The zones in which the opacity stands out"),
    ("findings", "", "The report's sentences"),
    ("bands", "HU", "The bands of --band, each as NAME=LOW:HIGH"),
    ("emphysema_filter_passes", "count", "Median filters applied for the filtered figures"),
    *(
        (f"{name}_fissure_seen_percent", "%", "Share of that fissure which showed in the image")
        for name in _FISSURES
    ),
)
_ANSWER = _columns(
    ("probability", "", "The classifier's probability, with --model"),
    ("predicted", "", "The classifier's answer"),
    ("abstained", "", "Why the classifier gave no answer"),
)
_FOLLOW_UP = _columns(
    ("study_number", "", "The study's place among its patient's, if there are several"),
    ("days_from_first", "days", "Time since the patient's first study"),
)
_REVIEW = _columns(
    ("corrected", "", "The masks that a reader has changed"),
    ("review_rating", "", "A reader's rating, from 1 (unusable) to 5 (as I would draw it)"),
    ("review_remark", "", "A reader's remark"),
    ("review_outdated", "", "True while the masks are not those that were rated"),
    ("warnings", "", "The codes of the notes that call for a look at this case"),
    ("notes", "", "The codes of all notes"),
)
_LAST = _columns(
    ("image_signature", "", "Lets training find a scan that comes twice; it holds no image"),
    ("format_version", "", "Of the table"),
)


def _of_regions(*regions: str) -> tuple[Column, ...]:
    return tuple(
        figure._replace(name=column_name(region, figure.name))
        for region in regions
        for figure, holders in REGIONAL_FIGURES.items()
        if region in holders
    )


# The columns that tell of the whole case. Those of the other regions come after most of them.
CASE_COLUMNS = (
    *(*_IDENTITY, *_ACQUISITION, *_of_regions(BOTH_LUNGS), *_SCAN_FIGURES),
    *(*_DESCRIPTION, *_ANSWER, *_FOLLOW_UP, *_REVIEW, *_LAST),
)
COLUMNS = _names((*CASE_COLUMNS[: -len(_LAST)], *_of_regions(*REGIONS[1:]), *_LAST))
IDENTITY, ACQUISITION, ANSWER = _names(_IDENTITY), _names(_ACQUISITION), _names(_ANSWER)
# All that a result says of the lungs.
FIGURES = _names((*_of_regions(*REGIONS), *_SCAN_FIGURES, *_DESCRIPTION))
# The numbers that tell of the lungs, which a classifier may take.
MEASUREMENTS = tuple(
    name for name in FIGURES[: -len(_DESCRIPTION)] if not name.endswith(_WAVE_METHOD.name)
)

# A user's band may be called anything, such as emphysema, so its columns are set apart.
BAND_PREFIX = "band_"
_BAND_COLUMN = re.compile(
    rf"({'|'.join(column_name(region, '') for region in COUNTED_REGIONS)}){BAND_PREFIX}\w+_"
    "(percent|ml|g)"
)
_MEASURED, _FIXED = frozenset(MEASUREMENTS), frozenset(COLUMNS)


def user_band_figures(name: str, ends: str) -> tuple[Column, ...]:
    """`ends` is LOW:HIGH."""
    low, high = ends.split(":")
    within = " ".join((f"{low} <=" if low else "", "HU", f"< {high}" if high else "")).strip()
    return _band_figures(f"{BAND_PREFIX}{name}", f"Your band {name}, {within}")


def is_band(column: str) -> bool:
    return bool(_BAND_COLUMN.fullmatch(column))


def is_measurement(column: str) -> bool:
    """Whether the column is one of `MEASUREMENTS`, or of a user's band."""
    return column in _MEASURED or is_band(column)


def carried_name(column: str) -> str:
    """What a manifest's own column is called in the table. Its scanner, kernel and kVp are used."""
    is_free = column in ("scanner", "kernel", "kvp") or not (column in _FIXED or is_band(column))
    return column if is_free else f"manifest_{column}"
