"""What slotwise assumes of the inside of Prefect's flow engine and workers."""

import os
import re
from contextvars import Token
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import Abort
from prefect.transactions import Transaction

# The UI's form fills in one of these adjectives and an animal, as in Intelligent-Barbet.
FORM_ADJECTIVES = (
    "Awesome Rustic Small Gorgeous Fantastic Sleek Intelligent Unbranded Refined Licensed Generic Practical "
    "Ergonomic Handcrafted Tasty Handmade Incredible"
)
_FORM_NAME = re.compile(rf"({FORM_ADJECTIVES.replace(' ', '|')})-[A-Z][A-Za-z -]{{1,5}}")


class CancelledByUser(Abort, KeyboardInterrupt):
    """Ctrl-C. The engine records a plain KeyboardInterrupt as a crash, but keeps the `state` of an Abort."""

    state: State[None]


def enclosing_contexts() -> list[FlowRunContext]:
    """The contexts of the flow runs that this code runs inside, innermost first."""
    contexts, context = [], FlowRunContext.get()
    while context:
        contexts.append(context)
        outer = context._token.old_value if context._token else None
        context = None if outer is Token.MISSING else outer
    return contexts


def leave_runs() -> None:
    """Forget the enclosing flow run and task run for the rest of the current context. The client and settings stay."""
    for context in (FlowRunContext, TaskRunContext, Transaction):
        context.__var__.set(None)  # type: ignore[arg-type]


def is_started_by_a_worker(flow_run_id: UUID) -> bool:
    """Whether a worker started this process in order to run that flow run."""
    return os.environ.get("PREFECT__FLOW_RUN_ID", "").replace("-", "") == flow_run_id.hex


def is_rescheduled_after_an_eviction() -> bool:
    """Whether Prefect or the cluster starts this run again when its pod gets SIGTERM, as on a Kubernetes work pool."""
    return os.environ.get("PREFECT_FLOW_RUN_EXECUTE_SIGTERM_BEHAVIOR", "").lower() in (
        "reschedule",
        "relinquish",
    )


def has_generated_name(flow_run: FlowRun) -> bool:
    """Whether the name is one of Prefect's random ones, such as `radiant-wolf`, and so nobody's choice."""
    from coolname.data import config

    def words(name: str) -> set[str]:
        entry: Any = config[name]
        phrases = {"-".join(phrase) for phrase in entry.get("phrases", ())}
        return {*entry.get("words", ()), *phrases}.union(*map(words, entry.get("lists", ())))

    adjective, _, noun = flow_run.name.partition("-")
    return bool(_FORM_NAME.fullmatch(flow_run.name)) or (
        adjective in words("adj_any") and noun in words("subj")
    )
