"""What a remote flow returns, or raises."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from slotwise.common.errors import SlotwiseError


@dataclass(frozen=True)
class Run:
    """One item's outcome. `state` is Succeeded, Failed, Cancelled, NotStarted or Unknown."""

    state: str
    id: str | None = None
    duration: float | None = None
    url: str | None = None
    error: str | None = None
    output: Any = None
    item: Mapping[str, Any] = field(default_factory=dict)
    activities: Mapping[str, Any] = field(default_factory=dict)
    activity_runs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        return self.state == "Succeeded"


def describe(item: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in item.items() if value != "")


class RunsFailed(SlotwiseError):
    """Not every item succeeded. `runs` holds them all, in the items' order."""

    runs: Sequence[Run] = ()
