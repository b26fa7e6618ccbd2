from hypothesis import given
from hypothesis import strategies as st

from slotwise.engine.order import Order, foreach, makespan


def test_the_prediction_stands_beside_foreachs_fixed_queues():
    plan = Order([""] * 16, [100, 1, 1, 1] * 4, slots=4)

    assert (
        plan.prediction
        == "16 items on 4 slots: predicted 103.0 s; ForEach's fixed queues would take 400.0 s."
    )
    assert foreach(plan.estimates, 4) == 400


def test_an_unknown_item_is_not_put_last():
    assert Order([""] * 4, [1, None, 9, 0], slots=1).order == [1, 2, 0, 3]


@given(st.lists(st.floats(0, 1000), min_size=1), st.integers(1, 8))
def test_longest_first_is_within_grahams_bound_for_any_list_schedule(sizes, slots):
    order = Order([""] * len(sizes), sizes, slots).order
    length = makespan((sizes[i] for i in order), slots)

    assert sorted(order) == list(range(len(sizes)))
    assert (
        max(*sizes, sum(sizes) / slots) - 1e-6
        <= length
        <= sum(sizes) / slots + max(sizes) * (1 - 1 / slots) + 1e-6
    )
