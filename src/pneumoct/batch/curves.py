"""changes.html: for each patient with several studies, the course over time and the changes."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from pneumoct.batch.row import Row
from pneumoct.report.pages import render

_HIGHEST_SCORE = 25
_PERCENT_STEP = 10


class Point(NamedTuple):
    """`x` and `y` run from 0 to 1. `time` is the day, or else the study's number."""

    case: str
    time: int
    x: float
    y: float | None
    value: float | None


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
    patient: str
    in_days: bool
    curves: list[Curve]
    changes: list[Row]


def changes_page(cases: list[Row], changes: list[Row]) -> str:
    """From the rows of cohort.csv and of changes.csv."""
    studies: dict[object, dict[object, Row]] = defaultdict(dict)
    for row in cases:
        if row["study_number"]:
            studies[row["patient"]].setdefault(row["study_number"], row)
    pairs: dict[object, list[Row]] = defaultdict(list)
    for row in changes:
        pairs[row["patient"]].append(row)
    courses = [_course(str(one), [*studies[one].values()], pairs[one]) for one in pairs]
    return render("cohort_changes.html", courses=courses)


def _course(patient: str, studies: list[dict[str, Any]], changes: list[Row]) -> Course:
    if len(studies) < 2:
        return Course(patient, False, [], changes)
    in_days = any(row["days_from_first"] for row in studies)
    times = {row["case"]: row["days_from_first" if in_days else "study_number"] for row in studies}
    start, end = min(times.values()), max(times.values())

    def curve(title: str, column: str, digits: int, top: int) -> Curve:
        points = {}
        for row in studies:
            # What withholds the score casts the same doubt on the share.
            value = None if row["score"] is None else row[column]
            time, y = times[row["case"]], None if value is None else value / top
            points[row["case"]] = Point(row["case"], time, (time - start) / (end - start), y, value)
        drawn = {case: point for case, point in points.items() if point.value is not None}
        # A pair that could not be compared may be of two patients, so no line joins it.
        lines = [
            (drawn[pair["before"]], drawn[pair["after"]])
            for pair in changes
            if pair["status"] in ("ok", "pending")
            and {pair["before"], pair["after"]} <= drawn.keys()
        ]
        return Curve(title, digits, top, sorted(points.values(), key=lambda point: point.x), lines)

    highest_percent = max(row["opacity_percent"] or 0 for row in studies)
    top_percent = _PERCENT_STEP * max(1, math.ceil(highest_percent / _PERCENT_STEP))
    curves = [
        curve("Severity score", "score", 0, _HIGHEST_SCORE),
        curve("Opacity, % of the lungs", "opacity_percent", 1, top_percent),
    ]
    return Course(patient, in_days, curves, changes)
