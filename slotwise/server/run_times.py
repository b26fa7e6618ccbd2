"""The time that a flow run stands for."""

from datetime import UTC, datetime, timedelta

from prefect.client.schemas import FlowRun

# The label of a run that was made for a tick, or given one in its form.
TICK = "slotwise.tick"


def time_of(run: FlowRun) -> datetime:
    """Prefect sets the expected start once, to the tick or to the run's creation, and no retry changes it."""
    assert run.expected_start_time
    return datetime.fromisoformat(
        str((run.labels or {}).get(TICK) or run.expected_start_time.isoformat())
    ).astimezone(UTC)


def is_dated(run: FlowRun) -> bool:
    """Whether the run stands for a time of its own, as a schedule's and a backfill's do, and not for now."""
    due, made = run.expected_start_time, run.created
    is_far = bool(due and made and abs(due - made) > timedelta(minutes=1))
    return run.auto_scheduled or TICK in (run.labels or {}) or is_far
