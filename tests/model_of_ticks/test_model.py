"""Set SLOTWISE_TEST_SEEDS to play more scenarios."""

import os

import pytest

from slotwise.server.requests import without_prefects_retries
from tests.model_of_ticks.play import Scenario

SEEDS = int(os.environ.get("SLOTWISE_TEST_SEEDS", 40))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_tick_is_done_once_and_in_a_permitted_order(seed):
    with without_prefects_retries():
        Scenario(seed).play()
