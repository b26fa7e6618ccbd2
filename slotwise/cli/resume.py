"""`slotwise resume`."""

import sys
from typing import Annotated, Any

from cyclopts import Parameter
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import WorkerStatus

from slotwise.cli.find_run import find_root
from slotwise.cli.flags import Words
from slotwise.cli.recorded_flow import deployed_pipeline, local_flow
from slotwise.cli.server import prefect_server
from slotwise.cli.status_view import print_status, watch_until_the_end
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import printable
from slotwise.compat.log_messages import cause_in
from slotwise.engine.overview import Overview
from slotwise.engine.preview import Decision, Preview, preview_of_fan_outs
from slotwise.engine.results import RunsFailed
from slotwise.pipelines.runtime.resume import ask_to_resume, review
from slotwise.server.restart import reschedule, run_again
from slotwise.state.ledger.task_records import Resume


def resume(
    flow_run: str,
    /,
    *,
    plan: bool = False,
    start: Annotated[Words, Parameter(name="--from")] = None,
    keep_changed: bool = False,
    detach: bool = False,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """Continue a run with its own arguments: keep what succeeded, re-attach to what runs, and start the rest.

    Example: `slotwise resume "nightly 2026-01-31" --plan`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
    plan
        Start nothing; show what would be kept, followed and run, and why.
    start
        Run this task of a pipeline, and all that depend on it, again.
    keep_changed
        Keep what has succeeded though it has since been edited.
    detach
        Do not wait for a deployed run, which a worker continues.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    request = Resume(start or [], keep_changed=keep_changed)
    with prefect_server(), get_client(sync_client=True) as client:
        overview = Overview(find_root(client, flow_run, environment, must_be_sure=True))
        run = overview.flow_run
        if run.state and run.state.is_completed() and not (start or plan or overview.contents.has_new_marks):
            _say(f"The run {run.name!r} has succeeded, so there is nothing to continue.")
            return print_status(overview, format, advise=False)
        with deployed_pipeline(client, run) if run.work_pool_name else local_flow(client, overview) as flow:
            found: Preview | None
            is_pipeline = bool(run.work_pool_name or (overview.claim or {}).get("pipeline"))
            if flow and is_pipeline:
                found = review(flow, overview, run.parameters, request)
            elif start:
                raise UsageError(f"--from is for a pipeline's run, and {run.name!r} is none.")
            else:
                found = preview_of_fan_outs(overview) if plan else None
            if plan and found:
                write_rows(Decision._fields, found.decisions, format)
                return _say(
                    found.refusal(f"slotwise resume {run.id}") if found.changed else "\n".join(found.lines())
                )
            if found or keep_changed:
                ask_to_resume(overview, request, found)
            if flow and not run.work_pool_name:
                return _in_this_process(flow, overview, format)
        return _on_a_worker(client, overview, str(run.work_pool_name), detach, format)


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


def _in_this_process(flow: Flow[..., Any], overview: Overview, format: Format) -> None:
    run = overview.flow_run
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


def _say(text: object) -> None:
    print(printable(text), file=sys.stderr)
