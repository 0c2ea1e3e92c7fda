"""A cohort's folder: a result folder and a record with its row for each case, and their list."""

from __future__ import annotations

import csv
import json
import math
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from pneumoct.analysis import Analysis
from pneumoct.analysis.document import ResultDocument, StoredNote
from pneumoct.analysis.rows import cohort_figures
from pneumoct.classify.covariates import Value
from pneumoct.classify.signatures import signature_text
from pneumoct.errors import InputError, OutputError
from pneumoct.io.cohort_columns import ANSWER, COLUMNS, FIGURES, carried_name, is_band
from pneumoct.io.output import OutputFolder, file_sha256, json_text, publish_file, text_sha256
from pneumoct.io.result_files import RESULT
from pneumoct.io.stored_json import refuse_later_format
from pneumoct.models.document import Document
from pneumoct.results.reader_work import Protected, protected
from pneumoct.results.stored import StoredResult, finish_saving, read_result
from pneumoct.version import __version__

# Floats come first, since most cells are, and each type is tried in turn.
Row = dict[str, float | int | bool | str | None]
_VERSION = "pneumoct_version"
_FIGURES = frozenset(FIGURES)


def row_of(result: Analysis) -> Row:
    """With what result.json leaves out: age, sex, the scan's signature and the features."""
    features = result.radiomics.to_row() if result.radiomics else {}
    patient: Row = {"age": result.ct.acquisition.age_years, "sex": result.ct.acquisition.sex}
    scan: Row = {"image_signature": signature_text(result.ct.hu)}
    return _without_nan(features) | patient | scan | _figures_of(result.document)


def updated_row(row: Row, result: StoredResult) -> Row:
    """The row with the figures that its result holds now. What only the scan can tell stays."""
    patient = {name: row[name] for name in ("age", "sex") if name in row}
    version = {_VERSION: result.document.provenance.version} if _VERSION in row else {}
    return (
        {name: value for name, value in row.items() if not is_band(name)}
        | _without_nan(result.radiomics or {})
        | version
        | patient
        | _figures_of(result.document)
    )


def _figures_of(result: ResultDocument) -> Row:
    answer, scan = result.classification, result.provenance
    return {
        "scanner": scan.scanner,
        "kernel": scan.kernel,
        "slice_thickness_mm": scan.slice_thickness_mm,
        "pixel_mm": sorted(scan.spacing_mm)[1],
        "kvp": scan.kvp,
        "noise_hu": scan.noise_hu,
        **cohort_figures(result),
        **(answer.to_row() if answer else dict.fromkeys(ANSWER)),
        "corrected": " ".join(scan.edits),
        **note_columns(result.notes),
    }


def note_columns(notes: Sequence[StoredNote]) -> Row:
    warnings = (note.code for note in notes if note.level == "warning")
    codes = {"warnings": warnings, "notes": (note.code for note in notes)}
    return {column: " ".join(dict.fromkeys(codes[column])) for column in codes}


def _without_nan(features: Mapping[str, Value]) -> Row:
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in features.items()
    }


FORMAT_VERSION = 2
RECORD, TABLE, INDEX = "batch.json", "cohort.csv", "index.html"
REGIONS_TABLE, DICTIONARY = "regions.csv", "columns.csv"
CHANGES_TABLE, CHANGES_PAGE = "changes.csv", "changes.html"
INCOMING = "incoming"
MISSING, GONE = "Its input is missing.", "Its result has gone."


class Status(StrEnum):
    """A refusal is a verdict on the input, and stands. A failure may be the machine's.

    `KEPT` is a case that has no result from this run, but an earlier one.
    """

    OK = "ok"
    KEPT = "kept"
    REFUSED = "refused"
    FAILED = "failed"


class ResultKeys(Document):
    """Digests of what a result was made from: the settings, all files, and the measured series.

    `corrections` is set if a reader's masks stood in for those that the settings would give.
    """

    settings: str = ""
    files: str = ""
    series: str = ""
    masks: str = ""
    regions: str = ""
    corrections: bool = False


