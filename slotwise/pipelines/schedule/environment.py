"""Environments, which keep the runs, ticks, durations and deployments of one server apart.

A run or a deployment carries its environment in its labels. Those of versions 1 and 2 have none.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from slotwise.common.digest import digest
from slotwise.pipelines.build.origin import Origin, origin
from slotwise.pipelines.language.platform import FILE_NAMES, Platform

# `slotwise pipeline test` needs an environment, and must not wait for Prefect's imports.
if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.client.schemas import FlowRun
    from prefect.client.schemas.responses import DeploymentResponse

# That of a pipeline with no platform file.
DEFAULT = "default"
_NAME, _EARLIER = "slotwise.environment", "slotwise.earlier-environments"


@dataclass(frozen=True)
class Environment:
    """Without the key `environment`, it is named for its platform file and that file's place, as FILE@DIGEST."""

    # Empty where it is not known.
    name: str = ""
    # The names that the same file had before it got the key, and before its repository got a remote.
    earlier: tuple[str, ...] = ()

    @classmethod
    def of_platform(cls, platform: Platform) -> Environment:
        names = [
            *filter(None, [platform.environment]),
            *(_names_of(platform._files[0]) if platform._files else [DEFAULT]),
        ]
        return cls(names[0], tuple(names[1:]))

    @classmethod
    def of(cls, thing: FlowRun | DeploymentResponse) -> Environment:
        labels: Mapping[str, Any] = thing.labels or {}
        return cls(labels.get(_NAME, ""), tuple(filter(None, labels.get(_EARLIER, "").split("/"))))

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.earlier

    @property
    def is_named(self) -> bool:
        return "@" not in self.name and self.name not in ("", DEFAULT)

    @property
    def labels(self) -> dict[str, str]:
        return {_NAME: self.name, _EARLIER: "/".join(self.earlier)} if self.name else {}

    def is_same(self, other: Environment) -> bool:
        return self.name in other.names or other.name in self.names

    def is_called(self, text: str) -> bool:
        """Whether a user who types that means this one. A file's name is enough."""
        return text in (self.name, self.name.partition("@")[0])

    def deployment(self, client: SyncPrefectClient, pipeline: str) -> DeploymentResponse | None:
        """The pipeline's deployment in this environment, or else one that has no environment yet."""
        from prefect.client.schemas.filters import FlowFilter

        found = client.read_deployments(flow_filter=FlowFilter.model_validate({"name": {"any_": [pipeline]}}))
        by_name = {
            Environment.of(each).name: each
            for each in found
            if Environment.of(each).name or each.name == pipeline
        }
        return next((by_name[name] for name in [*self.names, ""] if name in by_name), None)

    def has(self, run: FlowRun, deployment: DeploymentResponse | None) -> bool:
        """Whether the run counts here. `deployment` is this environment's. Where that cannot be told, it does."""
        from slotwise.state.ledger.log import Ledger

        if (theirs := Environment.of(run).name) or not self.name:
            return not self.name or theirs in self.names
        if run.deployment_id:
            return not deployment or deployment.id == run.deployment_id
        if run.parent_task_run_id or not (claim := next(iter(Ledger(run.id).contents.claims), None)):
            return True
        files = {name.partition("@")[0] for name in self.names if "@" in name} - {*FILE_NAMES}
        if not claim.get("platform"):
            return not files
        file = Path(claim["folder"], claim["platform"])
        if file.exists():
            return not {*_names_of(file)}.isdisjoint(self.names)
        return files == {file.name} - {*FILE_NAMES}


def _names_of(file: Path) -> list[str]:
    places = dict.fromkeys([origin(file), Origin("", file.resolve().as_posix())])
    return [f"{file.name}@{digest(place.project, place.path)[:8]}" for place in places]
