"""Running a pipeline and its import on the model of Data Factory's control flow, with made-up outputs."""

import json
import re
from collections import Counter
from datetime import UTC, datetime

from slotwise import SlotwiseError
from slotwise.pipelines.build.plan import tasks_of
from slotwise.pipelines.language.filling import items_of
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
    def __init__(self, definition, folder, name, evaluate):
        self._definition, self._folder, self.data = definition, folder, MadeUpData(definition.properties)
        [self._source] = load([folder / f"{name}.yaml"])
        self._tasks = tasks_of(self._source)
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
        model = self._model(self._definition.properties, self._parameters, self._definition.name, failing)
        return model.succeeded, _seen(model.rows)

    def imported(self, failing):
        """The tasks in order, by their own `when`, `for_each`, `param` and `expect`."""
        own = dict(zip(self._source.pipeline.parameters, self._parameters.values(), strict=False))
        if len(own) < len(self._parameters):
            raise NotImplementedError
        tasks, rows, passed = {}, [], {}
        scope = Scope({"parameters": own, "tasks": tasks, "run": {"id": "run", "time": NOW}})
        for task in self._tasks:
            options, needs = {**task, **task.get("options", {})}, task.get("depends_on", ())
            tasks[task["name"]] = dict.fromkeys(["activities", "activity_runs"], Absent("It did not run"))
            try:
                if "run_on" not in options and not all(map(passed.get, needs)):
                    state = "UpstreamFailed"
                elif "when" in options and not scope.holds(sole_expression(options["when"])):
                    state = "Skipped"
                elif "expect" in options:
                    state = "Succeeded" if scope.holds(sole_expression(options["expect"])) else "Failed"
                else:
                    state = self._task(options, scope, failing, tasks[task["name"]], rows)
            except SlotwiseError:
                state = "Failed"
            tasks[task["name"]]["state"] = state
            passed[task["name"]] = state in ("Succeeded", "Skipped") or (
                state == "Failed" and "allow_failure" in options
            )
        return all(passed.values()), _seen(rows)

    def _task(self, options, scope, failing, fields, rows):
        name = options.get("pipeline") or options["item"]
        properties = json.loads((self._folder / f"factory/{name}.json").read_text())["properties"]
        scope, items = items_of(options.get("for_each"), scope, self._folder)
        given = [
            scope.fill(options.get("param", {}), item and item.values, True)
            for item in ([None] if items is None else items)
        ]
        models = [
            self._model(properties, each, name, failing, RunId="another", TriggerTime="later")
            for each in given
        ]
        outputs = [output_of(properties, model.rows, dict) for model in models]
        for field in ("activities", "activity_runs"):
            values = [getattr(each, field) for each in outputs]
            fields[field] = values[0] if items is None else values
        rows += [row for model in models for row in model.rows]
        return "Succeeded" if all(model.succeeded for model in models) else "Failed"

    def _model(self, properties, parameters, name, failing, **system):
        def work(activity, given):
            if activity["name"] in failing:
                raise ValueError(f"boom in {activity['name']}")
            return self.data.output(activity["name"])

        names = {"Pipeline": name, "PipelineName": name}
        return PipelineModel(properties, parameters, SYSTEM | names | system, self._evaluate, work)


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
