"""A pipeline's tasks and dependencies as a drawing: for a terminal, or in Mermaid."""

from collections.abc import Iterator
from typing import Any

from slotwise.pipelines.build.plan import tasks_of
from slotwise.pipelines.language.sources import PipelineFile
from slotwise.values.references import sole_expression


def as_lanes(source: PipelineFile) -> Iterator[str]:
    """A row for each task, below those that it depends on. A line runs down from a task to its last dependant."""
    found = tasks_of(source)
    last_use = {need: task["name"] for task in found for need in _needs(task)}
    lanes: list[str | None] = []
    rows = []
    for task in found:
        joined = [lanes.index(need) for need in _needs(task)]
        ending = [lane for lane in joined if last_use[str(lanes[lane])] == task["name"]]
        if not ending and None not in lanes:
            lanes.append(None)
        own = min(ending) if ending else lanes.index(None)
        left, right = min([own, *joined]), max([own, *joined])

        cells = []
        for lane, name in enumerate(lanes):
            side = 0 if lane == left else 2 if lane == right else 1
            if lane == own or lane in joined:
                mark = "●" if lane == own else "╰┴╯"[side] if lane in ending else "├┼┤"[side]
            else:
                mark = "│" if name else "─" if left < lane < right else " "
            cells.append(mark + ("─" if left <= lane < right else " "))
        lanes = [None if lane in ending else name for lane, name in enumerate(lanes)]
        lanes[own] = task["name"] if task["name"] in last_use else None
        rows.append(("".join(cells), task))
        rows.append(("".join("│ " if name else "  " for name in lanes), None))  # type: ignore[arg-type]
    width, name_width = 2 * len(lanes), max(len(task["name"]) for task in found)
    for drawn, task in rows[:-1]:
        label = f"{task['name']:<{name_width}}  {', '.join(_notes(task))}" if task else ""
        yield f"{drawn:<{width}} {label}".rstrip()


def as_mermaid(source: PipelineFile) -> Iterator[str]:
    found = tasks_of(source)
    nodes = {task["name"]: f"t{number}" for number, task in enumerate(found)}
    yield "flowchart TD"
    for task in found:
        name, notes = _escaped(task["name"]), _escaped(", ".join(_notes(task)))
        yield f'    {nodes[task["name"]]}["{name}<br>{notes}"]'
    for task in found:
        arrow = f"-. {task['run_on']} .->" if "run_on" in task else "-->"
        yield from (f"    {nodes[need]} {arrow} {nodes[task['name']]}" for need in _needs(task))


def _needs(task: dict[str, Any]) -> list[str]:
    return list(task.get("depends_on", ()))


def _notes(task: dict[str, Any]) -> Iterator[str]:
    yield " → ".join(step["name"] for step in task.get("steps", ())) or task.get("kind", "join")
    if "for_each" in task:
        yield "for each item"
    if "run_on" in task:
        yield {"failure": "on failure", "always": "always"}[task["run_on"]]
    if "when" in task:
        yield f"when {' '.join(str(sole_expression(task['when'])).split())}"


def _escaped(text: str) -> str:
    return "".join(each if each.isalnum() or each in " ,.-_" else f"#{ord(each)};" for each in text)
