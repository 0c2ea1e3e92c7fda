"""Putting each patient's studies in order. Only days between them leave here, never a date."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import pairwise

from pneumoct.batch.row import Row
from pneumoct.models.document import Document

_NO_TIME = (
    "It is not known when this study was made. List the scans in a manifest with the columns "
    "'patient' and 'date' or 'order'."
)
_SAME_TIME = (
    "Both have the same date and time, or order, so this is no later study. If it is one, say so "
    "in a manifest's column 'order'."
)


class Pair(Document):
    """Two cases. `obstacle` says why they are not compared, if they are not."""

    before: str = ""
    after: str
    days: int | None = None
    same_patient: bool = False
    obstacle: str = ""


@dataclass(frozen=True)
class StudyTime:
    """`order` is the user's, and overrules the dates. `earlier` is the last run's row."""

    moment: datetime | None = None
    order: float | None = None
    earlier: Row = field(default_factory=dict)


def timeline(studies: Mapping[str, StudyTime]) -> tuple[dict[str, Row], list[Pair]]:
    """One patient's columns `study_number` and `days_from_first` by case, and the pairs."""
    moments = _moments(studies)
    orders = {case: study.order for case, study in studies.items() if study.order is not None}
    ranks = orders if len(orders) > 1 else {c: _seconds(at) for c, at in moments.items()}
    placed = sorted(ranks, key=lambda case: ranks[case])
    days = _days_from_first(placed, moments)

    columns: dict[str, Row] = {}
    pairs, number, before = [], 0, ""
    for case in placed:
        if before and ranks[case] == ranks[before]:
            pairs.append(Pair(before=before, after=case, obstacle=_SAME_TIME))
        else:
            if before:
                gap = days[case] - days[before] if days else None
                pairs.append(Pair(before=before, after=case, days=gap))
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


def _seconds(moment: datetime) -> float:
    return (moment - datetime.min).total_seconds()
