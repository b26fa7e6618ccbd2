"""The store of outcomes, with small bounds and a server in memory."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.server.requests import without_prefects_retries
from slotwise.state import outcomes
from slotwise.state.outcomes import FORGOTTEN, Outcomes
from slotwise.state.tick import Tick
from tests.model_of_ticks.world import Server, World

# The ticks lie on both sides of the Unix epoch.
FIRST = datetime(1969, 12, 28, tzinfo=UTC)
times = st.integers(0, 24).map(lambda number: FIRST + timedelta(hours=8 * number))
ticks = st.builds(
    Tick,
    times,
    st.sampled_from(["Succeeded", "Succeeded", "Failed", "Cancelled"]),
    st.sampled_from([{}, {}, {"region": "eu"}]),
    tasks=st.just({"load": {"duration": 1.5}}),
)


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    monkeypatch.setattr(outcomes, "MOST_IN_FULL", 5)
    monkeypatch.setattr(outcomes, "LEFT_IN_FULL", 2)
    with without_prefects_retries():
        yield


def stored(saved):
    server = Server(World(random.Random(0)))
    store = Outcomes(server, "nightly", ["prod"])
    for tick in saved:
        store.save(tick)
        store.fold()
        assert len(server.artifacts) <= outcomes.MOST_IN_FULL
    return server, store


def successes(found):
    return {tick.key: tick.state == "Succeeded" for tick in found if tick.state != FORGOTTEN}


@settings(max_examples=50)
@given(st.lists(ticks, min_size=8, max_size=30), times, times)
def test_folding_keeps_whether_each_tick_last_succeeded_and_the_newest_in_full(saved, one, other):
    _, store = stored(saved)
    first, last = sorted([one, other])

    assert successes(store.between(None, datetime.now(UTC))) == successes(saved)
    assert successes(store.between(first, last)) == successes(t for t in saved if first <= t.time <= last)
    assert saved[-1] in store.between(saved[-1].time, saved[-1].time)


@settings(max_examples=50)
@given(st.lists(ticks, min_size=12, max_size=30))
def test_a_tick_that_no_longer_fits_is_known_as_forgotten_and_never_as_new(saved):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outcomes, "MOST_SERIES", 2)
        server, store = stored(saved)

    assert all(len(json.loads(each.data).get("series", ())) <= 2 for each in server.artifacts.values())
    for key, has_succeeded in successes(saved).items():
        found = store.between(key[0], key[0])
        if key in successes(found):
            assert successes(found)[key] == has_succeeded
        else:
            assert FORGOTTEN in [tick.state for tick in found]


def test_a_year_of_successes_takes_one_series():
    server, store = stored(Tick(FIRST + timedelta(days=day), "Succeeded") for day in range(100))
    store.fold([Tick(FIRST + timedelta(days=day), "Succeeded") for day in range(100, 365)])
    for day in range(365, 371):
        store.save(Tick(FIRST + timedelta(days=day), "Succeeded"))
    store.fold()

    assert sum(len(json.loads(each.data).get("series", ())) for each in server.artifacts.values()) == 1
    assert len(store.between(None, datetime.now(UTC))) == 371
