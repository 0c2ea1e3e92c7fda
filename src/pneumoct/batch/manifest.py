"""The cases of a manifest."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pneumoct.batch.jobs import Job, case_name, key_of
from pneumoct.batch.listing import InputKeys, ListedCase, fingerprint, names_of
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.row import Row
from pneumoct.batch.settings import CaseSettings
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import carried_name
from pneumoct.io.dates import is_date, read_dates
from pneumoct.io.secrets import Secret
from pneumoct.io.table import NONE, column_key, read_table
from pneumoct.results.scans import ScanLocation
from pneumoct.volume.structures import STRUCTURES

REGION_MASK = "region_mask"

_DAYS = "days_from_earliest_date"
_READ = {"case", "patient", "path", "series", "age", "sex", "removed"}
# Headings, without their spaces and signs.
_DATE_OF_SCAN = re.compile(r"(ct|scan|study|exam|acquisition)*date((of)?(ct|scan|study|exam)+)?")
_PERSONAL = re.compile(
    r"(patients?|pt|first|last|full|given|family|fore|sur)?name|dob|(dateof)?birth(date|day)?"
    r"|mrn|accession(no|number)?"
)
# Such as scans/Doe or Doe.nii, and not "CT/PET" or "n/a".
_PATH = re.compile(r"^(\w:|\.*)[/\\]|\.(nii|gz|nrrd|nhdr|mh[ad]|dcm|zip|pdf|png|jpe?g)$", re.I)
# What no folder can be called on one system or another.
_NO_FOLDER_NAME = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^\.|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.IGNORECASE
)
_LONGEST_NAME_BYTES = 100


class Manifest:
    """`private_columns` are the headings of dates, names and paths, which are not copied."""

    def __init__(self, path: Path, settings: CaseSettings) -> None:
        self._table = table = read_table(path, ("path",))
        self._model = settings.loaded_model()
        # A column called `pleura` may as well hold a radiologist's findings.
        self._files = [key for key in (*STRUCTURES, REGION_MASK) if table.names_files(key)]
        dated = [key for key in table.headings if _DATE_OF_SCAN.fullmatch(_letters(key))]
        self._dated = ["date"] if "date" in dated else dated
        if absent := [n for n in settings.keep_columns if column_key(n) not in table.headings]:
            raise InputError(
                f"{path.name} has no column '{absent[0]}', which `keep_columns` names."
            )
        wanted = set(map(column_key, settings.keep_columns))
        others = [key for key in table.headings if key not in {*_READ, *self._files}]
        private = [
            key
            for key in others
            if key not in wanted and (key in dated or self._is_private(key, settings.keep_paths))
        ]
        self._carried = [key for key in others if key not in private]
        self.private_columns = [table.headings[key] for key in private if key not in self._dated]

    def cases(self, folder: CohortFolder, *, timed: bool) -> list[ListedCase]:
        """`timed` also reads the dates and the order, which matter if a patient comes twice."""
        table, scans = self._table, self._scans()
        given = table.texts("path", required=True)
        inputs = None if "case" in table.headings else _input_keys(scans, given)
        names = names_of(inputs, folder.identities()) if inputs else self._given_names()
        patients, carried = self._patients(), self._carried_columns()
        known = [patient for patient in patients if patient]
        times = self._times() if timed and len(set(known)) < len(known) else None
        return [
            ListedCase(
                job,
                given[row],
                carried[row] | ({"patient": patients[row]} if patients[row] else {}),
                inputs[row].identity if inputs else None,
                patients[row],
                *(times[row] if times else (None, None)),
            )
            for row, job in enumerate(self._jobs(names, scans))
        ]

    def _jobs(self, names: list[str], scans: list[ScanLocation]) -> list[Job]:
        table, jobs = self._table, []
        # A missing file costs its own case, not the batch.
        paths = {key: table.paths(key, keyword=NONE, must_exist=False) for key in self._files}
        structures = [key for key in self._files if key in STRUCTURES]
        removed, ages, sexes = table.optional_texts("removed"), table.ages_years(), table.sexes()
        covariates = self._model.covariate_values(table) if self._model else None
        for row, (name, scan) in enumerate(zip(names, scans, strict=True)):
            files = {key: file.resolve() for key in paths if (file := paths[key][row])}
            job = Job(
                name,
                scan,
                masks={key: files[key] for key in structures if key in files},
                blank_masks=tuple(k for k in structures if table.cells[k][row].casefold() == NONE),
                region_mask=files.get(REGION_MASK),
                removed=tuple(removed[row].split(",")) if removed[row] else (),
                age_years=ages[row],
                sex=sexes[row],
                covariates=covariates[row] if covariates else {},
            )
            jobs.append(job)
        return jobs

    def _scans(self) -> list[ScanLocation]:
        scans, series = [], self._table.optional_texts("series")
        for row, path in enumerate(self._table.paths("path", must_exist=False)):
            if path is None:
                raise self._table.error(row, "the 'path' cell names no file.")
            scans.append(ScanLocation(path.resolve(), series=series[row] or None))
        return scans

    def _given_names(self) -> list[str]:
        table = self._table
        names, first_rows = table.texts("case", required=True), dict[str, int]()
        for row, name in enumerate(names):
            if _NO_FOLDER_NAME.search(name) or len(name.encode()) > _LONGEST_NAME_BYTES:
                raise table.error(
                    row,
                    f"the case '{name}' cannot be a folder's name. Use letters, digits, - and _.",
                )
            if (first := first_rows.setdefault(name.casefold(), row)) != row:
                raise table.error(
                    row,
                    f"the case '{name}' is on line {table.lines[first]} too. Name each scan once.",
                )
        return names

    def _patients(self) -> list[str]:
        """`P01` and `p01` are one patient, under the spelling that comes first."""
        first: dict[str, str] = {}
        return [
            first.setdefault(id_.casefold(), id_) for id_ in self._table.optional_texts("patient")
        ]

    def _carried_columns(self) -> list[Row]:
        table = self._table
        columns: dict[str, Sequence[str | int | None]] = {
            "input": [""] * len(table),
            "line": table.lines,
            "patient": table.texts("patient"),
        }
        columns |= {carried_name(key): table.cells[key] for key in self._carried}
        # In place of the dates, so that training can still see if one class came before the other.
        with suppress(InputError):
            dates = self._dates()
            if earliest := min(filter(None, dates), default=None):
                columns[_DAYS] = [
                    (on.date() - earliest.date()).days if on else None for on in dates
                ]
        return [{name: columns[name][row] for name in columns} for row in range(len(table))]

    def _is_private(self, key: str, keep_paths: bool) -> bool:
        """By its cells where they tell, since a heading may be in any language."""
        cells = set(filter(None, self._table.optional_texts(key)))
        paths = (text for text in cells if _PATH.search(text) or self._exists(text))
        return bool(
            _PERSONAL.fullmatch(_letters(key))
            or "date" in re.findall(r"[a-z]+", key)
            or 2 * sum(map(is_date, cells)) > len(cells)
            or (not keep_paths and any(paths))
        )

    def _exists(self, text: str) -> bool:
        relative = text.replace("\\", "/")
        return "/" in relative and os.path.exists(self._table.path.parent / relative)

    def _dates(self) -> list[datetime | None]:
        if len(self._dated) > 1:
            first, second = (self._table.headings[key] for key in self._dated[:2])
            raise InputError(f"Both '{first}' and '{second}' may date the scans. Call one 'date'.")
        return read_dates(self._table, self._dated[0] if self._dated else "date")

    def _times(self) -> list[tuple[datetime | None, float | None]]:
        try:
            dates, orders = self._dates(), self._table.numbers("order")
        except InputError as error:
            raise InputError(
                f"{error} That column puts each patient's studies in order."
            ) from error
        return list(zip(dates, (None if math.isnan(n) else n for n in orders), strict=True))


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key)


def _input_keys(scans: list[ScanLocation], given: list[str]) -> list[InputKeys]:
    inputs, repeats, secret = [], Counter[tuple[str, object]](), Secret.for_paths()
    for scan, path in zip(scans, given, strict=True):
        repeats[origin := (path.replace("\\", "/"), scan.series or "")] += 1
        content, place = fingerprint(scan.path), (*origin, repeats[origin])
        content = content and key_of(content, scan.series)
        private = secret.keyed(json.dumps(place))
        inputs.append(InputKeys(content, private, (case_name(*place),), key_of(*place)))
    return inputs
