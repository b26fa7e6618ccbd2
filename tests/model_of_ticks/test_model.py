"""Set SLOTWISE_TEST_SEEDS to play more scenarios."""

import os
from dataclasses import replace

import pytest
from prefect.states import Scheduled

from slotwise.pipelines.schedule.admission import catch_up
from slotwise.pipelines.schedule.past import PreviousRuns
from slotwise.server.requests import without_prefects_retries
from slotwise.server.run_times import TICK
from tests.model_of_ticks.play import ModelTicks, Scenario

SEEDS = int(os.environ.get("SLOTWISE_TEST_SEEDS", 40))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_tick_is_done_once_and_in_a_permitted_order(seed):
    with without_prefects_retries():
        Scenario(seed).play()


def in_a_quiet_scenario(function):
    """Seeded scenarios seldom come to the states that these tests set up."""
    scenario = Scenario(0)
    scenario.server.on_scheduled = lambda run: None
    scenario.settings = replace(scenario.settings, catchup=True, max_active_runs=1)
    scenario.world.spawn(function, scenario, ModelTicks(scenario, "prod"))
    scenario.world.run()


def test_a_run_that_was_killed_before_it_began_counts_as_crashed():
    def check(scenario, ticks):
        time = scenario.times[0]
        labels = {**ticks.environment.labels, TICK: time.isoformat()}
        scenario.server.add_run(Scheduled(scheduled_time=time), labels=labels)

        assert ticks.now(ticks.tick(time, {})).state == "Crashed"

    in_a_quiet_scenario(check)


def test_a_date_ahead_of_a_catch_up_waits_for_a_tick_that_has_no_run_yet():
    def check(scenario, ticks):
        catch_up(ticks, scenario.settings)

        previous = PreviousRuns(ticks, ticks.tick(scenario.times[3], {}), scenario.settings).previous()

        assert (previous.time, previous.state, previous.run) == (scenario.times[2], "Scheduled", None)

    in_a_quiet_scenario(check)
