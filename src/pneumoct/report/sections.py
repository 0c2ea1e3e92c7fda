"""A scan's tables with their headings and explanations, as the page and the PDF both show them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

from pneumoct.analysis import Result, tables
from pneumoct.analysis.findings import focus_place
from pneumoct.analysis.tables import READING_ORDER, Column, FigureTable, number
from pneumoct.drawing import band_caption
from pneumoct.measure.bands import AERATION_BANDS, ATTENUATION_BANDS, Band
from pneumoct.measure.distribution import PERIPHERY_MM
from pneumoct.measure.foci import LEAST_FOCUS_ML, LISTED_FOCI, Focus, OpacityPiece
from pneumoct.measure.trees.figures import AirwayFigures, VesselFigures

ZONES_EXPLAINED = (
    f"Shares of all the opacity. Peripheral is within {PERIPHERY_MM:g} mm of the chest wall."
)
_RIM_EXPLAINED = "The corrected mass leaves out the chest wall that blurs into the lung's rim."
# A scan may have thousands of foci. Beside the largest, this many rounded ones are always shown,
# and this many in all on request.
_MOST_ROUNDED, _MOST_FOCI = 8, 100
# More would not fit across a sheet of paper.
_BANDS_IN_A_TABLE = 6
_FOCUS_COLUMNS = (
    Column("volume_ml", "Volume", "ml", 1),
    Column("longest_diameter_mm", "Long axis", "mm", 0),
    Column("perpendicular_diameter_mm", "Short axis", "mm", 0),
    Column("mean_hu", "Mean", "HU", 0),
    Column("consolidation_percent", "Solid", "%", 0),
    Column("pleura_distance_mm", "From pleura", "mm", 0),
    Column("slice", "Axial", "slice", 0),
)


@dataclass(frozen=True)
class Section:
    """`name` is its address within the page. With `total`, the table's last row is the whole."""

    name: str
    heading: str
    table: FigureTable
    explanation: str
    total: bool = True


def opacity_section(result: Result) -> Section:
    lobes, sides = tables.lobe_table(result, wide=True), tables.side_table(result, wide=True)
    *by_lobe, both = lobes.rows.items()
    columns = tuple(column for column in lobes.columns if column in sides.columns)
    source = result.document.provenance
    explanation = (
        "Opacity is any abnormally dense lung: tumour, fibrosis and collapse count too, and "
        "effusion and pneumothorax do not. High opacity is its part from "
        f"{number(source.settings.high_opacity_from_hu, 0)} HU."
    )
    if source.masks["lobes"] != "user":
        explanation += " Lobes follow the fissures that were seen, and are estimated elsewhere."
    table = FigureTable("Region", columns, dict([*by_lobe, *sides.rows.items(), both]))
    return Section("lobes", "Opacity by lobe", table, explanation)


def foci_section(result: Result) -> Section | None:
    """Each row holds its `piece`, and whether it is `brief`, that is, among the first few."""
    if not (foci := result.foci) or not foci.count:
        return None
    rounded = foci.rounded_solid[:_MOST_ROUNDED]
    rows = {}
    for rank, focus in enumerate(foci.all, 1):
        parts = [part for part in focus.rounded_parts if part in rounded]
        brief = bool(rank <= LISTED_FOCI or parts or focus in rounded)
        if brief or rank <= _MOST_FOCI:
            rows[f"{rank}. {_focus_title(focus)}"] = _focus_row(focus, brief)
        for letter, part in zip(ascii_lowercase, parts, strict=False):
            rows[f"{rank}{letter}. Rounded solid part, in {focus_place(part)}"] = _focus_row(
                part, True
            )
    heading = f"{foci.count:,} {'focus' if foci.count == 1 else 'foci'} of opacity"
    explanation = (
        f"A focus is a connected piece of {LEAST_FOCUS_ML:g} ml or more; foci.csv lists them all. "
        "The axes are axial, and solid means consolidation."
    ) + (" Rounded and solid describes a shape, and is no diagnosis." if rounded else "")
    return Section("foci", heading, FigureTable("Focus", _FOCUS_COLUMNS, rows), explanation, False)


def _focus_title(focus: Focus) -> str:
    is_rounded = focus.rounded_solid and not focus.rounded_parts
    return f"{'Rounded solid, in' if is_rounded else 'In'} {focus_place(focus)}"


