"""Real workers on a real server, and the faults that befall them."""

import signal
import uuid
from contextlib import ExitStack, suppress

import psutil
from prefect import get_client
from prefect.states import Crashed

from slotwise.state.ledger.log import Ledger
from tests.support.cloud import authority
from tests.support.processes import BIN, run, running, wait_until


class Site:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.env = {
            "PREFECT_API_URL": url,
            "PREFECT_HOME": folder / "worker-home",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "REQUESTS_CA_BUNDLE": authority()[1],
            "SLOTWISE_LISTING_LAG": 4,
        }
        self.workers = []
        self.stack = ExitStack()

    def prefect(self, *arguments, cwd=None):
        result = run("prefect", "--no-prompt", *arguments, env=self.env, cwd=cwd or self.folder)
        assert result.returncode == 0, result.stdout + result.stderr

    def have_workers(self, number):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < number:
            name = f"worker-{uuid.uuid4().hex[:6]}"
            log = self.stack.enter_context((self.folder / f"{name}.log").open("w"))
            command = [BIN / "prefect", "worker", "start", "--pool", "slotwise", "--name", name]
            self.workers.append(
                self.stack.enter_context(running(command, self.env, cwd=self.folder, stdout=log, stderr=log))
            )

    def claims(self, run_id):
        """One record for each process that has owned the run."""
        return Ledger(run_id).contents.claims

    def process_of(self, run_id):
        return psutil.Process(self.claims(run_id)[-1]["pid"])

    def take_worker_of(self, run_id):
        """The worker's process, followed by all below it. It no longer counts as one of the site's."""
        above = {parent.pid for parent in self.process_of(run_id).parents()}
        [worker] = [worker for worker in self.workers if worker.pid in above]
        self.workers.remove(worker)
        return [parent := psutil.Process(worker.pid), *parent.children(recursive=True)]

    def kill_worker_of(self, run_id):
        """As when its machine dies: the worker and the flow's process go at once, with no word to the server."""
        _signal(self.take_worker_of(run_id), signal.SIGKILL)

    def evict_worker_of(self, run_id, everything=False):
        """Kubernetes sends SIGTERM to the worker alone, and systemd to `everything`. Both kill what is left."""
        processes = self.take_worker_of(run_id)
        _signal(processes if everything else processes[:1], signal.SIGTERM)
        _signal(psutil.wait_procs(processes, 30)[1], signal.SIGKILL)

    def freeze_until_replaced(self, run_id):
        """A false alarm: the run's process is silent for too long, and then goes on."""
        process, claims = self.process_of(run_id), len(self.claims(run_id))
        process.suspend()
        try:
            wait_until(lambda: self.claims(run_id)[claims:] or self.state(run_id).is_completed())
        finally:
            _signal([process], signal.SIGCONT)
        return process

    def start(self, deployment, **parameters):
        with get_client(sync_client=True) as client:
            found = client.read_deployment_by_name(deployment)
            return client.create_flow_run_from_deployment(found.id, parameters=parameters).id

    def retry(self, run_id):
        """What the UI's Retry button does, once the run has been marked as crashed."""
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(run_id, Crashed(), force=True)
        self.prefect("flow-run", "retry", run_id)

    def until(self, run_id, condition):
        wait_until(lambda: condition() or self.state(run_id).is_final())
        assert condition(), self.state(run_id).message

    def state(self, run_id):
        with get_client(sync_client=True) as client:
            return client.read_flow_run(run_id).state

    def end(self, run_id):
        wait_until(lambda: self.state(run_id).is_final())
        return self.state(run_id)


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
