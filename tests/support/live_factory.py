"""The stand-in for Data Factory, holding whole definitions and running their control flow."""

import time

from tests.support.adf import FACTORY, Factory, stamp
from tests.support.cloud import route
from tests.support.control_flow import PipelineModel


class LiveFactory(Factory):
    def __init__(self, evaluate, work):
        super().__init__()
        self.definitions, self.triggers, self.repository = {}, [], None
        self._evaluate, self.work, self.models = evaluate, work, {}
        self.activity_rows = lambda run: self.models[run.id].rows

    @route("GET", FACTORY, "definition")
    def factory(self, request):
        return {"properties": {"repoConfiguration": self.repository} if self.repository else {}}

    @route("GET", FACTORY + "/triggers", "definition")
    def list_triggers(self, request):
        return {"value": self.triggers}

    @route("GET", FACTORY + "/pipelines", "definition")
    def list_pipelines(self, request):
        return {"value": list(self.definitions.values())}

    @route("GET", FACTORY + "/pipelines/([^/]+)", "definition")
    def pipeline(self, request, name):
        if name not in self.definitions:
            raise self.error(404, "NotFound", f"Pipeline {name} was not found.")
        return self.definitions[name]

    @route("PUT", FACTORY + "/pipelines/([^/]+)", "save")
    def save(self, request, name):
        if (
            name in self.definitions
            and request.headers["If-Match"].strip('"') != self.definitions[name]["etag"]
        ):
            raise self.error(412, "PreconditionFailed", "The etag differs.")
        self.definitions[name] = {**request.json, "name": name, "etag": str(time.time())}
        return self.definitions[name]

    @route("POST", FACTORY + "/pipelines/([^/]+)/createRun", "start")
    def create_run(self, request, name):
        run = self.runs[super().create_run(request, name)["runId"]]
        system = {"Pipeline": name, "RunId": run.id}
        model = PipelineModel(
            self.definitions[name]["properties"], run.parameters, system, self._evaluate, self.work
        )
        for number, row in enumerate(model.rows):
            row |= {"activityRunStart": stamp(run.start + number / 1000)}
            row |= {"durationInMs": 1000 * (row["output"] or {}).get("seconds", 0)}
        self.models[run.id], run.error = model, None if model.succeeded else "An activity failed."
        return {"runId": run.id}
