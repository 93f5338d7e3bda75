import datetime

import pandas as pd
import pytest

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.dates import read_dates


def read(cells, order=None):
    return [str(day) for day in read_dates(pd.DataFrame({"date": cells}), "date", order)]


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-01-31", " 2026/1/31 ", "2026.01.31", "20260131", "20260131235959.123+0100", 20260131, 20260131.0),
        *("2026-01-31 23:59", "2026-01-31T23:59:59.5-08:00", "2026-01-31T00:00:00Z", "2026年1月31日"),
        *("31/01/2026", "1/31/2026", "1/31/26 11:59 PM", "31.1.26", "31. 1. 2026", "31-01-2026"),
        *("31 Jan 2026", "31-Jan-2026", "31JAN2026", "January 31st, 2026", "Sat, 31 Jan 2026 23:59:00 GMT"),
        *("46053", "46053,75", datetime.date(2026, 1, 31), pd.Timestamp("2026-01-31 23:59", tz="America/Chicago")),
    ],
)
def test_a_day_is_read_however_it_is_written(cell):
    assert read([cell]) == ["2026-01-31"]


def test_a_month_in_words_has_its_day_before_a_short_year():
    assert read(["05-Jan-26", "31-Jan-26"]) == ["2026-01-05", "2026-01-31"]


def test_an_empty_cell_has_no_day():
    assert read(["", None, "n/a", "not recorded", "2026-02-01"]) == [*["NaT"] * 4, "2026-02-01"]


def test_one_clear_date_settles_the_column():
    assert read(["01/02/2026", "2026-03-04", "13/02/2026"]) == ["2026-02-01", "2026-03-04", "2026-02-13"]
    assert read(["01/02/2026", "02/13/2026"]) == ["2026-01-02", "2026-02-13"]
    assert read(["01/01/2026", "02/02/2026"]) == ["2026-01-01", "2026-02-02"]


def test_a_date_that_reads_both_ways_is_asked_about():
    with pytest.raises(InputError, match=r"row 1: .* 01 February 2026 or 02 January 2026.* --date-order dmy or mdy\."):
        read(["01/01/2026", "01/02/2026"])
    with pytest.raises(InputError, match="--date-order dmy or ymd"):
        read(["26-01-27"])
    assert [read(["01-02-26"], order)[0] for order in ("dmy", "mdy", "ymd")] == [
        "2026-02-01",
        "2026-01-02",
        "2001-02-26",
    ]


def test_a_column_has_one_order():
    with pytest.raises(InputError, match="row 1: date is '02/13/2026', which is not a date in the order dmy, as the"):
        read(["13/02/2026", "02/13/2026"])
    with pytest.raises(InputError, match="not a date in the order mdy"):
        read(["13/02/2026"], "mdy")


@pytest.mark.parametrize("cell", ["2026-02-30", "Jan 2026", "31 Jan", "2026", "17", "2026-01", "soon", "1900-01-01"])
def test_what_names_no_day_is_refused(cell):
    with pytest.raises(InputError, match=r"row 1: date is .*, which is not a date\."):
        read(["2026-01-31", cell])
