"""An imported schedule has the ticks and the windows of its trigger."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from ruamel.yaml import YAML

from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.values.references import Scope
from tests.importers.made_up import loop, save, save_daily, save_trigger, web
from tests.support.trigger_ticks import schedule_ticks, windows

UNTIL = datetime(2026, 11, 10, tzinfo=UTC)
ZONES = {"UTC": "UTC", "Eastern Standard Time": "America/New_York", "India Standard Time": "Asia/Kolkata"}
WINDOW = {"since": "@trigger().outputs.windowStartTime", "until": "@trigger().outputs.windowEndTime"}
DAILY = {
    "frequency": "Hour",
    "interval": 24,
    "startTime": "2026-03-01T00:00:00Z",
    "endTime": "2026-03-04T00:00:00Z",
}


@pytest.fixture(autouse=True)
def pipeline(slotwise):
    body = "@createArray(pipeline().parameters.since, pipeline().parameters.until, pipeline().TriggerType)"
    save("p", loop(web("Load", body=body)), parameters={name: {"type": "string"} for name in WINDOW})


def document(name="p"):
    return YAML(typ="safe").load(Path(f"out/{name}.yaml"))


def runs(name="p"):
    """The timetable, and its ticks."""
    timetable = Timetable(
        **{key: value for key, value in document(name)["schedule"].items() if key != "paused"}
    )
    ticks = filter(timetable.includes, timetable.between(datetime(2026, 1, 1, tzinfo=UTC), UNTIL))
    return timetable, list(ticks)


def sent(timetable, tick, param):
    return Scope({"parameters": {}, "run": {"time": tick, "previous": timetable.before(tick)}}).fill(param)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("start", ["2026-02-10T15:07:00", "2026-02-10T03:07:00Z"])
@pytest.mark.parametrize(
    ("frequency", "interval", "schedule"),
    [
        ("Minute", 180, {}),
        ("Hour", 6, {}),
        ("Hour", 24, {}),
        ("Hour", 168, {}),
        ("Day", 1, {}),
        ("Day", 7, {}),
        ("Day", 1, {"hours": [0, 17], "minutes": [15, 45]}),
        ("Week", 1, {"hours": [5], "weekDays": ["Sunday", "Friday"]}),
        ("Week", 1, {"minutes": [0], "weekDays": ["Monday"]}),
        ("Month", 6, {}),
        ("Month", 1, {"monthDays": [1, -1]}),
        ("Month", 1, {"monthlyOccurrences": [{"day": "Friday", "occurrence": 1}]}),
        ("Month", 2, {"monthlyOccurrences": [{"day": "Friday"}, {"day": "Monday"}]}),
    ],
)
def test_a_schedule_trigger_keeps_its_ticks_over_both_changes_of_clocks(
    imported, frequency, interval, schedule, start, zone
):
    recurrence = {"frequency": frequency, "interval": interval, "schedule": schedule, "startTime": start}
    save_trigger("when", "ScheduleTrigger", ["p"], recurrence={**recurrence, "timeZone": zone})

    imported("in")

    assert runs()[1] == schedule_ticks(recurrence, ZoneInfo(ZONES[zone]), UNTIL)


@pytest.mark.parametrize(
    "recurrence",
    [
        {"frequency": "Day", "interval": 3},
        {"frequency": "Minute", "interval": 45},
        {"frequency": "Hour", "interval": 48, "schedule": {"minutes": [5]}},
        {"frequency": "Month", "interval": 1, "schedule": {"monthDays": [-2]}},
        {"frequency": "Month", "schedule": {"monthlyOccurrences": [{"day": "Friday", "occurrence": -1}]}},
    ],
)
def test_a_loop_has_not_moved_while_its_trigger_has_no_schedule_here(imported, recurrence):
    save_trigger("when", "ScheduleTrigger", ["p"], recurrence={**recurrence, "startTime": DAILY["startTime"]})

    [row] = imported("in").rows

    assert not row["moved"] and "no cron string" in row["reason"] and "schedule" not in document()


@pytest.mark.parametrize(
    ("trigger", "late"),
    [
        ({}, 0),
        ({"frequency": "Minute", "interval": 20, "startTime": "2026-03-03T21:07:00Z"}, 0),
        ({"interval": 6, "delay": "01:30:00"}, 5400),
        ({"startTime": "2026-02-25T23:59:30Z", "delay": "1.00:00:00"}, 86430),
        ({"frequency": "Month", "interval": 1, "endTime": "2026-08-01T00:00:00Z", "delay": "02:00:00"}, 7200),
    ],
)
def test_a_tumbling_trigger_keeps_its_windows_and_leaves_no_gap(imported, trigger, late):
    save_trigger("when", "TumblingWindowTrigger", ["p"], WINDOW, **(trigger := DAILY | trigger))

    imported("in")

    (timetable, ticks), param = runs(), document()["tasks"][0]["adf"]["param"]
    wanted = [end + timedelta(seconds=late) for _, end in windows(trigger)]
    # The factory has run the windows of the past, so no start may let the catch-up run them again.
    assert not timetable.start and (ticks := [tick for tick in ticks if tick >= wanted[0]]) == wanted
    assert [sent(timetable, tick, [param["since"], param["until"]]) for tick in ticks] == [
        [f"{each:%Y-%m-%dT%H:%M:%SZ}" for each in window] for window in windows(trigger)
    ]
    assert document()["catchup"] is True
    assert param["slotwise_input"]["pipeline"] == {"triggertype": "TumblingWindowTrigger"}


@pytest.mark.parametrize(
    "given",
    [
        "@{formatDateTime(TIME,'yyyy-MM-dd')}",
        "@formatDateTime(TIME, 'yy/MM/dd HH:mm:ss.fff')",
        "@formatDateTime(TIME)",
        "@formatDateTime(addDays(TIME, -1), 'yyyyMMdd')",
        "@addHours(TIME, 5, 's')",
        "@startOfMonth(addMinutes(TIME, -1))",
        "in/@{formatDateTime(TIME, 'yyyy')}/it's {x}/@{formatDateTime(TIME, 'MM')}",
        "@concat('day ', formatDateTime(TIME, 'dd'), 1)",
    ],
)
def test_a_triggers_expression_gives_what_microsofts_evaluator_gives(imported, evaluate, given):
    parameters = {"since": given.replace("TIME", WINDOW["since"][1:])}
    save_trigger("when", "TumblingWindowTrigger", ["p"], parameters, **DAILY)

    imported("in")

    timetable, tick = runs()[0], next(windows(DAILY))[1]
    expected = evaluate(given.replace("TIME", "'2026-03-01T00:00:00Z'"), {}, {}, None, {})
    assert sent(timetable, tick, document()["tasks"][0]["adf"]["param"]["since"]) == expected


@pytest.mark.parametrize("given", ["@utcNow()", "@formatDateTime(trigger().startTime, 'MMM')", "@concat("])
def test_any_other_expression_of_a_trigger_is_not_guessed_at(imported, given):
    save_daily("when", "p", parameters={"since": given})

    assert "it gives a parameter the expression" in imported("in").rows[0]["reason"]


def test_a_tumbling_triggers_retries_are_of_the_whole_pipeline(imported):
    save_trigger("when", "TumblingWindowTrigger", ["p"], WINDOW, **DAILY, retryPolicy={"count": 2})

    assert imported("in").rows[0]["moved"]

    [task] = document("p-when")["tasks"]
    assert (task["retries"], task["retry_delay"], task["pipeline"]["file"]) == (2, 30, "p-called.yaml")
    assert runs("p-when")[1][-3:] == [end for _, end in windows(DAILY)] and "schedule" not in document()


def test_each_trigger_gets_a_schedule_and_one_that_is_shared_names_the_other_pipelines(imported):
    save_daily("early", "p", "report")
    save_daily("late", "p", hour=20, parameters={"since": "then"})

    result = imported("in")

    assert [document(name)["schedule"]["cron"] for name in ("p", "p-late")] == ["0 2 * * *", "0 20 * * *"]
    assert document("p-late")["tasks"][0]["pipeline"]["param"]["arguments"]["since"] == "${{ 'then' }}"
    assert "The trigger early also starts report" in result.stderr
