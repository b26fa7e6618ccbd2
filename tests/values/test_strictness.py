"""The manual's strictness, under every operator, test, filter, method and function that the language has."""

import inspect
import json
import random
import re
import subprocess
import sys
import time
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from itertools import product
from zoneinfo import ZoneInfo

import jinja2
import pytest

from slotwise import SlotwiseError
from slotwise.values.codec import Absent, as_text, decode, encode
from slotwise.values.expressions import evaluate
from slotwise.values.expressions.functions import BY_KIND
from slotwise.values.expressions.operators import ARITHMETIC, COMPARISONS
from tests.support.environment import ROOT

VALUES = [
    5,
    10,
    0,
    -2.5,
    Decimal("1.50"),
    True,
    False,
    None,
    "Ab",
    "",
    "id",
    "%s",
    "%s-%d",
    "%z",
    "UTC",
    "day",
]
VALUES += [
    "1d",
    date(2026, 1, 31),
    datetime(2026, 1, 31, 2),
    timedelta(hours=1),
    b"\x01",
    [],
    [10, 5],
    ["b", "A"],
]
VALUES += [
    "[1]",
    datetime(2026, 3, 29, 4, tzinfo=ZoneInfo("Europe/Paris")),
    {"id": 5},
    [{"id": 10}, {"id": 5}],
]


def _forms():
    """Each operation, written with the operands a, b and c."""
    yield from (f"a {sign} b" for sign in [*ARITHMETIC, *COMPARISONS, "~", "and", "or"])
    yield from [
        "-a",
        "+a",
        "not a",
        "1 if a else 2",
        "a[b]",
        "a[b:]",
        "a.id",
        "a < b < c",
        "[a] == [b]",
        "a in [b]",
    ]
    yield from ["a | map(attribute=b)", "dict(x=a) == dict(x=b)", "'%s' | format(a)", "'%d' | format(a)"]
    yield "'2026-01-31' | shift(days=a)"
    written = {"filter": "a | {}({})", "test": "a is {}({})", "method": "a.{}({})", "function": "{}(a, {})"}
    for kind, known in BY_KIND.items():
        for (name, function), others in product(known.items(), ["", "b", "b, c"]):
            if name.isidentifier() and _takes(function, 1 + len(others.split())):
                yield written[kind].format(name, others)
    for name, function in BY_KIND["test"].items():
        operand = "" if _takes(function, 1) else ", b"
        yield f"[a] | select('{name}'{operand}) | length"
        yield f"[dict(x=a)] | rejectattr('x', '{name}'{operand}) | length"
    yield from (f"[a] | map('{name}')" for name, function in BY_KIND["filter"].items() if _takes(function, 1))
    yield from (
        f"[a, b] | {name}" for name in ["sum", "min", "max", "sort", "unique", "select", "reject", "join"]
    )
    yield "[dict(x=a), dict(x=b)] | groupby('x') | map(attribute='grouper')"


def _takes(function, count):
    try:
        return bool(inspect.signature(function).bind(*range(count)))
    except TypeError:
        return False


FORMS = list(_forms())
REFUSED = object()


def outcome(form, names):
    """The value, or REFUSED. Any other error, and any refusal that says nothing, fails the test."""
    try:
        return evaluate(form, names)
    except SlotwiseError as error:
        assert 10 < len(error.message) < 700 and "<class" not in error.message, (form, names)
        return REFUSED


@cache
def accepted():
    """Operations with operands for which they give a value: all of one or two operands, and a sample of three."""
    draw, found = random.Random(0), []
    for form in FORMS:
        tree = jinja2.Environment().parse(f"{{{{ {form} }}}}")
        used = sorted({each.name for each in tree.find_all(jinja2.nodes.Name)} & {*"abc"})
        rows = list(product(VALUES, repeat=len(used)))
        tried = (dict(zip(used, row, strict=True)) for row in draw.sample(rows, min(len(rows), 730)))
        given = [(form, names, value) for names in tried if (value := outcome(form, names)) is not REFUSED]
        found += given[:100]
    return found


def with_one_changed(change):
    for form, names, value in accepted():
        for name, operand in names.items():
            if (changed := change(operand)) is not operand:
                yield form, names | {name: changed}, value


def names_any(form, *words):
    return any(f"| {word}(" in form or f" is {word}(" in form or f"'{word}'" in form for word in words)


def test_every_operation_gives_a_value_that_can_be_stored_or_a_refusal_in_words():
    for form, names, value in accepted():
        assert decode(encode(value)) == value, (form, names)
    tried = " ".join({form for form, _, _ in accepted()})
    assert [name for known in BY_KIND.values() for name in known if name not in tried] == []


def test_a_missing_value_is_an_error_unless_it_is_asked_about():
    for form, names, _ in with_one_changed(lambda _: Absent("there is no such field")):
        is_never_read = form in ("a and b", "a or b", "a < b < c") and not isinstance(names["a"], Absent)
        if not (is_never_read or names_any(form, "default", "d", "defined", "undefined")):
            assert outcome(form, names) is REFUSED, (form, names)


def test_a_null_becomes_text_only_as_json():
    for form, names, _ in with_one_changed(lambda _: None):
        value = outcome(form, names)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and not names_any(form, "tojson"):
                assert "null" not in each.lower() and "none" not in each.lower(), (form, names)


