"""A null has no text and no size. Wherever one is needed, it is an error that says how to give a fallback."""

import re
from collections.abc import Mapping
from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.values.codec import is_null


def null_error(expression: str = "") -> SlotwiseError:
    """Without an expression, the null is somewhere inside one."""
    if not expression:
        return SlotwiseError(
            "a value in it is null.", "Give that value a fallback, as in (NAME | default('VALUE'))."
        )
    grouped = f"({expression})" if re.search(r"[\s~+*/%]", re.sub(r"'.*?'", "", expression)) else expression
    return SlotwiseError("it is null.", f"Give it a fallback: ${{{{ {grouped} | default('VALUE') }}}}")


def refuse_nulls(parameters: Mapping[str, Any]) -> None:
    """For a service whose parameters cannot be null. A null inside a list or a mapping is JSON's own."""
    for name, value in parameters.items():
        if is_null(value):
            raise SlotwiseError(
                f"the parameter {name} is null.",
                f"Give it a fallback under `param`, such as ${{{{ item.{name} | default('VALUE') }}}}",
            )
