"""The one place that says whether a tick has run, is running or may run.

A tick is an environment, a pipeline, its parameters and a time. The schedule, a catch-up, a backfill, `--date`, the
UI, `depends_on_past` and `wait` all ask here. Whoever runs a tick holds its lock, and stores its outcome before
letting go.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound

from slotwise.common.digest import digest
from slotwise.common.stop import current_stop, sleep_unless_stopped
from slotwise.engine.overview import Overview
from slotwise.pipelines.schedule.dated_runs import SKIPPED, is_tick_of_the_schedule, runs_between
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.run_names import OVERRIDES, overrides_of
from slotwise.server.locks import SECONDS_TO_BEGIN, Lock, Locks
from slotwise.server.requests import patiently
from slotwise.server.run_times import is_dated, time_of
from slotwise.state.ledger.task_records import RUNNING, SUCCEEDED
from slotwise.state.outcomes import FORGOTTEN, Outcomes
from slotwise.state.tick import Tick
from slotwise.values.codec import as_text

# A run has been made for the tick, and has not asked for it yet.
SCHEDULED = "Scheduled"
# Its run ended without saying how, so its remote work may still be going.
CRASHED = "Crashed"
RUN, CONTINUE, KEEP, FOLLOW = "run", "continue", "keep", "follow"
# The key in the note of a lock that has been confirmed.
CONTINUES = "continues"


class Answer(NamedTuple):
    """What an asker is to do. To run or to continue the tick, it has been given the tick's lock."""

    action: str
    tick: Tick | None
    lock: Lock | None = None


def action_for(tick: Tick | None, since: datetime, rerun: bool) -> str:
    """`since` is when the asker began. What anyone has done since then is not done again, however it ended."""
    if not tick or tick.state == SCHEDULED:
        return RUN
    if tick.state == RUNNING:
        return FOLLOW
    if tick.state == CRASHED:
        return CONTINUE
    if tick.began >= since:
        return KEEP
    return RUN if rerun else KEEP if tick.state in (SUCCEEDED, FORGOTTEN) else CONTINUE


