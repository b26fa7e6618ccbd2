"""The settings that every contestant is given, and the fan-out's item. Standard library only."""

import json
import os
import time
from pathlib import Path
from typing import NamedTuple

SLOTS = 4


def tickers() -> list[str]:
    files = Path(os.environ["PEER_DATA"]).glob("*_data.csv")
    return sorted(file.name.removesuffix("_data.csv") for file in files)


def sleeps() -> list[float]:
    return list(json.loads(os.environ.get("PEER_SLEEPS", "[]")))


def nap(seconds: float) -> None:
    """Sleep, then note when the sleep began and ended."""
    start = time.time()
    time.sleep(seconds)
    with Path(os.environ["PEER_MARKS"]).open("a") as marks:
        marks.write(f"{start} {time.time()}\n")


class Node(NamedTuple):
    """One sleep of a graph. `priority` is the longest path from it to the end, by the night before."""

    name: str
    seconds: float
    needs: list[str]
    pool: str
    priority: int


def graphs() -> dict[str, tuple[dict[str, int], list[Node]]]:
    """Each graph's pools with their sizes, and its nodes. Every node comes after those that it needs."""
    file = os.environ.get("PEER_GRAPHS")
    found = json.loads(Path(file).read_text()) if file else {}
    return {name: (pools, [Node(*node) for node in nodes]) for name, (pools, nodes) in found.items()}
