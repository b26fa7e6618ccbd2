"""Telling someone that a run failed, through any of Prefect's notification blocks."""

import asyncio
import inspect
from typing import Any

from prefect import Flow, State
from prefect.blocks.core import Block
from prefect.client.schemas import FlowRun
from prefect.utilities.urls import url_for

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger


def notify_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """An `on_failure` and `on_crashed` hook for a flow that has a `notify` parameter."""
    if name := flow_run.parameters.get("notify"):
        send(name, f"{flow.name} {state.name}: {flow_run.name}", str(state.message), flow_run)


def send(name: str, subject: str, text: str, flow_run: FlowRun) -> None:
    """A notification that cannot be sent is logged, and fails nothing."""
    link = url_for(flow_run) or f"Flow run {flow_run.id}"
    try:
        sent = notification_block(name).notify(body=f"{text}\n\n{link}", subject=subject)
        if inspect.iscoroutine(sent):
            asyncio.run(sent)
        logger().info("Notified %s.", name)
    except SlotwiseError as error:
        logger().error("No notification was sent. %s", error)
    except Exception as error:
        # A webhook's URL is its secret, and HTTP errors quote it.
        logger().error("The block %s could not send the notification (%s).", name, type(error).__name__)


def notification_block(name: str) -> Any:
    remedy = "Name a saved notification block as TYPE/NAME, such as slack-webhook/alerts."
    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        raise SlotwiseError(f"There is no block {name} on this Prefect server.", remedy) from None
    if not hasattr(block, "notify"):
        raise SlotwiseError(f"The block {name} cannot send notifications.", remedy)
    return block