class Ticks:
    """The ticks of one pipeline in one environment. `defaults` are its parameters', or else its deployment's."""

    def __init__(
        self,
        client: SyncPrefectClient,
        environment: Environment,
        pipeline: str,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self.client, self.environment, self.pipeline, self._defaults = client, environment, pipeline, defaults
        self.locks, self.outcomes = (
            Locks(client, current_stop()),
            Outcomes(client, pipeline, environment.names),
        )
        self._prefix = f"slotwise-lock-{digest(pipeline, environment.name)}-"

    @cached_property
    def deployment(self) -> DeploymentResponse | None:
        return patiently(lambda: self.environment.deployment(self.client, self.pipeline), current_stop())

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        if self._defaults is not None or not self.deployment:
            return self._defaults or {}
        declared = (self.deployment.parameter_openapi_schema or {}).get("properties", {})
        return {
            name: each.get("default") for name, each in declared.items() if name not in ("notify", "for_date")
        }

    def tick(self, time: datetime, parameters: Mapping[str, Any]) -> Tick:
        """The tick with that time and those parameters, as it is before anything is known of it."""
        values = {name: as_text(parameters.get(name, default)) for name, default in self.defaults.items()}
        return Tick(time, SCHEDULED, overrides_of(parameters, self.defaults), values)

    def of_run(self, run: FlowRun, parameters: Mapping[str, Any] | None = None) -> Tick:
        tick = self.tick(time_of(run), run.parameters if parameters is None else parameters)
        if overrides := (run.labels or {}).get(OVERRIDES):
            values = {name: as_text(value) for name, value in run.parameters.items()}
            tick = replace(tick, overrides=json.loads(str(overrides)), values=values)
        return replace(
            tick,
            run=str(run.id),
            name=run.name,
            is_dated=is_dated(run),
            is_scheduled=is_tick_of_the_schedule(run),
        )

    def between(self, first: datetime, last: datetime, with_subflows: bool = False) -> list[Tick]:
        """Where each known tick in that range stands, with both ends included."""

        def read() -> list[Tick]:
            # A run stores its outcome before it lets go of its lock, so the locks are read first.
            held = [tick for tick in self.held().values() if first <= tick.time <= last]
            found = self._known(first, last, with_subflows)
            return list((found | {tick.key: _with_lock(found.get(tick.key), tick) for tick in held}).values())

        return _with_crashes_confirmed(read)

    def now(self, wanted: Tick) -> Tick | None:
        """Where that one tick stands."""

        def read() -> list[Tick]:
            lock = self.locks.read(self.lock_for(wanted).name)
            held = _tick_of(lock) if lock and self.locks.is_held(lock) else None
            tick = _with_lock(self.known(wanted), held) if held else self.known(wanted)
            return [tick] if tick else []

        return next(iter(_with_crashes_confirmed(read)), None)

    def known(self, wanted: Tick) -> Tick | None:
        """The same, but for its lock."""
        found = self._known(wanted.time, wanted.time)
        return found.get(wanted.key) or next(
            (each for each in found.values() if each.state == FORGOTTEN), None
        )

    def before(self, own: Tick) -> Tick | None:
        """The latest earlier tick with the same parameters. A trial by hand does not hold a schedule up."""

        def counts(tick: Tick) -> bool:
            is_alike = tick.overrides == own.overrides and (tick.is_dated or not own.is_dated)
            return is_alike and tick.time < own.time and tick.state != FORGOTTEN

        held = list(filter(counts, self.held().values()))
        near = own.time - timedelta(days=2)
        stored = list(filter(counts, self.outcomes.between(near, own.time)))
        stored = stored or list(filter(counts, self.outcomes.between(None, near)))
        latest = max((tick.time for tick in [*held, *stored]), default=None)
        unrecorded = next(filter(counts, map(self.of_run, self._runs(latest, own.time))), None)
        if not (latest := unrecorded.time if unrecorded else latest):
            return None
        ticks = [tick for tick in self.between(latest, latest) if counts(tick)]
        # There is none if an asker has let go of that tick meanwhile, without making a run.
        return (
            max(ticks, key=lambda tick: tick.state == SUCCEEDED)
            if ticks
            else self.before(replace(own, time=latest))
        )

    def ask(self, wanted: Tick, since: datetime, rerun: bool) -> Answer:
        """Of all who ask for a tick at once, one gets its lock."""
        own = self.lock_for(wanted)
        while (lock := self.locks.take(own)).token != own.token:
            # A holder that is still looking may find nothing to do, where this asker would.
            if CONTINUES in lock.note or datetime.now(UTC).timestamp() > lock.at + SECONDS_TO_BEGIN:
                return Answer(FOLLOW, _tick_of(lock))
            sleep_unless_stopped(0.2)
        try:
            tick = self.known(wanted)
        except BaseException:
            self.locks.remove(lock)
            raise
        if (action := action_for(tick, since, rerun)) in (RUN, CONTINUE):
            return Answer(action, tick, lock)
        self.locks.remove(lock)
        return Answer(action, tick)

    def confirm(self, lock: Lock, continues: str | None) -> None:
        """Note that the lock's run is going to do the tick, and which earlier run's work it continues."""
        self.locks.change(replace(lock, note={**lock.note, CONTINUES: continues}))

    def lock_for(self, tick: Tick) -> Lock:
        note = {
            "time": tick.time.isoformat(),
            "parameters": digest(tick.overrides),
            "is_dated": tick.is_dated,
        }
        # A variable holds 5,000 characters.
        note |= {"overrides": tick.overrides} if len(json.dumps(tick.overrides)) < 4000 else {}
        return Lock(f"{self._prefix}tick-{digest(tick.time.timestamp(), tick.key[1])}", tick.run, note)

    def slot(self, number: object = "") -> str:
        """The name of the lock on one of the places that `max_active_runs` allows."""
        return f"{self._prefix}slot-{number}"

    def held(self) -> dict[str, Tick]:
        """The ticks whose locks are held, by their runs."""
        locks = filter(self.locks.is_held, self.locks.under(f"{self._prefix}tick-"))
        return {lock.run or lock.token: _tick_of(lock) for lock in locks}

    def tidy(self) -> None:
        """Keep the store within bounds. Nobody asks for an undated tick again, so its lock outlasts a killed run."""
        self.outcomes.fold()
        for lock in self.locks.under(f"{self._prefix}tick-"):
            if not lock.note["is_dated"] and not self.locks.is_held(lock):
                self.locks.remove(lock)

    def flow_run(self, tick: Tick | None) -> FlowRun | None:
        """The tick's run, unless that has been deleted."""
        try:
            return (
                patiently(lambda: self.client.read_flow_run(UUID(tick.run)), current_stop())
                if tick and tick.run
                else None
            )
        except ObjectNotFound:
            return None

    def tasks_of(self, tick: Tick) -> Mapping[str, Mapping[str, Any]]:
        """Where each task stands, which the ledger knows until the outcome is stored."""
        if tick.tasks is not None or not (run := self.flow_run(tick)):
            return tick.tasks or {}
        return top_tasks(Overview(run).contents.tasks)

    def store_earlier_runs(self) -> None:
        """Store the outcomes of the runs of versions 1 and 2, so that these outlive their flow runs too."""
        runs = self._runs(None, datetime.now(UTC), state={"type": {"any_": ["COMPLETED", "FAILED"]}})
        earlier = sorted((run for run in runs if not Environment.of(run).name and is_dated(run)), key=_age)
        if ticks := {tick.key: tick for tick in map(self._ended, earlier)}:
            stored = {tick.key for tick in self.outcomes.between(None, datetime.now(UTC))}
            self.outcomes.fold([tick for key, tick in ticks.items() if key not in stored])

    def _known(
        self, first: datetime, last: datetime, with_subflows: bool = False
    ) -> dict[tuple[datetime, str], Tick]:
        """An outcome stands unless a run that stores none has begun since. Such a run speaks for itself."""
        stored = self.outcomes.between(first, last)
        found = {tick.key: replace(tick, state=CRASHED) if tick.state == RUNNING else tick for tick in stored}
        for run in sorted(self._runs(first, last, with_subflows), key=_age):
            known = found.get((tick := self.of_run(run)).key)
            has_begun = bool(run.start_time) and (not Environment.of(run).name or run.parent_task_run_id)
            if not known or (has_begun and known.run != tick.run and _age(run) > known.began):
                is_waiting = not (has_begun or (run.state and run.state.is_final()))
                if not is_waiting:
                    tick = self._ended(run)
                elif _is_abandoned(run):
                    tick = replace(tick, state=CRASHED)
                found[tick.key] = tick
        return found

    def _ended(self, run: FlowRun) -> Tick:
        """A tick as its flow run tells it."""
        state = SUCCEEDED if run.state and run.state.is_completed() else str(run.state_name)
        if run.state and not run.state.is_final():
            state = RUNNING if run.parent_task_run_id or Overview(run).is_live else CRASHED
        began = _age(run)
        return replace(self.of_run(run), state=state, began=began, ended=began + run.total_run_time)

    def _runs(
        self, first: datetime | None, last: datetime, with_subflows: bool = False, **match: Any
    ) -> Iterator[FlowRun]:
        """The latest time first."""
        match |= {} if with_subflows else {"parent_task_run_id": {"is_null_": True}}
        for run in runs_between(self.client, self.pipeline, first, last, **match):
            is_in_range = (first or time_of(run)) <= time_of(run) <= last
            deployment = self.deployment if run.deployment_id and not Environment.of(run).name else None
            if is_in_range and run.state_name != SKIPPED and self.environment.has(run, deployment):
                yield run


def top_tasks(tasks: Mapping[str, Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """A ledger's records of the pipeline's own tasks, by name and without their errors."""
    return {
        path.partition("/")[2]: {key: record.get(key) for key in ("state", "duration", "passed")}
        for path, record in list(tasks.items())
        if path.count("/") == 1
    }


def _with_crashes_confirmed(read: Callable[[], list[Tick]]) -> list[Tick]:
    """A run that begins just after the locks were read looks crashed, so a crash counts once it is seen twice."""
    seen: list[Tick] = []
    while True:
        found = read()
        if all(tick in seen for tick in found if tick.state == CRASHED):
            return found
        seen = found


def _is_abandoned(waiting: FlowRun) -> bool:
    """Whether nobody will come for a run that holds no lock. A command locks a tick before it makes the run."""
    is_new = datetime.now(UTC) - _age(waiting) < timedelta(seconds=SECONDS_TO_BEGIN)
    return not waiting.deployment_id and (is_dated(waiting) or not is_new)


def _age(run: FlowRun) -> datetime:
    moment = run.start_time or run.created
    assert moment
    return datetime.fromisoformat(moment.isoformat())


def _tick_of(lock: Lock) -> Tick:
    time, began = datetime.fromisoformat(lock.note["time"]), datetime.fromtimestamp(lock.at, UTC)
    overrides = lock.note.get("overrides", {"": lock.note["parameters"]})
    return Tick(time, RUNNING, overrides, run=lock.run, began=began, is_dated=lock.note["is_dated"])


def _with_lock(known: Tick | None, held: Tick) -> Tick:
    return replace(known or held, state=RUNNING, run=held.run, began=held.began, ended=None, tasks=None)
