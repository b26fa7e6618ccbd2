"""Generators that take turns, so that the scheduler's rules can be written in the order in which things happen.

A routine yields an Event to wait for it. Anything else that it yields is an action for the scheduler's caller, and
the routine goes on with the caller's reply. A reply that is an exception is raised in the routine.
"""

import heapq
import math
from collections import deque
from collections.abc import Callable, Generator
from itertools import count
from typing import Any, TypeVar

T = TypeVar("T")
Routine = Generator[Any, Any, T]


class Event:
    __slots__ = ("is_set", "waiting")

    def __init__(self) -> None:
        self.is_set = False
        self.waiting: list[Routine[Any]] = []


class Routines:
    def __init__(self) -> None:
        self.now = 0.0
        self._ready: deque[tuple[Routine[Any], Any]] = deque()
        self._asking: dict[Any, Routine[Any]] = {}
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = count()

    def start(self, routine: Routine[Any]) -> None:
        self._ready.append((routine, None))

    def set(self, event: Event) -> None:
        event.is_set = True
        self._ready.extend((routine, None) for routine in event.waiting)
        event.waiting.clear()

    def after(self, seconds: float, callback: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (self.now + seconds, next(self._numbers), callback))

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    @property
    def can_advance(self) -> bool:
        return bool(self._ready)

    def reply(self, action: Any, reply: Any) -> None:
        self._ready.append((self._asking.pop(action), reply))

    def advance(self, now: float) -> list[Any]:
        """Let each routine go on until it must wait, and return the actions that they have asked for."""
        self.now, actions = now, []
        while self.next_timer <= now:
            heapq.heappop(self._timers)[2]()
        while self._ready:
            routine, reply = self._ready.popleft()
            try:
                asked = routine.throw(reply) if isinstance(reply, Exception) else routine.send(reply)
            except StopIteration:
                continue
            if not isinstance(asked, Event):
                self._asking[asked] = routine
                actions.append(asked)
            elif asked.is_set:
                self._ready.appendleft((routine, None))
            else:
                asked.waiting.append(routine)
        return actions
