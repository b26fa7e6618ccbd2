"""Running a pipeline and its import on the model of Data Factory's control flow, with made-up outputs."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

from slotwise import SlotwiseError
from slotwise.importers.adf.calls import with_callees
from slotwise.importers.adf.definition import with_inner
from slotwise.importers.adf.plan import plan
from slotwise.importers.adf.sources import read
from slotwise.importers.adf.writing import write
from slotwise.pipelines.build.plan import tasks_of
from slotwise.pipelines.language.filling import items_of
from slotwise.pipelines.language.parameters import values_for
from slotwise.pipelines.language.sources import load
from slotwise.services.azure.outputs import output_of
from slotwise.values.codec import Absent
from slotwise.values.references import Scope, sole_expression
from tests.support.control_flow import PipelineModel

NOW = datetime(2026, 1, 31, tzinfo=UTC)
SYSTEM = {
    "DataFactory": "made-up",
    "RunId": "run",
    "GroupId": "run",
    "TriggerId": "run",
    "TriggerName": "Manual",
}
SYSTEM |= {"TriggerType": "Manual", "TriggerTime": "2026-01-31T00:00:00.0000000Z"}
SYSTEM |= {"TriggeredByPipelineName": None, "TriggeredByPipelineRunId": None}
STEPS = r"((?:\??\.\w+|\[0\])*)"
LISTS = ("value", "childitems", "rows", "resultsets")


class MadeUpData:
    """Outputs, items and parameters that have every field which the pipeline's expressions read."""

    def __init__(self, properties):
        self._text = json.dumps(properties)
        self._item_paths = re.findall(r"item\(\)" + STEPS, self._text, re.I)
        self._lists = set(re.findall(r'"items": \{"value": "@[^"]*?(\w+)\s*"', self._text))

    def items(self):
        return [self._filled(self._item_paths, n, False) for n in (1, 2)]

    def output(self, name):
        found = self._filled(
            re.findall(re.escape(f"activity('{name}')") + r"\??\.output" + STEPS, self._text, re.I), 2
        )
        return found if isinstance(found, dict) else {}

    def parameter(self, name, spec):
        kind = spec["type"].lower()
        if spec.get("defaultValue") not in (None, "", []):
            return spec["defaultValue"]
        if kind == "object":
            found = self._filled(re.findall(rf"parameters\.{re.escape(name)}" + STEPS, self._text), 2)
            return found if isinstance(found, dict) else {}
        return {"array": self.items(), "int": 2, "float": 1.5, "bool": True}.get(kind, "2")

    def _filled(self, paths, number, has_lists=True):
        return self._node([re.findall(r"\w+", path) for path in paths], "", number, has_lists)

    def _node(self, paths, name, number, has_lists):
        firsts = dict.fromkeys(path[0] for path in paths if path)
        below = {
            each: self._node([p[1:] for p in paths if p[:1] == [each]], each, number, has_lists)
            for each in firsts
        }
        if "0" in below:
            return (
                [
                    {**each, **below["0"]} if {type(each), type(below["0"])} == {dict} else below["0"]
                    for each in self.items()
                ]
                if has_lists
                else [below["0"]]
            )
        if not below and has_lists and (name.lower() in LISTS or name in self._lists):
            return self.items()
        return below or (number if "count" in name.lower() else f"{name}{number}")


