"""The moments that a wait's `time` and `newer_than` name, for a run and for the checks."""

import re
from datetime import datetime

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.values.dates import shift

TIME_OF_DAY = re.compile(r"(\d\d?)(:.*)")
LENGTH = r"(\d{1,9} ?(mo|[ywdhms]) ?)+"


def moment(text: str, timetable: Timetable, run_time: datetime, offset: str = "") -> datetime:
    """A time of day is on the run's date, a date stands for its start, and a time with no zone is in the pipeline's."""
    clock = TIME_OF_DAY.fullmatch(text)
    try:
        found = timetable.span(f"{run_time.date()}T{clock[1]:0>2}{clock[2]}" if clock else text)[0]
    except (ValueError, OverflowError):
        raise SlotwiseError(f"{text[:80]!r} is not a time.", "Write 06:30 or 2026-01-31T06:30.") from None
    return _shifted(found.astimezone(run_time.tzinfo), offset)


def oldest_allowed(text: str, timetable: Timetable, run_time: datetime) -> datetime:
    """A length of time counts back from the run's time, so that a late or repeated run wants the same files."""
    if re.fullmatch(f"-?{LENGTH}", text):
        return _shifted(run_time, f"-{text.removeprefix('-')}")
    return moment(text, timetable, run_time)


def _shifted(time: datetime, offset: str) -> datetime:
    try:
        shifted: datetime = shift(time, offset)
    except (ValueError, OverflowError) as error:
        raise SlotwiseError(f"{error}.") from None
    return shifted
