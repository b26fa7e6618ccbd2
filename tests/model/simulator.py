"""Playing a history on the real engine, with no server and no threads, and comparing each command with the model.

The scheduler, the preview, the executor's replies, the fan-outs, the loop, the ledger's records and the kinds' own
`work` are all real. The clock, the ledger's writer and the adapters are stand-ins, and the UI is left out.
"""

import json
import logging
import math
import random
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch
from uuid import UUID

from greenlet import getcurrent

from slotwise.common.stop import Stop
from slotwise.engine import actions, fan_out, launch, loop, overruling, poller, superseded, targets, timings
from slotwise.engine.executor import Executor
from slotwise.engine.in_process import Ended
from slotwise.engine.overview import StatusRow
from slotwise.engine.preview import KEEP, preview
from slotwise.engine.scheduler import Scheduler
from slotwise.engine.units import Past
from slotwise.kinds.pipeline import options as pipeline_options
from slotwise.kinds.python import options as python_options
from slotwise.pipelines.language.parameters import Parameter
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.pipelines.runtime.plan_format import plan_in, settings_in
from slotwise.pipelines.schedule.environment import Environment
from slotwise.state.history import History
from slotwise.state.ledger import attempts, outputs
from slotwise.state.ledger.records import Contents, as_json
from slotwise.state.ledger.task_records import Resume
from slotwise.state.ownership import Owner
from slotwise.state.tick import Tick
from tests.model import draw
from tests.model.clock import EPOCH, Clock
from tests.model.documents import plan_data
from tests.model.histories import CANCELLED, IN_PROCESS, RUNNING, Disagreement
from tests.model.rules import Model
from tests.model.service import Local, Remote, Service
from tests.model.watcher import Watcher, require

FOLDER, RUN_ID = Path("/pipelines"), UUID(int=1)
MOST_STEPS = 20_000


class Nothing:
    """It stands in for the UI, and does nothing whatever it is asked."""

    def __getattr__(self, _):
        return self

    def __call__(self, *_):
        return self


@contextmanager
def simulated():
    """Put the engine on a simulated clock, and give a function that plays a seed's history and returns its counts."""
    service = Service(clock := Clock())
    quiet = logging.Logger("quiet", logging.CRITICAL)

    def reopen(old):
        return Remote(service, old.kind, **old.address) if old.outlives_process else Ended()

    stand_ins = [
        *((module, "time", clock) for module in (loop, launch, poller)),
        *((module, "datetime", clock) for module in (loop, attempts)),
        *((module, "at_once", clock.at_once) for module in (fan_out, superseded)),
        *((module, "logger", lambda: quiet) for module in (loop, launch, fan_out, superseded)),
        # The simulated service never asks for a call to be repeated.
        *((module, "retry_transient", lambda call, *_, **__: call()) for module in (loop, targets)),
        (targets, "patiently", lambda call, *_: call()),
        (Stop, "wait", lambda stop, seconds: clock.wait(stop, seconds)),
        (launch, "threading", clock),
        (superseded, "reopen", reopen),
        (superseded, "POLL", 1.0),
        (timings, "estimate", lambda _, items, *__: service.process.durations(items)),
        (pipeline_options, "run_name", lambda *_: ""),
        (python_options, "code_of", lambda *_: ""),
    ]
    with ExitStack() as stack:
        for place, name, stand_in in stand_ins:
            stack.enter_context(patch.object(place, name, stand_in))
        yield partial(play, service)


def play(service, seed, commands=None, say=None):
    """Raises a Disagreement where the engine and the model differ. `say` is told each thing that happens."""
    service.jobs, service.clock.seconds = {}, 1.0
    model, ledger, counts = Model(), [], Counter(histories=1)
    for number, command in enumerate(commands or draw.history(seed)):
        service.clock.seconds += command.pause
        process = service.process = Process(service, ledger, seed, number, command, say)
        try:
            counts += _compare(process, model)
        except Disagreement as error:
            raise Disagreement(f"History {seed}, command {number}: {error}") from None
        finally:
            service.clock.end_all_threads()
    return counts


def _compare(process, model):
    command, kept = process.command, set()
    # A mark cancels what is running, which only a real server's tests cover.
    marks = (
        []
        if process.has_unfinished_attempts
        else [each for each in command.marks if process.mark(each, model)]
    )
    if command.verb == "resume":
        found, changed = process.review(), model.refuses(command)
        require(
            {*found.changed} == changed, f"It was refused for {found.changed}, and should be for {changed}."
        )
        if changed:
            return Counter(refusals=1)
        actions_on = Counter((step.task, step.item, step.action == KEEP) for step in found.decisions)
        kept = {
            (task, item)
            for task, item, _ in actions_on
            if not (actions_on[task, item, False] or actions_on[task, None, False])
        }
    how = process.run()
    turns = process.watcher.turns
    all_turns = [(address, turn) for address, each in turns.items() for turn in each]

    def seen(address):
        require(turns[address], f"{address} should have had a turn.")
        return turns[address].popleft()

    model.follow(command, seen)
    for address, turn in all_turns:
        extra = [job.text for jobs in turn.jobs.values() for job in jobs]
        require(not extra, f"{address} should not have started {extra}.")
        require(not (turn.state and turn in turns[address]), f"{address} should not have had another turn.")
    for job, unit in process.watcher.jobs:
        # A plan takes all work to succeed, so it cannot foresee that an `expect` fails and is retried.
        specs = [task.spec for task in unit.task.with_callers()]
        if not (any(each.expect for each in specs) and any(each.policy.retries for each in specs)):
            require(_step_of(unit) not in kept, f"The plan said that it keeps {job.address}.")
    left = [job.address for job in process.service.running()]
    require(how == "kills" or not left, f"{left} are left running.")
    return Counter({"commands": 1, how: 1, "jobs": len(process.watcher.jobs), "marks": len(marks)})


