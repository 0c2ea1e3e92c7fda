"""The tables and pages of a cohort, made from what the folder holds."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from markupsafe import Markup

from pneumoct.analysis.findings import PNEUMOTHORAX, SUSPECTED_PNEUMOTHORAX
from pneumoct.batch.follow_up import CHANGE_COLUMNS, pair_row
from pneumoct.batch.protocols import protocol_traits, protocol_warning
from pneumoct.batch.records import (
    CHANGES_PAGE,
    CHANGES_TABLE,
    DICTIONARY,
    FORMAT_VERSION,
    INDEX,
    RECORD,
    REGIONS_TABLE,
    TABLE,
    BatchDocument,
    CaseRecord,
    CohortFolder,
    Pair,
    Row,
    Status,
)
from pneumoct.batch.tables import band_figures, case_lines, dictionary_text, region_header
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import COLUMNS, REGIONAL_FIGURES, is_band
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_line, csv_text
from pneumoct.notes import Code
from pneumoct.report.changes_page import changes_page
from pneumoct.report.pages import render
from pneumoct.results.reader_work import RATINGS, Verdict, read_verdict

_FIXED = frozenset(COLUMNS)


@dataclass(frozen=True, repr=False)
class BatchResult:
    """A finished batch.

    Attributes:
        table: The path of cohort.csv.
        overview: The path of index.html.
        rows: Each case's fixed columns and bands, which `pandas.DataFrame` takes.
        changes: The rows of changes.csv, for each study that follows another of its patient.
        left_out: The cases with a reader's work that the manifest no longer lists.
        private_columns: The manifest's columns of dates, names and paths, which were not copied.
        protocol: Sentences on how the scans were made.
        protocol_warning: Why their densities cannot be compared, if they cannot.

    >>> BatchResult(Path("cohort.csv"), Path("index.html"), [{"status": "ok"}]).counts
    {'ok': 1}
    """

    table: Path
    overview: Path
    rows: list[Row]
    changes: list[Row] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    private_columns: list[str] = field(default_factory=list)
    protocol: list[str] = field(default_factory=list)
    protocol_warning: str | None = None

    @property
    def counts(self) -> dict[str, int]:
        """How many cases have each status."""
        return dict(Counter(str(row["status"]) for row in self.rows))

    def __repr__(self) -> str:
        return f"BatchResult({self.counts}, table={str(self.table)!r})"


def summary_folder(folder: CohortFolder, *, overwrite: bool, changes: bool = False) -> OutputFolder:
    names = (TABLE, REGIONS_TABLE, DICTIONARY, INDEX, *(CHANGES_TABLE, CHANGES_PAGE) * changes)
    return OutputFolder(folder.path, RECORD, names, overwrite)


@dataclass(frozen=True)
class _Entry:
    """One case as it is written. With radiomics its `further` cells are many, so they are held as
    text, for the first `width` of the further columns."""

    fixed: Row
    bands: Row
    further: str
    width: int
    revision: str
    html: dict[tuple[bool, ...], str] = field(default_factory=dict, compare=False)
    texts: dict[tuple[str, ...], tuple[bytes, bytes]] = field(default_factory=dict, compare=False)

    @cached_property
    def row(self) -> Row:
        return self.fixed | self.bands if self.bands else self.fixed

    def lines(self, figures: tuple[str, ...]) -> tuple[bytes, bytes]:
        """In cohort.csv, and in a regions.csv with these figures."""
        if figures not in self.texts:
            fixed, by_region = case_lines(self.row, figures)
            self.texts[figures] = (fixed + self.further).encode(), by_region.encode()
        return self.texts[figures]


class Summary:
    """Each case's text is kept, so that a change to one is written without reading the others."""

    def __init__(self, folder: CohortFolder, contents: BatchDocument) -> None:
        self.folder = folder
        self._entries: dict[str, _Entry] = {}
        self.read(contents)

    def read(self, contents: BatchDocument) -> None:
        self.contents = contents
        first = next(iter(contents.listed.values()))
        self._further = dict.fromkeys(name for name in first if name not in _FIXED)
        self._entries = {case: self._entry(case) for case in contents.listed}
        self._changes = {pair: self._change(pair) for pair in contents.pairs}

    @property
    def rows(self) -> list[Row]:
        return [entry.row for entry in self._entries.values()]

    def refresh(self, case: str) -> bool:
        """Read one case again. Returns whether anything has changed."""
        if case not in self._entries:
            return False
        entry = self._entry(case)
        changes = {p: self._change(p) for p in self._changes if case in (p.before, p.after)}
        if entry == self._entries[case] and all(self._changes[p] == changes[p] for p in changes):
            return False
        self._entries[case] = entry
        self._changes |= changes
        return True

    def is_written(self) -> bool:
        """The pages are written together with the tables, so those tell."""
        with suppress(OSError):
            tables = self._tables().items()
            return all((self.folder.path / name).read_bytes() == text for name, text in tables)
        return False

    def write(self, *, overwrite: bool) -> BatchResult:
        """The caller holds `CohortFolder.writing`."""
        path, rows, changes = self.folder.path, self.rows, list(self._changes.values())
        result = BatchResult(
            path / TABLE,
            path / INDEX,
            rows,
            changes,
            protocol=protocol_traits(rows),
            protocol_warning=protocol_warning(rows),
        )
        pages = {INDEX: self._overview(result)}
        pages |= {CHANGES_PAGE: changes_page(rows, changes)} if changes else {}
        document = BatchDocument(pairs=self.contents.pairs).model_dump(mode="json")
        document |= {"cases": result.counts, "listed": self.contents.listed}
        output = summary_folder(self.folder, overwrite=overwrite, changes=bool(changes))
        output.publish_texts(document, {**self._tables(), **pages})
        return result

    def _entry(self, case: str) -> _Entry:
        record = self.folder.read(case)
        row = table_row(self.folder, case, record, self.contents.listed[case])
        others = [name for name in row if name not in _FIXED]
        self._further |= dict.fromkeys(others)
        further = csv_line(("", *map(row.get, self._further))) if self._further else ""
        bands = {name: row[name] for name in others if row.get("bands") and is_band(name)}
        revision = record.result_sha256[:8]
        entry = _Entry(fixed_columns(row), bands, further, len(self._further), revision)
        # The earlier one has its text already.
        return earlier if (earlier := self._entries.get(case)) and earlier == entry else entry

    def _change(self, pair: Pair) -> Row:
        return pair_row(pair, self.contents.listed[pair.after]["patient"], self.folder)

    def _tables(self) -> dict[str, bytes]:
        width, header = len(self._further), csv_line((*COLUMNS, *self._further)).encode()
        bands = band_figures(self.rows)
        figures = tuple(figure.name for figure in (*REGIONAL_FIGURES, *bands))
        entries = self._entries.values()
        lines = (entry.lines(figures)[0] + b"," * (width - entry.width) for entry in entries)
        by_region = (entry.lines(figures)[1] for entry in entries)
        carried = next(iter(self.contents.listed.values()))
        tables = {
            TABLE: b"\n".join((header, *lines, b"")),
            REGIONS_TABLE: b"".join((region_header(figures).encode(), *by_region)),
            DICTIONARY: dictionary_text((*COLUMNS, *self._further), bands, carried).encode(),
        }
        if changes := list(self._changes.values()):
            tables[CHANGES_TABLE] = csv_text(changes, CHANGE_COLUMNS).encode()
        return tables

    def _overview(self, result: BatchResult) -> str:
        rows = result.rows
        shown = {
            "answered": any(row["predicted"] is not None or row["abstained"] for row in rows),
            "has_visits": any(row["patient"] not in (None, "", row["case"]) for row in rows),
        }
        layout = tuple(shown.values())
        entries = [self._entries[str(row["case"])] for row in doubtful_first(rows)]
        for entry in entries:
            if layout not in entry.html:
                values = {"row": entry.fixed, "revision": entry.revision, **shown}
                entry.html[layout] = render("cohort-row.html", ratings=RATINGS, **values)
        return render(
            "cohort.html",
            cases=len(rows),
            table_rows=Markup("\n".join(entry.html[layout] for entry in entries)),
            **shown,
            followed=len({row["patient"] for row in result.changes}),
            counts=result.counts,
            protocol=result.protocol,
            protocol_warning=result.protocol_warning,
            scores=Counter(row["score"] for row in rows if row["score"] is not None),
            rated=sum(bool(row["review_rating"]) for row in rows),
            corrected=sum(bool(row["corrected"]) for row in rows),
        )


