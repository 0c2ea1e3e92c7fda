"""Putting each patient's studies in order, and comparing each with the one before it.

A study whose score is withheld, or that is rated unusable, is passed over as the earlier of two.

Only the days between them leave here, never a date.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, time, timedelta
from functools import partial
from itertools import pairwise
from pathlib import Path

from pydantic import Field, ValidationError

from pneumoct.analysis.change import TwoPatientsError
from pneumoct.batch.case import described, key_of
from pneumoct.batch.discovery import study_moment
from pneumoct.batch.listing import ListedCase
from pneumoct.batch.records import (
    CHANGES_PAGE,
    BatchDocument,
    CohortFolder,
    Pair,
    Row,
    Status,
    note_columns,
)
from pneumoct.batch.settings import CaseSettings
from pneumoct.batch.workers import LostTask, run_tasks
from pneumoct.errors import InputError
from pneumoct.followup.document import ChangeDocument
from pneumoct.io.naming import paths_withheld
from pneumoct.io.output import json_text, publish_file
from pneumoct.models.document import Document
from pneumoct.progress import Progress, silent
from pneumoct.results.change_folder import measure_change, write_change
from pneumoct.results.reader_work import is_rated_unusable, masks_key
from pneumoct.results.scans import ScanLocation, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.images import CTVolume

_NO_TIME = (
    "It is not known when this study was made. List the scans in a manifest with the columns "
    "'patient' and 'date' or 'order'."
)
_SAME_TIME = (
    "Both have the same date and time, or order, so this is no later study. If it is one, say so "
    "in a manifest's column 'order'."
)
_MAPPED = ("new_ml", "resolved_ml", "persistent_ml", "consolidated_ml")
_COMPARED = (
    *("score", "opacity_ml", "opacity_percent", "opacity_mass_percent"),
    *("volume_ml", "mass_g", "effusion_ml", "pneumothorax_ml"),
)
_MOMENTS = ("before", "after", "change")
_OF_A_PART = ("verdict", "new_ml", "resolved_ml", "persistent_ml")
_FOCUS_COURSES = ("new", "grown", "shrunk", "gone")
# For each kind of figure, the key within it by the column's name.
_OF_ONE_PROTOCOL = {
    "density": {name: name for name in ("laa_950_percent", "haa_percent", "perc15_adjusted_hu")},
    "airways": {f"airways_{name}": name for name in ("volume_ml", "length_mm", "branches")},
    "vessels": {f"vessels_{name}": name for name in ("volume_ml", "bv5_percent")},
}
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
    *(*(f"foci_{course}" for course in _FOCUS_COURSES), "foci_summary"),
    *(f"{figure}_change" for figures in _OF_ONE_PROTOCOL.values() for figure in figures),
)
_PENDING = "A result has changed since. Run the batch again to compare them anew."


@dataclass(frozen=True)
class StudyTime:
    """`order` is the user's, and overrules the dates. `earlier` is the last run's row.

    Only a `usable` study is a baseline for the next, as long as there is one.
    """

    moment: datetime | None = None
    order: float | None = None
    earlier: Row = field(default_factory=dict)
    usable: bool = True


def timeline(studies: Mapping[str, StudyTime]) -> tuple[dict[str, Row], list[Pair]]:
    """One patient's columns `study_number` and `days_from_first` by case, and the pairs."""
    moments = _moments(studies)
    orders = {case: study.order for case, study in studies.items() if study.order is not None}
    seconds = {case: (at - datetime.min).total_seconds() for case, at in moments.items()}
    ranks = orders if len(orders) > 1 else seconds
    placed = sorted(ranks, key=lambda case: ranks[case])
    days = _days_from_first(placed, moments)

    columns: dict[str, Row] = {}
    pairs, number, before, baseline = [], 0, "", ""
    for case in placed:
        if before and ranks[case] == ranks[before]:
            pairs.append(Pair(before=before, after=case, obstacle=_SAME_TIME))
        else:
            if baseline:
                gap = days[case] - days[baseline] if days else None
                pairs.append(Pair(before=baseline, after=case, days=gap))
            if studies[case].usable or not (baseline and studies[baseline].usable):
                baseline = case
            number, before = number + 1, case
        columns[case] = {"study_number": number, "days_from_first": days.get(case)}
    pairs += [Pair(after=case, obstacle=_NO_TIME) for case in studies if case not in ranks]
    return columns, pairs


