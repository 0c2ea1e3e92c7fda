"""The cases of the folder that is under review, a result's or a batch's, and their scans."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Lock

from pneumoct.batch.records import CohortFolder, Row
from pneumoct.batch.reviewing import ReviewedCohort
from pneumoct.batch.run import listed_jobs
from pneumoct.demo.simulation import painted_sample
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.result_files import RESULT
from pneumoct.notes import Code
from pneumoct.results.reader_work import has_draft
from pneumoct.results.scans import ScanLocation, as_scan_of, find_scan, remembered_locations
from pneumoct.results.stored import StoredResult, finish_saving, read_result
from pneumoct.review.case import OpenCase
from pneumoct.volume.images import CTVolume

LONE_CASE = "result"
# The case on the screen, the one before it and the one after it.
_KEPT_OPEN = 3


class Workspace:
    """`scan` is a result's scan, or a batch's input. `locations` has its scans, by the name of
    their result's folder. `cohort` is the batch's, also if only one of its cases is open.
    With `overwrite`, a report or table that was edited by hand is replaced."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        scan: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        given, self.overwrite = Path(folder), overwrite
        self.folder = (given.parent if given.name == RESULT else given).resolve()
        finish_saving(self.folder)
        if not given.exists():
            raise InputError(f"{folder} does not exist.")
        # One folder may hold both, and the result is then asked for by its file.
        prefers_batch = given.name != RESULT and bool(CohortFolder(self.folder).cases())
        self.is_batch = prefers_batch or not (self.folder / RESULT).exists()
        if self.is_batch and not (self.folder / "records").is_dir():
            raise InputError(f"{folder} holds neither a result of `analyze` nor a batch.")
        cohort = CohortFolder(self.folder if self.is_batch else self.folder.parent.parent)
        is_case = self.folder == cohort.result(self.folder.name) and bool(cohort.cases())
        in_cohort = self.is_batch or is_case
        self.cohort = ReviewedCohort(cohort.path, overwrite=overwrite) if in_cohort else None
        self.names: list[str] = []
        if not self.rows():
            raise InputError(f"{folder} has no case with a result yet.")
        self.locations = self._given_locations(Path(scan)) if scan else {}
        self._open: dict[str, Future[OpenCase]] = {}
        self._opening, self._readers = Lock(), ThreadPoolExecutor(2)
        self._comparer = ThreadPoolExecutor(1)

    def rows(self) -> list[Row]:
        """The work list. It keeps its order while cases are corrected, and new ones go last."""
        listed = self.cohort.work_list() if self.cohort else []
        if not self.is_batch:
            self.names = [LONE_CASE]
            return [{"case": LONE_CASE}]
        cases = (self.folder / "cases").resolve()
        rows = {
            name: row
            for row in listed
            if (cases / (name := str(row["case"]))).resolve().parent == cases
        }
        self.names = [name for name in dict.fromkeys((*self.names, *rows)) if name in rows]
        return [rows[name] for name in self.names]

    def result_folder(self, name: str) -> Path:
        if name not in self.names:
            raise LookupError(name)
        return CohortFolder(self.folder).result(name) if self.is_batch else self.folder

    def scan_of(self, stored: StoredResult) -> CTVolume:
        location = self.locations.get(stored.folder.name)
        if not location and Code.SIMULATED in {note.code for note in stored.notes}:
            # The demo's scan is no file.
            return as_scan_of(stored, painted_sample()[0])
        return find_scan(stored, location)

    def require_scans(self) -> None:
        """Fail at the start, and not at each case, if no scan can be found."""
        if not self.is_batch:
            self.case(LONE_CASE)
        elif not self.locations and not any(
            remembered_locations(read_result(self.result_folder(name))) for name in self.names
        ):
            raise InputError(
                "It is not known where the scans lie. Give the batch's input as `scan`."
            )

    def case(self, name: str) -> OpenCase:
        return self.start_opening(name).result()

    def start_opening(self, name: str) -> Future[OpenCase]:
        folder = self.result_folder(name)
        with self._opening:
            opening = self._open.pop(name, None)
            if opening is None or (opening.done() and opening.exception()):
                opening = self._readers.submit(self._opened, folder)
            self._open[name] = opening
            for old in set(list(self._open)[:-_KEPT_OPEN]) - self.saving().keys():
                del self._open[old]
        return opening

    def saving(self) -> dict[str, OpenCase]:
        """The cases whose saves are under way."""
        return {
            name: opening.result()
            for name, opening in self._open.copy().items()
            if opening.done() and not opening.exception() and opening.result().saving
        }

    def start_comparing(self, name: str) -> None:
        if self.cohort:
            self._comparer.submit(self.cohort.compare_again, name, self.locations)

    def wait_for_saves(self) -> None:
        for case in self.saving().values():
            case.wait_for_saves()
        self._comparer.submit(lambda: None).result()

    def _opened(self, folder: Path) -> OpenCase:
        case = OpenCase(folder, self.scan_of)
        if has_draft(folder) and case.history.digest == case.history.saved.digest:
            # A kill came before the draft was set aside, as it is at the end of any action.
            with suppress(PneumoctError):
                case.discard(case.version)
            if self.cohort:
                self.cohort.refresh(folder.name)
        return case

    def _given_locations(self, scan: Path) -> dict[str, ScanLocation]:
        if not self.cohort or not (self.is_batch or scan.suffix.lower() in (".csv", ".xlsx")):
            return {self.folder.name: ScanLocation(scan)}
        jobs = listed_jobs(scan, self.cohort.folder.path)
        if self.is_batch and jobs.keys().isdisjoint(self.names):
            raise InputError(
                f"{scan} holds none of this batch's cases. Give the batch's own input."
            )
        return {case: job.scan for case, job in jobs.items()}
