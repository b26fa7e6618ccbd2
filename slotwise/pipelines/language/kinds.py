"""The kinds of task. Each comes from a service's registration."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ConfigDict, create_model

from slotwise import registry
from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.engine.calls import adapter_of, flow_call, options_model
from slotwise.engine.options import OF_THE_COMMAND, SHARED
from slotwise.engine.units import Work
from slotwise.pipelines.language.document import Place
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import beside, is_bundled, located
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.values import Model, shared_keys
from slotwise.service import Adapter, Service
from slotwise.values.references import expressions

# The shared options that any task may have beside its name. Its `items` are called `for_each`.
TASK_KEYS = ("concurrency", "weight", "key", "limit", "retries", "timeout", "encoding")
# The shared options that may stand under the kind of a remote task.
REMOTE_KEYS = tuple(name for name in SHARED if name not in OF_THE_COMMAND)


class Kind(Model):
    """The keys that stand under a task's kind, their checks, and the work that they come to."""

    # The keys that name a file to read.
    file_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that hold a program's arguments, in which a long dash is probably a pasted hyphen.
    argument_keys: ClassVar[tuple[str, ...]] = ()
    # The keys that this kind adds to platform.yaml, under `defaults` and `policy` too.
    platform_keys: ClassVar[type[Model] | None] = None
    # Whether a service is polled for its runs, so that the default `poll` applies.
    is_polled: ClassVar[bool] = False
    default_timeout: ClassVar[float | None] = None
    # Whether its runs have ids on a service.
    has_remote_runs: ClassVar[bool] = False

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

    @classmethod
    def other_files(cls, task: Entry, kind: str) -> Iterable[Path]:
        """The files that the task, as it was typed, hands to a program. They may be that program's YAML."""
        return ()

    def shared(self) -> dict[str, Any]:
        """The shared options that stand under the kind."""
        return {}

    def options(self, platform: Any, folder: Path, poll: float | None) -> dict[str, Any]:
        """The task's options in its plan. `poll` is the default of the pipeline or the platform."""
        return given(dict(self))

    def files_to_bundle(self, platform: Any, folder: Path) -> Iterable[Path]:
        """The files beside the YAML file that the task reads."""
        names = (getattr(self, key) for key in self.file_keys)
        return [beside(folder, name) for name in names if isinstance(name, str) and is_bundled(name)]

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        """All that decides what the task does to an item. A resume tells by it that the task has been edited."""
        names = [
            options[key] for key in cls.file_keys if key in options and not any(expressions(options[key]))
        ]
        return options, [_contents(located(folder, name)) for name in names]

    @classmethod
    def work(cls, filling: Filling) -> Work:
        raise NotImplementedError


class RemoteKind(Kind, shared_keys(*REMOTE_KEYS)):  # type: ignore[misc]
    """A task on a service, which takes the shared options, and whose items are its runs' parameters."""

    file_keys: ClassVar[tuple[str, ...]] = ("items",)
    is_polled: ClassVar[bool] = True
    has_remote_runs: ClassVar[bool] = True
    # Whether a parameter may be null. Most services would get the text null.
    takes_null: ClassVar[bool] = False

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
        return given({key: getattr(self, key) for key in ("items", *TASK_KEYS, "poll", "notify")})

    def options(self, platform: Any, folder: Path, poll: float | None) -> dict[str, Any]:
        own = self.model_dump(mode="json", exclude=set(REMOTE_KEYS), exclude_none=True)
        return given({**own, "param": self.param})

    @classmethod
    def work(cls, filling: Filling) -> Work:
        service, options = registry.find(str(filling.task.kind)), filling.options(cls.file_keys)
        shared, own = filling.parameters(filling.task.policy.weight, cls.takes_null)
        # A file whose name is filled in only now is no part of the task's definition.
        chosen = [
            _contents(options[key])
            for key in cls.file_keys
            if any(expressions(filling.task.options.get(key)))
        ]
        is_own_flow = service.flow and service.name not in registry.built_in()

        def adapter() -> Adapter:
            if not is_own_flow:
                return cls.adapter(service, options, filling.task.encoding)
            from slotwise.engine.subflow_adapter import SubflowAdapter

            flow = registry.load(service, service.flow)
            return SubflowAdapter(filling.target, flow, lambda values: {**options, "param": dict(values)})

        return filling.work(
            [filling.options(), shared, chosen],
            [item.values for item in own],
            adapter=adapter,
            adapter_key=None
            if is_own_flow
            else digest(options, [_contents(options[k]) for k in cls.file_keys if k in options]),
            shared=shared,
            parameters=own,
            flow=None if is_own_flow else flow_call(service, {})[0].rpartition(":")[2].replace("_", "-"),
            shown=filling.shown({**filling.options(), "param": shared or None}),
        )

    @classmethod
    def adapter(cls, service: Service, options: dict[str, Any], encoding: str) -> Adapter:
        return adapter_of(service, options)


def _contents(name: str) -> str:
    """The digest of a file, apart from its line ends, which git may change on the way to another machine."""
    try:
        return hashlib.sha256(
            Path(name).expanduser().read_bytes().replace(b"\r\n", b"\n").strip()
        ).hexdigest()
    except OSError as error:
        raise SlotwiseError(f"{name}: {error.strerror}.") from None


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


@cache
def kind_named(name: str) -> type[Kind]:
    """One kind, without loading the others."""
    return _kind(registry.find(name))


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
