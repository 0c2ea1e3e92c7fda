"""Writing CSV that a spreadsheet opens as data."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence

# A spreadsheet runs a cell that begins with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def csv_line(cells: Iterable[object]) -> str:
    """One row, without its line's end."""
    csv.writer(file := io.StringIO(), lineterminator="\n").writerow(map(_cell, cells))
    return file.getvalue()[:-1]


def csv_text(rows: Sequence[Mapping[str, object]], columns: Sequence[str] | None = None) -> str:
    columns = columns or list(dict.fromkeys(name for row in rows for name in row))
    lines = (columns, *(map(row.get, columns) for row in rows))
    return "".join(f"{csv_line(cells)}\n" for cells in lines)


def _cell(value: object) -> object:
    if isinstance(value, str):
        # File names can hold bytes that are no text.
        value = value.encode(errors="replace").decode()
        is_formula = value.lstrip(" ").startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
