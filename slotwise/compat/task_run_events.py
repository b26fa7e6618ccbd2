"""The event from which a Prefect server records a task run. Prefect's own task engine sends the same."""

from datetime import datetime
from typing import Any
from uuid import UUID

from prefect import State


def task_run_event(
    id: UUID, flow_run: UUID, task: str, name: str, inputs: dict[str, Any], began: datetime, state: State[Any]
) -> dict[str, Any]:
    """The arguments of `emit_event` for a task run that is Running, or that has gone from there to its end."""
    task_run: dict[str, Any] = {"name": name, "task_key": task, "dynamic_key": str(id), "task_inputs": inputs}
    task_run |= {"run_count": 1, "expected_start_time": began.isoformat(), "start_time": began.isoformat()}
    if not state.is_running():
        seconds = (state.timestamp - began).total_seconds()
        task_run |= {"end_time": state.timestamp.isoformat(), "total_run_time": seconds}
    message = (state.message or "")[:10_000]
    return {
        "id": state.id,
        "occurred": state.timestamp,
        "event": f"prefect.task-run.{state.name}",
        "payload": {
            "intended": {"from": None if state.is_running() else "RUNNING", "to": state.type.value},
            "validated_state": {"type": state.type.value, "name": state.name, "message": message},
            "task_run": task_run,
        },
        "resource": {
            "prefect.resource.id": f"prefect.task-run.{id}",
            "prefect.resource.name": name,
            "prefect.state-name": state.name,
            "prefect.state-type": state.type.value,
            "prefect.state-message": message,
            "prefect.orchestration": "client",
        },
        "related": [
            {"prefect.resource.id": f"prefect.flow-run.{flow_run}", "prefect.resource.role": "flow-run"}
        ],
    }
