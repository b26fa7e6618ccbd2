"""What a Databricks run's record says: its state, its tasks' errors and their outputs."""

import re
from enum import Enum
from typing import Any

from databricks.sdk.service import jobs

from slotwise.service import Phase, Status
from slotwise.values.codec import Withheld

ENDED = {"TERMINATED", "SKIPPED", "INTERNAL_ERROR"}
LEFT_OUT = {"EXCLUDED", "DISABLED"}
UPSTREAM = {"UPSTREAM_FAILED", "UPSTREAM_CANCELED"}
TRACE_CHARACTERS = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")

Record = jobs.Run | jobs.BaseRun | jobs.RunTask | jobs.RepairHistoryItem


def status(run: Record) -> Status:
    """Read both the older `state` and the newer `status`. The SDK gives None for a value that it does not know."""
    old, new = run.state or jobs.RunState(), run.status or jobs.RunStatus()
    details = new.termination_details or jobs.TerminationDetails()
    stages, outcomes = _words(old.life_cycle_state, new.state), _outcomes(run)
    if not (set(stages) <= ENDED and (stages or run.end_time)):
        return Status(Phase.ACTIVE, stages[0] if stages else "in an unknown state")
    if set(stages) == {"TERMINATED"} and set(outcomes) == {"SUCCESS"}:
        phase = Phase.SUCCEEDED
    elif "MAX_JOB_QUEUE_SIZE_EXCEEDED" in outcomes:
        phase = Phase.NOT_STARTED
    else:
        # The termination code CANCELED means that Databricks ended the run itself, as after a timeout.
        by_user = "USER_CANCELED" in outcomes or _words(old.result_state) == ["CANCELED"]
        phase = Phase.CANCELLED if by_user else Phase.FAILED
    words = [word for word in dict.fromkeys([*stages, *outcomes]) if word != "TERMINATED"]
    label = ", ".join(words) if words and stages else "ended in an unknown state"
    seconds = (run.end_time - run.start_time) / 1000 if run.end_time and run.start_time else None
    return Status(phase, label, details.message or old.state_message or "", seconds)


def repairs(run: jobs.Run) -> list[jobs.RepairHistoryItem]:
    return [entry for entry in run.repair_history or [] if entry.type == jobs.RepairHistoryItemType.REPAIR]


def repair_pending(run: jobs.Run, expected: int) -> bool:
    """Whether an ended run still shows how it stood before its latest repair."""
    made = repairs(run)
    if len(made) < expected:
        return True
    if not made:
        return False
    began_later = bool(run.end_time) and (made[-1].start_time or 0) > (run.end_time or 0)
    return began_later or (bool(made[-1].state or made[-1].status) and status(made[-1]).phase == Phase.ACTIVE)


def latest_tasks(run: jobs.Run) -> list[jobs.RunTask]:
    """Each retry and repair of a task is listed; the highest attempt is the one that counts."""
    by_attempt = sorted(run.tasks or [], key=lambda task: task.attempt_number or 0)
    return list({task.task_key: task for task in by_attempt}.values())


def needs_repair(task: jobs.RunTask) -> bool:
    return status(task).phase != Phase.SUCCEEDED and LEFT_OUT.isdisjoint(_outcomes(task))


def failed_itself(task: jobs.RunTask) -> bool:
    return needs_repair(task) and UPSTREAM.isdisjoint(_outcomes(task))


def can_repair(run: jobs.Run) -> bool:
    skipped = bool(run.state and run.state.life_cycle_state == jobs.RunLifeCycleState.SKIPPED)
    return (
        not skipped and status(run).phase != Phase.NOT_STARTED and any(map(needs_repair, latest_tasks(run)))
    )


def failure(task: jobs.RunTask, output: jobs.RunOutput) -> str:
    ended = status(task)
    trace = _COLOUR.sub("", output.error_trace or "")[-TRACE_CHARACTERS:]
    return "\n    ".join(
        [f"Task {task.task_key}: {output.error or ended.message or ended.label}", *trace.splitlines()]
    )


def result(task: jobs.RunTask, output: jobs.RunOutput) -> Any:
    """A notebook's exit value, a script's log, or the record of a SQL or run-job task."""
    notebook = output.notebook_output
    if notebook.truncated if notebook else output.logs_truncated:
        return Withheld(
            f"Databricks cut the output of task {task.task_key} at 5 MB. Write it to a table or a file"
        )
    if notebook:
        return notebook.result
    other = output.sql_output or output.run_job_output
    return other.as_dict() if other else output.logs


def _outcomes(run: Record) -> list[str]:
    details = run.status.termination_details if run.status else None
    return _words(run.state.result_state if run.state else None, details.code if details else None)


def _words(*values: Enum | None) -> list[str]:
    return [value.value for value in values if value]
