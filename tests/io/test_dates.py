import random
from datetime import datetime, timedelta

import pytest
from cohorts import write_rows

from pneumoct import InputError
from pneumoct.io.dates import read_dates
from pneumoct.io.table import read_table


def dates(folder, *cells):
    rows = [{"path": "scan", "date": cell} for cell in cells]
    return read_dates(read_table(write_rows(folder / "table.csv", rows), ("path",)), "date")


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01",),
        ("20240201",),
        ("2024/2/1",),
        ("2024-02-01 00:00:00", "31/01/2024"),
        ("2024-02-01T00:00:00Z",),
        ("01.02.2024",),
        ("1.2.24",),
        ("01/02/2024", "13/02/2024"),
        ("2/1/24", "2/13/24"),
        ("01/02/24", "31/01/99"),
        ("24/02/01", "99/12/31"),
        ("2024年2月1日",),
        ("2024. 02. 01.",),
        ("1 Feb 2024",),
        ("01-Feb-24",),
        ("February 1, 2024", "n/a"),
    ],
)
def test_a_date_is_read_as_its_column_shows(tmp_path, cells):
    assert dates(tmp_path, *cells)[0] == datetime(2024, 2, 1)


@pytest.mark.parametrize(
    "cells",
    [
        ("01/02/2024", "03/04/2024"),
        ("24/01/15", "23/12/27"),
        ("24.01.15",),
        ("15 01 24",),
        ("240115",),
        ("01022024",),
        ("01/02/202",),
        ("2024-02-01 or 2024-03-01",),
        ("24-02-01",),
        ("2024-02",),
        ("2024-13-01",),
        ("Feb 2024",),
        ("45323",),
        ("2024-02-30",),
        ("baseline",),
    ],
)
def test_an_unclear_date_is_refused_with_its_line(tmp_path, cells):
    with pytest.raises(InputError, match=f"line 2: '{cells[0]}'"):
        dates(tmp_path, *cells)


def test_a_column_in_two_orders_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 3: '13/02/2024'.* another order"):
        dates(tmp_path, "02/13/2024", "13/02/2024")


@pytest.mark.parametrize(
    "cell", ["2024-02-01T14:30", "20240201143000", "20240201 1430", "1.2.2024, 2:30 PM"]
)
def test_the_time_is_kept(tmp_path, cell):
    assert dates(tmp_path, cell) == [datetime(2024, 2, 1, 14, 30)]


def test_a_short_year_lies_in_the_past(tmp_path):
    assert dates(tmp_path, "13/02/65", "13-Feb-65") == [datetime(1965, 2, 13)] * 2


@pytest.mark.parametrize("form", ["%y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y.%m.%d", "%d-%m-%Y"])
def test_a_column_is_read_as_it_was_written_or_refused(tmp_path, form):
    chance, read = random.Random(0), 0
    for _ in range(60):
        days = chance.sample(range(11_000), chance.randint(1, 4))
        written = [datetime(1995, 1, 1) + timedelta(day) for day in days]
        try:
            found = dates(tmp_path, *(day.strftime(form) for day in written))
        except InputError:
            continue
        assert found == written
        read += 1
    assert read > 10
