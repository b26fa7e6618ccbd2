"""Making Prefect's deployments match the YAML. Everything that can be refused is, before the first change."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentCreate, DeploymentScheduleCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.pipelines.build.companions import block_for_the_deadline, remove_companions, save_companions
from slotwise.pipelines.build.generate import FUNCTION, generate
from slotwise.pipelines.build.modules import FOLDER, load_flow
from slotwise.pipelines.build.origin import Origin, commit_of, origin
from slotwise.pipelines.build.plan import files, plan_of, tags, timetable
from slotwise.pipelines.bundle import STEP, pack, pull_step
from slotwise.pipelines.language.kinds import given
from slotwise.pipelines.language.platform import Platform
from slotwise.pipelines.language.sources import PipelineFile, platform_of
from slotwise.pipelines.runtime.pinning import deployed_flow
from slotwise.pipelines.runtime.plan_format import plan_in, settings_in
from slotwise.pipelines.runtime.task_graph import TaskGraph
from slotwise.pipelines.schedule.admission import catch_up
from slotwise.pipelines.schedule.after import AFTER, tag_for
from slotwise.pipelines.schedule.dated_runs import defaults_of
from slotwise.pipelines.schedule.environment import DEFAULT, Environment
from slotwise.pipelines.schedule.ticks import Ticks
from slotwise.pipelines.schedule.timetable import Timetable
from slotwise.server import recovery
from slotwise.state.outcomes import Outcomes

TAG = "slotwise-pipeline"
# Prefect repeats a pull step's arguments in an event, and refuses an event past 1.5 MB.
MOST_PACKED_BYTES = 1_000_000
MOST_BYTES = 64 * 2**20
PAGE = 50


@dataclass(frozen=True)
class PreparedDeployment:
    source: PipelineFile
    origin: Origin
    environment: Environment
    schedules: list[CronSchedule]
    # The rest of the arguments of `create_deployment`.
    fields: dict[str, Any]
    defaults: dict[str, Any]

    @property
    def name(self) -> str:
        return self.source.pipeline.name

    @property
    def labels(self) -> dict[str, str]:
        after = _after(self.source)
        follows = {AFTER: json.dumps([after, timetable(self.source)["timezone"]])} if after else {}
        return self.environment.labels | follows


def prepare(source: PipelineFile) -> PreparedDeployment:
    pipeline, home = source.pipeline, source.path.parent
    module = home / FOLDER / source.module
    text = generate(source, module.parent)
    flow, where = load_flow(source, text), origin(source.path)

    read = files(source)
    if sum(file.stat().st_size for file in read) > MOST_BYTES:
        raise _too_large(source)
    contents = {module: text.encode(), **{file: file.read_bytes() for file in read}}
    top = os.path.commonpath([os.path.abspath(path) for path in [home, *contents]])  # noqa: PTH100
    inside = {path: Path(os.path.relpath(path, top)).as_posix() for path in contents}
    archive = pack({inside[path]: content for path, content in contents.items()})
    if len(archive) * 3 / 4 > MOST_PACKED_BYTES:
        raise _too_large(source)

    schedules = []
    if (schedule := Timetable(**timetable(source))).cron and not schedule.has_ended(datetime.now(UTC)):
        schedules.append(CronSchedule(cron=schedule.cron, timezone=schedule.timezone))
    hashes = {inside[path]: hashlib.sha256(content).hexdigest() for path, content in contents.items()}
    folder = f"slotwise-pipelines/{digest(hashes)}"
    step = {
        "folder": folder,
        "archive": archive,
        "project": quote(where.project),
        "source": quote(where.path),
    }
    if own := given({"tags": _tags(source) or None, "limit": pipeline.max_active_runs}):
        step["from_yaml"] = quote(json.dumps(own))
    schema = flow.parameters.model_dump_for_openapi()
    commit = commit_of([source.path, *read, *source.platform._files])
    at = f" at the commit {commit.replace('+', ', with changes that were not committed')}" if commit else ""
    fields = {
        "version": f"{commit} {digest(hashes, where)}".strip(),
        "description": "\n\n".join(
            filter(None, [pipeline.description, f"Deployed from {source.path.name}{at}."])
        ),
        "entrypoint": f"{folder}/{inside[module]}:{FUNCTION}",
        "pull_steps": [{STEP: step}],
        "work_pool_name": source.platform.work_pool,
        "parameter_openapi_schema": schema,
        # A hook reads `notify` from the run's parameters, which a signature's defaults do not reach.
        "parameters": {
            n: p["default"] for n, p in schema["properties"].items() if p.get("default") is not None
        },
    }
    return PreparedDeployment(
        source, where, Environment.of_platform(source.platform), schedules, fields, defaults_of(flow)
    )


def deploy(
    wanted: Sequence[PreparedDeployment], prune: Sequence[tuple[Path, Platform]] = ()
) -> Iterator[tuple[str, str]]:
    """Yields each deployment's name and what was done to it. `prune` is where YAML may have gone from."""
    with get_client(sync_client=True) as client:
        for pool in {each.fields["work_pool_name"] for each in wanted}:
            _require_pool(client, pool)
        blocks = [block_for_the_deadline(client, each.source) for each in wanted]
        existing = [_existing(client, each) for each in wanted]
        kept = {found.id for found in existing if found}
        gone = [
            found
            for found in (_ours(client) if prune else ())
            if found.id not in kept and _is_pruned(found, prune, wanted)
        ]
        for each, found, block in zip(wanted, existing, blocks, strict=True):
            is_same = found is not None and _matches(found, each)
            name = found.name if found else _new_name(each)
            ticks = Ticks(client, each.environment, each.name, each.defaults)
            if found and Environment.of(found).name == DEFAULT != each.environment.name:
                # The pipeline has gained a platform file, and its deployment brings its history along.
                ticks.outcomes.fold(Outcomes(client, each.name, [DEFAULT]).between(None, datetime.now(UTC)))
            if not is_same:
                _save(client, name, each, found)
            save_companions(client, client.read_deployment_by_name(f"{each.name}/{name}"), each.source, block)
            ticks.store_earlier_runs()
            if each.source.pipeline.catchup:
                catch_up(ticks, settings_in(plan_of(each.source)))
            yield f"{each.name}/{name}", "unchanged" if is_same else "updated" if found else "created"
        for found in gone:
            remove_companions(client, found)
            client.delete_deployment(found.id)
            yield f"{client.read_flow(found.flow_id).name}/{found.name}", "removed"


