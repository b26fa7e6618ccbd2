"""The options of `base` and `custom` tasks, and the flow that runs each on the platform's runner."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, Place, at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.kinds import FlowCall, Kind, given
from slotwise.pipelines.language.problems import Problem
from slotwise.service import Service
from slotwise.services.containers.entrypoint import TOKEN, USER
from slotwise.services.containers.overlay import as_template, laid_over
from slotwise.services.containers.platform import DEFAULT_IMAGE, ContainerPlatform
from slotwise.services.containers.policy import check_image, check_pod, check_shell_text, check_variables
from slotwise.services.containers.values import Image, Inside, Label, Repository, Resources, Secret, Variable

POD_DEFAULTS = (
    "namespace",
    "annotations",
    "pull_policy",
    "pull_secret",
    "service_account",
    "credentials",
    "start_timeout",
)


def _requirements(value: object) -> object:
    words = {"true": "requirements.txt", "yes": "requirements.txt", "on": "requirements.txt"}
    words |= dict.fromkeys(["false", "no", "off"], "")
    return words.get(value.lower(), value) or None if isinstance(value, str) else value


class Container(Kind):
    platform_keys = ContainerPlatform
    argument_keys = ("args", "command")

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

    @classmethod
    def takes_item(cls, place: Place) -> bool:
        return tuple(place[:1]) != ("pod",)

    @classmethod
    def check(cls, task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
        env, secrets = at(task.node, kind, "env"), at(task.node, kind, "secrets")
        for name in env.keys() & secrets.keys() if isinstance(env, Map) and isinstance(secrets, Map) else ():
            what = f"{task.title} sets {name} in both env and secrets"
            yield task.problem([kind, "env", name], what, "Keep one of them.")
        yield from check_image(task, kind, platform)
        yield from check_pod(task, kind, platform)
        yield from check_shell_text(task, kind)
        yield from check_variables(task, kind)

    def _call(
        self, local_flow: str, options: dict[str, Any], shared: dict[str, Any], platform: ContainerPlatform
    ) -> FlowCall:
        flow = local_flow
        if platform.runner == "kubernetes":
            flow = "slotwise.flows.kubernetes_job:kubernetes_job"
            options["resources"] = _resources(self.resources, platform.defaults.resources)
            options |= {key: getattr(platform.defaults, key) for key in POD_DEFAULTS}
            options["namespace"] = self.namespace or platform.defaults.namespace
            options["pod"] = laid_over(as_template(platform.defaults.pod), as_template(self.pod))
        return FlowCall("container", flow, {key: value for key, value in options.items() if value} | shared)


class Base(Container):
    """Run a Python file from a git repository."""

    repository: Repository = Field(description="A git URL, or a short name under the platform's git host.")
    main_file: Inside = Field(description="The Python file to run, inside workdir.")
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

    def call(
        self, service: Service, shared: dict[str, Any], platform: ContainerPlatform, folder: Path
    ) -> FlowCall:
        url, git = platform.repository_url(self.repository), platform.git
        checkout = {key: getattr(self, key) for key in ("ref", "workdir", "main_file", "requirements")}
        image = platform.defaults.images.get(self.image or DEFAULT_IMAGE, self.image)
        # The platform's token goes to the platform's host, and to no other host that a task may name.
        host = git if git and url.startswith(git.prefix) else None
        options = {
            "image": image if platform.runner == "kubernetes" else None,
            "checkout": given({"repository": url, **checkout}),
            "args": self.args,
            "env": self.env | given({USER: host and host.user}),
            "secrets": self.secrets | given({TOKEN: self.git_token or (host and host.token)}),
        }
        return self._call("slotwise.flows.local_job:local_job", options, shared, platform)


class Custom(Container):
    """Run your own image."""

    image: Image
    command: list[v.Text] = Field(default=[], description="What to run in place of the image's entrypoint.")

    def call(
        self, service: Service, shared: dict[str, Any], platform: ContainerPlatform, folder: Path
    ) -> FlowCall:
        options = {key: getattr(self, key) for key in ("image", "command", "args", "env", "secrets")}
        return self._call("slotwise.pipelines.graph:needs_kubernetes", options, shared, platform)


def _resources(own: Resources, default: Resources) -> dict[str, dict[str, str]]:
    """A resource that the task names is all its own: a default limit could lie below its request."""
    amounts = own.amounts()
    named = {name for side in amounts.values() for name in side}
    for side, fallback in default.amounts().items():
        amounts[side] |= {name: amount for name, amount in fallback.items() if name not in named}
    return {side: values for side, values in amounts.items() if values}
