"""`slotwise pipeline`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, printable

if TYPE_CHECKING:
    from slotwise.pipelines.language.sources import PipelineFile

pipeline = App(
    name="pipeline",
    help="Check, test, build, run and deploy pipelines written in YAML.\n\n"
    "Example: `slotwise pipeline new nightly`, then `slotwise pipeline run nightly.yaml`",
)

Paths = Annotated[Path, Parameter(help="YAML files, or folders of them. Default: the current folder.")]
PlatformFile = Annotated[
    Path | None,
    Parameter(help="The platform's settings. Default: the nearest platform.yaml at or above each file."),
]
Shown = Annotated[Format, Parameter(help="How to print the result.")]
Values = Annotated[
    list[str] | None,
    Parameter(
        consume_multiple=True,
        json_list=False,
        help="A value for one of the pipeline's parameters, as NAME=VALUE. Repeatable.",
    ),
]
Tasks = Annotated[list[str] | None, Parameter(consume_multiple=True, json_list=False)]
HERE = (Path(),)


@pipeline.command
def check(*paths: Paths, platform: PlatformFile = None) -> None:
    """Report every problem in the files, with no server.

    Example: `slotwise pipeline check deployments`
    """
    from slotwise.pipelines.language.sources import load

    print(f"{count(len(load(paths or HERE, platform)), 'pipeline')} checked: no problems.")


@pipeline.command
def test(*paths: Paths, platform: PlatformFile = None, format: Literal[Format, "junit"] = "table") -> None:
    """Run each NAME.test.yaml against the NAME.yaml beside it, with no server and on a simulated clock.

    Example: `slotwise pipeline test deployments --format junit`

    Parameters
    ----------
    format
        How to print the result.
    """
    from slotwise.pipelines.cases.report import as_junit, results_of

    results = results_of(paths or HERE, platform)
    if format == "junit":
        print(as_junit(results))
    else:
        rows = ((str(each.file), each.name, "FAILED" if each.misses else "ok") for each in results)
        write_rows(["file", "case", "result"], rows, format)
    if missed := [each for each in results if each.misses]:
        lines = [str(miss) for each in missed for miss in each.misses]
        raise SlotwiseError("\n".join([f"{len(missed):,} of {count(len(results), 'case')} failed.", *lines]))


@pipeline.command
def build(
    *paths: Paths,
    output: Path | None = None,
    check: bool = False,
    platform: PlatformFile = None,
    format: Shown = "table",
) -> None:
    """Generate each pipeline's Python, and prove that Prefect can load it.

    Example: `slotwise pipeline build deployments --check`

    Parameters
    ----------
    output
        The folder for the modules. Default: generated/ beside each YAML file.
    check
        Write nothing, and fail if the modules there are not what would be written.
    """
    from slotwise.pipelines.build.modules import module_states, write
    from slotwise.pipelines.language.sources import load

    paths = paths or HERE
    modules = module_states(load(paths, platform), paths, output)
    done = {} if check else {"missing": "written", "stale": "written", "orphaned": "removed"}
    for module in [] if check else modules:
        write(module)
    write_rows(["module", "state"], [(str(m.path), done.get(m.state, m.state)) for m in modules], format)
    if check and (behind := [f"{m.path} is {m.state}." for m in modules if m.state != "current"]):
        raise SlotwiseError("\n".join(behind), "Run this without --check, and commit the result.")


@pipeline.command
def run(
    path: Path,
    /,
    *,
    param: Values = None,
    date: str | None = None,
    file: Tasks = None,
    resume: bool = False,
    start: Annotated[Tasks, Parameter(name="--from")] = None,
    only: Tasks = None,
    rerun: bool = False,
    keep_changed: bool = False,
    run_anyway: bool = False,
    plan: bool = False,
    platform: PlatformFile = None,
    format: Shown = "table",
) -> None:
    """Build one pipeline and run it now.

    Example: `slotwise pipeline run nightly.yaml --date 2026-01-31`

    Parameters
    ----------
    path
        A YAML file, or a folder with one pipeline in it.
    date
        Run for the schedule's tick on this date, and not for now.
    file
        A path for `run.files`, as a file trigger would give it. Repeatable.
    resume
        Continue the newest earlier run with the same parameters, running only what did not succeed.
    start
        In the newest finished run, run this task and all that depend on it again.
    only
        In the newest finished run, run this task alone again.
    rerun
        With --date, run the tick anew though it has had its run.
    keep_changed
        When continuing a run, keep what has succeeded though it has since been edited.
    run_anyway
        Start even though another run has the same work going.
    plan
        Start nothing; show the predicted time, the critical path and the limit that binds.
    """
    if start and only:
        raise UsageError("--from and --only do not go together.")
    again = start or only or []
    if rerun and (resume or again or not date):
        raise UsageError("--rerun goes with --date, and not with --resume, --from or --only.")
    if file and (date or resume or again):
        raise UsageError("--file is for a new run, and does not go with --date.")
    if keep_changed and not (resume or again):
        raise UsageError("--keep-changed goes with --resume.")
    if plan and (resume or again):
        raise UsageError(
            "--plan is for a new run.", "To see what a resume would do: slotwise resume RUN --plan"
        )
    source, given = _one_pipeline(path, platform, param)

    from slotwise.cli.server import prefect_server

    if plan:
        from slotwise.cli.forecast import print_forecast

        with prefect_server():
            print_forecast(source, given, format)
        return

    from slotwise.engine.results import RunsFailed
    from slotwise.pipelines.build import run as running
    from slotwise.pipelines.build.plan import timetable
    from slotwise.pipelines.schedule.timetable import Timetable
    from slotwise.state.ledger.task_records import Resume

    time = Timetable(**timetable(source)).tick_on(date, "--date") if date else None
    request = Resume(again, bool(only), keep_changed) if resume or again else None
    failure = None
    try:
        with prefect_server():
            runs = running.run(source, platform, given, time, request, rerun, run_anyway, file or [])
    except RunsFailed as error:
        failure, runs = error, list(error.runs)
    columns = ["task", "state", "duration", *([] if format == "table" else ["error"])]
    rows = (
        (r.item["task"], r.state, r.duration and round(r.duration, 2), r.error)[: len(columns)] for r in runs
    )
    write_rows(columns, rows, format)
    if failure:
        raise failure


@pipeline.command
def backfill(
    path: Path,
    /,
    *,
    start: Annotated[str, Parameter(name="--from")],
    to: str,
    concurrency: int = 1,
    rerun: bool = False,
    plan: bool = False,
    deployed: bool = False,
    detach: bool = False,
    param: Values = None,
    platform: PlatformFile = None,
    format: Shown = "table",
) -> None:
    """Run a pipeline for each tick of its schedule in a range of dates, except those that have succeeded.

    Example: `slotwise pipeline backfill nightly.yaml --from 2026-01-01 --to 2026-01-31 --concurrency 4`

    Parameters
    ----------
    path
        A YAML file, or a folder with one pipeline in it.
    start
        The first date.
    to
        The last date, which is included.
    concurrency
        The most runs at once. The oldest start first.
    rerun
        Run the ticks that have succeeded too.
    plan
        Start nothing; show what would be done for each tick.
    deployed
        Run the ticks on the workers of the pipeline's deployment. That goes on if this command ends.
    detach
        With --deployed, do not wait for the runs.
    """
    source, given = _one_pipeline(path, platform, param)

    from slotwise.cli.backfill import run_backfill

    if detach and not deployed:
        raise UsageError("--detach goes with --deployed.")
    how: Any = "plan" if plan else "detach" if detach else "deployed" if deployed else "here"
    run_backfill(source, platform, given, (start, to), concurrency, rerun, how, format)


@pipeline.command
def graph(
    path: Path, /, *, format: Literal["text", "mermaid"] = "text", platform: PlatformFile = None
) -> None:
    """Draw a pipeline's tasks and their dependencies.

    Example: `slotwise pipeline graph nightly.yaml --format mermaid`

    Parameters
    ----------
    path
        A YAML file, or a folder with one pipeline in it.
    format
        A drawing for the terminal, or the text of a Mermaid diagram.
    """
    from slotwise.pipelines.build.drawing import as_lanes, as_mermaid

    print(printable("\n".join({"text": as_lanes, "mermaid": as_mermaid}[format](_load_one(path, platform)))))


@pipeline.command
def deploy(
    *paths: Paths, prune: bool = False, platform: PlatformFile = None, format: Shown = "table"
) -> None:
    """Create or update each pipeline's deployment. Nothing changes if any file is bad.

    Example: `slotwise pipeline deploy deployments --prune`

    Parameters
    ----------
    prune
        Also remove the deployments that were made from these folders, and whose YAML is gone.
    """
    from slotwise.pipelines.language.sources import load, platform_of

    paths = paths or HERE
    sources = load(paths, platform, may_be_empty=prune)

    from slotwise.cli.server import prefect_server
    from slotwise.pipelines.build import deploy as deployments

    pruned = [(path, platform_of(path, platform)) for path in paths] if prune else []
    wanted = [deployments.prepare(source) for source in sources]
    with prefect_server():
        write_rows(["deployment", "state"], list(deployments.deploy(wanted, pruned)), format)
        if warning := deployments.ensure_recovery():
            print(warning, file=sys.stderr)


@pipeline.command
def schema(*, platform: bool = False, test: bool = False) -> None:
    """Print the JSON Schema of a pipeline file, for editors.

    Example: `slotwise pipeline schema > pipeline.schema.json`

    Parameters
    ----------
    platform
        Print that of platform.yaml instead.
    test
        Print that of a NAME.test.yaml instead.
    """
    from slotwise.pipelines.cases.spec import Cases
    from slotwise.pipelines.language.platform import platform_model
    from slotwise.pipelines.language.spec import json_schema, pipeline_model

    print(
        json.dumps(
            json_schema(Cases if test else platform_model() if platform else pipeline_model()), indent=2
        )
    )


@pipeline.command
def new(path: Path, /) -> None:
    """Write a starter pipeline that runs as it is, and its first test.

    Example: `slotwise pipeline new nightly`

    Parameters
    ----------
    path
        The file to write, whose stem names the pipeline; .yaml is added if it is left out.
    """
    from slotwise.pipelines.build.starter import write_starter

    file = write_starter(path)
    print(file)
    print(f"Run it: slotwise pipeline run {file}", file=sys.stderr)


def _load_one(path: Path, platform: Path | None) -> "PipelineFile":
    from slotwise.pipelines.language.sources import load

    if len(sources := load([path], platform)) != 1:
        raise UsageError(f"{path} holds {count(len(sources), 'pipeline')}.", "Name the file of one.")
    return sources[0]


def _one_pipeline(
    path: Path, platform: Path | None, param: list[str] | None
) -> "tuple[PipelineFile, dict[str, Any]]":
    from slotwise.cli.flags import pairs
    from slotwise.pipelines.language.parameters import values_for

    given, source = pairs(param or [], "--param"), _load_one(path, platform)
    return source, values_for(source.pipeline.parameters, given)
