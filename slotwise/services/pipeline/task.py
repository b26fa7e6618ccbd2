"""Running another pipeline. Generated modules import `run_pipeline`, so its name and arguments never change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.build.run import flow_of
from slotwise.pipelines.language.parameters import values_for
from slotwise.pipelines.language.sources import load
from slotwise.pipelines.runtime import subflow
from slotwise.pipelines.runtime.context import current_pipeline_run
from slotwise.pipelines.runtime.dated_runs import run_name


def run_pipeline(
    file: str, param: Mapping[str, Any] | None = None, platform: str | None = None, item: Any = None
) -> dict[str, Any]:
    """Returns the output of each task that succeeded, by its name."""
    if item is not None and not isinstance(item, Mapping):
        raise SlotwiseError(
            "The item has no fields to name parameters.", "Pass it under `param`, as ${{ item }}."
        )
    platform_file = Path(platform) if platform else None
    [source] = load([Path(file).expanduser()], platform_file)
    given = values_for(source.pipeline.parameters, {**(param or {}), **(item or {})})
    with flow_of(source, platform_file) as flow:
        outer = current_pipeline_run()
        name = run_name(flow, given, outer.settings.timetable, outer.time)
        runs = subflow.call(flow, name, given, time=outer.time)
    return {run.item["task"]: run.output for run in runs if run.succeeded}


# Its own tasks take the slots.
run_pipeline.takes_a_slot = False  # type: ignore[attr-defined]
