"""How long each task of a pipeline last took, for forecasts: one keyed artifact for each pipeline."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass

import httpx

from slotwise.common.text import markdown
from slotwise.server.requests import patiently
from slotwise.state.durations import PATIENCE_SECONDS, in_environment, store, stored

MOST_ROWS = 500

# The seconds that one item took, by its steps. Without steps there is one, under the name "".
Row = Mapping[str, float]


@dataclass(frozen=True)
class TaskProfile:
    items: int
    # Evenly spaced ones of its items' rows, longest first.
    rows: Sequence[Row]
    # Its kind's default `concurrency`, and whether its items count against `max_active_tasks`.
    concurrency: int = 1
    takes_a_slot: bool = True

    def rows_for(self, items: int) -> list[Row]:
        return evenly(self.rows, items)


Profile = Mapping[str, TaskProfile]


def evenly(rows: Sequence[Row], number: int) -> list[Row]:
    """That many rows with the same spread of lengths, the longest among them."""
    ordered = sorted(rows, key=lambda row: -sum(row.values())) or [{}]
    return [ordered[round(at * (len(ordered) - 1) / max(number - 1, 1))] for at in range(number)]


def read_profile(pipeline: str, environments: Sequence[str]) -> Profile:
    """It is empty where there is none, or the server does not give it."""
    names = [in_environment(_name(pipeline), environments[at:]) for at in range(len(environments) or 1)]
    with suppress(httpx.HTTPError):
        if found := patiently(lambda: stored(*names), seconds=PATIENCE_SECONDS):
            return {task: TaskProfile(**each) for task, each in json.loads(str(found.data)).items()}
    return {}


def save_profile(pipeline: str, environments: Sequence[str], profile: Profile) -> None:
    name, data = in_environment(_name(pipeline), environments), {k: asdict(v) for k, v in profile.items()}
    store(name, stored(name), "result", data, f"How long the tasks of {markdown(pipeline)} last took.")


def _name(pipeline: str) -> str:
    return f"the tasks of {pipeline}"
