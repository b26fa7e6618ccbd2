"""The format of platform.yaml: what the platform team sets once for every pipeline."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, create_model

from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.values import Model

FILE_NAMES = ("platform.yaml", "platform.yml")


class TaskDefaults(v.shared_keys("retries", "timeout", "concurrency", "poll")):  # type: ignore[misc]
    retry_delay: v.Seconds | None = None
    try_timeout: v.Seconds | None = None


class Defaults(TaskDefaults, v.shared_keys("notify")):  # type: ignore[misc]
    timezone: v.Zone = "UTC"


class Policy(Model):
    kinds: list[str] = Field(default=[])
    pipeline_names: v.Pattern | None = Field(
        default=None, description="A regular expression for the whole name."
    )
    task_names: v.Pattern | None = None


class Platform(Model):
    """The platform team's settings for slotwise pipelines."""

    environment: v.Name | None = Field(
        default=None,
        description="A name, such as prod, that keeps runs and deployments apart from other environments'.",
    )
    work_pool: v.Word = "slotwise"
    template: v.Word | None = Field(
        default=None, description="A jinja2 template that replaces or extends flow.py.jinja."
    )
    vars: dict[v.Word, v.Nested] = Field(
        default={}, description="Values that pipelines read as ${{ vars.NAME }}."
    )
    defaults: Defaults = Defaults()
    policy: Policy = Policy()
    # The file that these settings came from, and its template.
    _files: tuple[Path, ...] = ()


@cache
def platform_model() -> type[Platform]:
    """Platform, with the keys that the kinds of task add to it and to its two sections."""
    added: list[Any] = [*dict.fromkeys(kind.platform_keys for kind in kinds().values() if kind.platform_keys)]

    def section(key: str, base: type[Model], **fields: Any) -> tuple[type[Model], Model]:
        parts: list[Any] = [each.model_fields[key].annotation for each in added if key in each.model_fields]
        model = create_model(base.__name__, __base__=(base, *parts), **fields)
        return model, model()

    kind: Any = Literal[tuple(kinds())]
    allowed = (list[kind], Field(default=list(kinds()), description="The kinds of task that are allowed."))
    return create_model(
        "Platform",
        __base__=(Platform, *added),
        __doc__=Platform.__doc__,
        defaults=section("defaults", Defaults),
        policy=section("policy", Policy, kinds=allowed),
    )
