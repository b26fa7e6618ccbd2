"""Asking for a pipeline's run to be continued: what that would do, and the request that its next attempt reads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from prefect import Flow
from prefect.utilities.callables import get_call_parameters

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.stop import Stop
from slotwise.compat.parameters import validated
from slotwise.engine.overview import Overview
from slotwise.engine.preview import Preview, preview
from slotwise.pipelines.language.problems import suggest
from slotwise.pipelines.runtime.task_graph import TaskGraph
from slotwise.pipelines.schedule.dated_runs import defaults_of
from slotwise.state.history import History
from slotwise.state.ledger import outputs
from slotwise.state.ledger.task_records import Resume
from slotwise.state.ledger.writer import Writer


def review(
    flow: Flow[..., Any], overview: Overview, parameters: Mapping[str, Any], request: Resume
) -> Preview:
    """What continuing the run with this flow would do."""
    run, graph = overview.flow_run, TaskGraph.of(flow)
    _check_names(request.again, graph, overview)
    known = {name: value for name, value in parameters.items() if name in defaults_of(flow)}
    values = validated(flow, get_call_parameters(flow.fn, (), known))
    call = graph.call_for(flow, run, {name: values[name] for name in defaults_of(flow)}, overview.contents)
    history = _history(overview)
    history.take(replace(request, at=history.tick()))
    return preview(call, graph.plan.name, history)


def ask_to_resume(overview: Overview, request: Resume, found: Preview | None) -> None:
    """Record the request, unless the review has found a reason to refuse it."""
    run = overview.flow_run
    if request.again and overview.is_live:
        raise SlotwiseError(f"The run {run.name!r} has not ended.", f"To stop it: slotwise cancel {run.id}")
    if found and found.changed:
        raise found.refusal(f"slotwise resume {run.id}")
    writer = Writer(run.id)
    with writer.running():
        value = asdict(replace(request, at=_history(overview).tick()))
        writer.append([{"type": "resume", "value": value}], Stop())


def _history(overview: Overview) -> History:
    return History(
        overview.contents, lambda _: None, partial(outputs.load, overview.flow_run.id, stop=Stop())
    )


def _check_names(names: Sequence[str], graph: TaskGraph, overview: Overview) -> None:
    """A task of a pipeline that this one calls is known only once that has begun."""
    known = {task.name for task in graph.plan.tasks}
    known |= {f"{task.name}/{step.name}" for task in graph.plan.tasks for step in task.steps}
    known |= {
        title for path in overview.contents.tasks if "/" in (title := overview.title(path, with_items=False))
    }
    for name in names:
        if name not in known:
            raise UsageError(f"The pipeline has no task {name!r}.", suggest(name, known))
