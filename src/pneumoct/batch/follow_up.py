"""Comparing each study of a patient with the one before it, and the record of each comparison."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import Field, ValidationError

from pneumoct.analysis.change import TwoPatientsError
from pneumoct.batch.case import described
from pneumoct.batch.discovery import study_moment
from pneumoct.batch.jobs import key_of
from pneumoct.batch.listing import ListedCase
from pneumoct.batch.records import CHANGES_PAGE, BatchDocument, CohortFolder, Status
from pneumoct.batch.row import Row
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.timeline import Pair, StudyTime, timeline
from pneumoct.batch.workers import LostTask, run_tasks
from pneumoct.errors import InputError
from pneumoct.followup.document import ChangeDocument
from pneumoct.io.naming import paths_withheld
from pneumoct.io.output import json_text, publish_file
from pneumoct.models.document import Document
from pneumoct.progress import Progress, silent
from pneumoct.results.change_folder import measure_change, write_change
from pneumoct.results.reader_work import masks_key
from pneumoct.results.scans import ScanLocation, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.images import CTVolume

_MAPPED = ("new_ml", "resolved_ml", "persistent_ml", "consolidated_ml")
_COMPARED = (
    *("score", "opacity_ml", "opacity_percent", "opacity_mass_percent"),
    *("volume_ml", "mass_g", "effusion_ml", "pneumothorax_ml"),
)
_MOMENTS = ("before", "after", "change")
_OF_A_PART = ("verdict", "new_ml", "resolved_ml", "persistent_ml")
CHANGE_COLUMNS = (
    *("patient", "before", "after", "days", "status", "reason", "verdict", "summary"),
    *(*_MAPPED, "noise_ml"),
    *(f"{figure}_{moment}" for figure in _COMPARED for moment in _MOMENTS),
    *(
        f"{part.key}_{name}"
        for part in (*Side, *Lobe)
        for name in (*_OF_A_PART, "score_change", "opacity_percent_change")
    ),
    *("warnings", "notes"),
)
_PENDING = "A result has changed since. Run the batch again to compare them anew."


class PairRecord(Document):
    """`key` is the `pair_key` that it holds for. `settled_by` is the version of pneumoct that
    compared the two, and is empty if another attempt may end otherwise."""

    key: str = ""
    outcome: Status = Status.FAILED
    reason: str = ""
    settled_by: str = ""
    row: Row = Field(default_factory=dict)

    def is_current(self, key: str) -> bool:
        return (self.key, self.settled_by) == (key, __version__)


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
        if (study := found.get(case)) is None:
            return StudyTime(earlier=earlier.get(case, {}))
        scan = study.job.scan
        moment = study.moment or (None if scan.parts else study_moment(scan.path))
        return StudyTime(moment, study.order, earlier.get(case, {}))

    rows, pairs = dict(listed), list[Pair]()
    for cases in patients.values():
        measured = [case for case in cases if len(cases) > 1 and folder.read(case).row]
        if len(measured) > 1:
            columns, steps = timeline({case: time_of(case) for case in measured})
            rows |= {case: rows[case] | columns[case] for case in columns}
            pairs += [pair.model_copy(update={"same_patient": same_patient}) for pair in steps]
    return BatchDocument(listed=rows, pairs=pairs)


def compare_pairs(
    pairs: list[Pair],
    locations: Mapping[str, ScanLocation],
    settings: CaseSettings,
    folder: CohortFolder,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> None:
    """Bring the pairs up to date. A scan that is not in `locations` is looked for where it lay."""
    keys = {pair.after: pair_key(pair, folder) for pair in pairs if not pair.obstacle}
    tasks = {
        pair.after: partial(
            _compare, pair, locations.get(pair.before), locations.get(pair.after), settings, folder
        )
        for pair in pairs
        if not pair.obstacle and not _read_pair(folder, pair.after).is_current(keys[pair.after])
    }
    if tasks:
        progress(0, len(tasks), f"{len(tasks)} pair(s) of studies to compare")
    with closing(run_tasks(tasks, settings, workers=workers, scheduler=scheduler)) as ended:
        for done, (case, record) in enumerate(ended, 1):
            if isinstance(record, LostTask):
                record = PairRecord(outcome=Status.FAILED, reason=record.reason)
            stored = _read_pair(folder, case)
            # Figures that still hold are kept, if they could not be made anew after an upgrade.
            if record.settled_by or not (stored.row and stored.key == keys[case]):
                content = json_text(record.model_dump() | {"key": keys[case]})
                publish_file(_record(folder, case), content, overwrite=True)
            progress(done, len(tasks), f"the change to {case}: {record.outcome}")


def _compare(
    pair: Pair,
    before: ScanLocation | None,
    after: ScanLocation | None,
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
    return PairRecord(outcome=Status.OK, row=_change_row(change.document), settled_by=__version__)


def _undated_scan(result: StoredResult, location: ScanLocation | None) -> CTVolume:
    """The timeline has settled the order, perhaps against the headers."""
    try:
        ct = find_scan(result, location)
    except InputError as error:
        raise InputError(f"The scan of {result.folder.name} is missing or has changed.") from error
    return replace(ct, dicom=ct.dicom and replace(ct.dicom, study_moment=None))


def pair_key(pair: Pair, folder: CohortFolder) -> str:
    """Changes with either case's masks or scan, and not with its reports or its rating."""
    rows = {case: folder.read(case).row for case in (pair.before, pair.after)}
    results = [
        (masks_key(folder.result(case)), row.get("mean_hu"), row.get("score"))
        for case, row in rows.items()
    ]
    return key_of(pair.model_dump(), results)


def _read_pair(folder: CohortFolder, after: str) -> PairRecord:
    try:
        record = PairRecord.model_validate_json(_record(folder, after).read_bytes())
    except (OSError, ValidationError):
        return PairRecord()
    return record if not record.row or folder.change(after).is_dir() else PairRecord()


def pair_row(pair: Pair, patient: object, folder: CohortFolder) -> Row:
    """The pair's row of changes.csv. Figures of masks that have changed since are left out."""
    row: Row = dict.fromkeys(CHANGE_COLUMNS)
    row |= {"patient": str(patient), "before": pair.before, "after": pair.after, "days": pair.days}
    if pair.obstacle:
        return row | {"status": Status.REFUSED.value, "reason": pair.obstacle}
    record = _read_pair(folder, pair.after)
    if record.key != pair_key(pair, folder):
        return row | {"status": "pending", "reason": _PENDING}
    return row | record.row | {"status": record.outcome.value, "reason": record.reason}


def _change_row(change: ChangeDocument) -> Row:
    row: Row = {"verdict": change.verdict, "summary": change.summary}
    row |= {name: getattr(change.lungs, name) for name in (*_MAPPED, "noise_ml")}
    for figure in _COMPARED:
        difference = getattr(change.lungs, figure)
        row |= {f"{figure}_{moment}": getattr(difference, moment) for moment in _MOMENTS}
    for key, part in (change.sides | change.lobes).items():
        row |= {f"{key}_{name}": getattr(part, name) for name in _OF_A_PART}
        row[f"{key}_score_change"] = part.score.change
        row[f"{key}_opacity_percent_change"] = part.opacity_percent.change
    warnings = (note.code for note in change.notes if note.level == "warning")
    return row | {
        "warnings": " ".join(dict.fromkeys(warnings)),
        "notes": " ".join(dict.fromkeys(note.code for note in change.notes)),
    }


def _record(folder: CohortFolder, after: str) -> Path:
    return folder.path / "records" / "changes" / f"{after}.json"
