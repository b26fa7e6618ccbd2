from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from slotwise.engine.options import POLL
from slotwise.engine.poller import RunPoller
from slotwise.service import Phase, Status

RUNNING, DONE = Status(Phase.ACTIVE, "InProgress"), Status(Phase.SUCCEEDED, "Succeeded")


class Fifty:
    """Fifty runs under a poller, on a clock that the test moves."""

    def __init__(self, stack, listing):
        self.now, self.reads = 1000.0, 0
        self.runs = {str(n): RUNNING for n in range(50)}
        self.listing = listing
        self.poller = RunPoller(self, POLL)
        for run_id in self.runs:
            stack.enter_context(self.poller.watching(run_id))

    def status(self, run_id):
        self.reads += 1
        return self.runs[run_id]

    def active(self):
        self.reads += 1
        listed = {
            "prompt": [i for i, s in self.runs.items() if s == RUNNING],
            "empty": [],
            "stale": self.runs,
        }
        return dict.fromkeys(listed[self.listing], RUNNING)

    def beat(self):
        self.now += POLL
        return {run_id: self.poller.status(run_id) for run_id in self.runs}


@pytest.mark.parametrize(("listing", "most_seconds"), [("prompt", POLL), ("empty", 50), ("stale", 100)])
def test_fifty_slots_make_under_ten_thousand_reads_an_hour_and_notice_an_end(
    monkeypatch, listing, most_seconds
):
    with ExitStack() as stack:
        service = Fifty(stack, listing)
        monkeypatch.setattr("slotwise.engine.poller.time", SimpleNamespace(monotonic=lambda: service.now))
        for _ in range(int(3600 / POLL)):
            service.beat()
        assert service.reads < 6000

        service.runs["7"] = DONE
        assert DONE in [service.beat()["7"] for _ in range(int(most_seconds / POLL))]
