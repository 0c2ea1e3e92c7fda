"""Joining a clinical sheet to a cohort.

A sheet holds names and record numbers, so whatever is said about it goes by line, never by id.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from pneumoct.classify.covariates import DEMOGRAPHICS
from pneumoct.classify.outcome import class_name
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import is_measurement
from pneumoct.io.table import Table, read_table
from pneumoct.studies.cohorts.columns import (
    IMAGE_SIGNATURE,
    SHEET_PREFIX,
    ct_columns,
    is_batch,
    lists_scans,
)
from pneumoct.studies.cohorts.splits import SHEET_PATIENT
from pneumoct.volume.structures import STRUCTURES

# In the order in which they are tried.
_IDS = ("case", "patient")
# These say where a scan lies and how it was measured, which a sheet must not change.
_OF_THE_SCAN = ("path", "lungs", "series", "removed", "input", "line", "notes", "settings")
_LISTED_RUNS = 30


@dataclass(frozen=True)
class Joined:
    """`matched` marks the rows of `table` that found a partner. The others' new cells are empty."""

    table: Table
    matched: list[bool]
    remarks: list[str]


def join_sheet(cohort: Path, clinical: Path, *, unmatched: str) -> Joined:
    """By `case` or else by `patient`, in which case each of a patient's scans gets their row.

    `unmatched` says, for a remark, what becomes of the cohort's rows without a partner.
    """
    table, sheet = (read_table(path, _IDS[:1], otherwise=_IDS[1:]) for path in (cohort, clinical))
    by, partners, remarks = _partners(table, sheet)
    matched = [bool(rows) for rows in partners]
    remarks.insert(
        0, f"The clinical sheet is joined by {by}, to {sum(matched)} of {len(table)} rows."
    )
    if lone := [line for line, rows in zip(table.lines, partners, strict=True) if not rows]:
        remarks.append(
            f"{len(lone)} row(s) of the table have no partner, and {unmatched}: {_lines(lone)}."
        )
    used = {row for rows in partners for row in rows}
    if spare := [line for row, line in enumerate(sheet.lines) if row not in used]:
        remarks.append(
            f"{len(spare)} row(s) of the clinical sheet have no partner: {_lines(spare)}."
        )
    aligned = _aligned(sheet, [_only_row(sheet, rows, by) for rows in partners])
    added, renamed = _as_joined(aligned.without(_IDS), table)
    headings, cells = table.headings | added.headings, table.cells | added.cells
    if by == "case" and "patient" in sheet.headings:
        headings[SHEET_PATIENT], cells[SHEET_PATIENT] = "patient", _patients(table, aligned)
    joined = replace(table, headings=headings, cells=cells, sheet=added)
    return Joined(joined, matched, remarks + renamed)


def _partners(table: Table, sheet: Table) -> tuple[str, list[list[int]], list[str]]:
    """The column to join by, the sheet's rows for each of the table's, and a remark on zeros."""
    shared = [key for key in _IDS if key in table.headings and key in sheet.headings]
    if not shared:
        theirs = next(key for key in _IDS if key in sheet.headings)
        raise InputError(f"{table.path.name} has no '{theirs}' column to join the sheet by.")
    for by in shared:
        ours, rows = _ids(table, by), defaultdict(list)
        for row, name in enumerate(_ids(sheet, by)):
            if name:
                rows[name].append(row)
        padded = _same_but_for_zeros(set(ours), set(rows))
        if any(partners := [rows.get(padded.get(name, name), []) for name in ours]):
            remark = f"{len(padded)} id(s) match only without their leading zeros, as 007 and 7 do."
            return by, partners, [remark] if padded else []
    raise InputError(
        f"No {' or '.join(shared)} of {sheet.path.name} is one of {table.path.name}. Both must "
        "write the ids alike. A batch of folders makes up its own: its `list` gives the key."
    )


def _ids(table: Table, column: str) -> list[str]:
    return [class_name(text) for text in table.texts(column)]


