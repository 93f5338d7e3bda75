"""A column of dates as people, spreadsheets and DICOM write them. The time of day is dropped."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
from dateutil import parser

from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.cells import cell_text, locate, per_value, plain_text
from fairdomain_hf.tables.flags import DATE_ORDERS
from fairdomain_hf.tables.unrecorded import is_unrecorded

_TIME = re.compile(r"(?i)(?<=\d)(T|,? +(at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]\.?m\.?)? ?(Z|UTC|GMT|[+-][\d:]+)?$")
_THREE_NUMBERS = re.compile(r"(\d{1,4}) ?([-/. 年]) ?(\d\d?) ?[-/. 月] ?(\d{1,4})[.日]?")
_DICOM = re.compile(r"(\d{4})(\d\d)(\d\d)([t ]?\d{4,6})?([.,]\d+)?(z|[+-]\d{4})?")
_SERIAL = re.compile(r"(\d{5})([.,]\d+)?")  # a spreadsheet's count of days
_SERIAL_START = date(1899, 12, 30)
_YEARS = range(1950, 2200)


def read_dates(frame: pd.DataFrame, column: str, order: str | None = None) -> np.ndarray:
    """Each row's day as `datetime64[D]`, NaT where it has none.

    `order` is one of `DATE_ORDERS`, for dates such as 01/02/2026. Without it, the column's other dates must tell.
    """
    if pd.api.types.is_datetime64_any_dtype(frame[column]):
        return frame[column].dt.tz_localize(None).to_numpy().astype("datetime64[D]")
    codes, days = pd.factorize(per_value(frame[column], lambda cell: _TIME.sub("", cell_text(cell))))
    names = [plain_text(day) for day in days]
    readings = {each: [_read(name, each) for name in names] for each in ([order] if order else DATE_ORDERS)}
    filled = [code for code, name in enumerate(names) if not is_unrecorded(name)]

    def cell(code: int) -> str:
        position = int(np.argmax(codes == code))
        return f"{locate(frame, frame.index[position])}: {column} is {cell_text(frame[column].iloc[position])!r}"

    for code in filled:
        if not (possible := {each: found for each, found in readings.items() if found[code]}):
            in_order = f" in the order {' or '.join(readings)}" if order or len(readings) == 1 else ""
            whose = ", as the dates above it are" if in_order and not order else ""
            raise InputError(f"{cell(code)}, which is not a date{in_order}{whose}. Write it like 2026-01-31.")
        readings = possible
    first, *others = readings.values()
    for code in filled:
        if rival := next((found[code] for found in others if found[code] != first[code]), None):
            raise InputError(
                f"{cell(code)}, which may be {first[code]:%d %B %Y} or {rival:%d %B %Y}. Say which with --date-order "
                f"{' or '.join(readings)}."
            )
    return np.array(first, dtype="datetime64[D]")[codes]


def _read(name: str, order: str) -> date | None:
    """None if it is no date in that order. Most forms read the same in all."""
    with suppress(ValueError, OverflowError):
        if found := _DICOM.fullmatch(name):
            day = date(int(found[1]), int(found[2]), int(found[3]))
        elif found := _SERIAL.fullmatch(name):
            day = _SERIAL_START + timedelta(int(found[1]))
        elif found := _THREE_NUMBERS.fullmatch(name):
            day = _in_order(found[1], found[3], found[4], order, mark=found[2])
        else:
            day = _in_words(name)
        return day if day.year in _YEARS else None
    return None


def _in_order(first: str, second: str, third: str, order: str, mark: str) -> date:
    if len(first) == 4:
        order = "ymd"
    elif order == "ymd" and mark != "-":  # 26-01-31 is written, but a short year before a slash or a dot is not
        raise ValueError
    part = dict(zip(order, (first, second, third), strict=True))
    year = "%Y" if len(part["y"]) == 4 else "%y"
    return datetime.strptime(f"{part['y']} {part['m']} {part['d']}", f"{year} %m %d").date()


def _in_words(name: str) -> date:
    """As in `31 Jan 2026`. The parser fills in what is missing, so it must give one day whatever it fills in with."""
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))
    one, other = (parser.parse(name, default=each, ignoretz=True).date() for each in defaults)
    if one != other or not re.search("jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", name):
        raise ValueError
    return one
