"""Reading an expression with jinja2's parser, and refusing what is not in the language."""

import re
from collections.abc import Iterator
from functools import cache

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from slotwise.common.errors import SlotwiseError
from slotwise.values.expressions.functions import FUNCTIONS, find
from slotwise.values.expressions.limits import too_many_digits

LONGEST = 10_000
SIGNS = {
    "eq": "==",
    "ne": "!=",
    "gt": ">",
    "gteq": ">=",
    "lt": "<",
    "lteq": "<=",
    "in": "in",
    "notin": "not in",
}

Path = tuple[str, ...]
Call = nodes.Filter | nodes.Test | nodes.Call

_ENVIRONMENT = Environment()
_STRING_OR_TASK = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|(?<![\w.])tasks\.(\w+(?:-\w+)*)""")
# The filters that take the name of a test or a filter: which of the two, and at which argument.
_TAKE_A_NAME = {"map": ("filter", 1), "select": ("test", 1), "reject": ("test", 1)}
_TAKE_A_NAME |= {"selectattr": ("test", 2), "rejectattr": ("test", 2)}


@cache
def parsed(expression: str) -> nodes.Expr:
    if len(expression) > LONGEST:
        raise SlotwiseError(f"it is longer than the limit of {LONGEST:,} characters.")
    # A task's name may hold a hyphen, which jinja2 would read as a minus.
    text = _STRING_OR_TASK.sub(lambda found: f"tasks['{found[1]}']" if found[1] else found[0], expression)
    try:
        parser = Parser(_ENVIRONMENT, text, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            raise SlotwiseError(f"{parser.stream.current.value!r} is not expected there.")
        for node in walk(tree):
            if isinstance(node, Call):
                _check_call(node)
    except TemplateSyntaxError as error:
        message = str(error.message).replace("end of template", "its end").strip(".")
        raise SlotwiseError(f"{message}.") from None
    except RecursionError:
        raise nested_too_deeply() from None
    except ValueError:
        raise too_many_digits() from None
    return tree


def nested_too_deeply() -> SlotwiseError:
    return SlotwiseError("it is nested too deeply.")


def walk(tree: nodes.Node) -> Iterator[nodes.Node]:
    yield tree
    for child in tree.iter_child_nodes():
        yield from walk(child)


def called(node: Call) -> tuple[str, str, list[nodes.Expr]]:
    """The kind and the name of what is called, and its arguments, beginning with the value that it works on."""
    if isinstance(node, nodes.Filter | nodes.Test):
        assert node.node
        return "filter" if isinstance(node, nodes.Filter) else "test", node.name, [node.node, *node.args]
    if isinstance(node.node, nodes.Getattr):
        return "method", node.node.attr, [node.node.node, *node.args]
    if isinstance(node.node, nodes.Name):
        return "function", node.node.name, node.args
    raise SlotwiseError("only a function or a method can be followed by ( ).")


def _check_call(node: Call) -> None:
    if node.dyn_args or node.dyn_kwargs:
        raise SlotwiseError("arguments cannot be given with * or **.", "Write each one out.")
    kind, name, arguments = called(node)
    keywords = [str(each.key) for each in node.kwargs]
    find(kind, name, len(arguments), keywords)
    if kind == "filter" and name in _TAKE_A_NAME:
        inner, position = _TAKE_A_NAME[name]
        if (given := arguments[position:]) and isinstance(given[0], nodes.Const):
            find(inner, str(given[0].value), len(given), keywords)


@cache
def paths(expression: str) -> list[Path]:
    """Each name that the expression reads, with the fields that follow it: `("tasks", "copy", "output")`."""
    try:
        return list(_paths(parsed(expression)))
    except RecursionError:
        raise nested_too_deeply() from None


def path_of(node: nodes.Node) -> Path | None:
    """The path, where the node is a name with its fields and nothing else."""
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr) and (start := path_of(node.node)):
        return (*start, node.attr)
    if (
        isinstance(node, nodes.Getitem)
        and isinstance(node.arg, nodes.Const)
        and (start := path_of(node.node))
    ):
        return (*start, str(node.arg.value))
    return None


def _paths(node: nodes.Node) -> Iterator[Path]:
    if path := path_of(node):
        yield from [] if path[0] in FUNCTIONS else [path]
        return
    for child in [*called(node)[2], *node.kwargs] if isinstance(node, Call) else node.iter_child_nodes():
        yield from _paths(child)
