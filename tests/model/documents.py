"""A drawn pipeline as the YAML that a user would write.

Each job is handed one text, such as `load[x] v0 / copy v2 [{"name": "y"}]`. For its task and each task that calls it,
that holds the name, the item, the edition, and the output that the task reads.
"""

import json

from tests.model.histories import WRONG

POLICY = ("retries", "retry_delay", "timeout", "try_timeout", "concurrency", "sequential")
STEPS = "def job(name):\n    return []\n"


def options_of(task, block="block", outer=None):
    """`outer` is the task of a step."""
    item = "[${{ item.name }}]" if task.has_items else ""
    given = f" ${{{{ {_others(task)}.{task.reads}.output | tojson }}}}" if task.reads else ""
    caller = f"{outer.name}[${{{{ item.name }}}}] v0 / " if outer else ""
    text = f"${{{{ parameters.caller }}}}{caller}{task.name}{item} v{task.edition}{given}"
    if task.calls:
        return {"file": f"{task.calls.name}.yaml", "param": {"caller": f"{text} / "}}
    param = {"param": {"name": text}}
    return {
        "adf": {"pipeline": "marked", "factory": block, **param},
        "synapse": {"pipeline": "marked", "workspace": block, **param},
        "fabric": {"item": "marked.Notebook", "workspace": block, **param},
        "databricks": {"job": "nightly", **param},
        "sql": {"query": "select job(:name)", "connection": f"databricks-sql/{block}", **param},
        "python": {"function": "steps.py:job", **param},
        "wait": {"file": text},
        "stocks": {"staging": text},
        "base": {"repository": "https://git.example.com/jobs", "main_file": "job.py", "args": [text]},
    }[task.kind]


def _others(task):
    return "steps" if task.is_step else "tasks"


def keys_of(task):
    """The keys that a YAML file and a plan have in common."""
    when = None if task.when else "${{ false }}"
    if isinstance(task.when, tuple):
        when = f"${{{{ '\"{task.when[1]}\"' in {_others(task)}.{task.when[0]}.output | tojson }}}}"
    for_each = None if task.items is None else [{"name": name} for name in task.items]
    keys = {
        "name": task.name,
        "depends_on": list(task.needs) or None,
        "run_on": None if task.run_on == "success" else task.run_on,
        "when": when,
        "for_each": f"${{{{ tasks.{task.items_from}.output }}}}" if task.items_from else for_each,
        "expect": f"${{{{ '{WRONG}' not in output | tojson }}}}" if task.expect else None,
        "allow_failure": task.allow_failure or None,
    }
    return {key: value for key, value in keys.items() if value is not None}


def policy_of(task):
    return {key: getattr(task, key) for key in POLICY if getattr(task, key)}


def write(pipeline, folder, block="block", **more):
    """Write the pipeline and those that it calls, and return its file. `more` is added to each file's keys."""

    def entry(task, outer=None):
        keys = keys_of(task) | policy_of(task)
        if task.kind == "steps":
            return keys | {"steps": [entry(step, task) for step in task.calls.tasks]}
        if task.calls:
            write(task.calls, folder, block, **more)
        if outer:
            keys.pop("depends_on", None)
        return keys | ({task.kind: options_of(task, block, outer)} if task.kind else {})

    tasks = list(map(entry, pipeline.tasks))
    document = {"name": f"{block}-{pipeline.name}", "parameters": {"caller": ""}, "tasks": tasks, **more}
    if pipeline.max_active_tasks:
        document["max_active_tasks"] = pipeline.max_active_tasks
    (file := folder / f"{pipeline.name}.yaml").write_text(json.dumps(document, indent=1))
    return file


def plan_data(pipeline):
    """The plan that slotwise builds from that file, but for its line numbers. Reading YAML would take too long."""

    def entry(task, outer=None):
        data = keys_of(task)
        if task.kind == "steps":
            data |= {"kind": "steps", "steps": [entry(step, task) for step in task.calls.tasks]}
        elif task.kind:
            data |= {"kind": task.kind, "options": options_of(task, outer=outer)}
        if task.kind == "base":
            args = data["options"].pop("args")
            data["options"] = {"runner": "local", "checkout": data["options"], "args": args}
        policy = ({"timeout": 7 * 24 * 3600} if task.kind == "wait" else {}) | policy_of(task)
        return data | ({"policy": policy} if policy else {})

    tasks = list(map(entry, pipeline.tasks))
    limit = {"max_active_tasks": pipeline.max_active_tasks} if pipeline.max_active_tasks else {}
    source = {"source": f"{pipeline.name}.yaml", "schedule": {"timezone": "UTC"}}
    return {"version": 3, "name": f"block-{pipeline.name}", **source, **limit, "tasks": tasks}