@pytest.mark.parametrize("kinds", [(bool,), (int, float, Decimal), (date, datetime)], ids=str)
def test_a_value_given_as_text_means_the_same_or_is_refused(kinds):
    def written(value):
        if isinstance(value, list):
            return list(map(written, value))
        if isinstance(value, dict):
            return {name: written(each) for name, each in value.items()}
        # Text holds a time's offset, and not its zone.
        return as_text(value) if type(value) in kinds and not getattr(value, "tzinfo", None) else value

    all_changed = ((form, written(names), value) for form, names, value in accepted())
    ask_for_the_type = (
        "boolean",
        "string",
        "number",
        "integer",
        "float",
        "sequence",
        "tojson",
        "default",
        "d",
    )
    for form, names, value in [*with_one_changed(written), *all_changed]:
        if not names_any(form, *ask_for_the_type) and (as_given := outcome(form, names)) is not REFUSED:
            assert _same_text(as_given) == _same_text(value), (form, names)


def _same_text(value):
    if isinstance(value, list):
        return list(map(_same_text, value))
    if isinstance(value, dict):
        return {name: _same_text(each) for name, each in value.items()}
    # A list that has become text is JSON, in which text has quotes.
    return as_text(value).replace('"', "")


def test_the_text_false_is_false_wherever_a_truth_is_needed():
    forms = [
        "not a",
        "1 if a else 2",
        "a and 1",
        "a or 1",
        "true and a",
        "a == false",
        "a is true",
        "a | bool",
    ]
    forms += [
        "[a] | select | length",
        "[dict(x=a)] | rejectattr('x') | length",
        "[1, 2] | sort(a)",
        "a in [true]",
    ]
    for form, (text, truth) in product(forms, [("false", False), ("FALSE", False), ("True", True)]):
        assert evaluate(form, {"a": text}) == evaluate(form, {"a": truth}), (form, text)
        assert outcome(form, {"a": "maybe"}) is REFUSED or form == "true and a", form


def test_on_plain_values_an_operation_gives_what_jinja2_gives():
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
    compiled = cache(lambda form: environment.compile_expression(form, undefined_to_none=False))

    def is_plain(value):
        if isinstance(value, list | dict):
            return all(map(is_plain, value.values() if isinstance(value, dict) else value))
        return type(value) in (int, float, str)

    compared = 0
    for form, names, value in accepted():
        if names_any(form, "true", "false"):
            # Here a flag that a database gives as 1 is true.
            continue
        # Here a default also replaces empty text.
        if re.search(r"\| (d|default)\b", form) and names.get("a") == "":
            continue
        # A list or a mapping is written as JSON here, and as Python there.
        if is_plain(names) and not any(
            mark in str(_same_text(value)) for mark in ["[]'", "[10, 5]", "[b, A]", "{id"]
        ):
            try:
                theirs = compiled(form)(**names)
                theirs = json.loads(json.dumps(theirs, default=list))
            except Exception:
                continue
            compared += 1
            assert value == theirs, (form, names)
    assert compared > 2000


def test_no_answer_depends_on_the_time_zone_of_the_machine(monkeypatch):
    cases = [case for case in accepted() if any(isinstance(each, date) for each in case[1].values())]
    try:
        for zone in ("Asia/Tokyo", "America/Los_Angeles"):
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            for form, names, value in cases:
                assert repr(outcome(form, names)) == repr(value), (form, names)
    finally:
        monkeypatch.undo()
        time.tzset()


LONG = "('1'.zfill(1000000))"
HUGE = [
    *(f"'{text}' | {name}" for text in ("1e9999999", "1e-9999999") for name in ("int", "decimal", "float")),
    *[
        "'1e9999999' | from_json | int",
        "'1e9999999' | from_json // 3",
        "'1e99999999999999999999' | from_json",
    ],
    *["9 ** (9 ** 9)", "0.5 ** -99999", "2 | decimal ** 99999999", "10.0 ** 400", "1e999", "9" * 5000],
    *["10 ** 999 * 10 ** 999", "1 | round(999999999)", "1.5 | round(-999999999)", "range(10 ** 30)"],
    *["'%9999999999d' | format(1)", "'%.999999999f' | format(1)", "'1'.zfill(10 ** 12)"],
    *["'2026-01-31' | shift(days=10 ** 20)", "'2026-01-31T00:00' | shift(hours=10 ** 12)"],
    f"{LONG} | replace('0', {LONG})",
    f"range(100000) | join({LONG})",
    f"range(100000) | map('replace', '1', {LONG})",
    f"range(100000) | map('string') | select('in', {LONG})",
    f"range(100000) | map(attribute='x', default={LONG}) | tojson",
    f"{LONG} | replace('0', '0000000000') | title",
    f"{LONG}.replace('0', '0000000000').split('0')",
    "range(100000) | batch(1) | select('in', range(100000) | batch(1))",
    "range(100000) | batch(1) | unique",
    "'\"'" + " | tojson" * 100,
]
_UNDER_A_CAP = """
import json, resource, sys, time
from slotwise import SlotwiseError
from slotwise.values.expressions import evaluate
resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for expression in json.load(sys.stdin):
    start = time.process_time()
    try:
        said = f"gave a {type(evaluate(expression, {})).__name__}"
    except SlotwiseError as error:
        said = error.message
    print(json.dumps([expression[:80], said, time.process_time() - start]), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap on memory.")
def test_a_huge_value_is_refused_quickly_and_in_little_memory():
    command = [sys.executable, "-c", _UNDER_A_CAP]
    ended = subprocess.run(command, input=json.dumps(HUGE), capture_output=True, text=True, cwd=ROOT)

    results = list(map(json.loads, ended.stdout.splitlines()))
    assert len(results) == len(HUGE), ended.stderr
    assert [each for each in results if "too large" not in each[1] or each[2] > 5] == []


def test_a_huge_number_in_json_is_never_written_out():
    assert as_text(evaluate("'[1e9999999]' | from_json", {})) == '["1E+9999999"]'
