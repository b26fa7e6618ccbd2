"""Holding a container task's image to the platform's policy."""

from collections.abc import Iterator

from slotwise.pipelines.language.document import at
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.problems import Problem
from slotwise.services.containers.platform import DEFAULT_IMAGE, ContainerPlatform


def check_image(task: Entry, kind: str, platform: ContainerPlatform) -> Iterator[Problem]:
    place, registries = (kind, "image"), platform.policy.registries
    named = platform.defaults.images if kind == "base" else {}
    image = at(task.node, kind, "image") if task.has(kind, "image") else None
    if image is None and kind == "base" and platform.runner == "kubernetes" and DEFAULT_IMAGE not in named:
        remedy = "Give it an `image`, or set `defaults: {images: {default: IMAGE}}` in platform.yaml."
        yield task.problem(place, f"{task.title} has no base image to run in", remedy)
    if not isinstance(image, str) or image in named or registries is None:
        return
    if not any(_in_full(image).startswith(f"{registry.rstrip('/')}/") for registry in registries):
        remedy = (
            f"Use an image under: {', '.join(registries)}."
            + f" Base images: {', '.join(named)}." * bool(named)
        )
        yield task.problem(place, f"the platform's policy does not allow the registry of {image!r}", remedy)


def _in_full(image: str) -> str:
    """The name with the registry that a container runtime assumes where there is none."""
    first, slash, _ = image.partition("/")
    if slash and ("." in first or ":" in first or first == "localhost"):
        return image
    return f"docker.io/{image}" if slash else f"docker.io/library/{image}"
