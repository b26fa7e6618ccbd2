"""The kinds of task. Each comes from a service's registration."""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import ConfigDict, create_model

from slotwise import registry
from slotwise.engine.calls import flow_call, options_model
from slotwise.engine.options import SHARED
from slotwise.pipelines.language.document import Place
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.values import Model, shared_keys
from slotwise.service import Service

# The shared options that any task may have beside its name. Its `items` are called `for_each`.
TASK_KEYS = ("concurrency", "weight", "key", "limit", "retries", "timeout", "encoding")
# The shared options that may stand under the kind of a remote task.
REMOTE_KEYS = tuple(name for name in SHARED if name not in ("resume", "plan"))


class FlowCall(NamedTuple):
    """A task in generated code: `GRAPH.method(name, flow, **options)`, where `flow` is `module:name`."""

    method: str
    flow: str
    options: dict[str, Any]


class Kind(Model):
    """The keys that stand under a task's kind, their checks, and the flow that runs them."""

    # The keys that name a file to read.
    file_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that hold a program's arguments, in which a long dash is probably a pasted hyphen.
    argument_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that this kind adds to platform.yaml, under `defaults` and `policy` too.
    platform_keys: ClassVar[type[Model] | None] = None

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Any) -> Iterator[Problem]:
        """The rules that span several values. They read the task as it was typed, so it may be invalid."""
        yield from ()

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        """Whether the value at this place under the kind may refer to the item."""
        return True

    @classmethod
    def takes_expression(cls, place: Place) -> bool:
        """Whether the value at this place under the kind may hold an expression."""
        return True

    def call(self, service: Service, shared: dict[str, Any], platform: Any, folder: Path) -> FlowCall:
        """`shared` holds the task's shared options, with the platform's defaults filled in."""
        raise NotImplementedError

    def shared(self) -> dict[str, Any]:
        """The shared options that stand under the kind."""
        return {}


class PlainKind(Kind):
    """A task whose flow or function does one piece of work, and leaves items, retries and timeouts to the pipeline."""

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Any) -> Iterator[Problem]:
        if task.has("limit"):
            what = f"{task.title} cannot share a limit"
            yield task.problem(["limit"], what, "Remove it: only remote work and containers can.")

    def plain_call(self, method: str, flow: str, options: dict[str, Any], shared: dict[str, Any]) -> FlowCall:
        """The work may have a `concurrency` and an `encoding` of its own, so the task's get other names."""
        shared = {key: value for key, value in shared.items() if key != "poll"}
        shared["slots"], shared["items_encoding"] = shared.pop("concurrency"), shared.pop("encoding")
        return FlowCall(method, flow, {**options, **shared})


class RemoteKind(Kind, shared_keys(*REMOTE_KEYS)):  # type: ignore[misc]
    """A task whose flow takes the shared options, and whose items are its runs' parameters."""

    file_keys: ClassVar[tuple[str, ...]] = ("items",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: Any) -> Iterator[Problem]:
        for inner in ("items", *TASK_KEYS):
            if task.has(kind, inner) and task.has(outer := "for_each" if inner == "items" else inner):
                what = f"{task.title} has {outer!r} and, under {kind}, {inner!r}"
                yield task.problem([kind, inner], what, "Keep one of them.")

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) == ("param",)

    def shared(self) -> dict[str, Any]:
        return given({key: getattr(self, key) for key in ("items", *TASK_KEYS, "poll")})

    def call(self, service: Service, shared: dict[str, Any], platform: Any, folder: Path) -> FlowCall:
        own = self.model_dump(mode="json", exclude=set(REMOTE_KEYS), exclude_none=True)
        flow, arguments = flow_call(service, own)
        return FlowCall("remote", flow, {"notify": self.notify, **arguments, **shared, "param": self.param})


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


@cache
def kinds() -> dict[str, type[Kind]]:
    found = {name: _broken(error) for name, error in registry.plug_ins().broken.items()}
    for name, service in registry.services().items():
        try:
            if service.options:
                found[name] = _kind(service)
        except registry.BrokenService as error:
            found[name] = _broken(error)
    return dict(sorted(found.items()))


def _kind(service: Service) -> type[Kind]:
    """A plain pydantic model of options becomes a remote task."""
    model = options_model(service)
    if issubclass(model, Kind):
        return model
    name = service.name.title().replace("-", "")
    bases: tuple[Any, ...] = (model, RemoteKind)
    kind: type[Kind] = create_model(name, __base__=bases, __doc__=model.__doc__)
    return kind


def _broken(error: registry.BrokenService) -> type[Kind]:
    class Unavailable(Kind):
        """The plug-in for this kind of task cannot be loaded."""

        model_config = ConfigDict(extra="allow")

        @classmethod
        def check(cls, task: Entry, kind: str, platform: Any) -> Iterator[Problem]:
            yield task.problem([kind], error.message, error.remedy)

    return Unavailable
