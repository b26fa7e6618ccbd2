"""Continuing a run where it ran before: in this process, or on a worker of its pool."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import WorkerStatus
from prefect.exceptions import MissingFlowError, ScriptError
from prefect.flows import load_flow_from_entrypoint

from slotwise.cli.status_view import print_status, watch_until_the_end
from slotwise.common.errors import SlotwiseError
from slotwise.common.output import Format
from slotwise.common.text import printable
from slotwise.compat.log_messages import cause_in
from slotwise.engine.overview import Overview
from slotwise.engine.results import RunsFailed
from slotwise.pipelines.build.run import flow_of
from slotwise.pipelines.language.sources import load
from slotwise.server.restart import reschedule, run_again


def continue_run(client: SyncPrefectClient, overview: Overview, detach: bool, format: Format) -> None:
    run = overview.flow_run
    if run.state and run.state.is_completed():
        _say(f"The run {run.name!r} has succeeded, so there is nothing to continue.")
        print_status(overview, format, advise=False)
    elif run.work_pool_name:
        _on_a_worker(client, overview, run.work_pool_name, detach, format)
    else:
        _in_this_process(client, overview, format)


def _on_a_worker(
    client: SyncPrefectClient, overview: Overview, pool: str, detach: bool, format: Format
) -> None:
    run = overview.flow_run
    reschedule(run)
    _say(f"A worker of the pool {pool} continues the run {run.name!r} ({run.id}).")
    if not any(worker.status == WorkerStatus.ONLINE for worker in client.read_workers_for_work_pool(pool)):
        _say(f"None is online now. To start one: prefect worker start --pool {pool}")
    if detach:
        return
    try:
        overview = watch_until_the_end(overview.refreshed())
    except KeyboardInterrupt:
        _say(f"The run goes on. To stop it: slotwise cancel {run.id}")
        raise
    print_status(overview, format, advise=False)
    if (state := overview.flow_run.state) and not state.is_completed():
        raise SlotwiseError(cause_in(state.message) if state.is_failed() else f"The run is {overview.state}.")


def _in_this_process(client: SyncPrefectClient, overview: Overview, format: Format) -> None:
    run = overview.flow_run
    with _flow_of(client, overview) as flow:
        _say(f"Continuing the run {run.name!r} ({run.id}).")
        try:
            result = run_again(flow, run, run.parameters)
        except RunsFailed:
            print_status(overview.refreshed(), format, advise=False)
            raise
    # A query's result is what its command would have printed.
    if getattr(result, "columns", None) and not result.output:
        result.write(format)
    else:
        print_status(overview.refreshed(), format, advise=False)


@contextmanager
def _flow_of(client: SyncPrefectClient, overview: Overview) -> Iterator[Flow[..., Any]]:
    """Load the run's flow, and work in the folder in which the run began, from which its paths lead."""
    run, origin = overview.flow_run, overview.claim or _origin_of_version_1(client, overview)
    same_command = "Run its own command again, with --resume."
    with ExitStack() as stack:
        try:
            stack.enter_context(chdir(origin["folder"]))
        except OSError:
            raise SlotwiseError(
                f"The run {run.name!r} began in {origin['folder']} on {origin.get('host')}, which is not here.",
                same_command,
            ) from None
        if path := origin.get("pipeline"):
            platform = Path(origin["platform"]) if origin["platform"] else None
            flow = stack.enter_context(flow_of(load([Path(path)], platform)[0], platform))
        elif entrypoint := origin.get("flow"):
            try:
                flow = load_flow_from_entrypoint(entrypoint, use_placeholder_flow=False)
            except (ScriptError, MissingFlowError, OSError, ImportError) as error:
                cause = getattr(error, "user_exc", error)
                raise SlotwiseError(f"{entrypoint} cannot be loaded: {cause}", same_command) from None
        else:
            raise SlotwiseError(f"The run {run.name!r} has not recorded where its flow is.", same_command)
        yield flow


def _origin_of_version_1(client: SyncPrefectClient, overview: Overview) -> dict[str, Any]:
    """That version recorded no origin, but a built-in flow's name leads to its module."""
    name = client.read_flow(overview.flow_run.flow_id).name.replace("-", "_")
    is_built_in = name.isidentifier() and find_spec(f"slotwise.flows.{name}")
    return {"folder": ".", "flow": f"slotwise.flows.{name}:{name}" if is_built_in else None}


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