class Comparison:
    """`children` are the pipelines that a call runs in the model, by name. Any other call is only recorded."""

    def __init__(self, definition, folder, name, evaluate, children=None):
        self._definition, self._folder, self._name, self._children = definition, folder, name, children or {}
        self.data = MadeUpData([definition.properties, *self._children.values()])
        self._files = {}
        declared = definition.properties.get("parameters") or {}
        self._parameters = {each: self.data.parameter(each, spec) for each, spec in declared.items()}

        def repeatable(expression, *state):
            fixed = re.sub(r"(?i)utcnow\(\s*\)", "'2026-01-31T00:00:00Z'", expression)
            return evaluate(
                re.sub(
                    r"(?i)guid\(\)", "'guid'", re.sub(r"(?i)utcnow\(", "formatDateTime('2026-01-31', ", fixed)
                ),
                *state,
            )

        self._evaluate = repeatable

    def original(self, failing):
        rows = []
        model = self._model(
            self._definition.properties, self._parameters, self._definition.name, failing, rows
        )
        return model.succeeded, _seen(rows)

    def imported(self, failing):
        source, _ = self._file(f"{self._name}.yaml")
        own, rows = dict(zip(source.pipeline.parameters, self._parameters.values(), strict=True)), []
        return self._run_file(f"{self._name}.yaml", own, failing, rows)[0], _seen(rows)

    def _file(self, name):
        if name not in self._files:
            [source] = load([self._folder / name])
            self._files[name] = source, tasks_of(source)
        return self._files[name]

    def _run_file(self, file, own, failing, rows):
        """The tasks in order, by their own `when`, `for_each`, `param` and `expect`. Gives their outputs too."""
        tasks, passed = {}, {}
        scope = Scope({"parameters": own, "tasks": tasks, "run": {"id": "run", "time": NOW}})
        for task in self._file(file)[1]:
            options, needs = {**task, **task.get("options", {})}, task.get("depends_on", ())
            tasks[task["name"]] = dict.fromkeys(
                ["output", "activities", "activity_runs"], Absent("It did not run")
            )
            try:
                if "run_on" not in options and not all(map(passed.get, needs)):
                    state = "UpstreamFailed"
                elif "when" in options and not scope.holds(sole_expression(options["when"])):
                    state = "Skipped"
                elif "expect" in options:
                    tasks[task["name"]]["output"] = None
                    state = "Succeeded" if scope.holds(sole_expression(options["expect"])) else "Failed"
                else:
                    state = self._task(options, scope, failing, tasks[task["name"]], rows)
            except SlotwiseError:
                state = "Failed"
            tasks[task["name"]]["state"] = state
            passed[task["name"]] = state in ("Succeeded", "Skipped") or (
                state == "Failed" and "allow_failure" in options
            )
        return all(passed.values()), {
            name: task["output"] for name, task in tasks.items() if task["state"] == "Succeeded"
        }

    def _task(self, options, scope, failing, fields, rows):
        scope, items = items_of(options.get("for_each"), scope, self._folder)
        given = [
            scope.fill(options.get("param", {}), item and item.values, True)
            for item in ([None] if items is None else items)
        ]
        if "file" in options:
            file = options["file"].rpartition("/")[2]
            declared = self._file(file)[0].pipeline.parameters
            runs = [self._run_file(file, values_for(declared, each), failing, rows) for each in given]
            fields["output"] = runs[0][1] if items is None else [output for _, output in runs]
            return "Succeeded" if all(has_passed for has_passed, _ in runs) else "Failed"
        name = options.get("pipeline") or options["item"]
        path = f"{name}.json" if "pipeline" in options else f"{name}.DataPipeline/pipeline-content.json"
        properties = json.loads((self._folder / "factory" / path).read_text())["properties"]
        models = [
            self._model(properties, each, name, failing, rows, RunId="another", TriggerTime="later")
            for each in given
        ]
        outputs = [output_of(properties, model.rows, dict) for model in models]
        for field, source in {
            "output": "value",
            "activities": "activities",
            "activity_runs": "activity_runs",
        }.items():
            values = [getattr(each, source) for each in outputs]
            fields[field] = values[0] if items is None else values
        return "Succeeded" if all(model.succeeded for model in models) else "Failed"

    def _model(self, properties, parameters, name, failing, rows, **system):
        def work(activity, given):
            if given.get("setSystemVariable"):
                return {"name": "pipelineReturnValue", "value": given["value"]}
            if (child := self._child(given)) is not None:
                origin = {"TriggerType": "PipelineActivity", "TriggerName": "run"}
                origin |= {"TriggeredByPipelineName": name, "TriggeredByPipelineRunId": "run"}
                run = self._model(
                    self._children[child], given.get("parameters") or {}, child, failing, rows, **origin
                )
                if not run.succeeded:
                    raise ValueError(f"{child} failed")
                returned = output_of(self._children[child], run.rows, dict).value
                return self.data.output(activity["name"]) | (
                    {"pipelineReturnValue": returned} if returned else {}
                )
            if activity["name"] in failing:
                raise ValueError(f"boom in {activity['name']}")
            return self.data.output(activity["name"])

        names = {"Pipeline": name, "PipelineName": name}
        model = PipelineModel(properties, parameters, SYSTEM | names | system, self._evaluate, work)
        calling = {
            each["name"]
            for each in with_inner(properties["activities"])
            if any(self._child(inner.get("typeProperties") or {}) for inner in with_inner([each]))
        }
        # A call shows in what the child does.
        rows += [row for row in model.rows if row["activityName"] not in calling]
        return model

    def _child(self, given):
        name = given["pipeline"].get("referenceName") if isinstance(given.get("pipeline"), dict) else None
        return name if name in self._children else None


def comparisons(source, folder, evaluate):
    imports = plan(read(source, folder).pipelines, "prod", {})
    write(folder, {name: text for each in imports for name, text in each.own_files.items()}, force=True)
    called = [each.definition for each in imports if each.called_files]
    for each in (each for each in imports if each.own_files):
        children = {
            other.name: other.properties for other in with_callees([each.definition]) if other in called
        }
        yield each.definition, each, Comparison(each.definition, folder, each.name, evaluate, children)


def _seen(rows):
    """Each activity's runs with their inputs and outcomes, apart from the loops and what the import added."""
    own = (
        row
        for row in rows
        if row["activityType"] != "ForEach" and not row["activityName"].startswith("slotwise ")
    )
    return Counter(
        (row["activityName"], row["status"], json.dumps(row.get("input"), sort_keys=True)) for row in own
    )
