"""What the promises need from a stand-in for a service, and the items that they send to it."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Protocol

# The `seconds` of an item that runs until the test ends it.
HELD = "inf"


def item(name: str, seconds: float | str = 0, fail: int = 0) -> dict[str, str]:
    """An item that runs for `seconds`. Its first `fail` attempts must fail with the message "boom in NAME"."""
    return {"name": name, "seconds": str(seconds), "fail": str(fail)}


@dataclass
class Fault:
    """What a stand-in does to one request, in place of its usual reply."""

    # The HTTP status to answer with. None drops the connection.
    status: int | None = None
    # Whether the request is carried out first, so that only its reply is lost.
    after: bool = False
    headers: dict[str, str] = field(default_factory=dict)
    # The stand-in calls `until.wait()` before it answers.
    until: threading.Event | None = None


class Job(Protocol):
    """One run, as the service sees it. The times are in seconds, on one clock for all runs."""

    @property
    def name(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def active(self) -> bool: ...
    @property
    def succeeded(self) -> bool: ...
    @property
    def cancelled(self) -> bool: ...

    def finish(self) -> None:
        """End the run now, as if its time were up."""


class Remote(Protocol):
    """A stand-in for the service, which a test module supplies as the fixture `remote`."""

    @property
    def command(self) -> Sequence[object]:
        """The arguments that come before the shared flags, such as ["adf", "copy", "--factory", "test"]."""

    @property
    def env(self) -> Mapping[str, object]:
        """The environment variables that the command needs."""

    @property
    def jobs(self) -> Sequence[Job]:
        """Every run that the service has seen, oldest first."""

    def fail(self, kind: str, *faults: Fault) -> None:
        """Give each of the next requests of a kind one fault. The kinds are "start", "read" and "cancel"."""


def starts(remote: Remote) -> Counter[str]:
    """How often each item was started, by its name."""
    return Counter(job.name for job in remote.jobs)


def active(remote: Remote) -> list[Job]:
    return [job for job in remote.jobs if job.active]


def most_at_once(jobs: Iterable[Job]) -> int:
    """The greatest number of these ended runs that were active at one time."""
    steps = sorted(step for job in jobs for step in [(job.start, 1), (job.end, -1)])
    return max(accumulate(change for _, change in steps))
