"""Simulated time. Each of the engine's threads becomes a greenlet, which runs until it waits."""

import math
from datetime import UTC, datetime, timedelta

from greenlet import getcurrent, greenlet

EPOCH = datetime(2026, 1, 31, tzinfo=UTC)


class _Event:
    def __init__(self, clock):
        self._clock, self._is_set = clock, False

    def set(self):
        self._is_set = True

    def wait(self):
        self._clock.sleep(math.inf, lambda: self._is_set)


class Clock:
    """It stands in for `time`, `threading` and the class `datetime`, and has a `Stop.wait` and an `at_once`."""

    fromisoformat = datetime.fromisoformat

    def __init__(self):
        self.seconds = 0.0
        # For each thread that waits: until when, and a function that says whether it is woken before then.
        self._waiting = {}
        self._main = getcurrent()

    def monotonic(self):
        return self.seconds

    def now(self, _zone):
        return EPOCH + timedelta(seconds=self.seconds)

    def sleep(self, seconds, is_woken=bool):
        self._waiting[getcurrent()] = (self.seconds + seconds, is_woken)
        self._main.switch()

    def wait(self, stop, seconds):
        if not stop.is_set():
            self.sleep(seconds, stop.is_set)
        return stop.is_set()

    def Event(self):
        return _Event(self)

    def start(self, function):
        self._waiting[thread := greenlet(function, self._main)] = (self.seconds, bool)
        return thread

    def at_once(self, function, arguments):
        arguments, results = list(arguments), {}
        for at, argument in enumerate(arguments):
            self.start(lambda at=at, argument=argument: results.update({at: function(argument)}))
        if arguments:
            self.sleep(math.inf, lambda: len(results) == len(arguments))
        return [results[at] for at in range(len(arguments))]

    def step(self, draw):
        """Let one of the threads that can go on do so, and return whether there was one."""
        ready = [
            each for each, (until, is_woken) in self._waiting.items() if until <= self.seconds or is_woken()
        ]
        if ready:
            del self._waiting[thread := draw.choice(ready)]
            thread.switch()
        return bool(ready)

    @property
    def next_wake(self):
        return min((until for until, _ in self._waiting.values()), default=math.inf)

    def end_all_threads(self):
        while self._waiting:
            self._waiting.popitem()[0].throw()
