"""Finding, before a run, where an expression uses text as a number or a truth."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from jinja2 import nodes

from slotwise.common.errors import SlotwiseError
from slotwise.values.expressions.operands import CONVERT, is_number
from slotwise.values.expressions.operators import order, text_in_arithmetic, truth
from slotwise.values.expressions.syntax import SIGNS, Path, parsed, path_of, walk

_NEED_A_NUMBER = ("abs", "round", "odd", "even", "divisibleby")


def check_use_of_text(expression: str, texts_at: Callable[[Path], Sequence[str] | None]) -> None:
    """Raise the error that a run would meet.

    `texts_at` gives None for a path that may hold something other than text, and else its values as far as
    they are known.
    """

    def texts(node: nodes.Node | None) -> Sequence[str] | None:
        if isinstance(node, nodes.Const):
            return [node.value] if isinstance(node.value, str) else None
        if isinstance(node, nodes.Concat):
            return []
        return texts_at(path) if node and (path := path_of(node)) else None

    def name(node: Any) -> str:
        return f"{'.'.join(path)}, which is text" if (path := path_of(node)) else "text"

    tree = parsed(expression)
    for node in walk(tree):
        match node:
            case nodes.And() | nodes.Or():
                _refuse_if_all_fail(truth, texts(node.left))
            case nodes.Not():
                _refuse_if_all_fail(truth, texts(node.node))
            case nodes.CondExpr():
                _refuse_if_all_fail(truth, texts(node.test))
            case nodes.BinExpr() | nodes.UnaryExpr():
                for operand in node.iter_child_nodes():
                    if texts(operand) is not None:
                        raise text_in_arithmetic(node.operator, name(operand))
            case nodes.Filter() | nodes.Test() if (
                node.name in _NEED_A_NUMBER and texts(node.node) is not None
            ):
                raise text_in_arithmetic(node.name, name(node.node))
            case nodes.Compare():
                pairs = pairwise([node.expr, *(each.expr for each in node.ops)])
                for operand, (left, right) in zip(node.ops, pairs, strict=True):
                    for one, other in ((left, right), (right, left)):
                        if (
                            texts(one) is not None
                            and isinstance(other, nodes.Const)
                            and is_number(other.value)
                        ):
                            raise SlotwiseError(f"it compares {other.value} with {name(one)}.", CONVERT)
                    if SIGNS[operand.op][0] in "<>" and (firsts := texts(left)) and (seconds := texts(right)):
                        # Two fields of the items go row by row, and any other text is the same for every row.
                        rows = max(len(firsts), len(seconds))
                        both = [(firsts[i % len(firsts)], seconds[i % len(seconds)]) for i in range(rows)]
                        _refuse_if_all_fail(lambda pair: order(*pair), both)


def _refuse_if_all_fail(operation: Callable[[Any], object], values: Sequence[Any] | None) -> None:
    """Where only some values fail, another condition may keep a run from meeting them."""
    failure = None
    for value in values or ():
        try:
            operation(value)
        except SlotwiseError as error:
            failure = failure or error
        except ValueError:
            return
        else:
            return
    if failure:
        raise failure
