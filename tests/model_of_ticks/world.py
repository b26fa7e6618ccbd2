"""Processes that take turns in an order drawn from a seed, and the part of Prefect's API that ticks use, in memory."""

import heapq
import json
import uuid
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from itertools import count
from types import SimpleNamespace

import httpx
from greenlet import getcurrent, greenlet
from prefect.client.schemas import FlowRun
from prefect.exceptions import ObjectNotFound
from prefect.states import Scheduled

from slotwise.common.stop import Stop, stop_with

# Linux and macOS give no process an id as high as this.
NO_PROCESS = 2**22 + 1
MOST_SECONDS = 3000


class Killed(BaseException):
    pass


class Process:
    is_dead = False


class World(Stop):
    """It is each process's stop too, so that a pause in the code under test lets the others go on."""

    def __init__(self, draw):
        super().__init__()
        self.draw, self.now, self.down_until = draw, 0.0, 0.0
        self._queue, self._numbers, self._main = [], count(), getcurrent()

    def spawn(self, function, *arguments, process=None, after=0.0):
        def body():
            stop_with(self)
            try:
                function(*arguments)
            except Killed:
                return

        thread = greenlet(body, self._main)
        thread.gr_context, thread.process = copy_context(), process or Process()
        heapq.heappush(self._queue, (self.now + after, next(self._numbers), thread))
        return thread

    def sleep(self, seconds):
        thread = getcurrent()
        if thread is self._main:
            return
        if not thread.process.is_dead:
            heapq.heappush(self._queue, (self.now + seconds, next(self._numbers), thread))
            self._main.switch()
        if thread.process.is_dead:
            raise Killed

    def wait(self, seconds):
        self.sleep(self.draw.uniform(1, 8))
        return False

    def run(self):
        """Go on until all processes have ended."""
        deadline = self.now + MOST_SECONDS
        while self._queue:
            self.now, _, thread = heapq.heappop(self._queue)
            assert self.now < deadline, "Some process waits for ever."
            thread.switch()

    def close(self):
        for _, _, thread in self._queue:
            thread.process.is_dead = True
        while self._queue:
            if thread := self._queue.pop()[2]:
                thread.switch()


def sent(method):
    """Others act before a request arrives. An outage loses either the request or its reply."""

    def call(self, *arguments, **keywords):
        world, draw = self.world, self.world.draw
        world.sleep(draw.uniform(0, draw.choices([0.05, 2, 15], [90, 8, 2])[0]))
        if world.now >= world.down_until:
            return method(self, *arguments, **keywords)
        if draw.random() < 0.5:
            method(self, *arguments, **keywords)
        raise httpx.ReadError("The server is down.")

    return call


