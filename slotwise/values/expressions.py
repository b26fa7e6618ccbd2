"""What stands inside `${{ }}`: jinja2's sandboxed expressions, made strict wherever jinja2 would guess."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, filters, nodes
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from slotwise.common.errors import SlotwiseError
from slotwise.values import dates
from slotwise.values.codec import Absent, as_text, from_json, plain

MOST_CHARACTERS = 10_000
MOST_REPEATS = 1_000_000
FUNCTIONS = ("dict", "range")

_STRING_OR_TASK = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])tasks\.(\w+(?:-\w+)*)""")
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
}


def paths(expression: str) -> list[tuple[str, ...]]:
    """Each name that the expression reads, with the fields that follow it: `("tasks", "copy", "output")`."""
    return _compiled(expression)[1]


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    template = _compiled(expression)[0]
    try:
        return _whole(template.make_module(dict(names)).result)  # type: ignore[attr-defined]
    except SlotwiseError:
        raise
    except InvalidOperation:
        raise SlotwiseError("a value in it is not a number.") from None
    except Exception as error:
        raise SlotwiseError(f"{str(error).strip('.')[:500]}.") from None


def compared_values(expression: str, names: Mapping[str, Any]) -> list[str]:
    """The comparisons that the expression makes with these names, with their values in them: `3 == 0`."""
    seen: list[str] = []
    evaluate(expression, {**names, "_comparisons": seen})
    return seen


@cache
def _compiled(expression: str) -> tuple[Template, list[tuple[str, ...]]]:
    if len(expression) > MOST_CHARACTERS:
        raise SlotwiseError(f"it is longer than the limit of {MOST_CHARACTERS:,} characters.")
    # A task's name may hold a hyphen, which jinja2 would read as a minus.
    text = _STRING_OR_TASK.sub(lambda found: f"tasks['{found[1]}']" if found[1] else found[0], expression)
    try:
        parser = Parser(_ENVIRONMENT, text, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            raise SlotwiseError(f"{parser.stream.current.value!r} is not expected there.")
        for node in nodes.Output([tree]).find_all((nodes.Filter, nodes.Test)):
            known = _ENVIRONMENT.filters if isinstance(node, nodes.Filter) else _ENVIRONMENT.tests
            if node.name not in known:
                raise SlotwiseError(f"there is no filter or test named {node.name!r}.")
        read = list(_paths(tree))
        body = nodes.Assign(nodes.Name("result", "store"), _StrictComparisons().visit(tree), lineno=1)
        module = nodes.Template([body], lineno=1).set_environment(_ENVIRONMENT)
        return _ENVIRONMENT.from_string(module), read  # type: ignore[arg-type]
    except TemplateSyntaxError as error:
        raise SlotwiseError(
            f"{str(error.message).replace('end of template', 'its end').strip('.')}."
        ) from None
    except (RecursionError, SyntaxError, MemoryError):
        raise SlotwiseError("it is nested too deeply.") from None


def _paths(node: nodes.Node, fields: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    if isinstance(node, nodes.Name):
        yield from [] if node.name in FUNCTIONS else [(node.name, *fields)]
    elif isinstance(node, nodes.Getattr):
        yield from _paths(node.node, (node.attr, *fields))
    elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        yield from _paths(node.node, (str(node.arg.value), *fields))
    else:
        for child in node.iter_child_nodes():
            yield from _paths(child)


def _whole(value: Any) -> Any:
    """The value with its generators read. A missing value is an error, however deep it lies."""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, Mapping):
        return {key: _whole(each) for key, each in value.items()}
    if isinstance(value, Absent):
        raise SlotwiseError(f"{value.why}.")
    if isinstance(value, list | tuple | range | Iterator):
        return list(map(_whole, value))
    if callable(value):
        raise SlotwiseError("it gives a function, and not a value.", "Put () after the function's name.")
    return value


class _StrictComparisons(NodeTransformer):
    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        arguments = [nodes.Const(node.ops[0].op), node.ops[0].expr, nodes.Name("_comparisons", "load")]
        return nodes.Filter(node.expr, "_compare", arguments, [], None, None, lineno=1)


def _compare(left: Any, how: str, right: Any, seen: list[str] | Undefined) -> bool:
    if how in ("in", "notin"):
        is_list = isinstance(right, list | tuple)
        found = any(_compared(left, "eq", each) for each in right) if is_list else _whole(left) in right
        result = found == (how == "in")
    else:
        result = _compared(left, how, right)
    if isinstance(seen, list):
        signs = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "notin": "not in"}
        seen.append(f"{as_text(left):.200} {signs.get(how, how)} {as_text(right):.200} is {as_text(result)}")
    return result