def _days_from_first(placed: list[str], moments: Mapping[str, datetime]) -> dict[str, int]:
    """By the calendar. Empty if a date is missing, or the dates are not real: an anonymiser may
    have made them all alike, or put them out of the user's order."""
    known = [moments[case] for case in placed if case in moments]
    if len(known) < len(placed) or len(set(known)) < 2 or any(a > b for a, b in pairwise(known)):
        return {}
    return {case: (moments[case].date() - known[0].date()).days for case in placed}


def _moments(studies: Mapping[str, StudyTime]) -> dict[str, datetime]:
    """While a study's files are away, the studies keep the places that the last run gave them."""
    known = {case: study.moment for case, study in studies.items() if study.moment}
    offsets = {
        case: timedelta(days=days, seconds=number)
        for case, study in studies.items()
        if isinstance(days := study.earlier.get("days_from_first"), int)
        and isinstance(number := study.earlier.get("study_number"), int)
    }
    if offsets.keys() <= known.keys():
        return known
    if anchor := next((case for case in known if case in offsets), None):
        first_day = datetime.combine(known[anchor].date(), time()) - timedelta(offsets[anchor].days)
        return known | {case: first_day + offset for case, offset in offsets.items()}
    # No study is in both, so the new ones cannot be placed against the others.
    if len(offsets) > 1:
        return {case: datetime.min + offset for case, offset in offsets.items()}
    return known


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

    rows, pairs = dict(listed), list[Pair]()
    for cases in patients.values():
        measured = [case for case in cases if len(cases) > 1 and folder.read(case).row]
        if len(measured) > 1:
            moments = _known_moments([found[case] for case in measured if case in found])
            # The last run's order stands in only while some input is away.
            away = any(folder.read(case).status == Status.KEPT for case in measured)
            times = {
                case: StudyTime(
                    moments.get(case),
                    found[case].order if case in found else None,
                    earlier.get(case, {}) if away else {},
                    usable=folder.read(case).row.get("score") is not None
                    and not _is_unusable(folder, case),
                )
                for case in measured
            }
            columns, steps = timeline(times)
            rows |= {case: rows[case] | columns[case] for case in columns}
            pairs += [pair.model_copy(update={"same_patient": same_patient}) for pair in steps]
    return BatchDocument(listed=rows, pairs=pairs)


def _known_moments(studies: list[ListedCase]) -> dict[str, datetime]:
    """When one patient's studies were made, all by the manifest or all by the headers.

    An anonymiser may have shifted the headers' dates, and a manifest's date often lacks the hour.
    So the headers fill a manifest's gaps only if they bear out every date that it gives.
    """
    listed = {study.job.case: study.moment for study in studies if study.moment}
    if len(listed) == len(studies):
        return listed
    # A tree's studies are listed with their headers' moments already.
    scans = {study.job.case: study.job.scan for study in studies if not study.job.scan.parts}
    headers = {case: moment for case, scan in scans.items() if (moment := study_moment(scan.path))}
    agree = all(
        case in headers and moment in (headers[case], datetime.combine(headers[case], time()))
        for case, moment in listed.items()
    )
    return headers if agree else listed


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
    """Changes with either case's masks or scan, and with a rating of 1, not with its reports."""
    rows = {case: folder.read(case).row for case in (pair.before, pair.after)}
    results = [
        (masks_key(folder.result(case)), row.get("mean_hu"), row.get("score"))
        for case, row in rows.items()
    ]
    return key_of(pair.model_dump(), results, *(c for c in rows if _is_unusable(folder, c)))


def _is_unusable(folder: CohortFolder, case: str) -> bool:
    """A rating that cannot be read is the editor's to report."""
    with suppress(InputError):
        return is_rated_unusable(folder.result(case))
    return False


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
    if change.foci is not None:
        counts = Counter[str](focus.course for focus in change.foci)
        row |= {f"foci_{course}": counts[course] for course in _FOCUS_COURSES}
    for kind, keys in _OF_ONE_PROTOCOL.items():
        figures = getattr(change.lungs, kind) or {}
        row |= {
            f"{name}_change": figures[key].change for name, key in keys.items() if key in figures
        }
    return row | {"foci_summary": change.foci_summary} | note_columns(change.notes)


def _record(folder: CohortFolder, after: str) -> Path:
    return folder.path / "records" / "changes" / f"{after}.json"
