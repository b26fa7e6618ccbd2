"""What a failed flow raises."""

import pickle
from decimal import Decimal

from slotwise.engine.results import Run, RunsFailed


def test_a_failure_comes_out_of_a_pickle_whole_and_takes_little_room_in_it():
    failure = RunsFailed("1 item failed.", "Resume it.")
    link = "https://adf.azure.com/monitoring/pipelineruns/{}?factory=/subscriptions/0/resourceGroups/data"
    failure.runs = [
        Run("Succeeded", str(n), 1.5, link.format(n), output=Decimal(n), item={"n": n}) for n in range(2500)
    ]

    pickled = pickle.dumps(failure)

    again = pickle.loads(pickled)
    assert (type(again), str(again), again.runs) == (RunsFailed, str(failure), failure.runs)
    assert len(pickled) < len(pickle.dumps(failure.runs)) / 4
