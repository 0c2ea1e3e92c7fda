"""A result's tables, as the terminal, the reports and a notebook show them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pneumoct.io.cohort_columns import BAND_PREFIX
from pneumoct.measure.bands import ATTENUATION_BANDS, STANDARD_BANDS, band_title
from pneumoct.measure.distribution import PARTINGS
from pneumoct.measure.regions import THIRDS
from pneumoct.volume.anatomy import Lobe, Side

if TYPE_CHECKING:
    from pneumoct.analysis.result import Result

# As radiologists read: the patient's right first.
READING_ORDER = tuple(sorted(Lobe, key=lambda lobe: lobe.side))


class Column(NamedTuple):
    """`key` names the figure in `Result.rows`."""

    key: str
    title: str
    unit: str
    digits: int


@dataclass(frozen=True)
class FigureTable:
    """Each row's figures by the row's title. `corner` stands above those titles."""

    corner: str
    columns: tuple[Column, ...]
    rows: dict[str, dict[str, Any]]


_VOLUME = Column("volume_ml", "Volume", "ml", 0)
_OPACITY = Column("opacity_percent", "Opacity", "%", 1)
_LOBE_COLUMNS = (
    Column("score", "Points", "", 0),
    _VOLUME,
    _OPACITY,
    Column("ground_glass_percent", "Ground glass", "%", 1),
    Column("consolidation_percent", "Consolidation", "%", 1),
    Column("high_opacity_percent", "High opacity", "%", 1),
    Column("mean_hu", "Mean", "HU", 0),
)
_TOTAL_COLUMNS = (*_LOBE_COLUMNS[:2], Column("opacity_ml", "Opacity", "ml", 0), *_LOBE_COLUMNS[2:])
_WAVE_COLUMNS = (
    Column("wave_th_percent", "Well aerated (WAVE.th)", "%", 1),
    Column("wave_f_percent", "Well aerated, fitted (WAVE.f)", "%", 1),
)
_PLEURA_COLUMNS = (
    Column("effusion_ml", "Effusion", "ml", 0),
    Column("pneumothorax_ml", "Pneumothorax", "ml", 0),
)
_MASS = Column("mass_g", "Mass", "g", 0)
_GAS_COLUMNS = (Column("gas_ml", "Gas", "ml", 0), Column("tissue_ml", "Tissue", "ml", 0))
_EMPHYSEMA_COLUMNS = (
    Column("emphysema_percent", "Emphysema, filtered", "%", 1),
    Column("perc15_hu", "Perc15, filtered", "HU", 0),
)
_ATTENUATION_COLUMNS = tuple(
    Column(f"{name}_percent", band_title(name), "%", 1) for name in ATTENUATION_BANDS
)
_PERC15_COLUMNS = (
    Column("perc15_unfiltered_hu", "Perc15", "HU", 0),
    Column("perc15_adjusted_hu", "Perc15 at 5 l", "HU", 0),
)
_AIRWAY_COLUMNS = (
    Column("airways_volume_ml", "Volume", "ml", 1),
    Column("airways_length_mm", "Length", "mm", 0),
    Column("airways_branches", "Branches", "", 0),
)
_VESSEL_COLUMNS = (
    Column("vessels_volume_ml", "Volume", "ml", 1),
    Column("vessels_bv5_percent", "Small vessels (BV5)", "%", 1),
    Column("vessels_unmeasured_percent", "Lung too dense to measure", "%", 1),
)

# Each row's title, and its region in `Result.rows`.
_LOBE_ROWS = {lobe.title_text: lobe.key for lobe in READING_ORDER}
_SIDE_ROWS = {f"{side.key.capitalize()} lung": f"{side.key}_lung" for side in Side}
_THIRD_ROWS = {f"{third.capitalize()} third": f"{third}_third" for third in THIRDS}
_LAST_ROW = {"Both lungs": "both_lungs"}
_ALL_ROWS = _LOBE_ROWS | _SIDE_ROWS | _THIRD_ROWS | _LAST_ROW


def number(value: float | None, digits: int = 1, *, signed: bool = False) -> str:
    if value is None:
        return "\u2013"
    sign = "+" if signed and round(value, digits) else ""
    return f"{value:{sign}z,.{digits}f}".replace("-", "\u2212")


def lobe_table(result: Result, *, wide: bool = False) -> FigureTable:
    columns = (*_TOTAL_COLUMNS, *_WAVE_COLUMNS) if wide else _LOBE_COLUMNS
    return FigureTable("Lobe", columns, _rows(result, _LOBE_ROWS | _LAST_ROW))


def side_table(result: Result, *, wide: bool = False) -> FigureTable:
    """The wide one leaves mass and density to the tables below."""
    low = _ATTENUATION_COLUMNS[0], _PERC15_COLUMNS[0]
    columns = _TOTAL_COLUMNS if wide else (_VOLUME, _OPACITY, _MASS, *low)
    titles = {title.removesuffix("" if wide else " lung"): key for title, key in _SIDE_ROWS.items()}
    return FigureTable("Side", (*columns, *_PLEURA_COLUMNS), _rows(result, titles))


def make_up_table(result: Result) -> FigureTable:
    corrected = Column("rim_corrected_mass_g", "Mass, rim corrected", "g", 0)
    return FigureTable(
        "Region", (_VOLUME, _MASS, corrected, *_GAS_COLUMNS), _rows(result, _ALL_ROWS)
    )


def density_table(result: Result) -> FigureTable:
    """The standard figures, and then the two that are filtered."""
    columns = (*_ATTENUATION_COLUMNS, *_PERC15_COLUMNS, *_EMPHYSEMA_COLUMNS)
    return FigureTable("Region", columns, _rows(result, _ALL_ROWS))


def aeration_band_table(
    result: Result, unit: Literal["percent", "ml", "g"] = "percent"
) -> FigureTable:
    """The four bands of aeration, and then the user's."""
    sign, digits = ("%", 1) if unit == "percent" else (unit, 0)
    columns = tuple(
        Column(
            f"{'' if name in STANDARD_BANDS else BAND_PREFIX}{name}_{unit}",
            band_title(name),
            sign,
            digits,
        )
        for name in result.bands
        if name not in ATTENUATION_BANDS
    )
    return FigureTable("Region", columns, _rows(result, _ALL_ROWS))


def tree_tables(result: Result) -> list[FigureTable]:
    """One for each tree that the result has."""
    trees = (
        ("Airways", result.airways, _AIRWAY_COLUMNS),
        ("Vessels", result.vessels, _VESSEL_COLUMNS),
    )
    return [
        FigureTable(title, columns, _rows(result, _LOBE_ROWS | {"Whole tree": "both_lungs"}))
        for title, tree, columns in trees
        if tree
    ]


def zone_shares(result: Result) -> list[dict[str, float | None]]:
    """For each way of parting the lungs, its zones' shares of the opacity by their titles."""
    if not (found := result.distribution):
        return []
    return [{zone.capitalize(): found.percent(zone) for zone in zones} for zones in PARTINGS]


def _rows(result: Result, regions: dict[str, str]) -> dict[str, dict[str, Any]]:
    by_region = {row["region"]: row for row in result.rows(zones=True)}
    return {title: by_region[region] for title, region in regions.items() if region in by_region}
