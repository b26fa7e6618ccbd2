"""The flags that the commands of all services share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from slotwise.common.errors import UsageError
from slotwise.common.output import Format
from slotwise.engine.options import SHARED, RunOptions

Words = Annotated[list[str] | None, Parameter(consume_multiple=True, json_list=False)]

_HELP = {
    **{name: option.description for name, option in SHARED.items()},
    "param": "A parameter for every run, as KEY=VALUE. Repeatable.",
    "items": "A JSON list, JSON Lines, CSV or .xlsx file. Each item is one run's parameters, laid over --param.",
    "format": "How to print the result.",
}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Flags(RunOptions):
    __doc__ = "The shared flags.\n\nArgs:\n" + "".join(
        f"    {name}: {text}\n" for name, text in _HELP.items()
    )

    param: Words = None  # type: ignore[assignment]
    items: str | None = None
    key: Words = None
    format: Format = "table"

    def arguments(self) -> dict[str, Any]:
        """The flow's parameters of the same names."""
        given = {name: value for name, value in asdict(self).items() if name in SHARED}
        return {**given, "param": pairs(self.param or [], "--param")}


def pairs(texts: Sequence[str], flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, not {text!r}.")
        if name in found:
            raise UsageError(f"{flag} {name} is given twice.")
        found[name] = value
    return found