def ensure_recovery() -> str:
    """Turn recovery on, unless someone has turned it off. Returns what to tell the user where that cannot be done."""
    with get_client(sync_client=True) as client:
        try:
            if recovery.turn_on_by_default(client) or recovery.is_turned_off():
                return ""
        except recovery.Unavailable as error:
            return f"{recovery.IS_OFF} {error}"
    return f"{recovery.IS_OFF} One of its automations is missing or switched off.\n  slotwise recovery on"


def _after(source: PipelineFile) -> list[str]:
    return source.pipeline.trigger.after if source.pipeline.trigger else []


def _tags(source: PipelineFile) -> list[str]:
    return [*tags(source), *map(tag_for, _after(source))]


def _require_pool(client: SyncPrefectClient, name: str) -> None:
    try:
        client.read_work_pool(name)
    except ObjectNotFound:
        raise SlotwiseError(
            f"There is no work pool {name!r}, so nothing was deployed.",
            f"Create it: prefect work-pool create {name} --type process",
        ) from None


def _new_name(wanted: PreparedDeployment) -> str:
    return wanted.environment.name if wanted.environment.is_named else wanted.name


def _existing(client: SyncPrefectClient, wanted: PreparedDeployment) -> DeploymentResponse | None:
    """The deployment to update. It keeps its name when its platform file gains the key `environment`."""
    of_the_flow = client.read_deployments(
        flow_filter=FlowFilter.model_validate({"name": {"any_": [wanted.name]}})
    )
    of_the_flow.sort(key=lambda each: Environment.of(each).name != wanted.environment.name)
    ours = (each for each in of_the_flow if _is_in_the_environment(each, wanted))
    found = next(ours, None) or next((each for each in of_the_flow if each.name == _new_name(wanted)), None)
    if not found:
        for other in of_the_flow:
            if pull_step(other) and Environment.of(other).name in ("", DEFAULT):
                logger().warning(
                    "The deployment %s/%s belongs to no environment, and goes on beside the new one. If they do the "
                    "same work, remove it: prefect deployment delete %s/%s",
                    *[wanted.name, other.name] * 2,
                )
        return None
    made, full_name, remedy = _origin(found), f"{wanted.name}/{found.name}", "Rename this pipeline"
    if made is None or made.project not in ("", wanted.origin.project):
        whose = f"comes from {made.project}" if made else "was not made from YAML"
    elif not _is_in_the_environment(found, wanted):
        theirs = Environment.of(found).name
        whose = (
            f"belongs to the environment {theirs}"
            if theirs
            else "may have been made with another platform file"
        )
        first = "Give" if theirs else "Deploy once with the unedited files that made it, or give"
        remedy = f"{first} this platform file an `environment: NAME` of its own"
    else:
        return found
    raise SlotwiseError(
        f"{wanted.source.path}: the deployment {full_name} {whose}, so nothing was deployed.",
        f"{remedy}, or remove that one: prefect deployment delete {full_name}",
    )


def _is_in_the_environment(found: DeploymentResponse, wanted: PreparedDeployment) -> bool:
    """One that was made with no platform file, or by version 2, goes to the nearest file or to one that it matches."""
    theirs, source = Environment.of(found).name, wanted.source
    if theirs in wanted.environment.names or theirs not in ("", DEFAULT) or not pull_step(found):
        return theirs in wanted.environment.names
    is_same_pool = found.work_pool_name == source.platform.work_pool
    may_be_its_file = not wanted.environment.is_named and _is_nearest(source.platform, source.path)
    if may_be_its_file and (is_same_pool or theirs == DEFAULT):
        return True
    with suppress(SlotwiseError), deployed_flow(found) as flow:
        old, new = TaskGraph.of(flow).plan, plan_in(plan_of(source), source.path.parent)
        is_same_work = [task.definition for task in old.tasks] == [task.definition for task in new.tasks]
        return is_same_pool and is_same_work and old.variables == new.variables
    return False