def _compared(left: Any, how: str, right: Any) -> bool:
    """Python finds "5" unequal to 5, and a date unequal to its own text, without a word."""

    def like(value: Any, other: Any) -> Any:
        if isinstance(value, str) and isinstance(other, date):
            return dates.as_moment(value)
        if isinstance(value, str) and isinstance(other, int | float | Decimal):
            raise SlotwiseError(
                f"it compares the text {value!r:.80} with {as_text(other)}, which is not text.",
                "Convert the text with the filter int, decimal or bool, or give the parameter a type.",
            )
        return Decimal(str(value)) if isinstance(value, float) and isinstance(other, Decimal) else value

    left, right = like(left, right), like(right, left)
    if isinstance(left, date) and isinstance(right, date):
        kinds = {(isinstance(each, datetime), bool(getattr(each, "tzinfo", None))) for each in (left, right)}
        if len(kinds) > 1:
            raise SlotwiseError(
                f"it compares {as_text(left)} with {as_text(right)}, and only one of them has a time or a zone.",
                "Compare their dates, with the filter to_date.",
            )
    return bool(_COMPARISONS[how](left, right))


def truth(value: Any) -> bool:
    """Text counts only where it spells true or false, because the text "false" would otherwise be true."""
    if isinstance(value, str) and value.lower() not in ("true", "false"):
        raise SlotwiseError(
            f"it gives the text {value!r:.80}, and not true or false.", "Compare it with a value."
        )
    return value.lower() == "true" if isinstance(value, str) else bool(value)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._field(obj, attribute) if isinstance(obj, Mapping) else super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Mapping):
            return self._field(obj, argument)
        if isinstance(obj, list) and isinstance(argument, int) and not -len(obj) <= argument < len(obj):
            return self.undefined(f"the list has {len(obj):,} entries, so it has no [{argument}]")
        return super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, str | list | tuple) else each for each in (left, right)]
        if operator == "**":
            is_too_large = abs(right) * len(str(left)) > MOST_CHARACTERS
        else:
            is_too_large = sizes != [left, right] and sizes[0] * sizes[1] > MOST_REPEATS
        if is_too_large:
            raise SlotwiseError("its result would be too large.")
        return super().call_binop(context, operator, left, right)

    def _field(self, mapping: Mapping[Any, Any], name: Any) -> Any:
        """A row's fields come before a mapping's methods, and Snowflake spells them in capitals."""
        if name not in mapping:
            alike = [key for key in mapping if str(key).casefold() == str(name).casefold()]
            if len(alike) != 1:
                there = ", ".join(map(str, list(mapping)[:30])) or "none"
                return self.undefined(f"there is no field {name!r}. The fields are: {there}")
            name = alike[0]
        value = mapping[name]
        return self.undefined(value.why) if isinstance(value, Absent) else value


def _pick(value: Any, *paths: str) -> Any:
    """The mapping with only the fields on these paths, such as `firstRow.day`, as far as it has them."""
    if not isinstance(value, Mapping) or "" in paths:
        return _whole(value)
    below: dict[str, list[str]] = {}
    for first, _, rest in (path.partition(".") for path in paths):
        below.setdefault(first.casefold(), []).append(rest)
    return {
        key: _pick(each, *below[name])
        for key, each in value.items()
        if (name := str(key).casefold()) in below
    }


def _format(value: Any, *arguments: Any, **named: Any) -> str:
    """A date takes a pattern of strftime. Text is itself a pattern of printf, as in jinja2."""
    if isinstance(value, str) and "%" in value:
        return filters.do_format(value, *_whole(arguments), **_whole(named))
    return str(dates.as_moment(_whole(value)).strftime(*arguments))


_ENVIRONMENT = _Environment(undefined=StrictUndefined, optimized=False)
_ENVIRONMENT.globals = {name: _ENVIRONMENT.globals[name] for name in FUNCTIONS}
# A retry must get the same values.
del _ENVIRONMENT.filters["random"]
_ENVIRONMENT.filters |= {
    "_compare": _compare,
    # jinja2's own `int` and `float` give 0 for text that is no number.
    "int": lambda value: int(Decimal(value.strip()) if isinstance(value, str) else value),
    "float": lambda value: float(value),
    "decimal": lambda value: Decimal(str(value).strip()),
    "bool": truth,
    "string": lambda value: as_text(_whole(value)),
    "tojson": lambda value: json.dumps(plain(_whole(value)), ensure_ascii=False),
    "pick": _pick,
    "from_json": lambda text: from_json(_whole(text)),
    "format": _format,
    "strftime": lambda value, pattern: dates.as_moment(_whole(value)).strftime(pattern),
    "shift": lambda value, *by, **units: dates.shift(_whole(value), *by, **units),
    "start_of": lambda value, unit: dates.start_of(_whole(value), unit),
    "to_date": lambda value: dates.to_date(_whole(value)),
    "in_zone": lambda value, zone: dates.in_zone(_whole(value), zone),
}
