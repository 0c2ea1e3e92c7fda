"""The tables and pages of a cohort, made from what the folder holds."""

import pickle
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from pneumoct.batch.contents import RECORD, BatchDocument
from pneumoct.batch.curves import changes_page
from pneumoct.batch.pairs import CHANGE_COLUMNS, pair_row
from pneumoct.batch.records import FORMAT_VERSION, TABLE, CaseRecord, CohortFolder, Status
from pneumoct.batch.row import Row
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import COLUMNS
from pneumoct.io.output import OutputFolder
from pneumoct.io.table_writer import csv_text, write_csv
from pneumoct.notes import Code
from pneumoct.report.pages import render
from pneumoct.results.corrections import RATINGS, Verdict, read_verdict

INDEX, CHANGES_TABLE, CHANGES_PAGE = "index.html", "changes.csv", "changes.html"

# These hold for a whole protocol, and cast no doubt on one case.
_PROTOCOL_NOTES = {Code.CONTRAST, Code.THICK_SLICES, Code.LOSSY_COMPRESSION, Code.DICOM_UNLINKED}


@dataclass(frozen=True, repr=False)
class BatchResult:
    """A finished batch.

    Attributes:
        table: The path of cohort.csv.
        overview: The path of index.html.
        rows: The table's fixed columns for each case, which `pandas.DataFrame` takes.
        changes: The rows of changes.csv, for each study that follows another of its patient.
        left_out: The cases with a reader's work that the manifest no longer lists.

    >>> BatchResult(Path("cohort.csv"), Path("index.html"), [{"status": "ok"}]).counts
    {'ok': 1}
    """

    table: Path
    overview: Path
    rows: list[Row]
    changes: list[Row] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        """How many cases have each status."""
        return dict(Counter(str(row["status"]) for row in self.rows))

    def __repr__(self) -> str:
        return f"BatchResult({self.counts}, table={str(self.table)!r})"


def summary_folder(folder: CohortFolder, *, overwrite: bool, changes: bool = False) -> OutputFolder:
    names = (TABLE, INDEX, *(CHANGES_TABLE, CHANGES_PAGE) * changes)
    return OutputFolder(folder.path, RECORD, names, overwrite)


def write_summary(contents: BatchDocument, folder: CohortFolder, *, overwrite: bool) -> BatchResult:
    columns = dict.fromkeys((*COLUMNS, *next(iter(contents.listed.values()))))
    short: list[Row] = []
    revisions = {}
    # With radiomics the rows are long, so they wait on disk until all columns are known.
    with folder.writing(), tempfile.TemporaryFile() as waiting:
        for case, listed in contents.listed.items():
            record = folder.read(case)
            pickle.dump(row := table_row(folder, case, record, listed), waiting)
            columns |= dict.fromkeys(row)
            short.append(fixed_columns(row))
            revisions[case] = record.result_sha256[:8]
        changes = [
            pair_row(pair, contents.listed[pair.after]["patient"], folder)
            for pair in contents.pairs
        ]
        result = BatchResult(folder.path / TABLE, folder.path / INDEX, short, changes)

        def write(staging: Path) -> None:
            waiting.seek(0)
            with (staging / TABLE).open("w", encoding="utf-8", newline="") as file:
                write_csv(file, (pickle.load(waiting) for _ in short), list(columns))
            page = render(
                "cohort.html",
                rows=doubtful_first(short),
                revisions=revisions,
                followed=len({row["patient"] for row in changes}),
                ratings=RATINGS,
                counts=result.counts,
                scores=Counter(row["score"] for row in short if row["score"] is not None),
            )
            (staging / INDEX).write_text(page, "utf-8")
            if changes:
                (staging / CHANGES_TABLE).write_bytes(csv_text(changes, CHANGE_COLUMNS).encode())
                (staging / CHANGES_PAGE).write_text(changes_page(short, changes), "utf-8")

        document = BatchDocument(listed=contents.listed, pairs=contents.pairs).model_dump(
            mode="json"
        )
        document["cases"] = result.counts
        summary_folder(folder, overwrite=overwrite, changes=bool(changes)).publish(document, write)
    return result


def table_row(folder: CohortFolder, case: str, record: CaseRecord, listed: Row) -> Row:
    """`listed` holds the columns that come from the manifest or the search."""
    given = {name: value for name, value in listed.items() if value != "" or name not in record.row}
    reason = record.explanation
    try:
        verdict = read_verdict(folder.result(case))
    except (InputError, OSError):
        verdict, reason = Verdict(), f"{reason} Its rating and remark cannot be read.".strip()
    return {
        **record.row,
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
    return {name: row.get(name) for name in COLUMNS}


def doubtful_first(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=_doubt, reverse=True)


def _doubt(row: Row) -> tuple[bool, bool, int, int]:
    warnings = set(str(row["warnings"] or "").split())
    return (
        row["status"] != Status.OK,
        row["score"] is None,
        len(warnings - _PROTOCOL_NOTES),
        len(warnings),
    )
