from datetime import UTC, datetime, timedelta

import pytest
from prefect.server.schemas.schedules import CronSchedule
from pydantic import TypeAdapter, ValidationError

from slotwise.pipelines.language.values import Cron
from slotwise.pipelines.schedule.timetable import Timetable


@pytest.mark.parametrize("cron", ["0 2 * * *", "30 2 * * *", "*/20 * * * *", "@daily", "0 0 */2 * 1"])
@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("Europe/Paris", "2026-03-29"),
        ("Europe/Paris", "2026-10-25"),
        ("America/Santiago", "2026-09-06"),
        ("Australia/Lord_Howe", "2026-10-04"),
    ],
)
def test_the_ticks_around_a_change_of_clocks_are_those_of_prefects_scheduler(cron, zone, change):
    middle = datetime.fromisoformat(change).replace(tzinfo=UTC)
    first, last, timetable = middle - timedelta(days=2), middle + timedelta(days=2), Timetable(cron, zone)
    theirs = CronSchedule(cron=cron, timezone=zone)._get_dates_generator(start=first, end=last)

    ticks = list(timetable.between(first, last))

    assert [tick.timestamp() for tick in ticks] == sorted(tick.timestamp() for tick in theirs)
    near = ticks[max(len(ticks) // 2 - 15, 0) :][:30]
    assert [timetable.before(tick) for tick in near[1:]] == near[:-1]
    assert [timetable.after(tick) for tick in near[:-1]] == near[1:]


@pytest.mark.parametrize(
    ("cron", "first", "second"),
    [
        ("0 0 * * SAT-SUN", "01-03 00:00:00", "01-04 00:00:00"),
        ("0 0 * * SUN-MON", "01-04 00:00:00", "01-05 00:00:00"),
        ("0 23-1 * * *", "01-01 01:00:00", "01-01 23:00:00"),
        ("0 0 1 DEC-FEB *", "02-01 00:00:00", "12-01 00:00:00"),
        ("0 0 * * L5", "01-30 00:00:00", "02-27 00:00:00"),
        ("0 0 * * 1#2,3#1", "01-07 00:00:00", "01-12 00:00:00"),
        ("0 0 ? * MON", "01-05 00:00:00", "01-12 00:00:00"),
        ("0 2 * * * 30", "01-01 02:00:30", "01-02 02:00:30"),
        ("@DAILY", "01-02 00:00:00", "01-03 00:00:00"),
    ],
)
def test_what_prefects_scheduler_reads_is_a_valid_cron_string(cron, first, second):
    timetable = Timetable(CronSchedule(cron=TypeAdapter(Cron).validate_python(cron)).cron)
    first, second = (datetime.fromisoformat(f"2026-{each}Z") for each in (first, second))

    assert timetable.after(datetime(2026, 1, 1, tzinfo=UTC)) == first
    assert (timetable.after(first), timetable.before(second)) == (second, first)


@pytest.mark.parametrize(
    "cron", ["0 0 30 2 *", "0 0 15W * *", "R(0-5) 0 * * *", "0 0 2 * * *", "0 0 1 1 * 0 2030", "daily", ""]
)
def test_a_cron_string_with_no_ticks_to_rely_on_is_refused(cron):
    with pytest.raises(ValidationError):
        TypeAdapter(Cron).validate_python(cron)
