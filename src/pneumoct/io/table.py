"""Manifests and feature tables, as spreadsheets and people save them."""

from __future__ import annotations

import csv
import io
import math
import os
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pneumoct import limits
from pneumoct.errors import InputError, LimitError
from pneumoct.io.demographics import parse_age_years, parse_sex
from pneumoct.io.naming import split_selection

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_ALIASES = {"patient_id": "patient", "patientid": "patient", "gender": "sex", "age_years": "age"}
# Every manifest names its files `path`, `lungs`, `lobes`, `lesions` and `pleura`.
SYNONYMS = {"ct": "path", "lung": "lungs", "lesion": "lesions"}
# In a mask's cell: the scan is known to have none. An empty cell means "not labelled".
NONE = "none"
_FILE_NAME = re.compile(r"[/\\]|\.[a-z]{2,}($|#)", re.IGNORECASE)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "?", "unknown"}
# What stands before a laboratory's limit of detection.
BEYOND_LIMIT = re.compile(r"^([<>\uff1c\uff1e]=?|[\u2264\u2265]) *(?=\S)")
# Our own tables put a quote before text that a spreadsheet would run, such as "-" or "+".
_FORMULA_GUARD = re.compile(r"^'(?=[-+=@])")
_ONE_GROUP = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# East Asian keyboards type full-width letters, digits and signs. Paths and ids keep theirs.
_AS_ASCII = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: ord("-")}
_GROUPED = {
    mark: re.compile(rf"[+-]?\d{{1,3}}([{group} ']\d{{3}})+([{mark}]\d*)?")
    for mark, group in (".,", ",.")
}

Parsed = TypeVar("Parsed")
Lines = Iterable[tuple[int, list[str]]]


def column_key(heading: str) -> str:
    """The name by which a column is found, whatever its case and spacing."""
    key = re.sub(r"[\s_-]+", "_", heading.strip().casefold())
    return _ALIASES.get(key, key)


def ascii_forms(text: str) -> str:
    """With full-width characters and the minus sign as their ASCII forms."""
    return text if text.isascii() else text.translate(_AS_ASCII)


