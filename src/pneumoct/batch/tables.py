"""The long table and the dictionary of columns, which both follow from cohort.csv."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import repeat

from pneumoct.batch.records import Row
from pneumoct.io.cohort_columns import (
    CASE_COLUMNS,
    COLUMNS,
    REGIONAL_FIGURES,
    REGIONS,
    Column,
    column_name,
    user_band_figures,
)
from pneumoct.io.table_writer import csv_line

_OF_CASE = ("case", "status", "patient", "study_number", "days_from_first")
_CARRIED, _OTHER = "From the manifest", "From the radiomics features or the classifier"


def band_figures(rows: Iterable[Row]) -> tuple[Column, ...]:
    """Of the user's bands. A result that was kept may have other ends under the same name."""
    ends: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: row["status"] != "ok"):
        for band in str(row["bands"] or "").split():
            ends.setdefault(*band.split("="))
    return tuple(figure for band in ends.items() for figure in user_band_figures(*band))


def region_header(figures: Sequence[str]) -> str:
    return csv_line((*_OF_CASE, "region", *figures)) + "\n"


def case_lines(row: Row, figures: tuple[str, ...]) -> tuple[str, str]:
    """A case's fixed cells of cohort.csv, and its lines of regions.csv: one for each region that
    was measured. Spelling the numbers takes most of the time, and so is done once for both."""
    cells = {
        name: csv_line([value]) if isinstance(value, str) else str(value)
        for name, value in row.items()
        if value not in (None, "")
    }

    def joined(columns: Iterable[str]) -> str:
        return ",".join(map(cells.get, columns, repeat("")))

    return joined(COLUMNS), "".join(
        f"{joined(_OF_CASE)},{region},{joined(_columns_of(region, figures))}\n"
        for region in REGIONS
        if column_name(region, "volume_ml") in cells
    )


@cache
def _columns_of(region: str, figures: tuple[str, ...]) -> list[str]:
    return [column_name(region, figure) for figure in figures]


def dictionary_text(
    columns: Iterable[str], bands: Sequence[Column], carried: Collection[str]
) -> str:
    """columns.csv. `figure` is the name under which regions.csv has the same number."""
    known = {name: ("", "", unit, meaning) for name, unit, meaning in CASE_COLUMNS} | {
        column_name(region, name): (region, name, unit, meaning)
        for name, unit, meaning in (*REGIONAL_FIGURES, *bands)
        for region in REGIONS
    }
    rows = (
        (name, *known.get(name, ("", "", "", _CARRIED if name in carried else _OTHER)))
        for name in columns
    )
    header = ("column", "region", "figure", "unit", "meaning")
    return "".join(f"{csv_line(row)}\n" for row in (header, *rows))
