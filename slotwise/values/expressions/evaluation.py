"""Working out an expression's value."""

from collections.abc import Mapping
from typing import Any

from jinja2 import nodes

from slotwise.common.errors import SlotwiseError
from slotwise.values.codec import Absent, as_text
from slotwise.values.expressions.functions import call
from slotwise.values.expressions.limits import limited, paid_for
from slotwise.values.expressions.operands import (
    complete,
    entries,
    field,
    is_number,
    number,
    present,
    text,
    whole_number,
)
from slotwise.values.expressions.operators import COMPARISONS, calculate, spelt_truth, truth
from slotwise.values.expressions.syntax import SIGNS, called, nested_too_deeply, parsed


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    return _Evaluation(names).result(expression)


def compared_values(expression: str, names: Mapping[str, Any]) -> list[str]:
    """The comparisons that the expression makes with these names, with their values in them: `3 == 0 is false`."""
    evaluation = _Evaluation(names)
    evaluation.result(expression)
    return [
        f"{as_text(left):.200} {sign} {as_text(right):.200} is {as_text(holds)}"
        for left, sign, right, holds in evaluation.comparisons
    ]


class _Evaluation:
    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names
        self.comparisons: list[tuple[Any, str, Any, bool]] = []

    def result(self, expression: str) -> Any:
        try:
            with limited(self._names):
                return complete(self._value(parsed(expression)))
        except RecursionError:
            raise nested_too_deeply() from None
        except ZeroDivisionError:
            raise SlotwiseError("it divides by zero.") from None
        except ArithmeticError:
            raise SlotwiseError("a number or a date in it is too large.") from None
        except ValueError as error:
            raise SlotwiseError(f"{str(error).rstrip('.'):.500}.") from None

    def _value(self, node: nodes.Node) -> Any:
        """The node's value, which is an `Absent` where it names something that does not exist."""
        value = self._value
        match node:
            case nodes.Const():
                return number(node.value) if is_number(node.value) else node.value
            case nodes.Name():
                return self._names.get(node.name, Absent(f"nothing is known as {node.name!r} here"))
            case nodes.List() | nodes.Tuple():
                return [paid_for(present(value(each))) for each in node.items]
            case nodes.Getattr():
                return field(value(node.node), node.attr)
            case nodes.Getitem(arg=nodes.Slice() as part):
                ends = [whole_number(value(n)) if n else None for n in (part.start, part.stop, part.step)]
                whole = value(node.node)
                return paid_for((whole if isinstance(whole, str) else entries(whole))[slice(*ends)])
            case nodes.Getitem():
                return field(value(node.node), value(node.arg))
            case nodes.Filter() | nodes.Test() | nodes.Call():
                kind, name, arguments = called(node)
                return call(
                    kind, name, *map(value, arguments), **{str(k.key): value(k.value) for k in node.kwargs}
                )
            case nodes.CondExpr():
                chosen = node.expr1 if truth(value(node.test)) else node.expr2
                return value(chosen) if chosen else Absent("its condition is false, and it has no else")
            case nodes.Not():
                return not truth(value(node.node))
            case nodes.And() | nodes.Or():
                left = value(node.left)
                is_decided = truth(left) == isinstance(node, nodes.Or)
                return spelt_truth(left if is_decided else present(value(node.right)))
            case nodes.Compare():
                return self._compare(node)
            case nodes.Concat():
                return "".join(paid_for(text(value(each))) for each in node.nodes)
            case nodes.BinExpr():
                return paid_for(calculate(node.operator, value(node.left), value(node.right)))
            case nodes.UnaryExpr():
                return calculate(node.operator, 0, value(node.node))
        raise SlotwiseError("an expression cannot hold braces.", "Write a mapping as dict(a=1).")

    def _compare(self, node: nodes.Compare) -> bool:
        left = self._value(node.expr)
        for operand in node.ops:
            sign, right = SIGNS[operand.op], self._value(operand.expr)
            self.comparisons.append((left, sign, right, holds := COMPARISONS[sign](left, right)))
            if not holds:
                return False
            left = right
        return True
