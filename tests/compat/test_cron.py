from datetime import UTC, datetime, timedelta

import pytest
from prefect.server.schemas.schedules import CronSchedule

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
