"""The options of `base` and `custom` tasks, and the work that they come to on the platform's runner."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from slotwise.common.errors import SlotwiseError
from slotwise.engine.units import Work
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Place
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind, given
from slotwise.pipelines.language.problems import Problem
from slotwise.service import Adapter
from slotwise.services.containers.entrypoint import TOKEN, USER
from slotwise.services.containers.overlay import as_template, laid_over
from slotwise.services.containers.platform import DEFAULT_IMAGE, ContainerPlatform
from slotwise.services.containers.policy import (
    check_command,
    check_env,
    check_image,
    check_pod,
    check_reserved_names,
    check_shell_text,
)
from slotwise.services.containers.program import Program
from slotwise.services.containers.values import Image, Inside, Label, Repository, Resources, Secret, Variable
from slotwise.values.items import Item

POD_DEFAULTS = (
    "namespace",
    "annotations",
    "pull_policy",
    "pull_secret",
    "service_account",
    "credentials",
    "start_timeout",
)
# The options that say what the program does. The others say where, and with how much room.
PROGRAM = ("command", "args", "env", "secrets", "checkout")


def _requirements(value: object) -> object:
    words = {"true": "requirements.txt", "yes": "requirements.txt", "on": "requirements.txt"}
    words |= dict.fromkeys(["false", "no", "off"], "")
    return words.get(value.lower(), value) or None if isinstance(value, str) else value


class Container(Kind):
    platform_keys = ContainerPlatform
    argument_keys = ("args", "command")
    is_polled = True

    args: list[v.Text] = Field(
        default=[], description="The program's arguments, which arrive exactly as typed."
    )
    env: dict[Variable, v.Text] = Field(default={}, description="Environment variables.")
    secrets: dict[Variable, Secret] = Field(
        default={}, description="Variables that hold secrets, each as SECRET/KEY."
    )
    resources: Resources = Resources()
    namespace: Label | None = Field(default=None, description="Default: the platform's.")
    pod: dict[str, v.Nested] = Field(
        default={}, description="Parts of a pod spec to lay over the default, such as tolerations or labels."
    )

    has_remote_runs = True

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) != ("pod",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
        yield from check_image(task, kind, platform)
        yield from check_pod(task, kind, platform)
        yield from check_shell_text(task, kind)
        yield from check_env(task, kind)
        yield from check_reserved_names(task)

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        return [options.get(key) for key in (*PROGRAM, "image")]

    @classmethod
    def work(cls, filling: Filling) -> Work:
        options = dict(filling.task.options)
        runner = options.pop("runner")
        if runner == "local" and "checkout" not in options:
            raise SlotwiseError(
                f"The image {options['image']} needs a Kubernetes cluster: the local runner runs only `base` tasks.",
                "Set `runner: kubernetes` in platform.yaml and install slotwise[kubernetes], or use a `base` task.",
            )
        program = Program(**{key: options.pop(key) for key in PROGRAM if key in options})
        if "pod" in options:
            options["pod"] = filling.scope.fill(options["pod"], keep_types=True)
        return work_on(runner, filling, program, {**program.as_json(), **options}, **options)

    def _on_runner(self, options: dict[str, Any], platform: ContainerPlatform) -> dict[str, Any]:
        if platform.runner == "kubernetes":
            options["resources"] = _resources(self.resources, platform.defaults.resources)
            options |= {key: getattr(platform.defaults, key) for key in POD_DEFAULTS}
            options["namespace"] = self.namespace or platform.defaults.namespace
            options["pod"] = laid_over(as_template(platform.defaults.pod), as_template(self.pod))
        return {"runner": platform.runner, **{key: value for key, value in options.items() if value}}


class Base(Container):
    """Run a Python file or a command from a git repository."""

    repository: Repository = Field(description="A git URL, or a short name under the platform's git host.")
    main_file: Inside | None = Field(default=None, description="The Python file to run, inside workdir.")
    command: list[v.Text] = Field(
        default=[], description="In place of main_file: a program and its arguments."
    )
    workdir: Inside | None = Field(default=None, description="The one folder to check out. Default: all.")
    ref: v.Word | None = Field(
        default=None, description="A branch, tag or commit. Default: the default branch."
    )
    requirements: Annotated[Inside | None, BeforeValidator(_requirements), v.schema("boolean", "string")] = (
        Field(default=None, description="true installs requirements.txt; or name another file.")
    )
    image: Image | None = Field(
        default=None, description="Another base image, or the platform's name for one."
    )
    git_token: Secret | None = Field(default=None, description="A token for this repository, as SECRET/KEY.")

    @classmethod
    def check(cls, task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
        yield from check_command(task, kind, "main_file", cls)
        yield from super().check(task, kind, platform)

    def options(self, platform: ContainerPlatform, folder: Path, poll: float | None) -> dict[str, Any]:
        url, git = platform.repository_url(self.repository), platform.git
        checkout = {key: getattr(self, key) for key in ("ref", "workdir", "main_file", "requirements")}
        image = platform.defaults.images.get(self.image or DEFAULT_IMAGE, self.image)
        # The platform's token goes to the platform's host, and to no other host that a task may name.
        host = git if git and url.startswith(git.prefix) else None
        options = {
            "image": image if platform.runner == "kubernetes" else None,
            "checkout": given({"repository": url, **checkout}),
            "command": self.command,
            "args": self.args,
            "env": self.env | given({USER: host and host.user}),
            "secrets": self.secrets | given({TOKEN: self.git_token or (host and host.token)}),
        }
        return self._on_runner(options, platform)


class Custom(Container):
    """Run your own image."""

    image: Image
    command: list[v.Text] = Field(default=[], description="What to run in place of the image's entrypoint.")

    def options(self, platform: ContainerPlatform, folder: Path, poll: float | None) -> dict[str, Any]:
        options = {key: getattr(self, key) for key in ("image", "command", "args", "env", "secrets")}
        return self._on_runner(options, platform)


def work_on(
    runner: str, filling: Filling, program: Program, shown: Mapping[str, Any], **settings: Any
) -> Work:
    """The runner's adapter is made with `settings`, and fills in the program's expressions for each item."""
    shared = dict(filling.scope.names["parameters"])

    def adapter() -> Adapter:
        build = resolve_name(f"slotwise.services.{runner}.adapter:adapter_for")
        return build(program, filling.scope, **settings)  # type: ignore[no-any-return]

    def fill(texts: object, item: Item) -> Any:
        return filling.fill(texts, replace(item, values={**shared, **item.values}))

    def inputs(item: Item) -> object:
        return fill([program.command, program.args, program.env], item), item.values

    def request(position: int) -> dict[str, Any]:
        item = filling.items[position]
        written = filling.task.options
        texts = {name: written[name] for name in ("command", "args", "env") if written.get(name)}
        filled = dict(fill(texts, item))
        if variables := {**item.values, **filled.get("env", {})}:
            filled["env"] = variables
        return filled

    defaults = {"concurrency": 4, "poll": 0.25} if runner == "local" else {}
    return filling.work(
        shared,
        list(map(inputs, filling.items)),
        adapter=adapter,
        shared=shared,
        parameters=filling.items,
        flow=f"{runner}-job",
        shown=filling.shown(shown),
        request=request,
        **defaults,
    )


def _resources(own: Resources, default: Resources) -> dict[str, dict[str, str]]:
    """A resource that the task names is all its own: a default limit could lie below its request."""
    amounts = own.amounts()
    named = {name for side in amounts.values() for name in side}
    for side, fallback in default.amounts().items():
        amounts[side] |= {name: amount for name, amount in fallback.items() if name not in named}
    return {side: values for side, values in amounts.items() if values}
