"""The pipeline of a round: it hands the items from a function, through a wait, to another pipeline's fan-out."""

import json

STEPS = """
import json, pathlib

def items():
    return json.loads(pathlib.Path("items.json").read_text())

def count(outputs):
    return len(outputs)
"""


def write_pipeline(folder, remote, slots):
    """Returns the command's arguments."""
    _, pipeline, _, factory = remote.command
    copy = {"name": "copy", "for_each": "${{ parameters.rows }}", "concurrency": slots, "retries": 1}
    inner = {
        "name": f"{folder.name}-inner",
        "parameters": {"rows": {"type": "list"}},
        "tasks": [{**copy, "adf": {"pipeline": pipeline, "factory": factory, "poll": 0.1}}],
    }
    tasks = [
        {"name": "list", "python": {"function": "steps.py:items"}},
        {"name": "ready", "wait": {"file": str(folder / "items.json")}},
        {
            "name": "inner",
            "depends_on": ["ready"],
            "pipeline": {"file": "inner.yaml", "param": {"rows": "${{ tasks.list.output }}"}},
        },
        {
            "name": "count",
            "python": {"function": "steps.py:count", "param": {"outputs": "${{ tasks.inner.output.copy }}"}},
            "expect": "${{ output == tasks.list.output | length }}",
        },
    ]
    (folder / "steps.py").write_text(STEPS)
    (folder / "inner.yaml").write_text(json.dumps(inner))
    (folder / "outer.yaml").write_text(json.dumps({"name": folder.name, "tasks": tasks}))
    return ["pipeline", "run", "outer.yaml"]
