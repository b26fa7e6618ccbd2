"""The adapter for Kubernetes Jobs. A Job is named after its attempt, so creating it again finds the first."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.text import duration
from slotwise.registry import is_secret_reference
from slotwise.secrets import resolve
from slotwise.service import (
    Adapter,
    Attempt,
    Busy,
    NotFound,
    OutcomeUnknown,
    Parameters,
    Phase,
    ReplyLost,
    Status,
)
from slotwise.services.containers.overlay import as_template
from slotwise.services.containers.program import OUTPUT, Program, read_output
from slotwise.services.containers.secrets import RunSecrets
from slotwise.services.kubernetes import pods
from slotwise.services.kubernetes.client import Exists, Json, KubernetesApi
from slotwise.services.kubernetes.manifest import MOST_OUTPUT_BYTES, Pod, manifest, secret_manifest
from slotwise.services.kubernetes.podlog import PodLog
from slotwise.values.references import Scope


@dataclass
class _Seen:
    """What this process has seen of one Job."""

    since: float = field(default_factory=time.monotonic)
    exists: bool = False
    ran: bool = False
    deleted: bool = False
    log: PodLog | None = None
    obstacle: pods.Obstacle | None = None
    # Why it was deleted before it could start.
    given_up: str = ""


class KubernetesAdapter(Adapter):
    kind = "kubernetes"
    idempotent = relays_output = True

    def __init__(
        self, program: Program, pod: Pod, scope: Scope, credentials: str | None, start_timeout: float
    ) -> None:
        self._program, self._pod, self._scope, self._start_timeout = program, pod, scope, start_timeout
        self._cluster = KubernetesApi(credentials, pod.namespace)
        self.address = {
            "credentials": credentials,
            "namespace": pod.namespace,
            "server": self._cluster.server,
        }
        # Resources are left out: a retry with more memory is the same work.
        self.target = f"{pod.image} in namespace {pod.namespace} ({digest(program.as_json())[:8]})"
        self._seen: dict[str, _Seen] = {}
        in_vaults = {name: each for name, each in program.secrets.items() if is_secret_reference(each)}
        self._from_vaults = RunSecrets(in_vaults, resolve)

    def check(self, concurrency: int) -> None:
        self._cluster.pods(limit=1)
        self._from_vaults.current()

    def prepare(self, parameters: Parameters) -> Parameters:
        return self._program.for_run(self._scope.names["parameters"], parameters, self._scope)

    def start(self, attempt: Attempt) -> str:
        name, values = attempt.key, self._from_vaults.current()
        # A value from a vault reaches the pod through a Secret of the Job's own, so the manifest does not hold it.
        secrets = {**self._program.secrets, **{variable: f"{name}/{variable}" for variable in values}}
        if values:
            with suppress(Exists):
                self._cluster.create_secret(secret_manifest(name, values))
        try:
            job = self._cluster.create_job(manifest(name, self._pod, attempt.parameters, secrets))
        except Exists:
            job = self._cluster.job(name) if values else {}
        except SlotwiseError as error:
            if values and not isinstance(error, Busy | ReplyLost):
                self._cluster.delete_secret(name)
            raise
        if values:
            try:
                self._cluster.set_owner_of_secret(name, job)
            except SlotwiseError as error:
                # The Job exists by now, so this is no refusal of the start.
                raise ReplyLost(error.message, error.remedy) from None
        self._seen[attempt.key] = _Seen(exists=True)
        return attempt.key

    def find(self, attempt: Attempt) -> list[str]:
        return [attempt.key] if self._job(attempt.key) else []

    def status(self, run_id: str) -> Status:
        seen = self._seen.setdefault(run_id, _Seen())
        if seen.deleted:
            # Its pod may still be listed as running: the garbage collector is on its way.
            return Status(Phase.CANCELLED, "Deleted")
        if seen.given_up:
            return self._give_up(run_id, seen.given_up)
        pod = max(self._pods(run_id), key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        if (
            seen.exists
            and pod
            and "running" in pods.state(pod)
            and "deletionTimestamp" not in pod["metadata"]
        ):
            # While the program runs the Job has nothing to add, so a poll is one request.
            seen.ran = True
            self._log(seen, pod).follow()
            return Status(Phase.ACTIVE, "Running")
        job = self._job(run_id)
        if job is None:
            if not self._forget(run_id).exists:
                raise NotFound(f"The Job {run_id} is no longer in namespace {self._pod.namespace}.")
            return Status(Phase.CANCELLED, "Deleted", f"The Job {run_id} was deleted.")
        seen.exists = True
        if end := _end(job):
            return self._ended(run_id, end, pod)
        seen.ran = seen.ran or bool(pod and pods.state(pod).keys() & {"running", "terminated"})
        return Status(Phase.ACTIVE, "Running") if seen.ran else self._waiting(run_id, seen, pod)

    def cancel(self, run_id: str) -> None:
        # A Job that has ended stays, so that its outcome can still be read.
        if (job := self._job(run_id)) and _end(job):
            return
        # The Job learns of its pod's end a second or more later. Deleted by then, a retry would run it again.
        if job and any(pod["status"].get("phase") == "Succeeded" for pod in self._pods(run_id)):
            return
        with suppress(NotFound):
            self._cluster.delete_job(run_id)
        self._forget(run_id)
        self._seen[run_id] = _Seen(deleted=True)

    def output(self, run_id: str) -> Any:
        """The file of the output is the container's termination message, which the pod's status holds."""
        pod = next((each for each in self._pods(run_id) if each["status"].get("phase") == "Succeeded"), None)
        try:
            if pod is None:
                raise NotFound(f"the pod of the Job {run_id} has been deleted.")
            if len((text := pods.last_words(pod)).encode()) >= MOST_OUTPUT_BYTES:
                raise SlotwiseError(
                    f"Kubernetes keeps less than {MOST_OUTPUT_BYTES:,} bytes of ${OUTPUT}, and the program wrote more.",
                    "Write the data to storage, and give its place as the output.",
                )
            return read_output(text)
        except SlotwiseError as error:
            # A program may use its termination message for something else.
            if self.output_is_needed or isinstance(error, Busy | ReplyLost):
                raise
            return None

    def _pods(self, name: str) -> list[Json]:
        return self._cluster.pods(label_selector=f"job-name={name}")

    def _job(self, name: str) -> Json | None:
        try:
            return self._cluster.job(name)
        except NotFound:
            if self.address["server"] == self._cluster.server or self._seen.get(name, _Seen()).exists:
                return None
        raise OutcomeUnknown(
            f"The Job {name} was sent to {self.address['server']}, and is not at {self._cluster.server}.",
            "Point KUBECONFIG at the cluster that it was sent to.",
        )

    def _waiting(self, name: str, seen: _Seen, pod: Json | None) -> Status:
        obstacle = pods.obstacle(pod) if pod else pods.Obstacle("Pending")
        if obstacle.reason == "ImagePullBackOff" and seen.obstacle and seen.obstacle.reason in pods.PULLS:
            obstacle = seen.obstacle  # Only the failed pull itself says why.
        seen.obstacle, waited = obstacle, time.monotonic() - seen.since
        if obstacle.is_permanent:
            return self._give_up(name, f"The pod cannot start. {obstacle}")
        late = waited > self._start_timeout
        if late or (pod is None and waited > 5):
            # Only events tell of a quota that forbids the pod, or of a volume that cannot be mounted.
            with suppress(SlotwiseError):
                if obstacle.reason in ("Pending", "ContainerCreating"):
                    for event in self._cluster.events(pod["metadata"]["name"] if pod else name)[:1]:
                        obstacle = pods.Obstacle(event["reason"], event["message"])
        if late:
            return self._give_up(
                name, f"The pod did not start in {duration(self._start_timeout)}. {obstacle}"
            )
        return Status(Phase.ACTIVE, str(obstacle))

    def _give_up(self, name: str, why: str) -> Status:
        """Delete the Job first: left alone, it could still start beside its retry."""
        self._seen[name].given_up = why
        with suppress(NotFound):
            self._cluster.delete_job(name)
        self._forget(name)
        return Status(Phase.FAILED, "Failed", why)

    def _ended(self, name: str, end: Json, pod: Json | None) -> Status:
        if pod and "terminated" not in pods.state(pod):
            # The pod was read before the Job, and may have ended in between.
            pod = next(iter(self._pods(name)), pod)
        log = self._log(self._seen[name], pod) if pod else None
        if log:
            log.drain()
        self._forget(name)
        seconds = pods.seconds(pod) if pod else None
        if end["type"] == "Complete":
            return Status(Phase.SUCCEEDED, "Complete", seconds=seconds)
        cause = f"The Job failed ({end.get('reason')}), and its pod was evicted or deleted."
        if pod and log:
            cause = pods.failure(pod) or cause
            if (told := log.output.after(cause)) == cause:
                told = f"{cause} {pods.last_words(pod)}".strip()
            cause = told
        return Status(Phase.FAILED, "Failed", cause, seconds)

    def _log(self, seen: _Seen, pod: Json) -> PodLog:
        if seen.log is None or seen.log.pod != pod["metadata"]["name"]:
            seen.log = PodLog(self._cluster, pod["metadata"]["name"], self._from_vaults.seen)
        return seen.log

    def _forget(self, name: str) -> _Seen:
        seen = self._seen.pop(name, _Seen())
        if seen.log:
            seen.log.close()
        return seen


def adapter_for(
    program: Program,
    scope: Scope,
    image: str,
    namespace: str = "default",
    resources: dict[str, dict[str, str]] | None = None,
    annotations: dict[str, str] | None = None,
    pull_policy: str | None = None,
    pull_secret: str | None = None,
    service_account: str | None = None,
    pod: Json | None = None,
    credentials: str | None = None,
    start_timeout: float = 300,
) -> KubernetesAdapter:
    overlay = as_template(pod or {})
    place = Pod(
        image,
        namespace,
        resources or {},
        annotations or {},
        pull_policy,
        pull_secret,
        service_account,
        overlay,
    )
    return KubernetesAdapter(program, place, scope, credentials, start_timeout)


def reopen(credentials: str | None, namespace: str, server: str) -> KubernetesAdapter:
    job = KubernetesAdapter(Program(), Pod("", namespace), Scope({}), credentials, float("inf"))
    job.address = {**job.address, "server": server}
    return job


def _end(job: Json) -> Json | None:
    conditions = job["status"].get("conditions") or []
    return next(
        (c for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None
    )
