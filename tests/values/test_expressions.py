import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slotwise import SlotwiseError
from slotwise.values.codec import as_text, decode, encode, from_json, plain
from slotwise.values.expressions.functions import BY_KIND
from slotwise.values.references import Scope
from tests.support.environment import ROOT

PARIS = ZoneInfo("Europe/Paris")
ROWS = [
    {"NAME": "a", "items": 2, "price": Decimal("0.10")},
    {"NAME": "${{ run.date }}", "items": 0, "price": None},
]
SCOPE = Scope(
    {
        "parameters": {"n": "5", "m": "10", "full": "false"},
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
        ("'%.2f%%' | format('12345678901234567890.12' | decimal)", "12345678901234567890.12%"),
        ("not parameters.full", True),
        ("'truncate' if parameters.full else 'append'", "append"),
        ("parameters.full and run.date.day == 31", False),
        ("parameters.full or 'FALSE'", False),
        ("parameters.full == false and parameters.full is false", True),
        ("['TRUE', 'FALSE'] | select", ["TRUE"]),
        ("['yes', '0'] | map('bool')", [True, False]),
        ("tasks.load-it.output[1].price | default(0)", 0),
        ("tasks.load-it.output | map(attribute='price', default=0) | sum", Decimal("0.10")),
        ("tasks.load-it.output | map(attribute='size') | map('default', 1)", [1, 1]),
        ("tasks.load-it.output[1].price is none", True),
        ("'' | default('x', true)", "x"),
        ("tasks.load-it.output[0].price + 0.2", Decimal("0.30")),
        ("'1234567890123456789012345678901.5' | decimal + 1", Decimal("1234567890123456789012345678902.5")),
        ("-7 | decimal // 2", Decimal(-4)),
        ("'at ' ~ run.time ~ ' ' ~ true", "at 2026-03-29T04:00:00+02:00 true"),
        ("'20260131' < '20260201'", True),
        ("'2026-01-01T10:00+02:00' < '2026-01-01T09:00Z'", True),
        ("(run.time - run.time | shift('-1d')).total_seconds()", 23 * 3600.0),
        ("run.date | shift('1d1d')", date(2026, 4, 2)),
        ("run.date.replace(day=1).isoformat().split('-')", ["2026", "03", "01"]),
        ("[1, 2, 1.0] | unique", [1, 2]),
        ("tasks.load-it.output | groupby('items') | map(attribute='grouper')", [0, 2]),
        ("run.time | epoch", 1774749600),
        ("run.time | format('%s')", "1774749600"),
        ("'1970-01-02' | epoch('Europe/Paris')", 23 * 3600),
        ("'0001-01-01' | format('%Y-%m-%d')", "0001-01-01"),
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
        ("run.date.isoformat", "no field 'isoformat'"),
        ("run.date.__class__", "no field"),
        ("tasks.load-it.output.pop()", "no method named 'pop'"),
        ("parameters.n * 2", "needs numbers, and has the text '5'"),
        ("parameters.n + parameters.m", "To join texts, write ~"),
        ("parameters.n < parameters.m", "would order the text '5' and the text '10' by letter"),
        ("[parameters.n, parameters.m] | max", "by letter"),
        ("'31/01/2026' < '01/02/2026'", "by letter"),
        ("1 < parameters.n < 9", "compares 1 with the text '5'"),
        ("[parameters.n] == [5]", "compares the text '5' with 5"),
        ("5 in [5, parameters.n]", "compares 5 with the text '5'"),
        ("tasks.load-it.output == 0", "compares a list with 0"),
        ("tasks.load-it.output | selectattr('items', 'eq', '2')", "compares 2 with the text '2'"),
        ("tasks.load-it.output[0].mrak is not none", "no field 'mrak'"),
        ("tasks.load-it.output | selectattr('mrak', 'none')", "no field 'mrak'"),
        ("tasks.load-it.output | map(attribute='mrak') | length", "no field 'mrak'"),
        ("parameters.n or 'x'", "needs true or false, and has the text '5'"),
        ("parameters.n | join(',')", "needs a list"),
        ("'since/' ~ tasks.load-it.output[1].price", "is null.*\\n.*default"),
        ("tasks.load-it.output | join(',', attribute='price')", "is null"),
        ("'%s' | format(none)", "is null"),
        ("'%d' | format(2.5)", "needs a whole number"),
        ("run.date | shift(days=1.5)", "needs a whole number"),
        ("run.date | epoch", "has no time zone"),
        ("run.date | format('%s')", "has no time zone"),
        ("run.date | format('%z')", "has no time zone"),
        ("run.time | format('%-s')", "not a code"),
        ("run.time | in_zone('localtime')", "not a time zone"),
        ("run.time.astimezone()", "no method"),
        ("[] | select('equals', 1)", "Did you mean 'equalto'"),
        ("run.date | start_of", "wrong arguments"),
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

    assert SCOPE.fill(texts, item, keep_types=True) == ["1.5", None, "[1]", "x", "${{ 1 }}", "${{ {} }}"]


@pytest.mark.parametrize("null", [None, float("nan")])
@pytest.mark.parametrize("text", ["changed_at > '${{ item.mark }}'", "${{ item.mark }}"])
def test_a_null_never_becomes_text(text, null):
    scope = Scope({"parameters": {}}, {"item.mark": "p.yaml:9"})

    with pytest.raises(SlotwiseError, match=r"p.yaml:9: .* null.\n.*item.mark \| default\('VALUE'\)"):
        scope.fill(text, {"mark": null})
    assert scope.fill(text.replace("mark", "mark | default(1)"), {"mark": null}) in ("1", "changed_at > '1'")


def test_a_null_stays_null_only_for_a_receiver_that_has_one():
    scope, item = Scope({"parameters": {}}, {"item.mark": "p.yaml:9"}, has_typed_items=True), {"mark": None}
    alone, inside = {"since": "${{ item.mark }}"}, {"row": {"since": "${{ item.mark }}"}}

    assert scope.fill(alone, item, keep_types=True) == {"since": None}
    assert scope.fill_parameters(inside, item) == {"row": {"since": None}}
    with pytest.raises(SlotwiseError, match=r"p\.yaml:9: .* is null"):
        scope.fill_parameters(alone, item)


def test_the_manual_names_every_filter_test_and_method():
    manual = (ROOT / "docs/data.md").read_text()

    names = [name for known in BY_KIND.values() for name in known if name.isidentifier()]
    assert [name for name in names if not re.search(f"`{name}[`(]", manual)] == []


def test_a_long_list_can_be_searched_for_each_entry_of_another():
    rows = [{"name": f"table_{n}", "size": n} for n in range(60_000)]
    scope = Scope({"parameters": {"rows": rows, "done": [row["name"] for row in rows[2:]]}})

    left = (
        "parameters.rows | rejectattr('name', 'in', parameters.done) | sort(true, attribute='size') | first"
    )
    assert scope.evaluate(left) == rows[1]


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
