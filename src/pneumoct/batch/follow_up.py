"""Comparing each study of a patient with the one before it."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial

from pneumoct.analysis.change import TwoPatientsError
from pneumoct.batch.case import described
from pneumoct.batch.contents import BatchDocument
from pneumoct.batch.discovery import study_moment
from pneumoct.batch.listing import ListedCase
from pneumoct.batch.pairs import Pair, PairRecord, change_row, pair_key, read_pair, write_pair
from pneumoct.batch.records import CohortFolder, Status
from pneumoct.batch.row import Row
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.summary import CHANGES_PAGE
from pneumoct.batch.timeline import StudyTime, timeline
from pneumoct.batch.workers import LostTask, run_tasks
from pneumoct.errors import InputError
from pneumoct.io.naming import paths_withheld
from pneumoct.progress import Progress, silent
from pneumoct.results.change_folder import measure_change, write_change
from pneumoct.results.scans import ScanPlace, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.version import __version__
from pneumoct.volume.images import CTVolume


def with_follow_up(
    listed: Mapping[str, Row],
    found: Mapping[str, ListedCase],
    folder: CohortFolder,
    earlier: Mapping[str, Row],
    *,
    same_patient: bool,
) -> BatchDocument:
    """The table's contents, with each patient's studies put in order and paired.

    `found` are the cases in today's input, and `earlier` is what the last run listed. A study
    without a result, such as one of the head, is passed over.
    """
    patients: dict[str, list[str]] = defaultdict(list)
    for case, row in listed.items():
        if patient := found[case].patient if case in found else str(row["patient"]):
            patients[patient].append(case)

    def time_of(case: str) -> StudyTime:
        if (own := found.get(case)) is None:
            return StudyTime(earlier=earlier.get(case, {}))
        scan = own.job.scan
        moment = own.moment or (None if scan.parts else study_moment(scan.path))
        return StudyTime(moment, own.order, earlier.get(case, {}))

    rows, pairs = dict(listed), list[Pair]()
    for cases in patients.values():
        measured = [case for case in cases if len(cases) > 1 and folder.read(case).row]
        if len(measured) > 1:
            columns, own_pairs = timeline({case: time_of(case) for case in measured})
            rows |= {case: rows[case] | own for case, own in columns.items()}
            pairs += [pair.model_copy(update={"same_patient": same_patient}) for pair in own_pairs]
    return BatchDocument(listed=rows, pairs=pairs)


def compare_pairs(
    pairs: list[Pair],
    places: Mapping[str, ScanPlace],
    settings: CaseSettings,
    folder: CohortFolder,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> None:
    """Bring the pairs up to date. A scan that is not in `places` is looked for where it lay."""
    keys = {pair.after: pair_key(pair, folder) for pair in pairs if not pair.obstacle}
    tasks = {
        pair.after: partial(
            _compare, pair, places.get(pair.before), places.get(pair.after), settings, folder
        )
        for pair in pairs
        if not pair.obstacle and not read_pair(folder, pair.after).is_current(keys[pair.after])
    }
    if tasks:
        progress(0, len(tasks), f"{len(tasks)} pair(s) of studies to compare")
    with closing(run_tasks(tasks, settings, workers=workers, scheduler=scheduler)) as ended:
        for done, (case, record) in enumerate(ended, 1):
            if isinstance(record, LostTask):
                record = PairRecord(outcome=Status.FAILED, reason=record.reason)
            stored = read_pair(folder, case)
            # Figures that still hold are kept, if they could not be made anew after an upgrade.
            if record.settled_by or not (stored.row and stored.key == keys[case]):
                write_pair(folder, case, record.model_copy(update={"key": keys[case]}))
            progress(done, len(tasks), f"the change to {case}: {record.outcome}")


def _compare(
    pair: Pair,
    before: ScanPlace | None,
    after: ScanPlace | None,
    settings: CaseSettings,
    folder: CohortFolder,
) -> PairRecord:
    with nullcontext() if settings.keep_paths else paths_withheld():
        try:
            first, second = (read_result(folder.result(case)) for case in (pair.before, pair.after))
            change = measure_change(
                first,
                second,
                before_scan=_undated_scan(first, before),
                after_scan=_undated_scan(second, after),
                days=pair.days,
                same_patient=pair.same_patient,
            )
            write_change(
                change,
                folder.change(pair.after),
                overwrite=settings.overwrite,
                label=f"{pair.before} to {pair.after}",
                index=f"../../{CHANGES_PAGE}",
            )
        except Exception as error:  # whatever goes wrong, it must cost this pair alone
            return PairRecord(
                outcome=Status.REFUSED if isinstance(error, InputError) else Status.FAILED,
                reason=described(error, folder),
                settled_by=__version__ if isinstance(error, TwoPatientsError) else "",
            )
    return PairRecord(outcome=Status.OK, row=change_row(change.document), settled_by=__version__)


def _undated_scan(result: StoredResult, place: ScanPlace | None) -> CTVolume:
    """The timeline has settled the order, perhaps against the headers."""
    try:
        ct = find_scan(result, place)
    except InputError as error:
        raise InputError(f"The scan of {result.folder.name} is missing or has changed.") from error
    return replace(ct, dicom=ct.dicom and replace(ct.dicom, study_moment=None))