class CaseIdentity(Document):
    """How a case that the user has not named is known again, by digests of its content and place.

    `place_key` is the place as versions up to 0.3 stored it, until the case is next found.
    """

    content: str = ""
    place: str = ""
    place_key: str = ""
    patient: str = ""

    @staticmethod
    def content_of(fingerprint: str) -> str:
        """The fingerprint itself is not stored: with it, an old name would confirm a path."""
        return fingerprint and text_sha256(fingerprint)


class CaseRecord(Document):
    """`outcome`, `reason` and `quick_key` tell of the last attempt; `row` and `keys` of the last
    result, which may be older. `result_sha256` is that of the result.json that `row` is of."""

    format_version: int = FORMAT_VERSION
    outcome: Status = Status.FAILED
    reason: str = ""
    quick_key: str = ""
    row: Row = Field(default_factory=dict)
    keys: ResultKeys = ResultKeys()
    result_sha256: str = ""
    identity: CaseIdentity = CaseIdentity()

    @property
    def status(self) -> Status:
        return Status.KEPT if self.row and self.outcome != Status.OK else self.outcome

    @property
    def explanation(self) -> str:
        kept = self.status == Status.KEPT
        return f"The earlier result is kept. {self.reason}" if kept else self.reason

    def after(self, outcome: Status, reason: str = "", quick_key: str = "") -> CaseRecord:
        """The record after another attempt, with its result as it was."""
        # File names can hold bytes that are no text.
        reason = " ".join(reason.encode(errors="replace").decode().split())
        attempt = {"outcome": outcome, "reason": reason, "quick_key": quick_key}
        return self.model_copy(update=attempt)


class Pair(Document):
    """Two cases. `obstacle` says why they are not compared, if they are not."""

    before: str = ""
    after: str
    days: int | None = None
    same_patient: bool = False
    obstacle: str = ""


class BatchDocument(Document):
    """batch.json: all that the table needs besides the records, so that it needs no input.

    `cases` counts each status. `listed` has the table's cases, in order, each with the columns
    that come from the manifest or the search. The file also gets the digests of the outputs.
    """

    format: Literal["pneumoct-batch"] = "pneumoct-batch"
    format_version: int = FORMAT_VERSION
    version: str = __version__
    cases: dict[Status, int] = Field(default_factory=dict)
    listed: dict[str, Row] = Field(default_factory=dict)
    pairs: list[Pair] = Field(default_factory=list)


class _Format1Record(BaseModel):
    status: Status
    row: Row


