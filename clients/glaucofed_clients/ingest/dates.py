"""Dates as people write them. Day and month are told apart by the column as a whole, or not at all."""

import contextlib
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
from dateutil import parser

from glaucofed_common.messages import Array

ORDERS = ("dmy", "mdy", "ymd")
_EPOCH, _EXCEL_EPOCH = date(1970, 1, 1), date(1899, 12, 30)
_TIME = r"(?:[T ,]+\d{1,2}[:.h]\d.*|T\d{4}.*)?"
_NUMERIC = re.compile(rf"(\d{{1,4}})[-/.年 ] ?(\d{{1,2}})[-/.月 ] ?(\d{{1,4}})[.日]?{_TIME}", re.IGNORECASE)
_COMPACT = re.compile(rf"((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0|\d{{6}}.*)?{_TIME}", re.IGNORECASE)
_SAS_TIME = re.compile(r"(?::\d\d){3}$")  # as in 04MAR2021:09:30:00
_SERIAL = re.compile(r"[1-6]\d{4}(?:[.,]\d+)?")  # a date cell that lost its format


class OrderNeeded(ValueError):
    """The column does not settle day against month. The argument is a cell that shows it."""


def read_dates(texts: Sequence[str], order: str | None = None, *, born: bool = False) -> Array:
    """Distinct cells as (cells,) days since 1970, with NaN for one that is no date.

    A year of two digits lies in the past: within 100 years for those `born`, and else since 1960.
    """
    earliest = 1900 if born else 1960
    days = np.full(len(texts), np.nan)
    open_places, triples = [], []
    for place, text in enumerate(texts):
        found = _NUMERIC.fullmatch(text) or _COMPACT.fullmatch(text)
        if found and len(found[1]) == 4:
            days[place] = _day(found.groups(), "ymd", earliest)
        elif found:
            open_places.append(place)
            triples.append(found.groups())
        else:
            days[place] = _other(text, earliest)
    if triples:
        ways = [order] if order else ORDERS
        readings = {way: np.array([_day(triple, way, earliest) for triple in triples]) for way in ways}
        days[open_places] = _only_reading(readings, [texts[place] for place in open_places])
    return days


def whole_years(born: Array, seen: Array) -> Array:
    """Ages, from (rows,) days since 1970."""
    birth, visit = (pd.to_datetime(days, unit="D") for days in (born, seen))
    before_birthday = visit.month * 32 + visit.day < birth.month * 32 + birth.day
    return np.asarray(visit.year - birth.year - before_birthday, dtype=float)


def _only_reading(readings: dict[str, Array], texts: list[str]) -> Array:
    """The reading that makes a date of every cell that any does, if all such readings agree."""
    valid = {way: ~np.isnan(days) for way, days in readings.items()}
    readable = np.any([mask for way, mask in valid.items() if way != "ymd" or mask.all() or len(valid) == 1], axis=0)
    fitting = [readings[way] for way, mask in valid.items() if mask[readable].all()]
    if not fitting:
        raise OrderNeeded(texts[int(np.argmax(readable & ~valid["dmy"]))])
    for other in fitting[1:]:
        if (differs := readable & (other != fitting[0])).any():
            raise OrderNeeded(texts[int(np.argmax(differs))])
    return fitting[0]


def _day(triple: Sequence[str], order: str, earliest: int) -> float:
    year, month, day = (triple[order.index(part)] for part in "ymd")
    with contextlib.suppress(ValueError):
        if len(year) == 4:
            return _days(date(int(year), int(month), int(day)))
        if len(year) == 2:
            return _latest_past(date(2000 + int(year), int(month), int(day)), earliest)
    return np.nan


def _days(found: date) -> float:
    return float((found - _EPOCH).days) if 1900 < found.year < 2100 else np.nan


def _latest_past(found: date, earliest: int) -> float:
    """Of a date whose century was not written."""
    if found > date.today():
        found = found.replace(year=found.year - 100)
    return _days(found) if found.year >= earliest else np.nan


def _other(text: str, earliest: int) -> float:
    if _SERIAL.fullmatch(text):
        return _days(_EXCEL_EPOCH + timedelta(int(text[:5])))
    if len(text) < 64 and re.search("[A-Za-z]{3}", text):
        text = _SAS_TIME.sub("", text)
        # The parser fills what is absent from a default, so a date is whole only if two defaults give the same.
        with contextlib.suppress(ValueError, OverflowError):
            defaults = datetime(2000, 1, 1), datetime(2004, 3, 3)
            one, other = (parser.parse(text, default=default, ignoretz=True).date() for default in defaults)
            if one == other:
                return _days(one) if str(one.year) in text else _latest_past(one, earliest)
    return np.nan
