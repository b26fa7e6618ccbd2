"""A thread pool that starts and polls runs through a vendor's SDK: `bare_pool.py SERVICE URL ITEMS SLOTS SECONDS`."""

import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

service, url, items, slots, seconds = sys.argv[1:]

if service == "adf":
    import requests
    from azure.core.credentials import AccessToken
    from azure.core.pipeline.transport import RequestsTransport
    from azure.mgmt.datafactory import DataFactoryManagementClient

    class Token:
        def get_token(self, *scopes, **options):
            return AccessToken("bare", int(time.time()) + 3600)

    session = requests.Session()
    session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=int(slots)))
    factory = DataFactoryManagementClient(Token(), "sub", url, transport=RequestsTransport(session=session))

    def run(name):
        parameters = {"name": str(name), "seconds": seconds}
        run_id = factory.pipelines.create_run("group", "bench", "marked", parameters=parameters).run_id
        time.sleep(min(float(seconds), 60))
        while factory.pipeline_runs.get("group", "bench", run_id)["status"] != "Succeeded":
            time.sleep(0.25)
else:
    from databricks.sdk import WorkspaceClient
    from databricks.sdk.config import Config

    size = int(slots)
    config = Config(
        host=url, token="bare", auth_type="pat", max_connection_pools=size, max_connections_per_pool=size
    )
    jobs = WorkspaceClient(config=config).jobs

    def run(name):
        parameters = {"name": str(name), "seconds": seconds}
        run_id = jobs.run_now(11, job_parameters=parameters, idempotency_token=uuid.uuid4().hex).run_id
        time.sleep(min(float(seconds), 60))
        while not jobs.get_run(run_id).end_time:
            time.sleep(0.25)


with ThreadPoolExecutor(int(slots)) as pool:
    list(pool.map(run, range(int(items))))