@dataclass(frozen=True)
class CohortFolder:
    path: Path

    @property
    def index_link(self) -> str | None:
        """From a case's report to the overview, which a batch has at its end and a node never."""
        return None if (self.path / INCOMING).is_dir() else f"../../{INDEX}"

    def result(self, case: str) -> Path:
        return self.path / "cases" / case

    def change(self, case: str) -> Path:
        """What changed between the patient's previous study and this one."""
        return self.path / "changes" / case

    def thumbnail(self, case: str) -> Path:
        return self.path / "records" / f"{case}.jpg"

    def cases(self) -> list[str]:
        return sorted(path.stem for path in self.path.glob("records/*.json"))

    def cases_besides(self, listed: Collection[str]) -> list[str]:
        """On macOS and Windows, the record of `a1` may be the very file of the listed `A1`."""
        spellings = {_folded(case): self._record(case) for case in listed}
        return [
            case
            for case in self.cases()
            if case not in listed
            and not (
                (alike := spellings.get(_folded(case)))
                and alike.exists()
                and alike.samefile(self._record(case))
            )
        ]

    def contents(self) -> BatchDocument | None:
        """None for a node, and for a batch that has never run to its end."""
        with suppress(OSError, ValueError, KeyError, csv.Error):
            if not (self.path / RECORD).exists():
                # The table is being written, or that was cut short by a kill.
                with self.writing():
                    OutputFolder(self.path, RECORD, ()).finish_interrupted()
            stored = BatchDocument.model_validate_json((self.path / RECORD).read_bytes())
            refuse_later_format(self.path, stored.format_version, FORMAT_VERSION, OutputError)
            return stored if stored.listed else self._listed_in_table(stored.format_version)
        return None

    def identities(self) -> dict[str, CaseIdentity]:
        return {case: self._stored(case).identity for case in self.cases()}

    def read(self, case: str) -> CaseRecord:
        return self._true_to_result(case, self._stored(case))

    def write(self, case: str, record: CaseRecord) -> None:
        with self.writing():
            content = json_text(self._true_to_result(case, record).model_dump())
            if not (file := self._record(case)).is_file() or file.read_bytes() != content.encode():
                publish_file(file, content, overwrite=True)

    def writing(self) -> FileLock:
        """Held briefly, by a run or by `review`, to change a record or the table. It may nest."""
        return FileLock(self.path.resolve() / ".pneumoct-writing", is_singleton=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by a run. The system drops it with its process, and the next holder puts back any
        result that was being replaced at that moment."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".pneumoct-lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(f"Another run of pneumoct is using {self.path}.") from None
        try:
            for case in self.cases():
                finish_saving(result := self.result(case))
                if not (result / RESULT).exists() and self._stored(case).row:
                    OutputFolder(result, RESULT, ()).finish_interrupted()
            yield
        finally:
            lock.release()

    def _record(self, case: str) -> Path:
        return self.path / "records" / f"{case}.json"

    def _stored(self, case: str) -> CaseRecord:
        """A record that is absent or damaged is that of a case yet to be done."""
        try:
            stored = json.loads(self._record(case).read_bytes())
            refuse_later_format(self.path, stored["format_version"], FORMAT_VERSION, OutputError)
            if stored["format_version"] == 1:
                return self._from_format_1(case, _Format1Record.model_validate(stored))
            if fingerprint := stored["identity"].get("fingerprint"):
                stored["identity"]["content"] = CaseIdentity.content_of(fingerprint)
            return CaseRecord.model_validate(stored)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return CaseRecord()

    def _true_to_result(self, case: str, record: CaseRecord) -> CaseRecord:
        """The record with the figures of the result as it is now. A reader may have saved since."""
        finish_saving(result := self.result(case))
        if record.keys.corrections and protected(result) is not Protected.SCAN_AND_MASKS:
            # The masks that a reader has let go of may be of other settings.
            record = record.model_copy(update={"keys": ResultKeys(), "quick_key": ""})
        try:
            digest = file_sha256(result / RESULT)
        except OSError:
            gone = CaseRecord(reason=GONE, identity=record.identity)
            return gone if record.row else record
        # An earlier release's row lacks some of the figures that its result holds.
        if digest == record.result_sha256 and record.row.keys() >= _FIGURES:
            return record
        try:
            row = updated_row(record.row, read_result(result))
        except InputError:
            return record
        return record.model_copy(update={"row": row, "result_sha256": digest})

    def _from_format_1(self, case: str, stored: _Format1Record) -> CaseRecord:
        """Its reason is dropped, since it may hold a path. Without keys, the case is redone."""
        identity = CaseIdentity(patient=self._patients_in_table.get(case, ""))
        return CaseRecord(outcome=stored.status, row=stored.row, identity=identity)

    def _listed_in_table(self, format_version: int) -> BatchDocument:
        """Up to version 0.3, the table alone held the cases' columns."""
        with (self.path / TABLE).open(encoding="utf-8", newline="") as file:
            rows = list(table := csv.DictReader(file))
            columns = list(table.fieldnames or ())
        cases = set(self.cases())
        features = {name for case in cases for name in self.read(case).row} - set(COLUMNS)
        last = columns[columns.index("format_version") + 1 :]
        carried = ["scanner", "kernel", *(name for name in last if name not in features)]
        listed: dict[str, Row] = {}
        for row in rows:
            # A name that looks like a formula was written with an apostrophe.
            case = row["case"] if row["case"] in cases else row["case"].removeprefix("'")
            listed[case] = {carried_name(name): row[name] for name in carried}
            # Format 1 showed the paths that it found by search.
            shown = row["input"] if row["line"] or format_version > 1 else ""
            line = int(row["line"]) if row["line"] else None
            listed[case] |= {"input": shown, "line": line, "patient": row["patient"]}
        return BatchDocument(listed=listed)

    @cached_property
    def _patients_in_table(self) -> dict[str, str]:
        with suppress(OSError, KeyError), (self.path / TABLE).open(encoding="utf-8") as file:
            return {row["case"]: row["patient"] for row in csv.DictReader(file) if not row["line"]}
        return {}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
