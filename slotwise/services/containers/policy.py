"""Holding a container task to the platform's policy, and keeping data from choosing what it runs."""

import re
from collections.abc import Iterator

from slotwise.pipelines.language.document import Map, Seq, at, scalars
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.validation import misspelt
from slotwise.pipelines.language.values import Model
from slotwise.services.containers.platform import DEFAULT_IMAGE, ContainerPlatform
from slotwise.services.containers.program import CHOOSES_CODE, is_reserved
from slotwise.values.references import expressions, is_simple, item_field, references

_SHELL = re.compile(r"(.*/)?(a|ba|da|k|z)?sh")
_SCRIPT = re.compile(r"-[a-z]*c[a-z]*")
_OPTION = re.compile(r"-[-a-z]*|pipefail")


def check_image(task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
    place = (kind, "image")
    named = platform.defaults.images if kind == "base" else {}
    image = at(task.node, kind, "image") if task.has(kind, "image") else None
    if image is None and kind == "base" and platform.runner == "kubernetes" and DEFAULT_IMAGE not in named:
        remedy = "Give it an `image`, or set `defaults: {images: {default: IMAGE}}` in platform.yaml."
        yield task.problem(place, f"{task.title} has no base image to run in", remedy)
    if isinstance(image, str) and image not in named and not _is_allowed(image, platform):
        remedy = _registries(platform) + f" Base images: {', '.join(named)}." * bool(named)
        yield task.problem(place, f"the platform's policy does not allow the registry of {image!r}", remedy)


def check_pod(task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
    policy, namespace = platform.policy, task.literal(kind, "namespace")
    if namespace and policy.namespaces is not None and namespace not in policy.namespaces:
        what = f"the platform's policy does not allow the namespace {namespace!r}"
        yield task.problem([kind, "namespace"], what, f"It allows: {', '.join(policy.namespaces)}.")
    refused = set()
    for place, value in scalars(at(task.node, kind, "pod"), kind, "pod"):
        keys = [step for step in place[2:] if isinstance(step, str)]
        field = ".".join(keys[1:] if keys[:1] in (["metadata"], ["spec"]) else keys)
        is_listed = policy.pod_fields is None or any(
            f"{field}.".startswith(f"{each}.")
            or (field == "containers.name" and each.startswith("containers."))
            for each in policy.pod_fields
        )
        if not is_listed and (top := field.partition(".")[0]) not in refused:
            refused.add(top)
            what = f"the platform's policy does not allow a task to set the pod's {field}"
            yield task.problem(place, what, f"It allows: {', '.join(policy.pod_fields or ['none'])}.")
        elif field.lower().endswith("containers.image") and not _is_allowed(value, platform):
            what = f"the platform's policy does not allow the registry of {value!r}"
            yield task.problem(place, what, _registries(platform))
        elif field == "restartPolicy":
            yield task.problem(place, "a pod that restarts would run its task twice", "Use `retries`.")


def check_command(task: Entry, kind: str, other: str, model: type[Model]) -> Iterator[Problem]:
    """The task has either `command` or the key `other`, and a run's data does not choose its program."""
    given = {key for key in ("command", other) if task.has(kind, key) and at(task.node, kind, key)}
    if len(given or misspelt(task.node[kind], model) & {"command", other}) != 1:
        what = f"{task.title} needs exactly one of {other!r} and 'command'"
        yield task.problem([kind], what, "A command is a list, such as [dbt, build].")
    for place, program in list(scalars(at(task.node, kind, "command"), kind, "command"))[:1]:
        if any(_is_data(expression, task) for expression in expressions(program)):
            remedy = "Write the program's name out, or take it from a parameter or from `vars`."
            yield task.problem(place, "a run's data cannot choose the program", remedy)


def check_shell_text(task: Entry, kind: str, takes_own_text: bool = True) -> Iterator[Problem]:
    """In a `script` or in `sh -c SCRIPT` a value would be read as a command.

    With `takes_own_text`, parameters and listed items count as the author's own text, and not as data.
    """
    lists = [(key, each) for key in ("command", "args") if isinstance(each := at(task.node, kind, key), Seq)]
    words = [word for key, each in lists for word in scalars(each, kind, key)]
    shell = next((i for i, (_, word) in enumerate(words) if _SHELL.fullmatch(word)), len(words))
    flag = next((i for i, (_, word) in enumerate(words) if i > shell and _SCRIPT.fullmatch(word)), len(words))
    scripts = [(place, word) for place, word in words[flag + 1 :] if not _OPTION.fullmatch(word)][:1]
    for place, script in [*scripts, *scalars(at(task.node, kind, "script"), kind, "script")]:
        for expression in expressions(script):
            if not takes_own_text or _is_data(expression, task):
                remedy = 'Set it as a variable under `env`, and write "$NAME" in the script.'
                yield task.problem(
                    place, f"${{{{ {expression} }}}} would become part of a shell script", remedy
                )


def check_env(task: Entry, kind: str) -> Iterator[Problem]:
    env, secrets = at(task.node, kind, "env"), at(task.node, kind, "secrets")
    for name in env.keys() & secrets.keys() if isinstance(env, Map) and isinstance(secrets, Map) else ():
        what = f"{task.title} sets {name} in both env and secrets"
        yield task.problem([kind, "env", name], what, "Keep one of them.")
    for place, text in scalars(at(task.node, kind, "env"), kind, "env"):
        if CHOOSES_CODE.fullmatch(name := str(place[-1])) and any(
            _is_data(e, task) for e in expressions(text)
        ):
            what = f"a run's data cannot set {name}, which chooses the code that runs"
            yield task.problem(
                place, what, "Write the value out, or take it from a parameter or from `vars`."
            )


def check_reserved_names(task: Entry) -> Iterator[Problem]:
    """A name that is written here and that no expression reads can only have been meant as a variable."""
    where, items = task.items()
    fields = task.item_fields if isinstance(items, Seq) else None
    for name in _reserved_and_unread("item", fields, task.node):
        yield task.problem(where, *_not_a_variable(f"item.{name}"))
    declared = at(task.document.root, "parameters")
    for name in _reserved_and_unread("parameters", declared, task.document.root):
        yield task.document.problem(["parameters", name], *_not_a_variable(f"parameters.{name}"))


def _reserved_and_unread(root: str, names: object, within: object) -> list[str]:
    reserved = list(filter(is_reserved, names)) if isinstance(names, list | Map) else []
    read = {"".join(path[1:2]).casefold() for path in references(reserved and within) if path[0] == root}
    return [name for name in reserved if name.casefold() not in read]


def _not_a_variable(path: str) -> tuple[str, str]:
    name = path.partition(".")[2]
    return (
        f"{path} does not become a variable, because {name} changes how a program is run",
        f"Rename it, or hand it over under `env`, as NAME: ${{{{ {path} }}}}",
    )


def _is_data(expression: str, task: Entry) -> bool:
    return task.has_computed_items if item_field(expression) else not is_simple(expression)


def _is_allowed(image: str, platform: ContainerPlatform) -> bool:
    registries = platform.policy.registries
    return registries is None or any(
        _in_full(image).startswith(f"{each.rstrip('/')}/") for each in registries
    )


def _registries(platform: ContainerPlatform) -> str:
    return f"Use an image under: {', '.join(platform.policy.registries or [])}."


def _in_full(image: str) -> str:
    """The name with the registry that a container runtime assumes where there is none."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"
