"""The manual's rules, as an interpreter that goes through the tasks one after another. It imports nothing of slotwise.

It follows "What a resume does" and "Overruling" in docs/operating.md, "Conditions" in docs/data.md, and
docs/pipelines.md. It is told how each job on the service ended. It says which jobs there must have been, with which
text, and how each task ends.
"""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.model.histories import (
    CANCELLED,
    FAILED,
    NOT_STARTED,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    UPSTREAM_FAILED,
    WRONG,
    Disagreement,
    Turn,
    address_of,
)

# The output of work that a plan only foresees, and that of a task which has none.
UNKNOWN, ABSENT = "<unknown>", "<absent>"


@dataclass
class Item:
    """What the run remembers of one item. It has either a last job, or the tasks of the pipeline that it calls."""

    state: str | None = None
    # The text that it was given, and its task's edition at that time.
    text: str | None = None
    edition: int | None = None
    output: object = ABSENT
    job: object = None
    tasks: dict = field(default_factory=dict)


@dataclass
class Memory:
    """What the run remembers of one task. Its times are those of the model's counter."""

    items: dict = field(default_factory=dict)
    # Its last end, and its edition and items then.
    state: str | None = None
    edition: int | None = None
    listed: list | None = None
    is_allowed_failure: bool = False
    has_wrong_output: bool = False
    is_asked_again: bool = False
    began: int | None = None
    worked: int = 0
    # The state and the output of each mark, by its item or by None. Those in `new_marks` have come since its last end.
    marks: dict = field(default_factory=dict)
    new_marks: frozenset = frozenset()
    # Whether its success is only a mark's.
    is_marked: bool = False

    def mark(self, key, state, output=None):
        self.marks = {k: v for k, v in self.marks.items() if k or state != FAILED} | {key: (state, output)}
        self.new_marks |= {key}

    @property
    def has_passed(self):
        return self.state == SUCCEEDED or self.is_allowed_failure


class End(NamedTuple):
    """A task's end, as the tasks after it see it. It has no state if the process was killed first."""

    state: str | None
    has_passed: bool = False
    output: object = ABSENT
    worked: int = 0
    # Whether a stop has left it with its earlier end, which nobody has checked.
    is_passed_over: bool = False


class Place(NamedTuple):
    """Where a pipeline is called from. The first three are put in front of its tasks' own."""

    address: str = ""
    title: str = ""
    text: str = ""
    # Whether it belongs to a succeeded item of a task that has not succeeded, and so is kept whatever has changed.
    is_kept: bool = False


class Failure(Exception):
    """The task fails."""


class Changed(Exception):
    """The task would keep a result that no longer matches, so it starts nothing."""


class Undecided(Exception):
    """A plan has come to an output that only the real work will give."""


class Model:
    """One run of a pipeline, through all its commands."""

    def __init__(self):
        self.tasks, self.clock, self.keeps_changed = {}, 0, False

    def mark(self, task, key, state, output):
        memory = self.tasks.setdefault(task.name, Memory())
        memory.mark(key, state, output)
        only = [key] if key else list(memory.items) if len(memory.items) == 1 else []
        for item in filter(None, map(memory.items.get, only if state == FAILED else [])):
            item.job = None
            for inner in item.tasks.values() if key and item.state == SUCCEEDED else ():
                inner.mark(None, FAILED)

    def refuses(self, command):
        """The tasks for whose changes a resume starts nothing."""
        if command.verb != "resume" or command.keep_changed:
            return set()
        plan = Attempt(command, None, self.clock, keeps_changed=True)
        plan.run(_copy(self.tasks))
        return plan.changed

    def follow(self, command, seen):
        """Go through a command, and return each task's End. `seen(address)` gives the task's next Turn."""
        if command.verb != "retry":
            self.keeps_changed = command.keep_changed
        attempt = Attempt(command, seen, self.clock, self.keeps_changed)
        ends = attempt.run(self.tasks)
        self.clock = attempt.clock
        return ends


