"""A service that records its jobs, and the adapters through which the real loop reaches it."""

from dataclasses import dataclass

from slotwise.engine.in_process import InProcess
from slotwise.service import Adapter, Phase, Status
from slotwise.state.ledger.outputs import encoded
from tests.model.clock import EPOCH
from tests.model.histories import CANCELLED, FAILED, RUNNING, SUCCEEDED


@dataclass(eq=False)
class Job:
    clock: object
    address: str
    text: str
    dies_with_its_process: bool
    start: float
    end: float
    outcome: str
    output: list
    takes_a_slot: bool = True
    # When its attempt began, which is in an earlier command if a kill came before the start was sent.
    since: float = 0.0

    @property
    def state(self):
        return RUNNING if self.clock.seconds < self.end else self.outcome


class Service:
    """`process` is the one that runs the pipeline now. It gives each job its fate, and its watcher sees them all."""

    def __init__(self, clock):
        self.clock, self.jobs, self.process = clock, {}, None

    def running(self):
        return [job for job in self.jobs.values() if self.clock.seconds < job.end]

    def start(self, attempt, text, dies_with_its_process):
        address, fate = self.process.fate_of_the_next_job()
        now, outcome = self.clock.seconds, FAILED if fate.fails else SUCCEEDED
        job = Job(
            self.clock, address, text, dies_with_its_process, now, now + fate.seconds, outcome, fate.output
        )
        job.since = (attempt.since - EPOCH).total_seconds()
        self.process.job_begins(job)
        self.jobs[attempt.key] = job

    def cancel(self, job):
        if job.state == RUNNING:
            self.process.job_is_cancelled(job)
            job.end, job.outcome = self.clock.seconds, CANCELLED


def status_of(job):
    state = job.state
    return Status(Phase.ACTIVE if state == RUNNING else Phase(state), state, seconds=job.end - job.start)


class Remote(Adapter):
    """Its jobs outlive a kill, which may come before or after a start has reached the service."""

    finds_by_key = True

    def __init__(self, service, kind, target, text_of=None):
        self._service, self._text_of = service, text_of
        self.kind, self.target, self.address = kind, target, {"target": target}
        self.idempotent = kind in ("databricks", "base")

    def prepare(self, parameters):
        return {"text": self._text_of(parameters)}

    def start(self, attempt):
        self._service.clock.sleep(0)
        if not (self.idempotent and attempt.key in self._service.jobs):
            self._service.start(attempt, attempt.parameters["text"], dies_with_its_process=False)
        self._service.clock.sleep(0)
        return attempt.key

    def find(self, attempt):
        return [attempt.key] if attempt.key in self._service.jobs else []

    def status(self, run_id):
        return status_of(self._service.jobs[run_id])

    def cancel(self, run_id):
        self._service.cancel(self._service.jobs[run_id])

    def output(self, run_id):
        return self._service.jobs[run_id].output


class Local(InProcess):
    """Its jobs die with the process, and so does one that has ended unless that end is stored."""

    first_poll = None

    def __init__(self, service, target, text_of):
        super().__init__(target)
        self._service, self._text_of, self._jobs = service, text_of, {}

    def run(self, values):
        raise NotImplementedError

    def start(self, attempt):
        self._service.start(attempt, self._text_of(self._values[attempt.parameters["values"]]), True)
        self._jobs[attempt.key] = self._service.jobs[attempt.key]
        return attempt.key

    def find(self, attempt):
        return [attempt.key] if attempt.key in self._jobs else []

    def status(self, run_id):
        if not (job := self._jobs.get(run_id)):
            return super().status(run_id)
        if job.state != RUNNING:
            self._service.process.when_stored(lambda: setattr(job, "dies_with_its_process", False))
        return status_of(job)

    def cancel(self, run_id):
        if run_id in self._jobs:
            self._service.cancel(self._jobs[run_id])

    def encoded_output(self, run_id):
        return encoded(self._jobs[run_id].output) if self.output_is_needed else ""
