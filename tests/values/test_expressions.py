from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise import SlotwiseError
from slotwise.values.codec import as_text, decode, encode, from_json, plain
from slotwise.values.references import Scope

PARIS = ZoneInfo("Europe/Paris")
ROWS = [
    {"NAME": "a", "items": 2, "price": Decimal("0.10")},
    {"NAME": "${{ run.date }}", "items": 0, "price": None},
]
SCOPE = Scope(
    {
        "parameters": {"n": "5", "full": "false"},
        "tasks": {"load-it": {"output": ROWS}},
        # The clocks go forward on this night.
        "run": {"time": datetime(2026, 3, 29, 4, tzinfo=PARIS), "date": date(2026, 3, 31)},
    },
    {"tasks.load-it.output[0].nmae": "p.yaml:7"},
)


def value(expression):
    return SCOPE.fill(f"${{{{ {expression} }}}}", keep_types=True)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("tasks.load-it.output[0].items", 2),
        ("tasks['load-it'].output[0].name", "a"),
        ("tasks.load-it.output | selectattr('items') | map(attribute='name')", ["a"]),
        ("tasks.load-it.output[1].name", "${{ run.date }}"),
        ("tasks.load-it.output[0].price == 0.1", True),
        ("tasks.load-it.output[0].size | default(7)", 7),
        ("'tasks.load-it'", "tasks.load-it"),
        ("parameters.n | int + 1", 6),
        ("parameters.full | bool", False),
        ("run.date == '2026-03-31'", True),
        ("run.date in ['2026-03-31']", True),
        ("run.date | shift('-1mo')", date(2026, 2, 28)),
        ("run.date | shift(days=1) | format('%Y%m%d')", "20260401"),
        ("run.date | start_of('quarter')", date(2026, 1, 1)),
        ("run.time | shift('-1d') | string", "2026-03-28T04:00:00+01:00"),
        ("run.time | shift('-24h') | string", "2026-03-28T03:00:00+01:00"),
        ("run.time | start_of('day') | in_zone('UTC') | string", "2026-03-28T23:00:00+00:00"),
        ("'[0.12345678901234567890123]' | from_json | first", Decimal("0.12345678901234567890123")),
        ("'%03d' | format(7)", "007"),
    ],
)
def test_an_expression_gives_its_value_in_its_type(expression, expected):
    assert (found := value(expression)) == expected and type(found) is type(expected)


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("tasks.load-it.output[0].nmae", "p.yaml:7: .* no field 'nmae'. The fields are: NAME, items, price"),
        ("tasks.load-it.output[2]", "has 2 entries"),
        ("tasks.load-it.output | map(attribute='nmae')", "no field 'nmae'"),
        ("'a' ~ tasks.load-it.output[0].nmae", "no field 'nmae'"),
        ("1 if false", "no else"),
        ("parameters.n == 5", "compares the text '5' with 5"),
        ("run.time == run.date", "only one of them has a time"),
        ("'five' | int", "not a number"),
        ("run.date | shift('1h')", "cannot be shifted by hours"),
        ("run.date.isoformat", "gives a function"),
        ("run.date.__class__", "unsafe"),
        ("tasks.load-it.output.pop()", "unsafe"),
        ("'a' * 10 ** 10", "too large"),
        ("[1, 2] | random", "no filter"),
        ("(" * 2000 + "1" + ")" * 2000, "nested too deeply"),
    ],
    ids=lambda each: each[:40],
)
def test_what_would_be_a_guess_is_an_error(expression, said):
    with pytest.raises(SlotwiseError, match=said):
        value(expression)


def test_text_that_was_valid_before_there_were_expressions_keeps_its_meaning():
    item = {"size (MB)": 1.5, "a-b": None, "items": [1], "item": "x"}
    texts = [
        "${{ item.size (MB) }}",
        "${{item.a-b}}",
        "${{ item.items }}",
        "${{ item }}",
        "$${{ 1 }}",
        "${{ {} }}",
    ]

    assert SCOPE.fill(texts, item, keep_types=True) == ["1.5", "null", "[1]", "x", "${{ 1 }}", "${{ {} }}"]


scalars = st.one_of(
    *(
        st.none(),
        st.booleans(),
        st.integers(-(10**40), 10**40),
        st.floats(allow_nan=False),
        st.text(),
        st.binary(),
    ),
    *(st.decimals(allow_nan=False), st.dates(), st.times(), st.timedeltas(), st.uuids()),
    st.datetimes(datetime(1970, 1, 1), datetime(2100, 1, 1)),
)
keys = st.sampled_from(["$type", "of", "a"]) | st.integers() | st.dates()


@given(
    st.recursive(
        scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)
    )
)
def test_a_stored_value_comes_back_the_same(stored):
    assert as_text(back := decode(encode(stored))) == as_text(stored) and back == stored


@given(st.decimals(allow_nan=False, allow_infinity=False))
def test_a_decimal_loses_no_digit_on_its_way_to_or_from_json(number):
    assert Decimal(str(plain(number))) == number == Decimal(str(from_json(f"{number:f}")))


def test_a_time_keeps_its_zone():
    stored = [datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=PARIS), time(1, 2), timedelta(days=-1, seconds=1)]

    assert repr(decode(encode(stored))) == repr(stored)