class Attempt:
    """One command. With nothing `seen` it is a plan, in which all work succeeds and has an unknown output."""

    def __init__(self, command, seen, clock, keeps_changed):
        self.command, self.seen, self.clock, self.keeps_changed = command, seen, clock, keeps_changed
        self.changed = set()
        # How many items have been attempted so far, at any depth.
        self.attempts = 0

    def tick(self):
        self.clock += 1
        return self.clock

    def run(self, tasks):
        if self.command.again:
            self.ask_again(self.command.pipeline, tasks, *self.command.again.split("/"))
        return self.pipeline(self.command.pipeline, tasks, Place())

    def ask_again(self, pipeline, tasks, name, *inner):
        if inner and name in tasks:
            called = next(task.calls for task in pipeline.tasks if task.name == name)
            # A caller's allowed failure does not keep one of its tasks from running when that is asked for.
            tasks[name].listed = "asked" if tasks[name].is_allowed_failure else tasks[name].listed
            for item in tasks[name].items.values():
                self.ask_again(called, item.tasks, *inner)
        elif not inner:
            for each in {name, *([] if self.command.only else pipeline.dependents(name))} & tasks.keys():
                tasks[each].is_asked_again = tasks[each].began is not None

    def is_chosen(self, title):
        """`--only` chooses its task, the tasks that call it, and those that it calls."""
        own, asked = f"{title}/", f"{self.command.again}/"
        return not self.command.only or own.startswith(asked) or asked.startswith(own)

    def pipeline(self, pipeline, tasks, place):
        ends = {}
        for task in pipeline.tasks:
            turn = self.seen(place.address + task.name) if self.seen else Turn()
            go = Go(self, task, tasks.setdefault(task.name, Memory()), place, ends, turn)
            end = ends[task.name] = go.end()
            if turn.state and turn.state != end.state:
                raise Disagreement(f"{go.address} ended as {turn.state}, and should have as {end.state}.")
        return ends


