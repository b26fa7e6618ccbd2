"""A schedule's ticks, as Prefect's scheduler makes them.

A time that the clocks skip moves forward by the gap, and a time that they repeat has one tick, the first.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

from slotwise.common.errors import UsageError
from slotwise.compat.cron import wall_times

# No change of clocks is larger.
_CHANGE = timedelta(hours=2)
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Timetable:
    """Without a cron string there is one tick at the start of each day. Ticks are in UTC."""

    cron: str | None = None
    timezone: str = "UTC"
    start: str | None = None
    end: str | None = None

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def span(self, text: str | date) -> tuple[datetime, datetime]:
        """The first and last instant of a date, or a time twice. Raises ValueError for other text."""
        if len(text := str(text)) > len("YYYY-MM-DD"):
            moment = datetime.fromisoformat(text)
            return (moment := moment.astimezone(UTC) if moment.tzinfo else self._instant(moment)), moment
        midnight = datetime.combine(date.fromisoformat(text), time())
        return self._instant(midnight), self._instant(midnight + timedelta(days=1)) - _INSTANT

    def range_of(self, text: str, what: str) -> tuple[datetime, datetime]:
        """The span of what a user has typed for `what`."""
        try:
            return self.span(text.strip())
        except (ValueError, OverflowError):
            raise UsageError(
                f"{what} takes a date such as 2026-01-31, or 2026-01-31T06:00, not {text!r}."
            ) from None

    def tick_on(self, text: str, what: str) -> datetime:
        """The one tick that a user's date names. With no schedule a date stands for its start."""
        first, last = self.range_of(text, what)
        ticks = list(self.between(first, last)) if self.cron else [first]
        if len(ticks) == 1:
            return ticks[0]
        near = (
            f"{tick.astimezone(self.zone):%Y-%m-%dT%H:%M}"
            for tick in ticks[:1] or [self.before(first), self.after(last)]
        )
        raise UsageError(
            f"The schedule has {len(ticks) or 'no'} ticks on {text}.",
            f"Name one, such as {what} {' or '.join(near)}.",
        )

    def includes(self, moment: datetime) -> bool:
        is_early = self.start and moment < self.span(self.start)[0]
        return not (is_early or self.has_ended(moment))

    def has_ended(self, moment: datetime) -> bool:
        return bool(self.end and moment > self.span(self.end)[1])

    def between(self, first: datetime, last: datetime) -> Iterator[datetime]:
        """The ticks in order, with both ends included, whatever the schedule's own start and end."""
        first, last = first.astimezone(UTC), last.astimezone(UTC)
        pending: set[datetime] = set()
        for tick in takewhile(lambda each: each <= last + _CHANGE, self._from(first, -_CHANGE)):
            # A tick that a gap has moved can lie behind the next ones, so each is held back for that long.
            pending |= {tick} if first <= tick <= last else set()
            settled = sorted(each for each in pending if each < tick - _CHANGE)
            pending.difference_update(settled)
            yield from settled
        yield from sorted(pending)

    def before(self, moment: datetime) -> datetime:
        earlier = next(tick for tick in self._from(moment, _CHANGE, backwards=True) if tick < moment)
        return max(self.between(earlier, moment.astimezone(UTC) - _INSTANT))

    def after(self, moment: datetime) -> datetime:
        later = next(tick for tick in self._from(moment, -_CHANGE) if tick > moment)
        return next(self.between(moment.astimezone(UTC) + _INSTANT, later))

    def latest(self, moment: datetime) -> datetime:
        """The tick at that moment, or else the one before."""
        return self.before(moment.astimezone(UTC) + _INSTANT)

    def _from(self, moment: datetime, margin: timedelta, backwards: bool = False) -> Iterator[datetime]:
        wall = moment.astimezone(self.zone).replace(tzinfo=None, microsecond=0) + margin
        return map(self._instant, wall_times(self.cron or "0 0 * * *", wall, backwards))

    def _instant(self, wall: datetime) -> datetime:
        return wall.replace(tzinfo=self.zone, fold=0).astimezone(UTC)
