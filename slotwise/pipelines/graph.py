"""The names that generated modules import. Users have stored those modules, so these names never change."""

from typing import Any

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.runtime import graph


class Graph(graph.Graph):
    stocks = graph.Graph.call


def join() -> None:
    """The work of a task that has no kind."""


def needs_kubernetes(image: str, **options: Any) -> None:
    """A `custom` task on the local runner."""
    raise SlotwiseError(
        f"The image {image} needs a Kubernetes cluster: the local runner runs only `base` tasks.",
        "Set `runner: kubernetes` in platform.yaml and install slotwise[kubernetes], or use a `base` task.",
    )
