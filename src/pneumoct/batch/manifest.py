"""The cases of a manifest."""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from pneumoct.batch.jobs import Job, case_name, key_of
from pneumoct.batch.listing import ListedCase
from pneumoct.batch.naming import Marks, fingerprint, names_of
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.row import Row
from pneumoct.classify.classifier import Classifier
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import carried_name
from pneumoct.io.dates import read_dates
from pneumoct.io.table import NONE, Table
from pneumoct.results.scans import ScanPlace
from pneumoct.volume.structures import STRUCTURES

REGION_MASK = "region_mask"

_DATES = ("date", "study_date", "studydate", "scan_date")
_DAYS = "days_from_earliest_date"
_USED = {"case", "patient", "path", "series", "age", "sex", "removed", REGION_MASK}
_USED |= {*STRUCTURES, *_DATES}
# What no folder can be called on one system or another.
_NO_FOLDER_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)
_LONGEST_NAME_BYTES = 100


def manifest_cases(table: Table, folder: CohortFolder) -> list[ListedCase]:
    scans, given = _scans(table), table.texts("path", required=True)
    # A missing file costs its own case, not the batch.
    masks = {kind: table.paths(kind, keyword=NONE, must_exist=False) for kind in STRUCTURES}
    mask_cells = {kind: table.texts(kind) for kind in STRUCTURES}
    region_masks = table.paths(REGION_MASK, keyword=NONE, must_exist=False)
    removed, patients = table.optional_texts("removed"), table.optional_texts("patient")
    carried = {"patient": table.texts("patient")} | {
        carried_name(key): cells for key, cells in table.cells.items() if key not in _USED
    }
    carried_days = _days_from_earliest(table)
    marks = None if "case" in table.headings else _marks(scans, given)
    names = names_of(marks, folder.identities()) if marks else _given_names(table)
    cases = []
    for row, (name, scan) in enumerate(zip(names, scans, strict=True)):
        job = Job(
            name,
            scan,
            masks={kind: mask.resolve() for kind in STRUCTURES if (mask := masks[kind][row])},
            blank_masks=tuple(k for k in STRUCTURES if mask_cells[k][row].casefold() == NONE),
            region_mask=regions.resolve() if (regions := region_masks[row]) else None,
            removed=tuple(removed[row].split(",")) if removed[row] else (),
        )
        # Without a name from the user, only the path tells which case a row is.
        columns: Row = {"input": given[row] if marks else "", "line": table.lines[row]}
        columns |= {key: cells[row] for key, cells in carried.items()}
        columns |= {_DAYS: carried_days[row]} if carried_days else {}
        identity = marks[row].identity if marks else None
        cases.append(ListedCase(job, given[row], columns, identity, patients[row]))
    return cases


def with_times(cases: list[ListedCase], table: Table) -> list[ListedCase]:
    """The cases with their dates and their order, which matter only if a patient comes twice."""
    patients = [case.patient for case in cases if case.patient]
    if len(set(patients)) == len(patients):
        return cases
    try:
        dates = _dates(table)
        orders = table.numbers("order")
    except InputError as error:
        raise InputError(f"{error} That column puts each patient's studies in order.") from error
    return [
        replace(case, moment=date, order=None if math.isnan(order) else order)
        for case, date, order in zip(cases, dates, orders, strict=True)
    ]


def with_covariates(cases: list[ListedCase], table: Table, model: Classifier) -> list[ListedCase]:
    return [
        replace(case, job=replace(case.job, scan=replace(case.job.scan, covariates=values)))
        for case, values in zip(cases, model.covariate_values(table), strict=True)
    ]


def _dates(table: Table) -> list[datetime | None]:
    return read_dates(table, next((key for key in _DATES if key in table.headings), "date"))


def _days_from_earliest(table: Table) -> list[int | None]:
    """In place of the dates, so that training can still see if one class came before the other."""
    with suppress(InputError):
        dates = _dates(table)
        if earliest := min(filter(None, dates), default=None):
            return [(date.date() - earliest.date()).days if date else None for date in dates]
    return []


def _scans(table: Table) -> list[ScanPlace]:
    series, ages, sexes = table.optional_texts("series"), table.ages_years(), table.sexes()
    scans = []
    for row, path in enumerate(table.paths("path", must_exist=False)):
        if path is None:
            raise table.error(row, "the 'path' cell names no file.")
        chosen = series[row] or None
        scans.append(ScanPlace(path.resolve(), series=chosen, age_years=ages[row], sex=sexes[row]))
    return scans


def _marks(scans: list[ScanPlace], given: list[str]) -> list[Marks]:
    """The digest of a place need not be private here, since the table shows the path itself."""
    marks, repeats = [], Counter[tuple[str, object]]()
    for scan, path in zip(scans, given, strict=True):
        repeats[origin := (path.replace("\\", "/"), scan.series or "")] += 1
        content = fingerprint(scan.path)
        place = (*origin, repeats[origin])
        marks.append(
            Marks(content and key_of(content, scan.series), key_of(*place), (case_name(*place),))
        )
    return marks


def _given_names(table: Table) -> list[str]:
    names, first_rows = table.texts("case", required=True), dict[str, int]()
    for row, name in enumerate(names):
        if _NO_FOLDER_NAME.search(name) or len(name.encode()) > _LONGEST_NAME_BYTES:
            raise table.error(
                row, f"the case '{name}' cannot be a folder's name. Use letters, digits, - and _."
            )
        if (first := first_rows.setdefault(name.casefold(), row)) != row:
            raise table.error(
                row, f"the case '{name}' is on line {table.lines[first]} too. Name each scan once."
            )
    return names
