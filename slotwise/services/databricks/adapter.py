"""The adapter for a Databricks job, or for a one-off run of a spec.

A repair keeps the run's id. To tell the attempts apart, run `123` after its second repair is `123#2` here.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from databricks.sdk.service import jobs

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.http import Rejected
from slotwise.common.logs import logger
from slotwise.compat.databricks_errors import is_repair_conflict
from slotwise.service import (
    Adapter,
    Attempt,
    NotFound,
    Parameters,
    Phase,
    ReplyLost,
    Status,
    display_id,
)
from slotwise.services.databricks import parameters as job_parameters
from slotwise.services.databricks import runs
from slotwise.services.databricks.client import Workspace
from slotwise.services.databricks.sign_in import load_credentials
from slotwise.services.databricks.submit_spec import Spec, load_spec, with_parameters
from slotwise.values.codec import plain
from slotwise.values.nulls import refuse_nulls

# One-off runs can only be listed for the whole workspace, 25 to a page. Runs past this are read one by one.
MOST_LISTED = 250
# How long a run may still show the state that it had before a repair.
STALE_SECONDS = 30


class DatabricksAdapter(Adapter):
    kind = "databricks"
    idempotent = True
    listing_lag = 10.0

    def __init__(
        self,
        credentials: str,
        job: str | int | None = None,
        submit: Spec | str | None = None,
        encoding: str = "utf-8",
    ) -> None:
        if (job is None) == (submit is None):
            raise UsageError("Give either a job or --submit SPEC.")
        self._workspace = Workspace(load_credentials(credentials))
        self._job, self._submit = None if job is None else str(job), submit
        self._encoding = encoding
        spec = str(Path(submit).expanduser().absolute()) if isinstance(submit, str) else submit
        self.address = {"credentials": credentials, "job": job, "submit": spec}
        # Runs that have just ended, which `explain` or `output` is about to need.
        self._ended: dict[str, jobs.Run] = {}
        # For each run under repair, its end time before the repair, and until when it may still show that.
        self._stale: dict[str, tuple[int | None, float]] = {}
        # For each attempt, when its repair was first refused because the run was busy.
        self._refused_at: dict[str, float] = {}
        self._links: dict[str, str] = {}
        # The parameters that reach a task of the job. None means all of them.
        self._received: set[str] | None = None
        self._declared: list[str] = []

    @cached_property
    def _spec(self) -> Spec:
        assert self._submit is not None
        return load_spec(self._submit, self._encoding)

    @cached_property
    def _job_id(self) -> int:
        assert self._job is not None
        if self._job.isdecimal():
            return int(self._job)
        with self._workspace.client() as client:
            found = [job.job_id for job in client.jobs.list(name=self._job, limit=100) if job.job_id]
        if len(found) == 1:
            return found[0]
        if found:
            ids = ", ".join(map(str, found))
            raise SlotwiseError(f"Several jobs are named {self._job!r}.", f"Give one of their ids: {ids}.")
        raise SlotwiseError(
            f"There is no job named {self._job!r} on {self._workspace.host}.",
            "Check the name, and that the block's identity may view the job.",
        )

    def check(self, concurrency: int) -> None:
        if self._job is None:
            name = self._spec.get("run_name") or self._spec["tasks"][0]["task_key"]
            self.target = f"one-off run {name} ({digest(self._spec)[:8]}) on {self._workspace.name}"
            # This call shows wrong credentials before any item starts.
            with self._workspace.client() as client:
                next(client.jobs.list(limit=1), None)
            return
        job_id = self._job_id
        with self._workspace.client() as client:
            settings = client.jobs.get(job_id).settings or jobs.JobSettings()
        self.target = f"job {job_id} on {self._workspace.host}"
        self._declared = [parameter.name for parameter in settings.parameters or []]
        self.parameter_names = self._declared or None
        self._received = job_parameters.received_by_job(settings.as_dict())
        if self.parameter_names is None and self._received is not None:
            self.parameter_names = sorted(self._received)
        limit = 1 if settings.max_concurrent_runs is None else settings.max_concurrent_runs
        if limit < concurrency:
            logger().warning(
                "The job's max_concurrent_runs is %d, below --concurrency: further runs will wait in its queue.",
                limit,
            )

    def prepare(self, parameters: Parameters) -> Parameters:
        refuse_nulls(parameters)
        values = plain(parameters).items()
        texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values}
        if self._job is None:
            with_parameters(self._spec, texts)
            return texts
        if self._received is not None:
            job_parameters.refuse_unused(texts.keys() - self._received, self.target)
        # Databricks does not promise that such a value reaches the tasks, which would then run with their defaults.
        if undeclared := texts.keys() - self._declared:
            raise SlotwiseError(
                f"the job does not declare the parameter {min(undeclared)!r}.",
                "Add it to the job's parameters.",
            )
        return texts

    def start(self, attempt: Attempt) -> str:
        return self._repair(attempt) or self._start_new_run(attempt)

    def find(self, attempt: Attempt) -> list[str]:
        # The API cannot look up an idempotency token. Repeating the start returns the run, or starts it now.
        return [self.start(attempt)]

    def status(self, run_id: str) -> Status:
        run = self._read(run_id)
        status = runs.status(run)
        if status.phase == Phase.ACTIVE:
            return status
        old_end, until = self._stale.get(run_id, (None, 0.0))
        just_repaired = (
            status.phase != Phase.SUCCEEDED and run.end_time == old_end and time.monotonic() < until
        )
        if just_repaired or runs.repair_pending(run, _repairs_in(run_id)):
            return Status(Phase.ACTIVE, "waiting for its repair")
        self._ended[run_id] = run
        return status

    def cancel(self, run_id: str) -> None:
        try:
            with self._workspace.client() as client:
                client.jobs.cancel_run(int(display_id(run_id)))
        except SlotwiseError:
            if self.status(run_id).phase == Phase.ACTIVE:
                raise

    def active(self) -> Mapping[str, Status]:
        which: dict[str, Any] = (
            {"job_id": self._job_id} if self._job else {"run_type": jobs.RunType.SUBMIT_RUN}
        )
        with self._workspace.client() as client:
            listed = client.jobs.list_runs(active_only=True, limit=25, **which)
            statuses = {
                str(run.run_id): runs.status(run)
                for run in islice(listed, 1000 if self._job else MOST_LISTED)
            }
        return {run_id: status for run_id, status in statuses.items() if status.phase == Phase.ACTIVE}

    def link(self, run_id: str) -> str | None:
        number = display_id(run_id)
        job = self.__dict__.get("_job_id")
        return self._links.get(number) or (
            self._workspace.link(f"/jobs/{job}/runs/{number}") if job else None
        )

    def explain(self, run_id: str, status: Status) -> str:
        run = self._ended.pop(run_id, None) or self._read(run_id)
        lines = [f"{status.label}: {status.message}" if status.message else status.label]
        for task in runs.latest_tasks(run):
            if runs.failed_itself(task):
                lines.append(runs.failure(task, self._task_output(task)))
        return "\n  ".join(lines)

    def output(self, run_id: str) -> dict[str, Any]:
        run = self._ended.pop(run_id, None) or self._read(run_id)
        return {task.task_key: runs.result(task, self._task_output(task)) for task in runs.latest_tasks(run)}

    def _start_new_run(self, attempt: Attempt) -> str:
        if self._job is None:
            body = with_parameters(self._spec, attempt.parameters)
            body |= {"idempotency_token": attempt.key, "queue": {"enabled": True}}
            # The SDK's typed call would drop any field of the spec that is newer than the SDK.
            reply = self._workspace.post("/api/2.2/jobs/runs/submit", body)
            with suppress(SlotwiseError):
                # A one-off run's link is only in its own record.
                self._read(str(reply["run_id"]))
            return str(reply["run_id"])
        job_id = self._job_id
        with self._workspace.client() as client:
            started = client.jobs.run_now(
                job_id,
                job_parameters=dict(attempt.parameters) or None,
                idempotency_token=attempt.key,
                queue=jobs.QueueSettings(enabled=True),
            )
        return str(started.run_id)

    def _repair(self, attempt: Attempt) -> str | None:
        """Rerun the previous run's unfinished tasks. A repair has no token, so its history is read first."""
        if not (run := self._previous(attempt)):
            return None
        if repaired := _repaired_since(run, str(attempt.previous)):
            return repaired
        if not runs.can_repair(run):
            return None
        earlier, tasks = runs.repairs(run), runs.latest_tasks(run)
        try:
            with self._workspace.client() as client:
                client.jobs.repair_run(
                    int(display_id(str(attempt.previous))),
                    rerun_tasks=[task.task_key for task in tasks if runs.needs_repair(task)],
                    latest_repair_id=earlier[-1].id if earlier else None,
                    job_parameters=dict(attempt.parameters) if self._job and attempt.parameters else None,
                )
        except (Rejected, NotFound) as error:
            if isinstance(error, Rejected) and is_repair_conflict(error.code, error.text):
                # An earlier request for this repair may have arrived, and not be in the history yet.
                first = self._refused_at.setdefault(attempt.key, time.monotonic())
                if time.monotonic() < first + STALE_SECONDS:
                    raise ReplyLost(error.message) from None
            if any(runs.status(task).phase == Phase.SUCCEEDED for task in tasks):
                remedy = "A new run would repeat the tasks that succeeded. For that, leave out --resume."
                raise SlotwiseError(f"Run {run.run_id} cannot be repaired. {error.message}", remedy) from None
            return None
        run_id = f"{run.run_id}#{len(earlier) + 1}"
        self._stale[run_id] = (run.end_time, time.monotonic() + STALE_SECONDS)
        return run_id

    def _previous(self, attempt: Attempt) -> jobs.Run | None:
        # Databricks forgets a run after 60 days.
        with suppress(NotFound):
            return self._read(attempt.previous) if attempt.previous else None
        return None

    def _read(self, run_id: str) -> jobs.Run:
        with self._workspace.client() as client:
            run = client.jobs.get_run(int(display_id(run_id)), include_history=True)
        if run.run_page_url:
            self._links[display_id(run_id)] = run.run_page_url
        return run

    def _task_output(self, task: jobs.RunTask) -> jobs.RunOutput:
        try:
            with self._workspace.client() as client:
                return client.jobs.get_run_output(task.run_id) if task.run_id else jobs.RunOutput()
        except Rejected as error:
            # Some kinds of task, such as a condition, have no output to ask for.
            if error.status != 400:
                raise
            return jobs.RunOutput()


def _repairs_in(run_id: str) -> int:
    return int(run_id.partition("#")[2] or 0)


def _repaired_since(run: jobs.Run, run_id: str) -> str | None:
    made = len(runs.repairs(run))
    return f"{run.run_id}#{made}" if made > _repairs_in(run_id) else None
