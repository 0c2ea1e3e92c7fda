"""Dates as people and spreadsheets write them. One that can be read in two ways is refused."""

import re
import warnings
from datetime import date, datetime

from dateutil import parser

from pneumoct.io.table import Table

# Where the year, the month and the day stand among a date's three numbers.
_Order = tuple[int, int, int]
_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST = (0, 1, 2), (2, 1, 0), (2, 0, 1)
_ORDERS = (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST)

_THREE_NUMBERS = re.compile(r"(\d{1,4})([-./ 年]) ?(\d\d?)(?:\2|月) ?(\d{1,4})(?![\d:])[.日]?(.*)")
_AS_IN_DICOM = re.compile(r"((?:19|2\d)\d\d)()(\d\d)(\d\d)((?:[T ].*|\d{4,6})?)")
_NAMED_MONTH = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE)
# What a text leaves out is filled from a default, and so differs between these two.
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))


def read_dates(table: Table, column: str) -> list[datetime | None]:
    """Each cell's date with its time, if it has one. None where the cell is empty.

    A date such as 01/02/24 is read in the one order that fits its whole column.
    """
    cells = {row: text for row, text in enumerate(table.optional_texts(column)) if text}
    readings = {row: _readings(text) for row, text in cells.items()}
    orders = set(_ORDERS)
    for row, by_order in readings.items():
        if not by_order:
            raise _error(table, column, row, "is no whole date")
        if not (orders := orders & by_order.keys()):
            raise _error(table, column, row, "is in another order than the dates above")
    dates: list[datetime | None] = [None] * len(table.lines)
    for row, by_order in readings.items():
        dates[row], *others = possible = sorted({by_order[order] for order in orders})
        if others:
            choices = " or ".join(f"{moment:%Y-%m-%d}" for moment in possible)
            raise _error(table, column, row, f"could be {choices}")
    return dates


def is_date(text: str) -> bool:
    """Whether it is a whole date in any order."""
    return bool(_readings(text))


def _readings(text: str) -> dict[_Order, datetime]:
    """The text's date, for each order in which the short dates of its column may be written."""
    match = _AS_IN_DICOM.fullmatch(text) or _THREE_NUMBERS.fullmatch(text)
    if not match:
        moment = _with_named_month(text)
        return dict.fromkeys(_ORDERS, moment) if moment else {}
    first, mark, second, third, clock = match.groups()
    if len(first) == 4:
        moment = _moment(first, second, third, clock)
        return dict.fromkeys(_ORDERS, moment) if moment else {}
    numbers = (first, second, third)
    return {
        order: moment
        for order in _ORDERS
        # No country that writes dots begins with the month.
        if (mark, order) != (".", _MONTH_FIRST)
        and (moment := _moment(numbers[order[0]], numbers[order[1]], numbers[order[2]], clock))
    }


def _moment(year: str, month: str, day: str, clock: str) -> datetime | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    whole_year = int(year) if len(year) == 4 else _latest_past_year(int(year))
    try:
        stated = datetime(whole_year, int(month), int(day))
    except ValueError:
        return None
    if not (clock := clock.lstrip("T ,")):
        return stated
    moment = _parsed(f"{stated:%Y-%m-%d}T{clock}" if clock.isdecimal() else clock, stated)
    return moment if moment and moment.date() == stated.date() else None


def _with_named_month(text: str) -> datetime | None:
    """01-Feb-24 begins with its day, as spreadsheets write it."""
    if not _NAMED_MONTH.search(text):
        return None
    moment, again = (_parsed(text, default) for default in _DEFAULTS)
    if not moment or moment != again:
        return None
    return moment if str(moment.year) in text else moment.replace(_latest_past_year(moment.year))


def _latest_past_year(year: int) -> int:
    """The year that its last two digits stand for."""
    this_year = date.today().year
    return this_year - (this_year - year) % 100


def _parsed(text: str, default: datetime) -> datetime | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return parser.parse(text, default=default).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return None


def _error(table: Table, column: str, row: int, problem: str) -> Exception:
    cell, heading = table.texts(column)[row], table.headings[column]
    problem = f"'{cell}' in column '{heading}' {problem}. Write it as 2024-01-31."
    return table.source(column).error(row, problem)
