"""One scenario. The decisions are slotwise's own, and only Prefect's engine, the workers and the ledger are made up."""

import math
import random
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

from greenlet import getcurrent
from prefect.exceptions import Abort
from prefect.states import Completed, Crashed, Failed, Pending, Running, Scheduled

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.build.backfill import Asker
from slotwise.pipelines.schedule import admission, deployed_backfill
from slotwise.pipelines.schedule.environment import Environment
from slotwise.pipelines.schedule.past import PreviousRuns
from slotwise.pipelines.schedule.settings import Settings
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.pipelines.schedule.turn import NotItsTurn, Turn
from slotwise.server.run_times import TICK, time_of
from tests.model_of_ticks.rules import Key, Rules
from tests.model_of_ticks.world import Process, Server, World, days_ago

DAYS = 4
DEFAULTS = {"target": "real"}


@dataclass
class Command:
    """What the rules need to know of a backfill or a `--date`."""

    first: int
    rerun_since: float | None


class ModelTicks(Ticks):
    def __init__(self, scenario, environment):
        super().__init__(scenario.server, Environment(environment), "p", DEFAULTS)
        self.scenario = scenario

    def tasks_of(self, tick):
        if tick.tasks is not None or not (run := self.flow_run(tick)):
            return tick.tasks or {}
        return self.scenario.tasks(run.id)


class ModelAsker(Asker):
    command = None

    def _open(self, moment, earlier):
        scenario = self.ticks.scenario
        labels = {**self.ticks.environment.labels, TICK: moment.isoformat()}
        if earlier and earlier.id in scenario.server.runs:
            run = earlier
        else:
            run = scenario.server.add_run(
                Pending(), expected_start_time=datetime.now(UTC), labels=labels, parameters=self.given
            )
        scenario.opened(run, self.command)
        return run

    def _execute(self, flow_run):
        self.ticks.scenario.server.set_state(flow_run.id, Pending())
        self.ticks.scenario.flow(flow_run.id, is_deployed=False)