def _same_but_for_zeros(ours: set[str], theirs: set[str]) -> dict[str, str]:
    """A spreadsheet saves 007 as 7. They match unless either side has that number in two forms."""
    forms: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, names in enumerate((ours, theirs)):
        for name in filter(str.isdecimal, names):
            forms[name.lstrip("0")][side].append(name)
    return {a[0]: b[0] for a, b in forms.values() if len(a) == len(b) == 1 and a != b}


def _only_row(sheet: Table, rows: list[int], by: str) -> int | None:
    """A row may come twice, but two different ones leave open which is meant."""
    for key, cells in sheet.cells.items() if rows[1:] else ():
        other = next((r for r in rows if class_name(cells[r]) != class_name(cells[rows[0]])), None)
        if other is not None:
            advice = ", or join by a 'case' column" if by == "patient" else ""
            raise sheet.error(
                other,
                f"this is the {by} of line {sheet.lines[rows[0]]} again, with another "
                f"'{sheet.headings[key]}'. Keep one row{advice}.",
            )
    return rows[0] if rows else None


def _aligned(sheet: Table, rows: Sequence[int | None]) -> Table:
    cells = {
        key: ["" if row is None else column[row] for row in rows]
        for key, column in sheet.cells.items()
    }
    lines = [0 if row is None else sheet.lines[row] for row in rows]
    return replace(sheet, cells=cells, lines=lines)


def _as_joined(sheet: Table, table: Table) -> tuple[Table, list[str]]:
    """The sheet's column overrules the table's of that name, unless that one tells of the scan."""
    reserved = {*_OF_THE_SCAN, IMAGE_SIGNATURE, SHEET_PATIENT, *ct_columns(table)}
    reserved |= {key for key in STRUCTURES if table.names_files(key) or sheet.names_files(key)}
    headings, cells, remarks = {}, {}, []
    for key, heading in sheet.headings.items():
        column, ours = sheet.cells[key], table.optional_texts(key)
        if key in reserved or (is_measurement(key) and lists_scans(table)):
            key = SHEET_PREFIX + key
            remarks.append(f"The clinical sheet's '{heading}' is called '{key}' here.")
            heading = key
        elif key in DEMOGRAPHICS:
            # As a manifest's do, they overrule the headers only where they are filled.
            column = [a or b for a, b in zip(sheet.optional_texts(key), ours, strict=True)]
        elif any(ours) and not (key == "status" and is_batch(table)):
            remarks.append(f"The clinical sheet's '{heading}' takes the place of the table's.")
        if key in cells:
            raise InputError(f"{sheet.path.name} has two columns that become '{key}'. Rename one.")
        headings[key], cells[key] = heading, column
    return replace(sheet, headings=headings, cells=cells), remarks


def _patients(table: Table, sheet: Table) -> list[str]:
    """Cases are of one patient if either file says so. They go by the sheet's id, if it has one."""
    ours, theirs, cases = _ids(table, "patient"), _ids(sheet, "patient"), _ids(table, "case")
    groups, known = DisjointSet(), set(theirs) - {""}
    members = []
    for row, (our, their, case) in enumerate(zip(ours, theirs, cases, strict=True)):
        # A batch calls a patient whom it does not know by the name of their case.
        if their and our in known and our not in (their, case):
            raise sheet.error(row, f"{table.path.name} gives this case to another patient.")
        names = [(False, their)] * bool(their) + [(True, our or case)]
        for name in names:
            groups.add(name)
            groups.merge(names[0], name)
        members.append(names[0])
    return [min(groups.subset(name))[1] for name in members]


def _lines(numbers: Iterable[int]) -> str:
    """Such as "lines 2 to 5, 9"."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    shown = [f"{run[0]} to {run[-1]}" if run[1:] else f"{run[0]}" for run in runs[:_LISTED_RUNS]]
    if more := sum(map(len, runs[_LISTED_RUNS:])):
        shown.append(f"and {more:,} more")
    return f"line{'s' if runs[1:] or runs[0][1:] else ''} {', '.join(shown)}"
