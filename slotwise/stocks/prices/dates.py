"""Dates as they are written, whatever time or offset follows them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from slotwise.common.files import BadFile
from slotwise.stocks.prices.cells import Column, fold_case
from slotwise.stocks.prices.words import DATE_FILLERS, MONTHS, WEEKDAYS

NOT_A_DATE = "A date needs a year, a month and a day, as in 2024-01-31."

_YEARS = range(1600, 2200)
_EPOCH = date(1970, 1, 1)
_SERIAL_ZERO = date(1899, 12, 30)
_EPOCH_UNITS = {9: 1, 10: 1, 12: 10**3, 13: 10**3, 15: 10**6, 16: 10**6, 18: 10**9, 19: 10**9}

# Matches a time or offset after a date, in both Python's and pyarrow's regex syntax. Group 1 is the
# date's last digit, which a replacement must put back.
_TIME = (
    r"(?i)(\d)(?:(?:T|[\s,_-]+(?:at\s)?)\d\d?[:h]\d\d(?::\d\d(?:[.,:]\d+)?)?(?:\s*[ap]\.?m\.?)?"
    r"(?:\s*[a-z]{1,5}\b)?(?:\s*[+-]\d\d?(?::?\d\d)?)?(?:\s*\(.*\)|\s*/\w+|\s+\w+/\w+|\s+[a-z]{3,4}$)?"
    r"|[T\s]\d{6}Z?$|T\d{4}Z?$|\s\d\d\.\d\d\.\d\d$|Z$|[+-]\d\d:\d\d$)"
)
_TOKEN = re.compile(r"[0-9]+|[^\W\d_]+")
_NUMERIC = re.compile(
    r"'?(?:(?P<weekday>[a-z]+)[.,]* )?(?:[0-9]{1,4}(?P<mark>[-/. _]|\. )[0-9]{1,2}(?P=mark)[0-9]{1,4}"
    r"|[0-9]{4}年[0-9]{1,2}月[0-9]{1,2}日)\.?(?: ?[rг]\.?)?"
)
_BARE_NUMBER = re.compile(r"([0-9]+)(?:[.,][0-9]+(?:e0)?)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])(?:[01]\d|2[0-3])(?:[0-5]\d){0,2}")
_WEEKDAYS = {name[:length] for name in WEEKDAYS for length in range(2, len(name) + 1)}


def _month_numbers() -> dict[str, int]:
    meanings: dict[str, set[int]] = {}
    for number, names in enumerate(MONTHS, 1):
        for name in fold_case(names).split():
            for length in range(3, len(name) + 1):
                meanings.setdefault(name[:length], set()).add(number)
    return {name: min(numbers) for name, numbers in meanings.items() if len(numbers) == 1}


_MONTHS = _month_numbers()


class _DateParts(NamedTuple):
    """A date's parts. Where `kind` is "numeric" or "packed", month and day may be the other way round."""

    kind: Literal["plain", "numeric", "packed", "serial", "epoch"]
    year: str
    month: int
    day: int


def is_date(text: str) -> bool:
    """Whether text is written like a date, though that date may not exist."""
    return len(text) < 100 and _parts(re.sub(_TIME, r"\1", text.strip())) is not None


def starts_like_date(text: str) -> bool:
    """Whether text may be a date that was cut short, mistyped or run together with other fields."""
    tokens = [token for token in _TOKEN.findall(fold_case(text[:100])) if token not in DATE_FILLERS]
    if re.match(r"\d{1,4}[-/.]\w{1,9}[-/.]\w|\d{8}", text):
        return True
    if len(tokens) > 1 and any(name.startswith(tokens[-1]) for name in _MONTHS):
        del tokens[-1]
    return bool(tokens) and all(token.isdigit() or token in _MONTHS or token in _WEEKDAYS for token in tokens)