@dataclass(frozen=True)
class Table:
    """Columns of text by key. An absent column reads as empty cells.

    `sheet` holds, row for row, those of the columns that were joined from another file. They keep
    that file's decimal mark, and errors name its lines.
    """

    path: Path
    headings: dict[str, str]
    cells: dict[str, list[str]]
    lines: list[int]
    separator: str | None
    sheet: Table | None = None

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def joined(self) -> set[str]:
        return set(self.sheet.headings) if self.sheet else set()

    def source(self, column: str) -> Table:
        """The table of the file that the column is from."""
        return self.sheet if self.sheet and column in self.sheet.headings else self

    def where(self, keep: Sequence[bool]) -> Table:
        cells = {key: list(compress(column, keep)) for key, column in self.cells.items()}
        lines, sheet = list(compress(self.lines, keep)), self.sheet and self.sheet.where(keep)
        return replace(self, cells=cells, lines=lines, sheet=sheet)

    def without(self, columns: Iterable[str]) -> Table:
        dropped = set(map(column_key, columns))
        headings = {key: heading for key, heading in self.headings.items() if key not in dropped}
        cells = {key: self.cells[key] for key in headings}
        sheet = self.sheet and self.sheet.without(dropped)
        return replace(self, headings=headings, cells=cells, sheet=sheet)

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.path.name}, line {self.lines[row]}: {problem}")

    def lacks(self, column: str) -> InputError:
        files = self.path.name + (f" with {self.sheet.path.name}" if self.sheet else "")
        return InputError(f"{files} has no column named '{column}'.")

    def texts(self, column: str, *, required: bool = False) -> list[str]:
        values = self.cells.get(column, [""] * len(self))
        if required and "" in values:
            raise self.source(column).error(
                values.index(""), f"the '{self.headings.get(column, column)}' cell is empty."
            )
        return values

    def optional_texts(self, column: str) -> list[str]:
        """As `texts`, with the usual spellings of a missing value made empty."""
        return ["" if text.casefold() in _MISSING else text for text in self.texts(column)]

    def paths(
        self, column: str, *, keyword: str | None = None, must_exist: bool = True
    ) -> list[Path | None]:
        """Paths, relative to the table. A cell that is empty or `keyword` gives None."""
        paths: list[Path | None] = []
        for row, text in enumerate(self.optional_texts(column)):
            given = text and text.casefold() != keyword
            paths.append(self.path.parent / text.replace("\\", "/") if given else None)
            if must_exist and (path := paths[-1]) and not os.path.exists(split_selection(path)[0]):
                raise self.error(row, f"{text} does not exist. Paths are relative to the table.")
        return paths

    def names_files(self, column: str) -> bool:
        """Whether the cells are paths, and not findings such as 3 or "left"."""
        texts = {text for text in self.optional_texts(column) if text}
        if {text.casefold() for text in texts} == {NONE}:
            return True
        names = {text.partition("#")[0] for text in texts} - {""}
        return any(map(_FILE_NAME.search, texts)) or any(
            os.path.exists(self.path.parent / name) for name in texts | names
        )

    def numbers(self, column: str) -> list[float]:
        """Numbers with either decimal mark; NaN where a value is missing."""
        return self._numbers(column, self.optional_texts(column))

    def laboratory_numbers(self, column: str) -> list[float]:
        """As `numbers`, where "<5" counts as half that limit and ">200" as the limit itself."""
        texts = list(map(ascii_forms, self.optional_texts(column)))
        limits = self._numbers(column, [BEYOND_LIMIT.sub("", text) for text in texts])
        return [
            limit / 2 if text.startswith(("<", "\u2264")) and limit > 0 else limit
            for text, limit in zip(texts, limits, strict=True)
        ]

    def _numbers(self, column: str, cells: list[str]) -> list[float]:
        if (source := self.source(column)) is not self:
            return source._numbers(column, cells)
        texts = list(map(ascii_forms, cells))
        mark = self._decimal_mark(column, texts)
        numbers = []
        for row, text in enumerate(texts):
            plain = re.sub(rf"[^\d{mark}+-]", "", text) if _GROUPED[mark].fullmatch(text) else text
            try:
                number = float(plain.replace(mark, ".")) if text else math.nan
            except ValueError:
                number = math.inf
            if math.isinf(number):
                cell, heading = self.cells[column][row], self.headings[column]
                raise self.error(row, f"'{cell}' in column '{heading}' is no number.")
            numbers.append(number)
        return numbers

    def ages_years(self) -> list[float | None]:
        return self._parsed("age", parse_age_years, "an age such as 48 or 048Y")

    def sexes(self) -> list[str | None]:
        return self._parsed("sex", parse_sex, "F, M, female, male or other")

    def _parsed(
        self, column: str, parse: Callable[[str], Parsed | None], expected: str
    ) -> list[Parsed | None]:
        texts = self.optional_texts(column)
        values = [parse(ascii_forms(text)) for text in texts]
        for row, text in enumerate(texts):
            if text and values[row] is None:
                problem = f"'{text}' in column '{column}' is not {expected}."
                raise self.source(column).error(row, problem)
        return values

    @cached_property
    def _marks_anywhere(self) -> set[str]:
        columns = self.without(self.joined).cells.values()
        return _clear_marks(text for column in columns for text in column)

    def _decimal_mark(self, column: str, texts: list[str]) -> str:
        """A value such as 1,234 is read as the rest of its column, or else of the table, is."""
        unclear = [row for row, text in enumerate(texts) if _ONE_GROUP.fullmatch(text)]
        marks = _clear_marks(texts)
        if not unclear or len(marks) == 1:
            return "," if "," in marks else "."
        has_comma = any("," in texts[row] for row in unclear)
        if not marks and not has_comma and self.separator != ";":
            return "."
        if len(marks := marks or self._marks_anywhere) == 1:
            return next(iter(marks))
        raise self.error(
            unclear[0],
            f"'{texts[unclear[0]]}' in column '{self.headings[column]}' could have a decimal mark "
            "or a thousands mark. Save the table as .xlsx, or with commas and decimal points.",
        )


def read_table(path: Path, required: Sequence[str], *, otherwise: Sequence[str] = ()) -> Table:
    """Read a CSV, TSV or .xlsx table whose header has the `required` columns, or `otherwise`."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a table (.csv, .tsv or .xlsx).")
    _check_bytes(path, path.stat().st_size)
    seen: list[str] = []
    tables = []
    try:
        for separator, lines in _readings(path):
            filled = ((number, cells) for number, raw in lines if any(cells := _cleaned(raw)))
            for _, cells in islice(filled, _TITLE_ROWS):
                keys = _keys(cells)
                if any(wanted and set(wanted) <= keys for wanted in (required, otherwise)):
                    tables.append(_with_synonyms(_table(path, cells, filled, separator), required))
                    break
                seen = max(seen, cells, key=_words)
            if tables and separator:
                break
    except csv.Error as error:
        raise InputError(f"{path.name} is not a well-formed table: {error}.") from error
    if len(tables) > 1:
        raise InputError(f"{path.name} has {len(tables)} sheets with these columns. Make them one.")
    if tables:
        return tables[0]
    missing = [name for name in required if name not in _keys(seen)]
    raise InputError(
        f"{path.name} has no column named {' or '.join(map(repr, (*missing, *otherwise)))}. "
        f"Its header seems to be: {', '.join(seen)[:200] or 'empty'}."
    )


def _words(cells: list[str]) -> int:
    """A header has more than a row of data, which may name a patient and must not be quoted."""
    return sum(cell[:1].isalpha() for cell in cells)


def _keys(header: list[str]) -> set[str]:
    keys = {column_key(heading) for heading in header}
    return keys | {SYNONYMS[key] for key in keys & SYNONYMS.keys()}


def _with_synonyms(table: Table, required: Sequence[str]) -> Table:
    """A synonym counts only for a column of files: `Ct` may as well be a PCR's cycle threshold."""
    renamed = {
        synonym: key
        for synonym, key in SYNONYMS.items()
        if synonym in table.headings
        and key not in table.headings
        and (key in required or table.names_files(synonym))
    }
    return replace(
        table,
        headings={renamed.get(key, key): heading for key, heading in table.headings.items()},
        cells={renamed.get(key, key): column for key, column in table.cells.items()},
    )


