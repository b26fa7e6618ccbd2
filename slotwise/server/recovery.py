"""Recovery: the Prefect automations that give a dead run to another worker, and the events that they watch."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import timedelta
from itertools import pairwise
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import FlowRun, StateType
from prefect.events import emit_event
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectNotFound
from prefect.states import AwaitingRetry
from prefect.variables import Variable

from slotwise.common.errors import SlotwiseError
from slotwise.server import automations
from slotwise.server.requests import status_of

IS_OFF = "Recovery is off, so a run whose worker dies waits for a person."
MOST_RECOVERIES = 10
DEFAULT_SECONDS = 90
# The variable that says that someone has turned recovery off.
_OFF = "slotwise-recovery-off"
MOST_SECONDS = 86_400
HEARTBEATS_PER_WAIT = 4

# Prefect's own heartbeats come from every flow, at a rate that each worker sets. These come only from runs that
# have a ledger, and so are safe to run again, at the rate that the automation needs.
_HEARTBEAT, _RECOVERABLE = "slotwise.run.heartbeat", "slotwise.run.recoverable"
_DETECT, _RESCHEDULE = "slotwise: mark silent runs as crashed", "slotwise: reschedule crashed runs"
_RESCHEDULE_AGAIN = "slotwise: reschedule runs that were marked as crashed twice"
_AFTER_A_CRASH, _AFTER_AN_EVICTION = "Recovering from a crash.", "Handed over, as its worker is stopping."
_NOT_RUNNING = (
    "Completed Failed TimedOut Crashed TakenOver Cancelling Cancelled AwaitingRetry Paused Suspended"
)


class Unavailable(SlotwiseError):
    """This server cannot recover runs."""


def turn_on(client: SyncPrefectClient, seconds: int) -> None:
    _save_automations(client, seconds)
    Variable.unset(_OFF)


def _automations(seconds: int) -> list[AutomationCore]:
    """There are two steps because Prefect refuses to crash a run that has ended or is being cancelled.

    One automation that rescheduled silent runs could revive such a run.
    """
    each_run: dict[str, Any] = {
        "match": {"prefect.resource.id": "prefect.flow-run.*"},
        "for_each": {"prefect.resource.id"},
    }
    silence = f"No heartbeat came for {seconds} s."
    detect = AutomationCore(
        name=_DETECT,
        description="Part of slotwise's recovery. `slotwise recovery off` removes it.",
        trigger=EventTrigger(
            posture=Posture.Proactive,
            after={_HEARTBEAT},
            expect={_HEARTBEAT, *(f"prefect.flow-run.{state}" for state in _NOT_RUNNING.split())},
            within=timedelta(seconds=seconds),
            **each_run,
        ),
        actions=[ChangeFlowRunState(state=StateType.CRASHED, name="Crashed", force=False, message=silence)],
    )
    reschedule = AutomationCore(
        name=_RESCHEDULE,
        description="Part of slotwise's recovery. `slotwise recovery off` removes it.",
        # It fires once for each announcement, which a run stops making when it has crashed too often.
        trigger=EventTrigger(
            after={_RECOVERABLE},
            expect={"prefect.flow-run.Crashed"},
            within=timedelta(days=30),
            **each_run,
        ),
        actions=[
            ChangeFlowRunState(
                state=StateType.SCHEDULED, name="AwaitingRetry", message=_AFTER_A_CRASH, force=False
            )
        ],
    )
    # Prefect can act twice on one silence, and then crashes the run that it has just rescheduled.
    reschedule_again = AutomationCore(
        name=_RESCHEDULE_AGAIN,
        description="Part of slotwise's recovery. `slotwise recovery off` removes it.",
        trigger=EventTrigger(
            **each_run | {"match": each_run["match"] | {"prefect.state-message": [_AFTER_A_CRASH, silence]}},
            after={"prefect.flow-run.AwaitingRetry"},
            expect={"prefect.flow-run.Crashed"},
            within=timedelta(seconds=automations.LEAST_SECONDS),
        ),
        actions=reschedule.actions,
    )
    return [reschedule_again, reschedule, detect]


def _save_automations(client: SyncPrefectClient, seconds: int) -> None:
    require_automations(client)
    with _explaining_a_refusal():
        for automation in _automations(seconds):
            automations.save(client, automation)


def turn_off(client: SyncPrefectClient) -> None:
    Variable.set(_OFF, True, overwrite=True)
    for name in (_DETECT, _RESCHEDULE, _RESCHEDULE_AGAIN):
        automations.remove(client, name)


def turn_on_by_default(client: SyncPrefectClient) -> float | None:
    """Turn recovery on, unless someone has turned it off or switched an automation off.

    Returns how long a run may then be silent, or None if recovery is off.
    """
    with _explaining_a_refusal():
        if is_turned_off():
            return None
        if client.read_automations_by_name(_DETECT):
            require_automations(client)
        else:
            _save_automations(client, DEFAULT_SECONDS)
        return seconds_of_silence(client)


def is_turned_off() -> bool:
    return bool(Variable.get(_OFF))


def require_automations(client: SyncPrefectClient) -> None:
    """Raise if the server says that it runs none. Prefect Cloud shows no settings."""
    with suppress(httpx.HTTPStatusError, KeyError, TypeError):
        if not client.request("GET", "/admin/settings").json()["server"]["services"]["triggers"]["enabled"]:
            raise Unavailable(
                "The server runs no automations, because its service `triggers` is switched off.",
                "Start it with PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED=true, or run `slotwise recovery off`.",
            )


@contextmanager
def _explaining_a_refusal() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as error:
        if status_of(error) >= 500 or status_of(error) in (408, 429):
            raise
        raise Unavailable(
            f"The server refuses recovery's automations ({status_of(error)}: {error.response.text[:200]}).",
            "Make room for three, and run `slotwise recovery on` with a key that may create them.",
        ) from None


def seconds_of_silence(client: SyncPrefectClient) -> float | None:
    """How long a run may be silent before it is recovered, or None if recovery is off."""
    with _explaining_a_refusal():
        found = [
            [each for each in client.read_automations_by_name(n) if each.enabled]
            for n in (_DETECT, _RESCHEDULE)
        ]
    if not all(found) or not isinstance(trigger := found[0][0].trigger, EventTrigger):
        return None
    return trigger.within.total_seconds()


def recoveries(client: SyncPrefectClient, flow_run_id: UUID) -> tuple[int, bool]:
    """How often the run has been recovered since a person last scheduled it, and whether it was cancelled since."""
    number, was_cancelled = 0, False
    for before, state in pairwise(
        sorted(client.read_flow_run_states(flow_run_id), key=lambda each: each.timestamp)
    ):
        # Prefect reschedules a run whose pod is evicted, with no message, before or after the run's own hand-over.
        is_eviction = (
            state.name == "AwaitingRetry" and (state.message or _AFTER_AN_EVICTION) == _AFTER_AN_EVICTION
        )
        if is_eviction and before.is_scheduled():
            continue
        if (is_eviction and before.is_running()) or (
            state.is_scheduled() and state.message in (_AFTER_A_CRASH, _AFTER_AN_EVICTION)
        ):
            number += 1
        elif state.is_scheduled() and state.name in ("Scheduled", "AwaitingRetry"):
            number, was_cancelled = 0, False
        elif state.is_cancelling() or state.is_cancelled():
            was_cancelled = True
    return number, was_cancelled and number > 0


def hand_over(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """Put the run back in its pool's queue, unless its worker or an automation has done so."""
    if client.read_flow_run(flow_run_id).state_type == StateType.RUNNING:
        client.set_flow_run_state(flow_run_id, AwaitingRetry(message=_AFTER_AN_EVICTION), force=True)


def start_heartbeats(flow_run: FlowRun, seconds: float, recoverable: bool) -> None:
    """Send heartbeats for as long as this process lives and the flow run is Running."""
    resource = {
        "prefect.resource.id": f"prefect.flow-run.{flow_run.id}",
        "prefect.resource.name": flow_run.name,
    }
    if recoverable:
        emit_event(_RECOVERABLE, resource)
    emit_event(_HEARTBEAT, resource)

    def repeat() -> None:
        while True:
            time.sleep(seconds / HEARTBEATS_PER_WAIT)
            # A RuntimeError means that the flow run has ended and closed its client.
            with suppress(httpx.HTTPError, RuntimeError):
                if _is_running(flow_run.id):
                    emit_event(_HEARTBEAT, resource)

    threading.Thread(target=copy_context().run, args=[repeat], name="heartbeats", daemon=True).start()


def _is_running(flow_run_id: UUID) -> bool:
    with suppress(ObjectNotFound), get_client(sync_client=True) as client:
        return client.read_flow_run(flow_run_id).state_type == StateType.RUNNING
    return False
