"""Times as crawls and datasets spell them. One that is missing, ambiguous or a placeholder is None: any time."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from numbers import Real
from time import time as now
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
UNDATED = 1
"""Stands for the second of something that did happen, but nobody knows when."""
_START_OF_THE_WEB = 7e11  # In milliseconds, early in 1992.
_SPREADSHEET_DAYS_TO_1970 = 25_569
_NUMBER = re.compile(r"\d{5,19}(?:\.\d+)?")
_YEAR_FIRST = re.compile(r"\d{4}\b")
_WITH_DOTS = re.compile(r"\d\d?\.\d\d?\.\d{4}\b")


@lru_cache(maxsize=256)
def parse_date(text: str | None) -> datetime | None:
    """Read an ISO 8601 or 14-digit time. One that makes no sense, as ClueWeb09's do not, gives None."""
    if text and len(text) == 14 and text.isdigit():
        text = f"{text[:8]}T{text[8:]}"
    try:
        date = datetime.fromisoformat(text or "")
        return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    except ValueError, OverflowError:
        return None


def milliseconds(time: datetime | None) -> int | None:
    """Count a time from 1970, taking one without a zone for UTC."""
    if time is None:
        return None
    if not time.tzinfo:
        time = time.replace(tzinfo=UTC)
    return (time - _EPOCH) // _MILLISECOND


def as_time(value: object) -> int | None:
    """Read a dataset's date in milliseconds. A number is a date's digits, or counts from 1970 in any usual unit."""
    if isinstance(value, Real):
        number = float(value)
        if 33_000 < number < 60_000:  # Spreadsheets count days from 1900.
            return plausible((number - _SPREADSHEET_DAYS_TO_1970) * 86_400_000)
        if 1e7 < number < 1e8 or 1e13 < number < 1e14:  # The 8 digits of a day, or the 14 of a second.
            date = parse_date(f"{number:.0f}")
            if date:
                return plausible(milliseconds(date))
        for scale in (1000, 1, 1e-3, 1e-6):  # From seconds down to nanoseconds.
            time = plausible(number * scale)
            if time:
                return time
        return None
    if value is None or isinstance(value, datetime):
        return plausible(milliseconds(value))
    text = str(value).strip()
    if _NUMBER.fullmatch(text):
        return as_time(float(text))
    date = parse_date(text.replace("/", "-")) or _parse_written_date(text[:100])
    return plausible(milliseconds(date))


@lru_cache(maxsize=4096)
def _parse_written_date(text: str) -> datetime | None:
    """Read a date in any other spelling, or give None unless it is whole and unambiguous.

    It is both if it reads the same under opposite guesses. Dots always put the day first.
    """
    from dateutil.parser import parse

    has_dots = bool(_WITH_DOTS.match(text))
    is_year_first = bool(_YEAR_FIRST.match(text))
    # Each guess is what fills in a missing part, whether the day comes first, and whether the year does.
    guesses = [(datetime(2000, 1, 1), has_dots, False), (datetime(2004, 3, 3), not is_year_first, not has_dots)]
    try:
        one, other = (
            parse(text, default=default, dayfirst=day, yearfirst=year, tzinfos=lambda _name, offset: offset)
            for default, day, year in guesses
        )
        return one if milliseconds(one) == milliseconds(other) else None
    except ValueError, OverflowError, ArithmeticError:
        return None


def plausible(time: float | None) -> int | None:
    """Give a time in whole milliseconds, or None for a placeholder, which is before the web or in the future."""
    return int(time) if time and _is_plausible(time) else None


def plausible_times(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Turn each placeholder in a column of milliseconds into 0."""
    return times * _is_plausible(times)


def _is_plausible(time: Any) -> Any:
    """Whether a time can be real. It takes a number or an array, and gives a truth value or an array of them."""
    return (time > _START_OF_THE_WEB) & (time < (now() + 86400) * 1000)


def seconds_to_wait(retry_after: str) -> float | None:
    """Read the value of a `Retry-After` header, which is a number of seconds or a date."""
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if retry_after.strip().isdecimal():
            return float(retry_after)
        if date := parsedate_tz(retry_after):
            return max(0, mktime_tz(date) - now())
    return None


def datetime_of(second: int) -> datetime | None:
    """Turn a second since 1970 into a time, or None if it is undated."""
    return datetime.fromtimestamp(second, UTC) if second > UNDATED else None