def _step_of(unit):
    """The task and the item under which a plan lists the unit."""
    names = []
    for task in unit.task.with_callers():
        caller = task.pipeline.caller
        names += [task.spec.name, *([caller.label] if caller and caller.task.has_items else [])]
    return "/".join(names[::-1]), unit.label if unit.task.has_items else None


@dataclass(eq=False, kw_only=True)
class SimulatedCall(PipelineCall):
    service: Service

    def work(self, task, scope):
        work = super().work(task, scope)
        if task.kind in ("pipeline", "steps"):
            return work

        def text_of(values):
            if task.kind == "base":
                return scope.fill(task.options["args"][0], values)
            return values[{"wait": "file", "stocks": "staging"}.get(task.kind, "name")]

        # One of the editions also has another target, as when an edit names another pipeline of the factory.
        target = f"{task.kind} {' v2' in json.dumps(task.options)}"
        work.adapter_key = work.adapter_key and work.adapter_key + target
        if task.kind in IN_PROCESS:
            return replace(work, poll=1.0, adapter=partial(Local, self.service, task.name, text_of))
        return replace(work, poll=1.0, adapter=partial(Remote, self.service, task.kind, target, text_of))


@lru_cache(maxsize=100)
def _graph(pipeline):
    data = plan_data(pipeline)
    return SimpleNamespace(plan=plan_in(data, FOLDER), folder=FOLDER, settings=settings_in(data))


@cache
def _declared():
    return {"caller": Parameter(default="")}


class Writer:
    """What is submitted is stored with the next append, or once time passes. A kill before then loses it."""

    successor, is_confirmed = None, True

    def __init__(self, ledger):
        self._ledger, self._queue = ledger, []
        self.ledger = SimpleNamespace(contents=Contents(), flow_run_id=RUN_ID)
        for record in ledger:
            self.ledger.contents.apply(record)

    def submit(self, records, can_wait=False):
        self._queue += map(as_json, records)

    def when_stored(self, function):
        self._queue.append(function)

    def append(self, records, _stop=None):
        self.submit(records)
        self.flush()

    def flush(self, _stop=None):
        for each in self._queue:
            if callable(each):
                each()
            else:
                self._ledger.append(record := json.loads(each))
                self.ledger.contents.apply(record)
        self._queue.clear()

    def check(self, _stop=None):
        """No other process takes the run over."""

    confirm = check
    running = nullcontext


class WatchedHistory(History):
    def set_unit(self, path, key, unit):
        super().set_unit(path, key, unit)
        if unit.state not in ("Waiting", RUNNING):
            self.watcher.unit_recorded(path, key)