class Go:
    """One task's turn."""

    def __init__(self, attempt, task, memory, place, ends, turn):
        self.attempt, self.task, self.memory, self.place, self.turn = attempt, task, memory, place, turn
        self.address, self.title = place.address + task.name, place.title + task.name
        self.needs = {name: ends[name] for name in task.needs}
        self.is_chosen, self.is_plan = attempt.is_chosen(self.title), not attempt.seen
        self.had_succeeded = memory.state == SUCCEEDED
        # Its items with the text for each, once they are known, and the failed attempts at each in this turn.
        self.texts, self.failures = None, Counter()
        # The items that get no attempt, because of a mark.
        self.settled = set()

    def end(self):
        memory = self.memory
        if any(need.state is None for need in self.needs.values()):
            return End(None)
        if self.turn.is_too_late:
            end = self.last_end() if memory.has_passed else End(UPSTREAM_FAILED, worked=memory.worked)
            return end._replace(is_passed_over=True)
        try:
            end = self.go_by_a_mark() or self.keep_or_run()
        except (Changed, Failure) as error:
            state = CANCELLED if self.turn.is_stopped else FAILED
            if self.turn.is_stopped and memory.has_passed:
                # A stop takes nothing from a task that had passed and has begun no new work.
                end = self.last_end()._replace(is_passed_over=True)
            else:
                end = End(state, worked=memory.worked) if isinstance(error, Changed) else self.new_end(state)
        except Undecided:
            self.check_changes()
            end = self.new_end(SUCCEEDED)._replace(output=UNKNOWN)
        return End(None) if self.turn.is_killed else end

    def go_by_a_mark(self):
        memory, needs = self.memory, self.needs.values()
        state, output = memory.marks.get(None, (None, None))
        is_new, is_real = None in memory.new_marks, self.had_succeeded and not memory.is_marked
        if state == SKIPPED:
            return End(SKIPPED, True, worked=max([memory.worked, *(need.worked for need in needs)]))
        if state == FAILED and is_new and self.is_chosen:
            if is_real:
                self.forget()
            memory.state, memory.is_allowed_failure, self.had_succeeded = None, False, False
            memory.new_marks -= {None}
        if state == SUCCEEDED and all(need.has_passed for need in needs):
            self.forget_if_out_of_date()
        if state != SUCCEEDED or None not in memory.marks:
            return None
        with suppress(Failure, Undecided):
            self.list_items()
        end = self.last_end()
        if is_new or not self.had_succeeded:
            end = self.new_end(SUCCEEDED)
            memory.is_marked = memory.is_marked if self.turn.is_killed else not is_real
        return end._replace(output=output or end.output)

    def mark_items(self, keeps_failures):
        """Returns whether there are new marks."""
        memory = self.memory
        for key in self.texts:
            item, (state, output) = self.item(key), memory.marks.get(key, (None, None))
            if state in (SUCCEEDED, SKIPPED):
                output = output or (item.output if item.state == state == SUCCEEDED else ABSENT)
                self.attempt.attempts += (item.state, item.output) != (state, output)
                item.state, item.output = state, output
                self.settled.add(key)
            elif state and key in memory.new_marks:
                item.state = FAILED
            elif keeps_failures and item.state == FAILED:
                self.settled.add(key)
        return any(memory.new_marks)

    def held_back(self):
        """The state of a task that its conditions keep from running."""
        task, needs = self.task, self.needs.values()
        if task.run_on == "success" and not all(need.has_passed for need in needs):
            return UPSTREAM_FAILED
        if (
            task.run_on == "success"
            and needs
            and not task.is_step
            and all(need.state == SKIPPED for need in needs)
        ):
            return SKIPPED
        if task.run_on == "failure" and all(need.has_passed and need.state != FAILED for need in needs):
            return SKIPPED
        if isinstance(task.when, bool):
            return None if task.when else SKIPPED
        source, word = task.when
        return None if f'"{word}"' in json.dumps(self.output_of(source)) else SKIPPED

    def keep_or_run(self):
        memory = self.memory
        try:
            if (self.is_chosen or not memory.state) and (state := self.held_back()):
                # Such a task passes on the new work of its own dependencies.
                worked = max([memory.worked, *(need.worked for need in self.needs.values())])
                return End(state, state == SKIPPED, worked=worked)
        except (Failure, Undecided):
            self.forget_if_out_of_date()
            return self.end_of_an_unreadable_task()
        if not (self.is_chosen or memory.state):
            return End(NOT_STARTED, worked=memory.worked)
        self.forget_if_out_of_date()
        try:
            self.list_items()
        except (Failure, Undecided):
            return self.end_of_an_unreadable_task()
        is_same_list = memory.listed in (None, sorted(name for name, _ in self.texts))
        is_allowed, attempts = memory.is_allowed_failure and is_same_list, self.attempt.attempts
        has_new_marks = self.is_chosen and self.mark_items(is_allowed)
        if is_allowed and not has_new_marks:
            return self.last_end()
        is_whole = self.had_succeeded and all(self.has_passed(key) for key in self.texts)
        if not self.is_chosen and not (is_whole and self.task.calls):
            return self.last_end()
        if memory.has_wrong_output and not is_allowed:
            self.forget()
            self.list_items()
            self.mark_items(False)
        if not is_allowed:
            self.check_changes()
        if self.task.calls or has_new_marks or not (is_whole and is_same_list):
            self.work()
        if self.attempt.attempts > attempts or not self.had_succeeded:
            return self.new_end(SUCCEEDED)
        if self.is_chosen and not self.turn.is_killed:
            self.accept_items()
            self.note_end(SUCCEEDED)
        return self.last_end()

    def end_of_an_unreadable_task(self):
        """For a task whose expressions have just raised. An end that needs no second look stands all the same."""
        if self.memory.is_allowed_failure or (self.memory.state and not self.is_chosen):
            return self.last_end()
        raise

    def forget_if_out_of_date(self):
        memory = self.memory
        if self.is_chosen and memory.began is not None:
            others = (need for name, need in self.needs.items() if name != self.task.items_from)
            if memory.is_asked_again or any(need.worked > memory.began for need in others):
                self.forget()

    def forget(self):
        if self.turn.is_cut_short and not self.turn.fresh_starts:
            raise Failure
        self.turn.fresh_starts -= 1
        skips = {key: mark for key, mark in self.memory.marks.items() if mark[0] == SKIPPED}
        vars(self.memory).update(vars(Memory(worked=self.memory.worked, marks=skips)))
        self.had_succeeded, self.settled = False, set()

    def output_of(self, name):
        output = self.needs[name].output
        if output == ABSENT:
            raise Failure
        if UNKNOWN in json.dumps(output):
            raise Undecided
        return output

    def list_items(self):
        task = self.task
        sources = [self.needs[name].output for name in (task.items_from, task.reads) if name]
        if UNKNOWN in json.dumps(sources):
            raise Undecided
        names = [row["name"] for row in self.output_of(task.items_from)] if task.items_from else task.items
        names = names if task.has_items else [None] if task.kind else []
        given = f" {json.dumps(self.output_of(task.reads))}" if task.reads and names else ""
        numbers = {name: self.numbers_of(name, count) for name, count in Counter(names).items()}
        self.texts = {
            (name, numbers[name].pop(0)): (
                f"{self.place.text}{address_of(task.name, (name, 1))} v{task.edition}{given}"
            )
            for name in names
        }

    def numbers_of(self, name, count):
        """Equal items can stand for each other. Where some are removed, those that have got furthest stay."""
        known = {number: item.state for (each, number), item in self.memory.items.items() if each == name}
        rank = {SUCCEEDED: 0, RUNNING: 1}
        numbers = sorted({*known, *range(1, count + 1)}, key=lambda n: (rank.get(known.get(n), 2), n))
        return sorted(numbers[:count])

    def item(self, key):
        return self.memory.items.setdefault(key, Item())

    def has_passed(self, key):
        return self.item(key).state == SUCCEEDED or self.is_skipped(key)

    def is_skipped(self, key):
        return key in self.settled and self.item(key).state == SKIPPED

    def check_changes(self):
        if self.place.is_kept or not self.is_chosen:
            return
        items = [
            (self.item(key), text) for key, text in (self.texts or {}).items() if key not in self.settled
        ]
        is_edited = self.had_succeeded and self.memory.edition != self.task.edition
        has_other_inputs = any(
            item.state in (SUCCEEDED, RUNNING) and item.edition == self.task.edition and item.text != text
            for item, text in items
        )
        if is_edited or has_other_inputs:
            self.attempt.changed.add(self.title)
            if not self.attempt.keeps_changed:
                raise Changed

    def accept_items(self):
        """What is kept now counts as done by the task as it is now."""
        for key, text in self.texts.items():
            if (item := self.item(key)).state in (SUCCEEDED, RUNNING):
                item.text, item.edition = text, self.task.edition

    def work(self):
        task, memory = self.task, self.memory
        while True:
            if self.turn.has_begun:
                memory.state, memory.is_allowed_failure = None, False
            if memory.began is None and (self.turn.has_begun or not self.turn.is_killed):
                memory.began = self.attempt.tick()
            if self.turn.is_killed and not self.turn.is_queued:
                raise Failure
            self.accept_items()
            if not all([self.run_item(key) for key in self.texts]):  # noqa: C419
                raise Failure
            if not task.expect or WRONG not in json.dumps(output := self.own_output()):
                return
            if UNKNOWN in json.dumps(output):
                raise Undecided
            memory.has_wrong_output = not self.turn.is_killed
            # A task without items then runs again, and that counts against its retries.
            if task.has_items or not self.has_a_retry((None, 1)):
                raise Failure
            self.forget()

    def has_a_retry(self, key):
        self.failures[key] += 1
        return self.failures[key] <= self.task.retries

    def run_item(self, key):
        """Take an item to its end, and return whether it has succeeded."""
        item, turn = self.item(key), self.turn
        if key in self.settled:
            return self.has_passed(key)
        if item.state == SUCCEEDED and not self.task.calls:
            return True
        was_begun = bool(turn.attempts[key])
        state = self.call(key, item) if self.task.calls else self.run_jobs(key, item)
        # If the task has begun anew after this, it had not been cut short yet.
        if key in turn.ended or turn.fresh_starts > 0 or not turn.is_cut_short:
            item.state = state
        elif was_begun and not self.task.calls:
            item.state = RUNNING
        else:
            return False
        item.text, item.edition = self.texts[key], self.task.edition
        return item.state == SUCCEEDED

    def run_jobs(self, key, item):
        self.attempt.attempts += 1
        if self.is_plan:
            item.output = UNKNOWN
            return SUCCEEDED
        # A job that an earlier command left is followed. If it then fails, that may use up a retry.
        may_have_a_retry_less = item.state == RUNNING and item.job
        # A start that is sent again and fails before its first poll looks like a job that had failed before.
        self.failures[key] -= item.state == RUNNING and len(self.turn.jobs[key]) > self.task.retries + 1
        while not (item.job and item.job.state == SUCCEEDED):
            if not self.turn.jobs[key]:
                is_last = may_have_a_retry_less and self.failures[key] == self.task.retries
                if self.turn.is_cut_short or is_last:
                    return FAILED
                raise Disagreement(f"{address_of(self.address, key)} should have been started.")
            item.job = self.turn.jobs[key].popleft()
            if item.job.text != self.texts[key]:
                raise Disagreement(f"The job {item.job.text!r} should have been {self.texts[key]!r}.")
            if item.job.state != SUCCEEDED and not self.has_a_retry(key):
                return FAILED
        item.output = item.job.output
        return SUCCEEDED

    def call(self, key, item):
        """A retry continues the called pipeline as a resume would."""
        is_kept = self.place.is_kept or (item.state == SUCCEEDED and not self.had_succeeded)
        place = Place(f"{address_of(self.address, key)}/", f"{self.title}/", f"{self.texts[key]} / ", is_kept)
        self.attempt.attempts += item.state != SUCCEEDED
        while not self.turn.is_cut_short or self.turn.attempts[key]:
            self.turn.attempts[key] -= 1
            ends = self.attempt.pipeline(self.task.calls, item.tasks, place)
            if all(end.has_passed and not end.is_passed_over for end in ends.values()):
                item.output = {name: end.output for name, end in ends.items() if end.state == SUCCEEDED}
                return SUCCEEDED
            if not self.has_a_retry(key):
                break
        return FAILED

    def own_output(self):
        if self.texts is None:
            return ABSENT
        items = [self.item(key) for key in self.texts if not self.is_skipped(key)]
        outputs = [item.output if item.state == SUCCEEDED else ABSENT for item in items]
        if ABSENT in outputs:
            return ABSENT
        return outputs if self.task.has_items else next(iter(outputs), None)

    def note_end(self, state):
        memory = self.memory
        memory.state, memory.edition, memory.new_marks = state, self.task.edition, frozenset()
        memory.is_allowed_failure = state == FAILED and self.task.allow_failure
        memory.listed = None if self.texts is None else sorted(name for name, _ in self.texts)

    def new_end(self, state):
        """Such an end is new work for the tasks that depend on this one."""
        if not self.turn.is_killed:
            self.note_end(state)
            self.memory.is_marked = False
            self.memory.worked = self.attempt.tick()
            self.memory.began = self.memory.began or self.memory.worked
        return self.last_end()

    def last_end(self):
        memory = self.memory
        output = self.own_output() if memory.state == SUCCEEDED else ABSENT
        return End(memory.state, memory.has_passed, output, memory.worked)


def _copy(tasks):
    return {
        name: replace(
            memory, items={key: replace(item, tasks=_copy(item.tasks)) for key, item in memory.items.items()}
        )
        for name, memory in tasks.items()
    }