def _table(path: Path, header: list[str], lines: Lines, separator: str | None) -> Table:
    rows = list(islice(lines, limits.MAXIMUM_TABLE_ROWS + 1))
    if len(rows) > limits.MAXIMUM_TABLE_ROWS or len(header) > limits.MAXIMUM_TABLE_COLUMNS:
        raise LimitError(
            f"{path.name} is past the limit of {limits.MAXIMUM_TABLE_ROWS:,} rows "
            f"and {limits.MAXIMUM_TABLE_COLUMNS:,} columns."
        )
    _check_bytes(path, len(rows) * len(header))
    rows = [(number, cells) for number, cells in rows if cells != header]
    if not rows:
        raise InputError(f"{path.name} has a header but no rows.")
    for number, cells in rows:
        if separator and any("\n" in c and c.count(separator) >= len(header) - 1 for c in cells):
            raise InputError(
                f"{path.name}: a quote that opens before line {number} swallows whole rows. Close "
                "it."
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"{path.name}, line {number}: more cells than columns. "
                "Put quotes around any value that holds the separator."
            )
    headings: dict[str, str] = {}
    columns = {}
    for index, heading in enumerate(header):
        if (key := column_key(heading)) in headings:
            raise InputError(f"{path.name} has two columns named '{heading}'. Rename one.")
        if key:
            headings[key] = heading
            columns[key] = [cells[index] if index < len(cells) else "" for _, cells in rows]
    return Table(path, headings, columns, [number for number, _ in rows], separator)


def _readings(path: Path) -> Iterator[tuple[str | None, Lines]]:
    """The file's rows under each separator, or in each sheet."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from ((None, sheet) for sheet in _sheets(path))
        return
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path.name} is not a text table. Save it as CSV UTF-8 or as .xlsx.")
    for separator in _SEPARATORS:
        file = io.StringIO(text, newline="")
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        yield separator, ((reader.line_num, cells) for cells in reader)


def _sheets(path: Path) -> list[Lines]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_bytes(path, sum(member.file_size for member in archive.infolist()))
        with path.open("rb") as file:
            sheets: list[Lines] = []
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                # The stored extent is often wrong, and can claim a million empty rows.
                sheet.reset_dimensions()
                rows = enumerate(sheet.iter_rows(), 1)
                sheets.append([(n, [_shown(cell) for cell in row]) for n, row in rows if row])
            return sheets
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path.name} is not a readable .xlsx workbook: {error}") from error


def _shown(cell: ReadOnlyCell) -> str:
    """A cell as Excel shows it: the id 007 is often the number 7 in the format 000."""
    value = cell.value
    if isinstance(value, int | float) and value == int(value):
        padded = re.fullmatch("0+", cell.number_format or "")
        return str(int(value)).zfill(len(padded[0]) if padded else 0)
    return "" if value is None else str(value)


def _cleaned(cells: list[str]) -> list[str]:
    spaced = (unicodedata.normalize("NFC", re.sub("[\xa0\u202f]", " ", cell)) for cell in cells)
    return [_FORMULA_GUARD.sub("", cell.strip(" \t\r\n\u200b\ufeff")) for cell in spaced]


def _clear_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks of those numbers that leave no doubt."""
    decimal = re.compile(r"[+-]?[\d.,' ]*([.,])\d+([eE][+-]?\d+)?")
    found = (decimal.fullmatch(text) for text in texts if not _ONE_GROUP.fullmatch(text))
    return {m[1] if m[0].count(m[1]) == 1 else ".,".replace(m[1], "") for m in found if m}


def _check_bytes(path: Path, size: int) -> None:
    if size > limits.MAXIMUM_TABLE_BYTES:
        raise LimitError(f"{path.name} is past the limit of {limits.MAXIMUM_TABLE_BYTES >> 20} MB.")
