"""A batch's or a node's folder while it is reviewed. All of this is safe while either runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from filelock import FileLock

from pneumoct.batch.follow_up import compare_pairs
from pneumoct.batch.records import GONE, MISSING, RECORD, CohortFolder, Row, Status
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.summary import Summary, doubtful_first, fixed_columns, table_row
from pneumoct.errors import PneumoctError
from pneumoct.io.output import ForeignFileError
from pneumoct.results.scans import ScanLocation
from pneumoct.results.stored import REVIEW, file_stamps


class ReviewedCohort:
    """Keeps the tables in step with the cases. `problem` says why they are behind, if they are.

    With `overwrite`, a table that was changed by hand is replaced.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.folder, self._overwrite, self._in_use = CohortFolder(path), overwrite, Lock()
        self.problem: str | None = None
        self._summary: Summary | None = None
        self._stamp: str | None = None

    def work_list(self) -> list[Row]:
        """The table's fixed columns for each case that has a result, the doubtful ones first.

        Tables that a kill or another program has left behind the cases are mended.
        """
        with self._in_use:
            summary = self._read()
            if summary and any(row["reason"] == GONE for row in summary.rows):
                with suppress(PneumoctError, OSError), self.folder.locked():
                    summary = self._read()
            rows = summary.rows if summary else []
            if summary and any(self.folder.path.glob(f"cases/*/{REVIEW}")):
                with self._noting_problems():
                    if not summary.is_written():
                        self._write()
        # A run that is under way has listed none of its new cases yet.
        for case in self.folder.cases_besides(summary.contents.listed if summary else ()):
            # One that was taken out of the manifest has left the cohort.
            if (record := self.folder.read(case)).reason != MISSING:
                rows.append(fixed_columns(table_row(self.folder, case, record, {})))
        return doubtful_first([row for row in rows if row["status"] in (Status.OK, Status.KEPT)])

    def refresh(self, case: str) -> None:
        """Bring the case's record and its rows of the tables in step with its result folder."""
        with self._in_use, self._noting_problems(), self.folder.writing():
            self.folder.write(case, self.folder.read(case))
            changed = self._summary is not None and self._summary.refresh(case)
            if changed or self.problem or not self._is_current():
                self._write()

    def compare_again(self, case: str, locations: Mapping[str, ScanLocation]) -> None:
        """Compare a corrected case anew with its patient's studies before and after it.

        That takes seconds, in a process apart. Until then, changes.csv calls these pairs pending.
        A scan that is not in `locations` is looked for where it lay.
        """
        pairs = self._summary.contents.pairs if self._summary else []
        if pairs := [pair for pair in pairs if case in (pair.before, pair.after)]:
            # In turn, or the comparison of an earlier save could end last and replace this one.
            comparing = FileLock(self.folder.path / ".pneumoct-comparing")
            with suppress(PneumoctError, OSError), comparing:
                compare_pairs(pairs, locations, CaseSettings(), self.folder, workers=1)
            self.refresh(case)

    def _read(self) -> Summary | None:
        # Taken first, so that a table that is written during the reading is noticed afterwards.
        self._stamp = file_stamps([self.folder.path / RECORD])
        contents = self.folder.contents()
        if contents and self._summary:
            self._summary.read(contents)
        else:
            self._summary = Summary(self.folder, contents) if contents else None
        return self._summary

    def _is_current(self) -> bool:
        """Whether no run and no other editor has written the tables since they were read."""
        return self._stamp == file_stamps([self.folder.path / RECORD])

    def _write(self) -> None:
        with self.folder.writing():
            if summary := self._summary if self._is_current() else self._read():
                summary.write(overwrite=self._overwrite)
                self._stamp = file_stamps([self.folder.path / RECORD])

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
            self.problem = None
        except (PneumoctError, OSError) as error:
            self.problem = f"The case is saved, but the cohort's tables are behind. {advice(error)}"


def advice(error: Exception) -> str:
    """The error in words for a reader, who cannot give the editor another folder."""
    if not isinstance(error, ForeignFileError):
        return str(error)
    return (
        f"{', '.join(error.names)} was edited outside pneumoct, and is left as it is. Rename it or "
        "move it away and go on, or start the editor again with `overwrite`."
    )