class Server:
    """It stands in for Prefect's client."""

    def __init__(self, world):
        self.world, self.deployments = world, []
        self.variables, self.artifacts, self.runs = {}, {}, {}
        self.on_scheduled = lambda run: None
        self._writers = {}

    def kill(self, process):
        process.is_dead = True
        for name, variable in self.variables.items():
            if self._writers[name] is process and isinstance(value := variable["value"], dict):
                value["pid"] = value["pid"] and NO_PROCESS

    def add_run(self, state, **fields):
        times = {"created": datetime.now(UTC), "expected_start_time": state.state_details.scheduled_time}
        run = FlowRun(flow_id=uuid.uuid4(), **{"name": "run", **times, **fields})
        self.runs[run.id] = run
        return self.set_state(run.id, state)

    def set_state(self, run_id, state):
        run = self.runs[run_id]
        changes = {"state": state, "state_type": state.type, "state_name": state.name}
        if state.is_running():
            changes |= {"start_time": run.start_time or datetime.now(UTC), "run_count": run.run_count + 1}
        if state.is_final() and run.start_time:
            changes["total_run_time"] = datetime.now(UTC) - run.start_time
        self.runs[run_id] = run = run.model_copy(update=changes)
        if state.is_scheduled() and run.deployment_id:
            self.on_scheduled(run)
        return run

    @sent
    def request(self, verb, path, json=None, path_params=None):
        found = self._answer(verb, path, json, path_params or {})
        if isinstance(found, httpx.codes):
            httpx.Response(found, request=httpx.Request(verb, path)).raise_for_status()
        return _Reply(found)

    def _answer(self, verb, path, body, named):
        if path == "/artifacts/count":
            return sum(each.key in body["artifacts"]["key"]["any_"] for each in self.artifacts.values())
        if path == "/flow_runs/{id}":
            run = self.runs.get(uuid.UUID(named["id"]))
            return {"state_type": run.state_type.value} if run else httpx.codes.NOT_FOUND
        if path == "/variables/filter":
            like = body["variables"]["name"]["like_"]
            return _page([each for name, each in self.variables.items() if like in name], **body)
        if path == "/variables/":
            if body["name"] in self.variables:
                return httpx.codes.CONFLICT
            named = self.variables[body["name"]] = {"name": body["name"], "id": uuid.uuid4().hex}
        variable = next((each for each in self.variables.values() if named.items() <= each.items()), None)
        if not variable:
            return httpx.codes.NOT_FOUND
        if verb == "DELETE":
            del self.variables[variable["name"]]
        elif verb != "GET":
            variable["value"] = json.loads(json.dumps(body["value"]))
            self._writers[variable["name"]] = getcurrent().process
        return variable

    @sent
    def read_variable_by_name(self, name):
        return SimpleNamespace(**self.variables[name]) if name in self.variables else None

    @sent
    def create_artifact(self, artifact):
        made = SimpleNamespace(**vars(artifact), id=uuid.uuid4(), created=datetime.now(UTC))
        self.artifacts[made.id] = made

    @sent
    def delete_artifact(self, artifact_id):
        if not self.artifacts.pop(artifact_id, None):
            raise ObjectNotFound(KeyError())

    @sent
    def read_artifacts(self, artifact_filter, sort, **paging):
        keys, types = artifact_filter.key.any_, artifact_filter.type.any_
        newest_first = reversed(self.artifacts.values())
        return _page([a for a in newest_first if a.key in keys and (not types or a.type in types)], **paging)

    @sent
    def read_flow_run(self, run_id):
        if run_id not in self.runs:
            raise ObjectNotFound(KeyError())
        return self.runs[run_id]

    @sent
    def read_flow_runs(self, flow_filter, flow_run_filter, sort, **paging):
        only, times = flow_run_filter, flow_run_filter.expected_start_time
        found = [
            run
            for run in self.runs.values()
            if (times.after_ or run.expected_start_time) <= run.expected_start_time <= times.before_
            and (not only.deployment_id or run.deployment_id in only.deployment_id.any_)
            and (not only.state or run.state_type in only.state.type.any_)
        ]
        return _page(sorted(found, key=lambda run: run.expected_start_time, reverse=True), **paging)

    @sent
    def set_flow_run_state(self, run_id, state, force):
        self.set_state(run_id, state)

    @sent
    def create_flow_run_from_deployment(self, deployment_id, *, labels, parameters=(), **fields):
        for run in self.runs.values():
            if run.idempotency_key == fields["idempotency_key"]:
                return run
        labels = {**self._deployment(deployment_id).labels, **labels}
        fields.setdefault("state", Scheduled())
        return self.add_run(deployment_id=deployment_id, labels=labels, parameters=dict(parameters), **fields)

    @sent
    def read_deployments(self, flow_filter):
        return self.deployments

    @sent
    def read_deployment(self, deployment_id):
        return self._deployment(deployment_id)

    def _deployment(self, deployment_id):
        return next(each for each in self.deployments if each.id == deployment_id)


class _Reply:
    def __init__(self, value):
        self.content = json.dumps(value)

    def json(self):
        return json.loads(self.content)


def _page(found, limit, offset, **_):
    return found[offset : offset + limit]


def days_ago(number):
    return datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=number)
