"""A stand-in for a Synapse workspace: Data Factory's model behind the URLs of api-version 2020-12-01."""

from tests.support.adf import Factory
from tests.support.cloud import Reply, route


class Synapse(Factory):
    def save_block(self, name):
        from slotwise.blocks import SynapseWorkspace

        SynapseWorkspace(endpoint=self.url, **self.sign_in).save(name, overwrite=True)

    def answer(self, method, target, headers, data):
        if "/tenant/" not in target and "api-version=2020-12-01" not in target:
            return self.error(400, "InvalidApiVersion", "The api-version is missing or wrong.")
        return super().answer(method, target, headers, data)

    @route("GET", "/pipelines", "definition")
    def list_pipelines(self, request):
        return super().list_pipelines(request)

    @route("GET", "/pipelines/([^/]+)", "definition")
    def pipeline(self, request, name):
        return super().pipeline(request, name)

    @route("POST", "/pipelines/([^/]+)/createRun", "start")
    def create_run(self, request, name):
        raise Reply(202, super().create_run(request, name))

    @route("GET", "/pipelineruns/([^/]+)", "read")
    def read_run(self, request, run_id):
        return super().read_run(request, run_id)

    @route("POST", "/pipelineruns/([^/]+)/cancel", "cancel")
    def cancel(self, request, run_id):
        return super().cancel(request, run_id)

    @route("POST", "/queryPipelineRuns", "list")
    def query(self, request):
        return super().query(request)

    @route("POST", "/pipelines/([^/]+)/pipelineruns/([^/]+)/queryActivityruns", "activities")
    def activities(self, request, pipeline, run_id):
        if self.runs[run_id].pipeline != pipeline:
            raise self.error(404, "NotFound", "That pipeline has no such run.")
        return super().activities(request, run_id)
