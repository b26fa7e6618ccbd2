"""A pipeline's tasks and dependencies as a drawing: for a terminal, or in Mermaid."""

from collections.abc import Iterator

from slotwise.pipelines.build.calls import Call, calls
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.values.references import sole_expression


def as_lanes(source: PipelineFile) -> Iterator[str]:
    """A row for each task, below those that it depends on. A line runs down from a task to its last dependant."""
    found = calls(source)
    last_use = {need: call.name for call in found for need in _needs(call)}
    lanes: list[str | None] = []
    rows = []
    for call in found:
        joined = [lanes.index(need) for need in _needs(call)]
        ending = [lane for lane in joined if last_use[str(lanes[lane])] == call.name]
        if not ending and None not in lanes:
            lanes.append(None)
        own = min(ending) if ending else lanes.index(None)
        left, right = min([own, *joined]), max([own, *joined])

        cells = []
        for lane, task in enumerate(lanes):
            side = 0 if lane == left else 2 if lane == right else 1
            if lane == own or lane in joined:
                mark = "●" if lane == own else "╰┴╯"[side] if lane in ending else "├┼┤"[side]
            else:
                mark = "│" if task else "─" if left < lane < right else " "
            cells.append(mark + ("─" if left <= lane < right else " "))
        lanes = [None if lane in ending else task for lane, task in enumerate(lanes)]
        lanes[own] = call.name if call.name in last_use else None
        rows.append(("".join(cells), call))
        rows.append(("".join("│ " if task else "  " for task in lanes), None))  # type: ignore[arg-type]
    width, name_width = 2 * len(lanes), max(len(call.name) for call in found)
    for drawn, call in rows[:-1]:
        label = f"{call.name:<{name_width}}  {', '.join(_notes(source, call))}" if call else ""
        yield f"{drawn:<{width}} {label}".rstrip()


def as_mermaid(source: PipelineFile) -> Iterator[str]:
    found = calls(source)
    nodes = {call.name: f"t{number}" for number, call in enumerate(found)}
    yield "flowchart TD"
    for call in found:
        yield f'    {nodes[call.name]}["{_escaped(call.name)}<br>{_escaped(", ".join(_notes(source, call)))}"]'
    for call in found:
        arrow = f"-. {call.options['run_on']} .->" if "run_on" in call.options else "-->"
        yield from (f"    {nodes[need]} {arrow} {nodes[call.name]}" for need in _needs(call))


def _needs(call: Call) -> list[str]:
    return list(call.options.get("depends_on", ()))


def _notes(source: PipelineFile, call: Call) -> Iterator[str]:
    yield next(task.kind for task in source.pipeline.tasks if task.name == call.name) or "join"
    if "items" in call.options:
        yield "for each item"
    if "run_on" in call.options:
        yield {"failure": "on failure", "always": "always"}[call.options["run_on"]]
    if "when" in call.options:
        yield f"when {' '.join(str(sole_expression(call.options['when'])).split())}"


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() or each in " ,.-_" else f"#{ord(each)};" for each in text)
