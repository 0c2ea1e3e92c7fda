"""What `review` needs of a batch's or a node's folder. All of it is safe while either runs."""

import os
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from pneumoct.analysis import Analysis
from pneumoct.batch.case import INDEX_LINK, write_thumbnail
from pneumoct.batch.contents import read_contents, settled_contents
from pneumoct.batch.follow_up import compare_pairs
from pneumoct.batch.records import MISSING, CohortFolder
from pneumoct.batch.row import Row, row_of
from pneumoct.batch.run import listed_cases
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.summary import doubtful_first, fixed_columns, table_row, write_summary
from pneumoct.results.scans import ScanPlace


def batch_of(result_folder: Path) -> tuple[Path, str] | None:
    """The batch's or node's folder and the case's name, if this result is one of its cases."""
    result = result_folder.resolve()
    folder = CohortFolder(result.parent.parent)
    is_case = folder.result(result.name) == result and (folder.path / "records").is_dir()
    return (folder.path, result.name) if is_case else None


def index_link(batch_folder: Path) -> str | None:
    """The `index` of a case's report. A node has none."""
    return INDEX_LINK if CohortFolder(batch_folder).has_index else None


def work_list(batch_folder: Path) -> list[Row]:
    """The table's fixed columns for each case that has a result, the doubtful ones first."""
    folder = CohortFolder(batch_folder)
    listed = contents.listed if (contents := read_contents(folder)) else {}
    rows = []
    for case in dict.fromkeys((*listed, *folder.cases())):
        record = folder.read(case)
        # A case that was taken out of the manifest has left the cohort.
        if record.row and (case in listed or record.reason != MISSING):
            rows.append(fixed_columns(table_row(folder, case, record, listed.get(case, {}))))
    return doubtful_first(rows)


def case_places(source: str | os.PathLike[str], batch_folder: Path) -> dict[str, ScanPlace]:
    """Where each case's scan lies in the batch's input, a folder tree or a manifest."""
    cases = listed_cases(Path(source), CohortFolder(batch_folder.resolve()), show_paths=True)
    return {case.job.case: case.job.scan for case in cases}


def refresh_case(batch_folder: Path, case: str, analysis: Analysis | None = None) -> None:
    """Bring the case's record, the table and the overview in step with its result folder.

    Give the `analysis` if new masks were saved. An `OutputError` means that the table was edited
    by hand or cannot be written. The record is refreshed even then.
    """
    folder = CohortFolder(batch_folder.resolve())
    if analysis:
        write_thumbnail(analysis, folder, case)
    with folder.writing():
        record = folder.read(case)
        if analysis:
            # The record is checked against the result again, in case that has changed since.
            row = row_of(analysis) | {n: v for n in ("age", "sex") if (v := record.row.get(n))}
            folder.write(case, record.model_copy(update={"row": row, "result_sha256": ""}))
        if contents := settled_contents(folder):
            write_summary(contents, folder, overwrite=False)


def refresh_changes(
    batch_folder: Path, case: str, places: Mapping[str, ScanPlace] | None = None
) -> None:
    """Compare a corrected case anew with its patient's studies before and after it.

    That takes seconds, in a process apart. Until then, changes.csv calls these pairs pending.
    A scan that is not in `places` is looked for where it lay.
    """
    folder = CohortFolder(batch_folder.resolve())
    contents = settled_contents(folder)
    pairs = [one for one in contents.pairs if case in (one.before, one.after)] if contents else []
    if pairs:
        # In turn, or the comparison of an earlier save could end last and replace this one.
        with FileLock(folder.path / ".pneumoct-comparing"):
            compare_pairs(pairs, places or {}, CaseSettings(), folder, workers=1)
        refresh_case(batch_folder, case)
