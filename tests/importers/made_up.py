"""Small pipelines and triggers, saved as a factory's git folder."""

import json
from pathlib import Path

LIST = "@pipeline().parameters.list"


def activity(name, kind, after=(), policy=None, **settings):
    depends_on = [{"activity": each, "dependencyConditions": ["Succeeded"]} for each in after]
    found = {"name": name, "type": kind, "dependsOn": depends_on, "typeProperties": settings}
    return found | ({"policy": policy} if policy else {})


def web(name, url="https://example.com", **more):
    return activity(name, "WebActivity", url=url, method="GET", **more)


def assign(name, variable, value, kind="SetVariable", **more):
    return activity(name, kind, variableName=variable, value=value, **more)


def returning(content, **more):
    value = [{"key": "n", "value": {"type": "Expression", "content": content}}]
    return assign("Return", "pipelineReturnValue", value, setSystemVariable=True, **more)


def loop(*body, name="Each", items=LIST, after=()):
    items = {"value": items, "type": "Expression"}
    return activity(name, "ForEach", after, items=items, activities=list(body) or [web("Call", "@item()")])


def condition(test, then, otherwise=()):
    expression = {"value": test, "type": "Expression"}
    return activity(
        "If", "IfCondition", expression=expression, ifTrueActivities=then, ifFalseActivities=otherwise
    )


def call(child, name="Run", after=(), waits=True, **parameters):
    reference = {"referenceName": child, "type": "PipelineReference"}
    return activity(
        name, "ExecutePipeline", after, pipeline=reference, waitOnCompletion=waits, parameters=parameters
    )


def save(name, *activities, parameters=None, variables=None, **more):
    parameters = {"list": {"type": "array", "defaultValue": ["a", "b"]}, **(parameters or {})}
    variables = {each: {"type": kind} for each, kind in (variables or {}).items()}
    properties = {"activities": activities, "parameters": parameters, "variables": variables, **more}
    save_json(f"in/pipeline/{name}.json", {"name": name, "properties": properties})


def save_trigger(name, kind, pipelines, parameters=None, **settings):
    calls = [{"pipelineReference": {"referenceName": each}, "parameters": parameters} for each in pipelines]
    properties = {"type": kind, "runtimeState": "Started", "pipelines": calls, "typeProperties": settings}
    save_json(f"in/trigger/{name}.json", {"name": name, "properties": properties})


def save_daily(name, *pipelines, hour=2, parameters=None):
    recurrence = {"frequency": "Day", "interval": 1, "startTime": f"2026-01-01T{hour:02}:00:00Z"}
    save_trigger(name, "ScheduleTrigger", pipelines, parameters, recurrence=recurrence)


def save_json(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(content))
