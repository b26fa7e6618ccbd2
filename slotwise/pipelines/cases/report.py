"""From the paths on a command line to each case's result."""

import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.text import printable
from slotwise.engine.plan import Plan
from slotwise.pipelines.build.plan import plan_of, told_of_failures
from slotwise.pipelines.cases.comparing import misses
from slotwise.pipelines.cases.playing import Played, Player
from slotwise.pipelines.cases.spec import Case, Cases
from slotwise.pipelines.language.document import Document, Place, read
from slotwise.pipelines.language.parameters import values_for
from slotwise.pipelines.language.problems import BadFiles, Problem, suggest
from slotwise.pipelines.language.sources import PipelineFile, is_a_test, load, walk
from slotwise.pipelines.language.validation import validate
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.runtime.plan_format import PlanFile
from slotwise.pipelines.schedule.environment import Environment
from slotwise.state.ledger.task_records import RUNNING
from slotwise.state.tick import Tick

SUFFIXES = (".yaml", ".yml")


class Result(NamedTuple):
    file: Path
    name: str
    misses: list[Problem]
    seconds: float


def results_of(paths: Sequence[Path], platform: Path | None) -> list[Result]:
    """Raises for a file that is bad in itself, before any case is played."""
    files = list(dict.fromkeys(file for path in paths for file in _test_files(path)))
    if not files:
        raise SlotwiseError(
            f"There is no NAME.test.yaml for {', '.join(map(str, paths))}.",
            "`slotwise pipeline new` writes one.",
        )
    problems, tests = [], []
    for document in map(read, files):
        cases, faults = validate(document, Cases) if document.root is not None else (None, [])
        problems += [*document.problems, *faults]
        try:
            tests.append((document, cases, _pipeline_of(document, platform)))
        except BadFiles as error:
            problems += error.problems
    if problems:
        raise BadFiles(problems)
    return [
        _result(document, ("cases", at), case, source)
        for document, cases, source in tests
        for at, case in enumerate(cases.cases if cases else ())
    ]


def as_junit(results: Sequence[Result]) -> str:
    def counts(among: Sequence[Result]) -> dict[str, str]:
        return {"tests": str(len(among)), "failures": str(sum(bool(each.misses) for each in among))}

    root = Element("testsuites", counts(results))
    for file, group in groupby(results, lambda each: printable(each.file)):
        suite = SubElement(root, "testsuite", counts(own := list(group)), name=file)
        for each in own:
            names = {"classname": file, "name": printable(each.name), "file": file}
            case = SubElement(suite, "testcase", names, time=f"{each.seconds:.3f}")
            if each.misses:
                failure = SubElement(case, "failure", message=printable(each.misses[0].what))
                failure.text = printable("\n".join(map(str, each.misses)))
    indent(root)
    return tostring(root, "unicode", xml_declaration=True)


def _test_files(path: Path) -> list[Path]:
    """A pipeline's own file stands for its test."""
    if not path.exists():
        raise SlotwiseError(f"{path}: there is no such file or folder.", "Name a test, or a folder of them.")
    if path.is_dir():
        return list(filter(is_a_test, walk(path)))
    beside = (path.with_name(f"{path.stem}.test{suffix}") for suffix in SUFFIXES)
    return [path] if is_a_test(path) else [each for each in beside if each.exists()]


def _pipeline_of(test: Document, platform: Path | None) -> PipelineFile:
    files = [test.path.with_name(test.path.stem[: -len(".test")] + suffix) for suffix in SUFFIXES]
    if not (file := next((each for each in files if each.is_file()), None)):
        raise BadFiles(
            [test.problem([], f"there is no {files[0].name} beside it", "Give both the same name.")]
        )
    return load([file], platform)[0]


def _result(document: Document, place: Place, case: Case, source: PipelineFile) -> Result:
    began, file = time.monotonic(), PlanFile(plan_of(source), source.path.parent)
    try:
        played = Player(case, _call(case, source, file), told_of_failures(source)).play()
    except UsageError as error:
        remedy = error.remedy.replace("Add --param", "Under `parameters`, give").replace("=VALUE", "")
        found = [document.problem(place, f"{case.name}: {error.message}", remedy or "Correct it.")]
    else:
        found = list(_unknown_names(case, file.plan, played, document, place))
        found = found or list(misses(case, played, document, place))
    return Result(document.path, case.name, found, time.monotonic() - began)


def _call(case: Case, source: PipelineFile, file: PlanFile) -> PipelineCall:
    timetable, declared = file.settings.timetable, source.pipeline.parameters
    tick = timetable.tick_on(case.date, "date:") if case.date else timetable.latest(datetime.now(UTC))
    defaults = {name: each.typed_default for name, each in declared.items()}
    return PipelineCall(
        plan=file.plan,
        folder=file.folder,
        is_deployed=False,
        settings=file.settings,
        environment=Environment(),
        parameters=defaults | values_for(declared, case.parameters),
        defaults=defaults,
        time=tick.astimezone(timetable.zone),
        tick=Tick(tick, RUNNING),
        run_id="test",
        files=case.files,
    )


def _unknown_names(
    case: Case, plan: Plan, played: Played, document: Document, place: Place
) -> Iterator[Problem]:
    """A misspelt name must not pass for a task that did nothing. Another pipeline's tasks are known once it ran."""
    steps = {f"{task.name}.{step.name}" for task in plan.tasks for step in task.steps}
    known = sorted({*played.tasks, *steps})
    sections: list[tuple[Place, Iterable[str]]] = [(["given"], case.given)]
    sections += [(["expect", key], getattr(case.expect, key)) for key in ("tasks", "calls", "outputs")]
    for keys, names in sections:
        for name in (name for name in names if name not in known):
            what = f"{case.name}: the pipeline has no task {name!r}, or none that this case comes to"
            yield document.problem([*place, *keys, name], what, suggest(name, known))
    for task in (task for task in plan.tasks if task.steps and task.name in case.given):
        if case.given[task.name].model_fields_set - {"fail", "real"}:
            what = f"{case.name}: {task.name} has steps, and only those have outputs and durations"
            yield document.problem(
                [*place, "given", task.name], what, f"Name one as {task.name}.{task.steps[0].name}."
            )
