"""Writing CSV that a spreadsheet opens as data."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

# A spreadsheet runs a cell that begins with one of these as a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


def write_csv(file: TextIO, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def csv_text(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] | None = None) -> str:
    write_csv(
        file := io.StringIO(),
        rows,
        columns or list(dict.fromkeys(name for row in rows for name in row)),
    )
    return file.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # File names can hold bytes that are no text.
        value = value.encode(errors="replace").decode()
        is_formula = value.lstrip(" ").startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(value)
        return f"'{value}" if is_formula else value
    return None if isinstance(value, float) and math.isnan(value) else value