def _focus_row(piece: OpacityPiece, brief: bool) -> dict[str, Any]:
    return {"pleura_distance_mm": None, **vars(piece), "piece": piece, "brief": brief}


def density_sections(result: Result) -> list[Section]:
    source = result.document.provenance
    noise = f"; the noise is {source.noise_hu:.0f} HU" if source.noise_hu is not None else ""
    density = (
        f"Low and high attenuation are plain shares of the lung: {_ranges(ATTENUATION_BANDS)}. "
        "LAA-950 suggests emphysema, and LAA-856 air trapping in expiration only. Perc15 is the "
        "density below which 15% of the lung lies, also adjusted to lungs of 5 litres. The two "
        "filtered figures leave out noise and airways, so they cannot be set beside published "
        "ones. The others depend on the kernel, "
        f"which is {source.kernel or 'not recorded'}{noise}."
    )
    bands, make_up = tables.aeration_band_table(result), tables.make_up_table(result)
    standard = len(AERATION_BANDS)
    # The volume stands in the table of opacity.
    table = replace(bands, columns=(*bands.columns[:standard], *make_up.columns[1:]))
    aeration = f"{_ranges(AERATION_BANDS)}. {_RIM_EXPLAINED}"
    found = [
        Section("density", "Density", tables.density_table(result), density),
        Section("make-up", "Aeration and mass", table, aeration),
    ]
    for first in range(standard, len(bands.columns), _BANDS_IN_A_TABLE):
        columns = bands.columns[first : first + _BANDS_IN_A_TABLE]
        ranges = _ranges({column.title: result.bands[column.title] for column in columns})
        table = replace(bands, columns=columns)
        found.append(Section(f"bands-{first}", "Your bands", table, f"{ranges}."))
    return found


def _ranges(bands: Mapping[str, Band]) -> str:
    return ", ".join(band_caption(name, band) for name, band in bands.items())


def tree_sections(result: Result) -> list[Section]:
    by_network = result.document.provenance.masks.get("airways") != "user"
    explanations = [_airways_explained(result.airways, by_network)] if result.airways else []
    explanations += [_vessels_explained(result.vessels)] if result.vessels else []
    return [
        Section(table.corner.lower(), table.corner, replace(table, corner="Lobe"), explanation)
        for table, explanation in zip(tables.tree_tables(result), explanations, strict=True)
    ]


def _airways_explained(airways: AirwayFigures, by_network: bool) -> str:
    diameters = {
        "trachea": airways.trachea_diameter_mm,
        "right main bronchus": airways.right_main_diameter_mm,
        "left main bronchus": airways.left_main_diameter_mm,
    }
    measured = ", ".join(f"{name} {mm:.1f} mm" for name, mm in diameters.items() if mm is not None)
    sentences = (
        airways.withheld,
        measured and f"Inner diameters: {measured}.",
        airways.generations and f"The tree reaches generation {airways.generations}.",
        "Counts depend on the slices: compare them only within one protocol.",
        by_network and "The airway network was tested against another network, not against people.",
    )
    return " ".join(map(str, filter(None, sentences)))


def _vessels_explained(vessels: VesselFigures) -> str:
    explanation = "BV5 is the share of the volume in vessels of under 5 mm² in cross-section."
    if vessels.bv5_10_percent is not None:
        explanation += (
            f" Those of 5 to 10 mm² hold {number(vessels.bv5_10_percent)}%, and wider ones "
            f"{number(vessels.bv10_percent)}%."
        )
    return f"{vessels.withheld or ''} {explanation}".strip()


def wave_section(result: Result) -> Section:
    """Of the lobes, the four regions of the histograms and both lungs."""
    by_region = {row["region"]: row for row in result.rows(zones=True)}
    zones = [name for name in result.document.aeration.regions if name != "both_lungs"]
    names = (*(lobe.key for lobe in READING_ORDER), *zones, "both_lungs")
    rows = {name.replace("_", " ").capitalize(): by_region[name] for name in names}
    columns = tables.lobe_table(result, wide=True).columns
    table = FigureTable("Region", tuple(c for c in columns if c.key.startswith("wave_")), rows)
    explanation = (
        "The well-aerated share is counted from \u2212950 to \u2212700 HU (WAVE.th), or as a bell "
        "curve that is fitted to the peak of healthy lung, after filtering noise (WAVE.f)."
    )
    return Section("aeration", "Well-aerated lung", table, explanation)
