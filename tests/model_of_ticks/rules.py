"""What the manual promises of ticks, checked against the work that is really done. It shares no code with slotwise."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple


class Key(NamedTuple):
    environment: str
    target: str
    day: int

    def earlier(self):
        return [self._replace(day=day) for day in range(self.day)]


@dataclass
class History:
    """One tick's. The times are the world's."""

    first_asked: float | None = None
    last_asked: float = -1
    last_passed: float = -1
    times_begun: int = 0
    times_done: int = 0
    succeeded_in: set = field(default_factory=set)
    reruns: int = 0
    has_had_trouble: bool = False


class Rules:
    def __init__(self, most, depends_on_past):
        self.most, self.depends_on_past = most, depends_on_past
        self.ticks, self.working = defaultdict(History), set()

    def asked(self, key, now):
        """A run has been made or reopened for the tick."""
        tick = self.ticks[key]
        tick.first_asked, tick.last_asked = now if tick.first_asked is None else tick.first_asked, now

    def taken(self, key, run):
        """A run has got its turn. Even one that would keep all the work must not follow a success."""
        assert len(self.ticks[key].succeeded_in - {run}) <= self.ticks[key].reruns, (
            f"{key} gets a second run."
        )

    def begin(self, key, opened, follows_since):
        """`follows_since` is set where the tick before is of the same backfill or catch-up, and must pass first."""
        tick, beside = self.ticks[key], [each for each in self.working if each.environment == key.environment]
        assert key not in self.working, f"{key} runs twice at once."
        assert tick.times_done <= tick.reruns, f"{key} runs again after its success."
        assert not self.most or len(beside) < self.most, f"{key} runs beside {beside}."
        if self.depends_on_past and key.day:
            before = self.ticks[key.earlier()[-1]]
            if follows_since is not None:
                assert before.last_passed >= follows_since, f"{key} has overtaken the tick before."
            elif before.first_asked is not None and before.first_asked < opened:
                assert before.last_passed >= 0, f"{key} runs although the tick before has not succeeded."
        self.working.add(key)
        tick.times_begun += 1

    def held_up(self, key, opened):
        """It has failed because of depends_on_past, which takes a failure or an older tick that came too late."""
        earlier = [self.ticks[each] for each in key.earlier()]
        has_cause = any(each.has_had_trouble or (self.most and each.last_asked > opened) for each in earlier)
        assert has_cause, f"{key} fails although nothing has gone wrong before it."
        self.ticks[key].has_had_trouble = True
