"""A run's date, backfills, and what depends on other dates."""

import json
import signal
from pathlib import Path

import pytest

from slotwise.testing import HELD, active, starts
from tests.support.pipelines import write
from tests.support.processes import forked, wait_until

PARIS = {"cron": "30 2 * * *", "timezone": "Europe/Paris"}


@pytest.fixture
def backfill(slotwise, run, unique):
    def command(tasks, first, last, *flags, **more):
        write("p.yaml", json.dumps({"name": unique, "schedule": PARIS, "tasks": tasks, **more}))
        return slotwise(
            "pipeline", "backfill", "p.yaml", "--from", first, "--to", last, "--format", "json", *flags
        )

    return command


def column(result, name):
    return [row[name] for row in json.loads(result.stdout)]


def test_a_runs_times_are_the_ticks_on_the_night_of_a_clock_change_and_a_retry_keeps_them(run, step):
    tasks = [
        step("show", param={"times": "${{ run.previous }} ${{ run.time }} ${{ run.date }} ${{ run.id }}"})
    ]
    Path("fail-show").touch()
    run(tasks, "--date", "2026-03-29", schedule=PARIS)
    Path("fail-show").unlink()

    assert run(tasks, "--resume", schedule=PARIS).returncode == 0

    first, second = (each["times"] for each in step.notes)
    assert first == second and "2026-03-28T02:30:00+01:00 2026-03-29T03:30:00+02:00 2026-03-29 " in first


@pytest.mark.parametrize(
    ("cron", "date", "said"),
    [
        ("0 * * * *", "2026-01-31", "24 ticks"),
        ("0 2 * * 1", "2026-01-31", "--date 2026-01-26T02:00 or 2026-02-02T02:00"),
        ("0 2 * * *", "31/01/2026", "a date such as"),
    ],
)
def test_a_date_must_name_one_tick(run, step, cron, date, said):
    result = run([step("a")], "--date", date, schedule=cron)

    assert (result.returncode, said in result.stderr) == (2, True)


def test_a_backfill_goes_oldest_first_and_again_does_only_what_has_not_succeeded(backfill, step):
    tasks = [
        step("first", param={"name": "first ${{ run.date }}"}),
        step("day", "first", param={"name": "${{ run.date }}"}),
    ]
    dates = ["2026-10-24", "2026-10-26"]
    Path("fail-2026-10-25").touch()
    failed = backfill(tasks, *dates)
    Path("fail-2026-10-25").unlink()

    planned = backfill(tasks, *dates, "--plan")
    again = backfill(tasks, *dates, "--concurrency", 3)
    rerun = backfill(tasks, dates[1], dates[1], "--rerun")

    assert (failed.returncode, column(failed, "state")) == (1, ["Succeeded", "Failed", "Succeeded"])
    assert "3 of 3 ticks done, 1 failed" in failed.stderr
    assert column(planned, "action") == ["keep", "continue", "keep"]
    assert (again.returncode, column(again, "id")) == (0, column(failed, "id"))
    assert rerun.returncode == 0
    assert [name[-2:] for name in step.names] == ["24", "24", "25", "25", "26", "26", "25", "26", "26"]


def test_depends_on_past_keeps_the_order_and_stops_at_a_failure(backfill, step):
    tasks = [step("day", param={"name": "${{ run.date }}"}, depends_on_past=True)]
    schedule = {**PARIS, "start": "2026-01-02", "end": "2026-01-04"}
    Path("fail-2026-01-03").touch()
    failed = backfill(tasks, "2026-01-01", "2026-01-09", "--concurrency", 3, schedule=schedule)
    Path("fail-2026-01-03").unlink()

    again = backfill(tasks, "2026-01-01", "2026-01-09", schedule=schedule)

    assert column(failed, "state") == ["Succeeded", "Failed", "Failed"]
    assert "has not succeeded in the run before" in failed.stderr
    assert again.returncode == 0, again.stderr
    assert [name[-1] for name in step.names] == ["2", "3", "3", "4"]


def test_a_killed_backfill_reattaches_and_ctrl_c_cancels(backfill, adf, factory, unique):
    tasks = [adf("copy", name="${{ run.date }}", seconds=HELD)]
    backfill(tasks, "2026-01-01", "2026-01-03", "--plan")
    command = [
        "pipeline",
        "backfill",
        "p.yaml",
        "--from",
        "2026-01-01",
        "--to",
        "2026-01-03",
        "--concurrency",
        "2",
    ]
    with Path("log").open("w") as log:
        with forked(command, stdout=log, stderr=log):
            wait_until(lambda: len(active(factory)) == 2)
        with forked(command, stdout=log, stderr=log) as again:
            wait_until(lambda: Path("log").read_text().count("Re-attached") == 2 or again.poll() is not None)
            again.send_signal(signal.SIGINT)

            assert again.wait() == 130, Path("log").read_text()
    assert starts(factory) == {"2026-01-01": 1, "2026-01-02": 1}
    assert [job.cancelled for job in factory.jobs] == [True, True]
