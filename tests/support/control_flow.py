"""Data Factory's control flow, after its documentation. Activities that do work are only recorded.

It shares no code with the importer, which it is there to check.
"""

from graphlib import TopologicalSorter

from tests.support.evaluator import CannotEvaluate

INNER = ("activities", "ifTrueActivities", "ifFalseActivities", "defaultActivities", "cases")
MEETS = {
    "Succeeded": ["Succeeded"],
    "Failed": ["Failed"],
    "Skipped": ["Skipped"],
    "Completed": ["Succeeded", "Failed"],
}
EMPTY = {"String": "", "Boolean": False, "Array": [], "Integer": 0}


class PipelineModel:
    """One run. `work(activity, input)` gives an activity's output, or raises ValueError to fail it."""

    def __init__(self, properties, parameters, system, evaluate, work):
        declared = properties.get("parameters") or {}
        values = {name: parameters.get(name, spec.get("defaultValue")) for name, spec in declared.items()}
        self.pipeline = {**system, "parameters": values, "globalParameters": {}}
        self.variables = {
            name: spec.get("defaultValue", EMPTY.get(spec["type"]))
            for name, spec in (properties.get("variables") or {}).items()
        }
        self._evaluate, self._work, self.results, self.rows = evaluate, work, {}, []
        self.succeeded = self._run_all(properties["activities"], None)

    def _run_all(self, activities, item):
        needs = {each["name"]: {d["activity"]: d for d in each.get("dependsOn") or []} for each in activities}
        by_name, ends = {each["name"]: each for each in activities}, {}
        for name in TopologicalSorter(needs).static_order():
            is_due = all(
                any(ends[need] in MEETS[each] for each in dependency["dependencyConditions"])
                for need, dependency in needs[name].items()
            )
            self.results[name] = (
                self._run(by_name[name], item) if is_due else {"status": "Skipped", "error": None}
            )
            ends[name] = self.results[name]["status"]

        def counts_as_failed(name):
            return ends[name] == "Failed" or (
                ends[name] == "Skipped" and any(map(counts_as_failed, needs[name]))
            )

        return not any(
            counts_as_failed(name) for name in needs if not any(name in each for each in needs.values())
        )

    def _run(self, activity, item):
        if activity.get("state") == "Inactive":
            return {"status": activity.get("onInactiveMarkAs", "Succeeded"), "error": None}
        row = {
            "activityName": activity["name"],
            "activityType": activity["type"],
            "error": None,
            "output": None,
        }
        try:
            own = activity.get("typeProperties") or {}
            shown = {
                name: each for name, each in own.items() if name not in (*INNER, "condition", "expression")
            }
            places = {
                name: activity[name]
                for name in ("inputs", "outputs", "linkedServiceName")
                if name in activity
            }
            row["input"] = self._value(shown | places, item)
            row |= {"output": self._output(activity, own, row["input"], item), "status": "Succeeded"}
        except (ValueError, CannotEvaluate) as error:
            message = str(error) if isinstance(error, ValueError) else "The expression cannot be evaluated."
            row |= {"status": "Failed", "error": {"errorCode": "2200", "message": message}}
        self.rows.append({**row, "activityRunStart": f"{len(self.rows):06}"})
        return {name: row[name] for name in ("status", "output", "error")}

    def _output(self, activity, own, given, item):
        kind = activity["type"]
        if kind in ("SetVariable", "AppendVariable") and not own.get("setSystemVariable"):
            name = next(each for each in self.variables if each.lower() == given["variableName"].lower())
            value = given.get("value")
            self.variables[name] = [*self.variables[name], value] if kind == "AppendVariable" else value
            return {"name": name, "value": value}
        if kind in ("ForEach", "Filter") and not isinstance(given["items"], list):
            raise ValueError("The items are not a list.")
        if kind == "Filter":
            return {"Value": [each for each in given["items"] if self._value(own["condition"], each)]}
        if kind == "ForEach":
            branches = [(own["activities"], each) for each in given["items"]]
        elif kind == "IfCondition":
            branches = [
                (
                    own.get(
                        "ifTrueActivities" if self._value(own["expression"], item) else "ifFalseActivities"
                    ),
                    item,
                )
            ]
        elif kind == "Switch":
            cases = {case["value"]: case["activities"] for case in own.get("cases") or []}
            branches = [(cases.get(str(given["on"]), own.get("defaultActivities")), item)]
        elif kind == "Until":
            branches = [(own["activities"], item)]
        elif kind == "Fail":
            raise ValueError(str(given.get("message")))
        else:
            return self._work(activity, given)
        if not all([self._run_all(activities or [], each) for activities, each in branches]):  # noqa: C419
            raise ValueError("An inner activity failed.")
        return {}

    def _value(self, node, item):
        if isinstance(node, dict):
            is_expression = node.get("type") == "Expression" and "value" in node
            return (
                self._value(node["value"], item)
                if is_expression
                else {k: self._value(v, item) for k, v in node.items()}
            )
        if isinstance(node, list):
            return [self._value(each, item) for each in node]
        if isinstance(node, str) and (node.startswith("@") or "@{" in node):
            return self._evaluate(node, self.pipeline, self.variables, item, self.results)
        return node