def table_row(folder: CohortFolder, case: str, record: CaseRecord, listed: Row) -> Row:
    """`listed` holds the columns that come from the manifest or the search."""
    given = {name: value for name, value in listed.items() if value != "" or name not in record.row}
    reason = record.explanation
    try:
        verdict = read_verdict(folder.result(case))
    except (InputError, OSError):
        verdict, reason = Verdict(), f"{reason} Its rating and remark cannot be read.".strip()
    measured = record.row
    if measured:
        warnings = verdict.warnings(str(measured.get("warnings") or "").split())
        measured = measured | {"warnings": " ".join(warnings)}
        if verdict.approved:
            findings = str(measured.get("findings") or "")
            measured["findings"] = findings.replace(SUSPECTED_PNEUMOTHORAX, PNEUMOTHORAX)
    return {
        **measured,
        **given,
        "case": case,
        "status": record.status.value,
        "reason": reason,
        "review_rating": verdict.rating,
        "review_remark": verdict.remark,
        "review_outdated": verdict.outdated if verdict.rating else None,
        "format_version": FORMAT_VERSION,
    }


def fixed_columns(row: Row) -> Row:
    return dict(zip(COLUMNS, map(row.get, COLUMNS), strict=True))


def doubtful_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=_doubt, reverse=True)


def _doubt(row: Row) -> tuple[bool, bool, bool, int]:
    warnings = str(row["warnings"] or "").split()
    unusable = Code.RATED_UNUSABLE in warnings
    return row["status"] != Status.OK, unusable, row["score"] is None, len(warnings)