def read_dates(column: Column, order: str | None, zone: str | None, typed: bool) -> pa.Array:
    """`typed` says that the file has cells of type date, as a spreadsheet does."""
    with suppress(pa.ArrowInvalid, OverflowError, ValueError):
        days = column.cells.cast(pa.date32())
        if not days.null_count and all(day.year in _YEARS for day in pc.min_max(days).as_py().values()):
            return days

    # Times are removed first, and then each distinct date is parsed only once.
    cells = column.cells.fill_null("").dictionary_encode()
    distinct = pc.replace_substring_regex(
        pc.utf8_trim_whitespace(cells.dictionary), _TIME, r"\1"
    ).dictionary_encode()
    indices = distinct.indices.take(cells.indices)
    texts: list[str] = distinct.dictionary.to_pylist()
    dates = _Dates(column, indices, texts)
    dates.check_kinds(typed)
    days = dates.days(order or dates.order())
    if order is None:
        dates.check_year_is_last(days)
    if dates.written[0].kind == "epoch":
        days = dates.days_in(zone, list(map(_unix_seconds, texts))) or days
    return pa.array(days, pa.date32()).take(indices)


class _Dates:
    """A column's distinct dates, in the order in which they first appear."""

    def __init__(self, column: Column, indices: pa.Array, texts: list[str]) -> None:
        self.column, self.indices = column, indices
        # 200707200000 is both a compact time and a count of milliseconds. The other dates decide.
        compact = all(map(_COMPACT.fullmatch, texts))
        self.written: list[_DateParts] = []
        for index, text in enumerate(texts):
            if not (parts := _parts(text[:8] if compact else text[:100])):
                raise self.refusal(index, "{} is not a date", NOT_A_DATE)
            self.written.append(parts)
        self.unordered = {
            i: parts for i, parts in enumerate(self.written) if parts.kind in ("numeric", "packed")
        }

    def refusal(self, index: int, cause: str, remedy: str) -> BadFile:
        row = pc.index(self.indices, index).as_py()
        return BadFile(cause.replace("{}", self.column.quoted(row), 1), remedy, self.column.line(row))

    def check_kinds(self, typed: bool) -> None:
        """A bare number among dates of another kind is more likely a mistake than a date."""
        kinds = ["plain" if parts.kind == "numeric" else parts.kind for parts in self.written]
        if len(set(kinds)) > 1:
            odd = kinds.index(min(dict.fromkeys(reversed(kinds)), key=kinds.count))
            raise self.refusal(odd, "{} is not a date like the others", "Write all the dates in one way.")
        plain = [parts for parts in self.written if parts.kind == "plain"]
        if (
            typed
            and self.unordered
            and any(parts.day != parts.month for parts in plain)
            and all(parts.day <= 12 for parts in plain)
            and all(max(parts.day, parts.month) > 12 for parts in self.unordered.values())
        ):
            raise self.refusal(
                min(self.unordered),
                "{} is text among date cells, whose days and months the spreadsheet seems to have swapped",
                "Give the original download, or import it again with the right order of day and month.",
            )

    def order(self) -> str:
        dates = self.unordered.items()
        day_first = next((index for index, parts in dates if parts.day > 12 >= parts.month), None)
        month_first = next((index for index, parts in dates if parts.month > 12 >= parts.day), None)
        if day_first is not None and month_first is not None:
            earlier = self.refusal(min(day_first, month_first), "{}", "")
            raise self.refusal(
                max(day_first, month_first),
                f"{{}} orders day and month unlike {earlier.cause} on line {earlier.line}",
                "Write all the dates in one order.",
            )
        if day_first is None and month_first is None:
            self.days("dmy")
            for index, parts in dates:
                if parts.day != parts.month:
                    raise self.refusal(
                        index,
                        "{} may have the day or the month first, and no other date in the file tells which",
                        "Say which with --date-order dmy or --date-order mdy.",
                    )
        return "dmy" if month_first is None else "mdy"

    def days(self, order: str) -> list[date]:
        days = []
        for index, (_, year, month, day) in enumerate(self.written):
            if order == "mdy" and index in self.unordered:
                month, day = day, month
            if not (found := _date(year, month, day)):
                how = f" in the order {order}" if index in self.unordered else ""
                raise self.refusal(index, f"the date {{}} does not exist{how}", "Correct the date.")
            days.append(found)
        return days

    def days_in(self, zone: str | None, times: list[int]) -> list[date] | None:
        """The days of Unix times. None where all are midnights in UTC, which is how plain dates are stored."""
        within_a_day = next((index for index, seconds in enumerate(times) if seconds % 86400), None)
        if within_a_day is None:
            return None
        if zone is None:
            raise self.refusal(
                within_a_day,
                "{} is a Unix time, whose day depends on the time zone",
                "Name the exchange's, as in --timezone America/New_York.",
            )
        return [datetime.fromtimestamp(seconds, ZoneInfo(zone)).date() for seconds in times]

    def check_year_is_last(self, days: list[date]) -> None:
        """`24-01-15` and `24-01-16` are a day apart with the year first, and a year apart without."""
        if len(self.unordered) < len(days) or any(len(parts.year) > 2 for parts in self.written):
            return
        others = [_date(f"{parts.day:02}", parts.month, int(parts.year)) for parts in self.written]
        if all(others) and 20 * _distance(filter(None, others)) < _distance(days):
            raise self.refusal(
                0,
                "{} and the dates after it seem to start with a two-digit year",
                "Write the years in full. If they do come last, say --date-order dmy or --date-order mdy.",
            )


