"""changes.html: each patient's course over the studies of a batch, and what changed at each."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pneumoct.notes import Code
from pneumoct.report.pages import render

Row = Mapping[str, Any]

_HIGHEST_SCORE = 25
_PERCENT_STEP = 10
# The share of a curve's width that a label needs, and the most labels that are set in one row.
_LABEL_ROOM, _LABELS_IN_ROW = 0.125, 9


class Point(NamedTuple):
    """`x` and `y` run from 0 to 1. `time` is the day, or else the study's number.

    `missing` says why there is no value.
    """

    case: str
    time: int
    x: float
    y: float | None
    value: float | None
    missing: str


@dataclass(frozen=True)
class Curve:
    """`top` is the value at the top of the axis."""

    title: str
    digits: int
    top: int
    points: list[Point]
    lines: list[tuple[Point, Point]]


@dataclass(frozen=True)
class Course:
    """`stretch` is how many times the usual width its curves need for their labels.

    Studies that lie close together are drawn apart, and the axis is then not `to_scale`.
    """

    patient: str
    changes: list[Row]
    curves: Sequence[Curve] = ()
    in_days: bool = False
    stretch: float = 1.0
    to_scale: bool = True


def changes_page(cases: Sequence[Row], changes: Sequence[Row]) -> str:
    """From the rows of cohort.csv and changes.csv."""
    studies: dict[object, dict[object, Row]] = defaultdict(dict)
    for row in cases:
        if row["study_number"]:
            studies[row["patient"]].setdefault(row["study_number"], row)
    pairs: dict[object, list[Row]] = defaultdict(list)
    for row in changes:
        pairs[row["patient"]].append(row)
    courses = [_course(str(one), [*studies[one].values()], pairs[one]) for one in pairs]
    return render("cohort_changes.html", courses=courses)


def _why_no_figures(study: Row) -> str:
    """A word for a row of cohort.csv whose figures are no point of a course, or else nothing."""
    if Code.RATED_UNUSABLE in str(study.get("warnings")).split():
        return "unusable"
    # What withholds the score casts the same doubt on the opaque share.
    return "withheld" if study.get("score") is None else ""


def _course(patient: str, studies: list[Row], changes: list[Row]) -> Course:
    if len(studies) < 2:
        return Course(patient, changes)
    studies.sort(key=lambda row: row["study_number"])
    in_days = any(row["days_from_first"] for row in studies)
    times = [row["days_from_first" if in_days else "study_number"] for row in studies]
    shares = [(time - times[0]) / (times[-1] - times[0]) for time in times]
    stretch = max((len(studies) - 1) / (_LABELS_IN_ROW - 1), 1)
    places = _spread(shares, _LABEL_ROOM / stretch)

    def curve(title: str, column: str, digits: int, top: int) -> Curve:
        points = {}
        for row, time, x in zip(studies, times, places, strict=True):
            value = None if (missing := _why_no_figures(row)) else row[column]
            y = None if value is None else value / top
            points[row["case"]] = Point(row["case"], time, x, y, value, missing)
        drawn = {case: point for case, point in points.items() if point.value is not None}
        # A pair that could not be compared may be of two patients, so no line joins it.
        lines = [
            (drawn[pair["before"]], drawn[pair["after"]])
            for pair in changes
            if pair["status"] in ("ok", "pending")
            and {pair["before"], pair["after"]} <= drawn.keys()
        ]
        return Curve(title, digits, top, list(points.values()), lines)

    highest_percent = max(row["opacity_percent"] or 0 for row in studies)
    top_percent = _PERCENT_STEP * max(1, math.ceil(highest_percent / _PERCENT_STEP))
    curves = [
        curve("Severity score", "score", 0, _HIGHEST_SCORE),
        curve("Opacity, % of the lungs", "opacity_percent", 1, top_percent),
    ]
    return Course(patient, changes, curves, in_days, stretch, np.allclose(places, shares))


def _spread(places: Sequence[float], room: float) -> list[float]:
    """Rising places from 0 to 1, moved as little as may be to leave `room` between them."""
    needed = room * np.arange(len(places))
    # With the room taken out, they need only stay in order.
    free = np.subtract(places, needed)
    ordered = (np.maximum.accumulate(free) + np.minimum.accumulate(free[::-1])[::-1]) / 2
    return (ordered.clip(0, max(1 - needed[-1], 0)) + needed).tolist()
