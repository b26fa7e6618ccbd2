"""Telling someone that a run failed, through any of Prefect's notification blocks."""

import asyncio
import inspect
from contextlib import nullcontext
from typing import Any
from uuid import UUID

from prefect import Flow, State
from prefect.blocks.core import Block
from prefect.client.schemas import FlowRun

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.masking import hide_secret_fields, masked
from slotwise.common.text import chat, without_data
from slotwise.compat.log_messages import cause_in
from slotwise.server.links import link_to

# Discord refuses a message past 2,000 characters, and others cut its end off, where the link is.
MOST_CHARACTERS = 1500

# The runs whose block has heard of each of their failures from the tasks' own alerts.
already_told: set[UUID] = set()


def notify_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """An `on_failure` and `on_crashed` hook for a flow that has a `notify` parameter."""
    is_told = flow_run.id in already_told and state.is_failed()
    already_told.discard(flow_run.id)
    if (name := flow_run.parameters.get("notify")) and not is_told:
        send(name, f"{flow.name} {state.name}: {flow_run.name}", cause_in(state.message), flow_run)


def send(name: str, subject: str, text: str, flow_run: FlowRun) -> bool:
    """Returns whether it was sent. A notification that cannot be sent is logged, and fails nothing."""
    link = link_to(flow_run) or f"Flow run {flow_run.id}"
    try:
        block = notification_block(name)
        hide_secret_fields(block)
        # Unless they are asked to raise, most blocks pass over a refusal in silence.
        with getattr(block, "raise_on_failure", nullcontext)():
            sent = block.notify(body=f"{_fit_to_send(text)}\n\n{link}", subject=_fit_to_send(subject))
            if inspect.iscoroutine(sent):
                asyncio.run(sent)
    except SlotwiseError as error:
        logger().error("No notification was sent. %s", error)
        return False
    except Exception as error:
        # A webhook's URL is its secret, and HTTP errors quote it.
        logger().error("The block %s could not send the notification (%s).", name, type(error).__name__)
        return False
    logger().info("Notified %s.", name)
    return True


def _fit_to_send(text: str) -> str:
    text = chat(masked(without_data(text)))
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."


def notification_block(name: str) -> Any:
    remedy = "Name a saved notification block as TYPE/NAME, such as slack-webhook/alerts."
    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise SlotwiseError(f"There is no block {name} on this Prefect server.", remedy) from None
    if not hasattr(block, "notify"):
        raise SlotwiseError(f"The block {name} cannot send notifications.", remedy)
    return block
