from slotwise.state.durations import MOST_FIELDS, MOST_REMEMBERED, ItemKey, estimate, remember


def test_a_full_history_of_wide_items_is_updated_and_keeps_the_newest(server, unique):
    fields = {f"field_{n}": "0123abcd" for n in range(MOST_FIELDS)}
    items = [ItemKey(f"item {n}", fields) for n in range(MOST_REMEMBERED + 1)]

    remember(unique, [(item, 1.0) for item in items[:-1]])
    remember(unique, [(items[-1], 2.0)])

    assert estimate(unique, [items[0], items[1], items[-1]]) == [None, 1.0, 2.0]