class Process:
    """One command."""

    def __init__(self, service, ledger, seed, number, command, say):
        self.service, self.command, self._clock = service, command, service.clock
        self._fate = partial(draw.fate_of, seed, number, command)
        self._draw, self._tries, self._writer = random.Random(f"{seed} {number}"), Counter(), Writer(ledger)
        self._contents, self._say = self._writer.ledger.contents, say
        self._load = partial(outputs.load, RUN_ID, stop=Stop())
        self.when_stored = self._writer.when_stored
        self.watcher = Watcher(command.pipeline, service, self.when_stored)
        # The action that each thread carries out.
        self._actions = {}
        graph, called = _graph(command.pipeline), (task.calls for _, task in command.pipeline.walk())
        self._call = SimulatedCall(
            service=service,
            plan=graph.plan,
            parameters={"caller": ""},
            defaults={"caller": ""},
            folder=FOLDER,
            is_deployed=False,
            settings=graph.settings,
            environment=Environment(),
            time=EPOCH,
            tick=Tick(EPOCH, RUNNING, is_dated=False),
            run_id=str(RUN_ID),
            loaded={
                (f"{FOLDER}/{each.name}.yaml", None): (_declared(), _graph(each))
                for each in called
                if each and not each.is_of_steps
            },
        )
        self.say(f"\n{replace(command, pipeline=None)}")

    def say(self, text):
        if self._say:
            self._say(f"{self._clock.seconds:7.2f} {text}")

    @property
    def has_unfinished_attempts(self):
        return bool(self._contents.unfinished(list(self._contents.fan_outs.values())))

    def mark(self, mark, model):
        """Make the mark in the ledger and in the model, and return whether the run has what it names."""
        path = self._contents.path_of(f"main/{mark.task}")
        units = self._contents.units.get(path, {})
        keys = [key for key, unit in units.items() if unit.label == f"name={mark.item}"]
        if f"main/{mark.task}" not in self._contents.tasks or (
            mark.item and not (keys and keys[0].endswith("x1"))
        ):
            return False
        self.say(mark)
        key, output = keys[0] if mark.item else None, mark.output and [{"name": name} for name in mark.output]
        row = StatusRow(mark.task, mark.item, units[key].state if key else "", path=path, key=key)
        overview = SimpleNamespace(is_live=False, flow_run=SimpleNamespace(id=RUN_ID))
        with patch.object(overruling, "Writer", lambda _: self._writer):
            encoded = output and outputs.encoded({"output": output})
            overruling.Overruling(overview, [], row).record(mark.state, "someone", "", encoded)
        task = next(each for each in self.command.pipeline.tasks if each.name == mark.task)
        model.mark(task, mark.item and (mark.item, 1), mark.state, output)
        return True

    def review(self):
        """Preview the resume, and record the request unless it is refused."""
        command, history = self.command, History(self._contents, lambda _: None, self._load)
        request = Resume(
            [command.again] if command.again else [], command.only, command.keep_changed, history.tick()
        )
        history.take(request)
        found = preview(self._call, "main", history)
        for step in found.decisions:
            self.say(step)
        if not found.changed:
            self._writer.append([{"type": "resume", "value": asdict(request)}])
        return found

    def run(self):
        """Returns how it ended."""
        self._writer.append([{"type": "claim"}])
        history, clock = WatchedHistory(self._contents, self._write, self._load), self._clock
        history.watcher = self.watcher
        owner = SimpleNamespace(
            contents=self._contents,
            writer=self._writer,
            root=SimpleNamespace(id=RUN_ID),
            opened=set(),
            hands_over=lambda _: False,
        )
        owner.unopened_fan_outs = partial(Owner.unopened_fan_outs, owner)
        managed = SimpleNamespace(owner=owner, lineage=[owner.root])
        executor = Executor(managed, history, Nothing(), partial(fan_out.FanOutRun.of_task, owner))
        scheduler, how = Scheduler(self._call, "main", history, stop := Stop(), self.watcher), "ends"
        for step in range(MOST_STEPS):
            for action in scheduler.actions(clock.seconds):
                self._actions[clock.start(partial(self._carry_out, executor, scheduler))] = action
            if scheduler.is_done:
                self._writer.flush()
                return how
            if step == self.command.after_steps and self.command.interruption == "kill":
                return self._kill()
            if step == self.command.after_steps and self.command.interruption == "cancel":
                self.say("cancel")
                stop.set("Cancelled")
                how = "cancels"
            elif not clock.step(self._draw):
                self._writer.flush()
                opening = (actions.ListItems, actions.Open, actions.Close, actions.Follow)
                self.watcher.time_passes(any(isinstance(each, opening) for each in self._actions.values()))
                clock.seconds = min(clock.next_wake, scheduler.wake_at)
                require(clock.seconds < math.inf, "The run waits for ever.")
        raise Disagreement("The run does not end.")

    def _write(self, record):
        self._writer.submit([record])
        if record["type"] == "task":
            self.say(f"{record['name']} {record['value']['state']} {record['value']['error'] or ''}")
        if record["type"] == "round" and record["value"]["began"] is None:
            self.watcher.began_anew(record["task"])

    def _carry_out(self, executor, scheduler):
        action = self._actions[getcurrent()]
        if isinstance(action, actions.Open) and self._draw.random() < 0.3:
            self._clock.sleep(0.3)
        try:
            reply = executor._reply_to(action)
        except Exception as error:
            reply = error
        del self._actions[getcurrent()]
        scheduler.report(action, reply)

    def _kill(self):
        self.say("kill")
        if self._draw.random() < 0.5:
            self._writer.flush()
        for job in self.service.jobs.values():
            if job.dies_with_its_process:
                job.end, job.outcome = min(job.end, self._clock.seconds), CANCELLED
        return "kills"

    def durations(self, items):
        """Remembered durations, which give the items any order."""
        return [self._draw.choice([None, 1, 2]) for _ in items]

    def fate_of_the_next_job(self):
        address = self.watcher.address(self._actions[getcurrent()].unit)
        self._tries[address] += 1
        return address, self._fate(address, self._tries[address])

    def job_begins(self, job):
        self.say(f"start {job.address}: {job.text!r}, {job.outcome} at {job.end:.2f} with {job.output}")
        # A start whose intent an earlier command stored needs no append, but the model must learn of its turn.
        if self._actions[getcurrent()].unit.past == Past.RUNNING:
            self._writer.flush()
        self.watcher.job_begins(job, self._actions[getcurrent()].unit)

    def job_is_cancelled(self, job):
        self.say(f"cancel {job.address}")
        self.watcher.job_is_cancelled(job)