@lru_cache(maxsize=2**15)
def _parts(text: str) -> _DateParts | None:
    if number := _BARE_NUMBER.fullmatch(text):
        return _number_parts(number[1], whole=number[1] == text or text.endswith(".0"))
    text = fold_case(text)
    tokens = [token for token in _TOKEN.findall(text) if token not in DATE_FILLERS]
    if numeric := _NUMERIC.fullmatch(text):
        if numeric["weekday"] and numeric["weekday"] not in _WEEKDAYS:
            return None
        match [token for token in tokens if token.isdigit()]:
            case [year, month, day] if len(year) == 4 and len(day) <= 2:
                return _DateParts("plain", year, int(month), int(day))
            case [day, month, year] if len(year) in (2, 4) and len(day) <= 2 and numeric["mark"]:
                return _DateParts("numeric", year, int(month), int(day))
        return None
    if len(tokens) == 4 and tokens[0] in _WEEKDAYS:
        del tokens[0]
    digits = [token for token in tokens if token.isascii() and token.isdigit()]
    months = [_MONTHS[token] for token in tokens if token in _MONTHS]
    if len(tokens) != 3 or len(months) != 1 or re.search(r"[^\w\s,./'’-]", text):
        return None
    match [len(token) for token in digits]:
        case [4, 1 | 2]:
            return _DateParts("plain", digits[0], months[0], int(digits[1]))
        case [1 | 2, 2 | 4]:
            return _DateParts("plain", digits[1], months[0], int(digits[0]))
    return None


def _number_parts(digits: str, whole: bool) -> _DateParts | None:
    if len(digits) == 8 and whole:
        if digits[4:6] in ("19", "20"):
            return _DateParts("packed", digits[4:], int(digits[2:4]), int(digits[:2]))
        return _DateParts("plain", digits[:4], int(digits[4:6]), int(digits[6:]))
    if _COMPACT.fullmatch(digits) and len(digits) == 14:
        return _number_parts(digits[:8], whole)
    if len(digits) == 5 and digits[0] != "0":
        day = _SERIAL_ZERO + timedelta(int(digits))
        return _DateParts("serial", str(day.year), day.month, day.day)
    if len(digits) in _EPOCH_UNITS:
        day = _EPOCH + timedelta(int(digits) // _EPOCH_UNITS[len(digits)] // 86400)
        return _DateParts("epoch", str(day.year), day.month, day.day)
    return None


def _unix_seconds(text: str) -> int:
    digits = re.split(r"[.,]", text)[0]
    return int(digits) // _EPOCH_UNITS[len(digits)]


def _date(year: str, month: int, day: int) -> date | None:
    number = int(year)
    if len(year) == 2:
        # Prices lie in the past, so take the latest year with these digits that is not beyond next year.
        latest = date.today().year + 1
        number = latest - (latest - number) % 100
    try:
        return date(number, month, day) if number in _YEARS else None
    except ValueError:
        return None


def _distance(days: Iterable[date]) -> int:
    return sum(abs((later - earlier).days) for earlier, later in pairwise(days))
