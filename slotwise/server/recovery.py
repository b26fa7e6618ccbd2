"""Recovery: the Prefect automations that give a dead run to another worker, and the events that they watch."""

import threading
import time
from contextlib import suppress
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

MOST_RECOVERIES = 10
DEFAULT_SECONDS = 90
# The variable that says that someone has turned recovery off.
_OFF = "slotwise-recovery-off"
# Prefect allows no shorter wait for an event.
LEAST_SECONDS = 10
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


def turn_on(client: SyncPrefectClient, seconds: int) -> None:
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
            within=timedelta(seconds=LEAST_SECONDS),
        ),
        actions=reschedule.actions,
    )
    for automation in (reschedule_again, reschedule, detect):
        if existing := client.read_automations_by_name(automation.name):
            # Updating it keeps what it knows of the runs that are under way.
            client.update_automation(existing[0].id, automation)
        else:
            client.create_automation(automation)
        # Two runs may have turned it on at the same moment.
        for second in sorted(client.read_automations_by_name(automation.name), key=lambda each: each.id)[1:]:
            client.delete_automation(second.id)
    Variable.unset(_OFF)


def turn_off(client: SyncPrefectClient) -> None:
    Variable.set(_OFF, True, overwrite=True)
    for name in (_DETECT, _RESCHEDULE, _RESCHEDULE_AGAIN):
        for automation in client.read_automations_by_name(name):
            client.delete_automation(automation.id)


def turn_on_by_default(client: SyncPrefectClient) -> float | None:
    """Turn recovery on, unless someone has turned it off or switched an automation off. Returns as below."""
    if not (is_turned_off() or client.read_automations_by_name(_DETECT) or why_impossible(client)):
        with suppress(httpx.HTTPStatusError):
            turn_on(client, DEFAULT_SECONDS)
    return seconds_of_silence(client)


def is_turned_off() -> bool:
    return bool(Variable.get(_OFF))


def why_impossible(client: SyncPrefectClient) -> str:
    """What keeps this server from running automations, as far as it tells. Prefect Cloud shows no settings."""
    with suppress(httpx.HTTPStatusError, KeyError, TypeError):
        services = client.request("GET", "/admin/settings").json()["server"]["services"]
        if not services["triggers"]["enabled"]:
            return "The server runs no automations: its service `triggers` is switched off."
    return ""


def seconds_of_silence(client: SyncPrefectClient) -> float | None:
    """How long a run may be silent before it is recovered, or None if recovery is off."""
    found = [
        [each for each in client.read_automations_by_name(n) if each.enabled] for n in (_DETECT, _RESCHEDULE)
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
        # Prefect reschedules a run whose pod is evicted, and gives no message.
        is_eviction = before.is_running() and state.name == "AwaitingRetry" and not state.message
        if is_eviction or (state.is_scheduled() and state.message in (_AFTER_A_CRASH, _AFTER_AN_EVICTION)):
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
