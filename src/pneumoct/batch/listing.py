"""The cases that a folder tree or a manifest lists, with names where the user gives none.

A name must last from run to run, and must tell nothing of the patient or the path. So a new case
is named after the content of its files alone. It is known again by that content if it moves, and
by a private digest of its place if it changes.
"""

import hashlib
import json
import math
import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

from pneumoct.batch.case import Job, case_name, key_of
from pneumoct.batch.discovery import FoundStudy
from pneumoct.batch.records import CaseIdentity, CohortFolder, Row
from pneumoct.batch.settings import CaseSettings
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import carried_name
from pneumoct.io.dates import is_date, read_dates
from pneumoct.io.reading import files_of
from pneumoct.io.secrets import Secret
from pneumoct.io.table import NONE, column_key, read_table
from pneumoct.io.volume_files import is_volume_file
from pneumoct.results.scans import ScanLocation
from pneumoct.volume.structures import STRUCTURES

_SAMPLED_BYTES = 2**16


@dataclass(frozen=True)
class ListedCase:
    """`columns` go into the case's row as they are; `place`, its path, on request only.

    A case that the user has not named has an `identity`. `moment` and `order` place it among the
    studies of its `patient`, if that is known. The moment is never written.
    """

    job: Job
    place: str
    columns: Row
    identity: CaseIdentity | None = None
    patient: str = ""
    moment: datetime | None = None
    order: float | None = None


@dataclass(frozen=True)
class InputKeys:
    """What an input is known by. Versions up to 0.3 gave it one of `old_names`. Up to 0.4, a tree's
    record had a slow digest of `old_place`, and a manifest's that itself."""

    fingerprint: str
    place: str
    old_names: tuple[str, ...]
    old_place: str = ""

    @property
    def identity(self) -> CaseIdentity:
        return CaseIdentity(content=CaseIdentity.content_of(self.fingerprint), place=self.place)


def tree_cases(root: Path, studies: list[FoundStudy], folder: CohortFolder) -> list[ListedCase]:
    stored, secret = folder.identities(), Secret.for_paths()
    inputs = [_keys_of_study(root, study, secret) for study in studies]
    names = _names_of(inputs, stored)
    # A patient goes by the name of their first case, also once that case is missing.
    patients = {
        key: stored[name].patient
        for study, name in zip(studies, names, strict=True)
        for key in _patient_keys(study)
        if name in stored and stored[name].patient
    }
    cases = []
    for study, name, known_by in zip(studies, names, inputs, strict=True):
        keys, alone = _patient_keys(study), stored.get(name, CaseIdentity()).patient or name
        patient = next((patients[key] for key in keys if key in patients), alone)
        patients |= {key: patient for key in keys if key not in patients}
        path, parts = (root / study.parts[0], None) if study.is_file else (root, study.parts)
        identity = known_by.identity.model_copy(update={"patient": patient})
        columns: Row = {"patient": patient}
        job = Job(name, ScanLocation(path, parts))
        cases.append(ListedCase(job, study.parts[0], columns, identity, patient, study.moment))
    return cases


def _patient_keys(study: FoundStudy) -> list[tuple[object, ...]]:
    """Studies are of one patient if the id agrees, and either the name or the birth date does."""
    number, name = (text.strip().casefold() for text in study.patient or ("", ""))
    words = sorted(re.findall(r"[^\W_]+", name))
    keys: list[tuple[object, ...]] = [(number, "name", *words)] if number or words else []
    return [*keys, (number, "born", study.birth_date)] if number and study.birth_date else keys


def _keys_of_study(root: Path, study: FoundStudy, secret: Secret) -> InputKeys:
    content, part = fingerprint(root / study.first_file), study.parts[0]
    place = f"{root / part}\0{study.uid}"
    old_names = case_name(part, study.uid, content), case_name(part, study.uid)
    return InputKeys(content, secret.keyed(json.dumps([place])), old_names, place)


def _names_of(inputs: Sequence[InputKeys], stored: Mapping[str, CaseIdentity]) -> list[str]:
    """For each input, the stored case that it is, or else a new name."""
    unclaimed, claimed = dict(stored), dict[int, str]()
    for index, keys in enumerate(inputs):
        if name := next((name for name in keys.old_names if name in unclaimed), None):
            claimed[index] = name
            del unclaimed[name]

    def claim(
        of_stored: Callable[[CaseIdentity], object], of_input: Callable[[InputKeys], object]
    ) -> None:
        waiting: dict[object, deque[str]] = defaultdict(deque)
        for case, identity in unclaimed.items():
            if key := of_stored(identity):
                waiting[key].append(case)
        for index, keys in enumerate(inputs):
            if waiting and index not in claimed and (cases := waiting.get(of_input(keys))):
                claimed[index] = cases.popleft()
                del unclaimed[claimed[index]]

    claim(lambda case: (case.content, case.place), lambda new: (new.identity.content, new.place))
    claim(lambda case: case.content, lambda new: new.identity.content)
    claim(lambda case: case.place, lambda new: new.place)
    claim(lambda case: case.place, lambda new: new.old_place)
    claim(lambda case: case.place_key, _slow_digest)

    unused: dict[str, Iterator[str]] = {
        keys.fingerprint: _unused_names(keys.fingerprint, stored) for keys in inputs
    }
    return [claimed.get(n) or next(unused[keys.fingerprint]) for n, keys in enumerate(inputs)]


def fingerprint(path: Path) -> str:
    """A digest of a file's size, start and middle, or of a folder's middle file. Empty if there
    is none. The start alone may be all padding."""
    try:
        if path.is_dir():
            files = files_of(path)
            return key_of(len(files), fingerprint(files[len(files) // 2])) if files else ""
        if is_volume_file(path):
            # Two scans can have the very same detached header.
            path = max(files_of(path), key=lambda file: file.stat().st_size)
        if not path.is_file():
            return ""
        with path.open("rb") as stream:
            size, start = path.stat().st_size, stream.read(_SAMPLED_BYTES)
            stream.seek(size // 2)
            return hashlib.sha256(b"%d" % size + start + stream.read(_SAMPLED_BYTES)).hexdigest()
    except (OSError, InputError):
        return ""


def _unused_names(fingerprint: str, stored: Mapping[str, CaseIdentity]) -> Iterator[str]:
    """Copies of one scan are numbered."""
    return (name for copy in count() if (name := case_name(fingerprint, copy)) not in stored)


def _slow_digest(keys: InputKeys) -> str:
    if not (place := os.fsencode(keys.old_place)):
        return ""
    return hashlib.scrypt(place, salt=b"pneumoct case", n=2**14, r=8, p=1, dklen=8).hex()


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
        inputs = None if "case" in table.headings else _keys_of_rows(scans, given)
        names = _names_of(inputs, folder.identities()) if inputs else self._given_names()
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


def _keys_of_rows(scans: list[ScanLocation], given: list[str]) -> list[InputKeys]:
    inputs, repeats, secret = [], Counter[tuple[str, object]](), Secret.for_paths()
    for scan, path in zip(scans, given, strict=True):
        repeats[origin := (path.replace("\\", "/"), scan.series or "")] += 1
        content, place = fingerprint(scan.path), (*origin, repeats[origin])
        content = content and key_of(content, scan.series)
        private = secret.keyed(json.dumps(place))
        inputs.append(InputKeys(content, private, (case_name(*place),), key_of(*place)))
    return inputs