def _is_nearest(platform: Platform, path: Path) -> bool:
    nearest = platform_of(path, None)
    return [file.resolve() for file in nearest._files[:1]] == [file.resolve() for file in platform._files[:1]]


def _is_pruned(
    found: DeploymentResponse, prune: Sequence[tuple[Path, Platform]], wanted: Sequence[PreparedDeployment]
) -> bool:
    """Only a deployment of an environment that is being deployed is removed."""
    made, theirs = _origin(found), Environment.of(found).name
    for path, platform in prune:
        if made and origin(path).holds(made):
            environments = [Environment.of_platform(platform), *(each.environment for each in wanted)]
            is_unlabelled = (
                theirs in ("", DEFAULT) and not environments[0].is_named and _is_nearest(platform, path)
            )
            if is_unlabelled or any(theirs in each.names for each in environments):
                return True
    return False


def _ours(client: SyncPrefectClient) -> Iterator[DeploymentResponse]:
    tagged = DeploymentFilter.model_validate({"tags": {"all_": [TAG]}})
    for offset in count(0, PAGE):
        yield from (page := client.read_deployments(deployment_filter=tagged, limit=PAGE, offset=offset))
        if len(page) < PAGE:
            return


def _origin(deployment: DeploymentResponse) -> Origin | None:
    step = pull_step(deployment)
    return Origin(unquote(step["project"]), unquote(step["source"])) if step else None


def _matches(found: DeploymentResponse, wanted: PreparedDeployment) -> bool:
    """Also false where the UI was used to change what the YAML sets."""
    same = all(getattr(found, key) == wanted.fields[key] for key in ("work_pool_name", "parameters"))
    # A later commit with the same files leaves it as it is, unless it was made from changes that had no commit.
    (*commit, files), (*_, own_files) = (found.version or "-").split(), wanted.fields["version"].split()
    same = (
        same and files == own_files and (found.version == wanted.fields["version"] or "+" not in str(commit))
    )
    same = same and Environment.of(found).name == wanted.environment.name
    same = same and (found.labels or {}).get(AFTER) == wanted.labels.get(AFTER)
    limit = wanted.source.pipeline.max_active_runs
    same = same and limit in (None, found.global_concurrency_limit and found.global_concurrency_limit.limit)
    return (
        same
        and {TAG, *_tags(wanted.source)} <= {*found.tags}
        and [each.schedule for each in found.schedules] == wanted.schedules
    )


def _save(
    client: SyncPrefectClient, name: str, wanted: PreparedDeployment, found: DeploymentResponse | None
) -> None:
    # What the YAML has no key for is the operators' to set, and stays: a pause, tags, job variables, a limit.
    kept: dict[str, Any] = {"tags": [], "concurrency_limit": None}
    if found:
        kept = {key: getattr(found, key) for key in ("paused", "job_variables", "concurrency_options")}
        before = json.loads(unquote((pull_step(found) or {}).get("from_yaml", "{}")))
        limit = None if before.get("limit") else found.global_concurrency_limit
        kept |= {
            "tags": {*found.tags} - {*before.get("tags", ())},
            "concurrency_limit": limit and limit.limit,
        }
        if found.work_pool_name == wanted.fields["work_pool_name"]:
            kept["work_queue_name"] = found.work_queue_name
    kept["tags"] = sorted({TAG, *kept["tags"], *_tags(wanted.source)})
    kept["concurrency_limit"] = wanted.source.pipeline.max_active_runs or kept["concurrency_limit"]
    active = not (wanted.source.pipeline.schedule and wanted.source.pipeline.schedule.paused)
    if found and found.schedules:
        active = any(each.active for each in found.schedules)
    schedules = [DeploymentScheduleCreate(schedule=each, active=active) for each in wanted.schedules]
    flow = client.create_flow_from_name(wanted.name)
    body = DeploymentCreate(
        flow_id=flow,
        name=name,
        schedules=schedules,
        labels=dict(wanted.labels),
        **wanted.fields,
        **kept,
    )
    # The client's own method takes no labels, which each run of the deployment inherits.
    client.request("POST", "/deployments/", json=body.model_dump(mode="json", exclude_unset=True))


def _too_large(source: PipelineFile) -> SlotwiseError:
    return SlotwiseError(
        f"{source.path}:1: the files that it reads are too large to bundle with a deployment: the limit is "
        f"{MOST_PACKED_BYTES / 1e6:g} MB once compressed. Nothing was deployed.",
        "Put the large ones where the worker can read them, and name them by an absolute path.",
    )