class Scenario:
    def __init__(self, seed):
        self.draw = draw = random.Random(seed)
        self.world = World(draw)
        self.server = Server(self.world)
        self.server.on_scheduled = self.on_scheduled
        self.times = [days_ago(DAYS - day) for day in range(DAYS)]
        schedule = {
            "cron": "0 0 * * *",
            "start": str(self.times[0].date()),
            "end": str(self.times[-1].date()),
        }
        self.settings = Settings(schedule, draw.choice([None, 1, 2]), draw.choice([None, True]))
        self.rules = Rules(self.settings.max_active_runs, depends_on_past=draw.random() < 0.7)
        self.failure_rate = draw.choice([0, 0, 0.2])
        self.deployment = SimpleNamespace(
            id=uuid.uuid4(),
            name="p",
            labels=Environment("prod").labels,
            parameters={},
            paused=False,
            schedules=[],
        )
        self.server.deployments.append(self.deployment)
        # By run: whether its ledger says that the task has passed, when and by whom it was opened, and its process.
        self.ledgers, self.openings, self.processes = {}, {}, {}
        self.has_killed, self.catch_up_began = False, math.inf
        self.deployed_backfills, self.wanted = {}, set()

    def play(self):
        draw, world = self.draw, self.world
        starters = [
            self.schedule,
            self.backfill,
            self.backfill,
            self.date,
            self.date,
            self.backfill_on_workers,
        ]
        faults = draw.choices([self.kill, self.outage, self.delete_runs], [2, 1, 1], k=draw.choice([0, 2, 4]))
        try:
            for starter in draw.sample(starters, draw.randint(2, len(starters))):
                world.spawn(starter, after=draw.choice([0, draw.uniform(0, 40)]))
            for fault in faults:
                world.spawn(fault, after=draw.uniform(0, 50))
            world.run()
            self.check_the_end()
        finally:
            world.close()

    def check_the_end(self):
        """Each tick that was asked for has been tried, and one more backfill does just what is left."""
        ticks = self.rules.ticks
        for key in () if self.has_killed else self.wanted:
            assert ticks[key].times_begun or ticks[key].has_had_trouble, f"{key} was left out."
        self.failure_rate = 0
        for environment, target in sorted({key[:2] for key in self.wanted}):
            self.world.spawn(self.ask, environment, target, range(DAYS), False, 1)
            self.world.run()
            for day in range(DAYS):
                assert ticks[key := Key(environment, target, day)].times_done, f"{key} is never done."
        assert self.has_killed or not [name for name in self.server.variables if "-lock-" in name]

    def schedule(self):
        """A deploy starts the catch-up, and Prefect's scheduler makes its runs without asking anyone."""
        if self.settings.catchup:
            admission.catch_up(ModelTicks(self, "prod"), self.settings)
            self.catch_up_began = self.world.now
            self.wanted |= {Key("prod", "real", day) for day in range(DAYS)}
        for time in self.times[self.draw.randrange(DAYS) :]:
            fields = {"deployment_id": self.deployment.id, "labels": self.deployment.labels}
            self.server.add_run(Scheduled(scheduled_time=time), auto_scheduled=True, **fields)

    def backfill(self):
        self.ask(*self.some_work(), self.some_days(), self.draw.random() < 0.3, self.draw.randint(1, 4))

    def date(self):
        self.ask(*self.some_work(), [self.draw.randrange(DAYS)], self.draw.random() < 0.3, 1)

    def backfill_on_workers(self):
        (_, target), days, rerun = self.some_work(), self.some_days(), self.draw.random() < 0.3
        backfill = deployed_backfill.Backfill(
            self.times[days[-1]].isoformat(), datetime.now(UTC).isoformat(), rerun
        )
        self.deployed_backfills[backfill.since] = self.command("prod", target, days, rerun)
        ticks, first, most = ModelTicks(self, "prod"), self.times[days[0]], self.draw.randint(1, 3)
        deployed_backfill.start(ticks, self.settings.timetable, backfill, first, {"target": target}, most)

    def some_work(self):
        return self.draw.choices([("prod", "real"), ("prod", "test"), ("dev", "real")], [6, 1, 1])[0]

    def some_days(self):
        first = self.draw.choice([0, self.draw.randrange(DAYS)])
        return range(first, self.draw.choice([DAYS, self.draw.randint(first + 1, DAYS)]))

    def command(self, environment, target, days, rerun):
        for key in (Key(environment, target, day) for day in days):
            self.wanted.add(key)
            self.rules.ticks[key].reruns += rerun
        return Command(days[0], self.world.now if rerun else None)

    def ask(self, environment, target, days, rerun, concurrency):
        asker = ModelAsker(
            None, ModelTicks(self, environment), self.settings.timetable, {"target": target}, rerun
        )
        asker.command, threads = self.command(environment, target, days, rerun), []

        def carry_out(time, answer):
            if (answer := asker.settle(time, answer)).lock:
                asker.run(time, answer)

        for row in asker.plan([self.times[day] for day in days]):
            while sum(not each.dead for each in threads) >= concurrency:
                self.world.sleep(0.5)
            if row.action != "keep":
                answer = asker.ask(row.time)
                threads.append(self.world.spawn(carry_out, row.time, answer, process=getcurrent().process))

    def outage(self):
        self.world.down_until = self.world.now + self.draw.uniform(1, 20)

    def delete_runs(self):
        """As Prefect's retention does, with the ledgers."""
        for run in list(self.server.runs.values()):
            if run.state.is_completed() or run.state.is_failed():
                del self.server.runs[run.id]

    def kill(self):
        """A deployed run is then recovered, or marked as crashed. Any other stays Running."""
        if not self.processes:
            return
        waiting = [each for run_id, each in self.processes.items() if run_id not in self.ledgers]
        self.has_killed, process = True, self.draw.choice([*self.processes.values(), *waiting * 4])
        self.server.kill(process)
        for run_id in [run_id for run_id, each in self.processes.items() if each is process]:
            del self.processes[run_id]
            self.rules.ticks[key := self.key(run := self.server.runs[run_id])].has_had_trouble = True
            if getattr(process, "working", {}).get(run_id):
                self.rules.working.discard(key)
            if getattr(process, "is_worker", False):
                self.world.sleep(self.draw.uniform(0, 20))
                if self.server.runs.get(run_id) is run:
                    self.server.set_state(run_id, self.draw.choice([Scheduled, Crashed])())

    def on_scheduled(self, run):
        if run.id not in self.openings:
            label = run.labels.get(deployed_backfill.BACKFILL, "")
            commands = [command for since, command in self.deployed_backfills.items() if since in label]
            self.opened(run, commands[0] if commands else None)
        process = Process()
        process.is_worker = True

        def work():
            if self.server.runs.get(run.id) is run:
                self.flow(run.id, is_deployed=True)

        pause = admission.GIVE_WAY_SECONDS if run.run_count else 0
        self.world.spawn(work, process=process, after=pause + self.draw.uniform(0, 5))

    def opened(self, run, command):
        self.openings[run.id] = self.world.now, command
        self.rules.asked(self.key(run), self.world.now)

    def key(self, run):
        return Key(
            Environment.of(run).name, run.parameters.get("target", "real"), self.times.index(time_of(run))
        )

    def tasks(self, run_id):
        return {"load": {"passed": self.ledgers[run_id]}} if run_id in self.ledgers else {}

    def flow(self, run_id, is_deployed):
        """A flow run, as `TaskGraph.run` goes through it."""
        self.processes[run_id] = process = getcurrent().process
        run = self.server.set_state(run_id, Running())
        ticks, has_ledger = ModelTicks(self, self.key(run).environment), run_id in self.ledgers
        try:
            state = is_deployed and not has_ledger and admission.admit(ticks, self.settings, run)
            state = state or self.take_turn(ticks, run, is_deployed, has_ledger)
            if self.settings.catchup and is_deployed:
                admission.catch_up(ticks, self.settings, run_id)
            self.server.set_state(run_id, state)
        except Abort:
            return
        finally:
            if self.processes.get(run_id) is process:
                del self.processes[run_id]

    def take_turn(self, ticks, run, is_deployed, has_ledger):
        tick, tasks, state = ticks.of_run(run), None, Failed()
        flags = {"is_deployed": is_deployed, "has_ledger": has_ledger}
        turn = Turn(ticks, run, tick, self.settings, depends_on_past=self.rules.depends_on_past, **flags)
        try:
            earlier = turn.take()
        except NotItsTurn as skipped:
            state = skipped.state
        except SlotwiseError:
            self.rules.ticks[self.key(run)].has_had_trouble = True
        else:
            self.rules.taken(self.key(run), run.id)
            self.ledgers[run.id] = self.ledgers.get(earlier or run.id, False)
            turn.begin()
            if self.ledgers[run.id] or self.work(ticks, run, tick):
                state, self.rules.ticks[self.key(run)].last_passed = Completed(), self.world.now
            tasks = self.tasks(run.id)
        turn.end("Succeeded" if state.is_completed() else "Failed", tasks)
        if state.is_completed():
            self.rules.ticks[self.key(run)].last_passed = self.world.now
            self.rules.ticks[self.key(run)].succeeded_in.add(run.id)
        return state

    def work(self, ticks, run, tick):
        key, (opened, command), process = self.key(run), self.openings[run.id], getcurrent().process
        try:
            if self.rules.depends_on_past:
                PreviousRuns(ticks, tick, self.settings).wait_for("load")
        except SlotwiseError:
            self.rules.held_up(key, opened)
            return False
        follows_since = None
        if command and key.day > command.first:
            follows_since = 0 if self.has_killed else command.rerun_since or 0
        elif key[:2] == ("prod", "real") and self.catch_up_began < opened:
            follows_since = 0
        self.rules.begin(key, opened, follows_since)
        vars(process).setdefault("working", {})[run.id] = True
        self.world.sleep(self.draw.uniform(0, 6))
        process.working[run.id] = False
        self.rules.working.remove(key)
        history = self.rules.ticks[key]
        if self.draw.random() < self.failure_rate:
            history.has_had_trouble = True
            return False
        self.ledgers[run.id], history.last_passed = True, self.world.now
        history.times_done += 1
        return True
