"""Which ledger a call writes to, and which entries in it are this call's."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId, FlowRunFilterTags
from prefect.client.schemas.sorting import FlowRunSort
from prefect.context import TaskRunContext

from slotwise.common.digest import digest
from slotwise.common.logs import logger
from slotwise.runs.ledger import FORMAT
from slotwise.runs.store import Record, RecordStore
from slotwise.service import Adapter
from slotwise.slots.lineage import lineage

STEPS = f"{FORMAT}-step-"
RESUMES = f"{FORMAT}-resumes"

_name: ContextVar[str] = ContextVar("slotwise_step", default="")

# How often each run above a call had been tried when the call took its entries.
Tries = dict[UUID, int]
_taken: defaultdict[tuple[UUID, str], dict[str, Tries]] = defaultdict(dict)
_lock = threading.Lock()


@contextmanager
def named(name: str) -> Iterator[None]:
    """Keep the remote calls in this block apart from equal ones elsewhere, whatever order a retry makes them in."""
    token = _name.set(name)
    try:
        yield
    finally:
        _name.reset(token)


def target_key(runs: Sequence[FlowRun], service: Adapter) -> str:
    """The target, and the subflows and task that the call stands in: a retry may skip any of those as cached."""
    task = TaskRunContext.get()
    flows = [run.flow_id for run in runs[1:-1]]
    return digest(service.kind, service.target, _name.get(), flows, task and task.task.name)


def find_home(runs: Sequence[FlowRun], service: Adapter, items: Sequence[str], resume: bool) -> UUID:
    """The flow run whose ledger this call uses: its own root, or with `resume` that of an earlier run.

    The root gets a record of the call, for a retry and for `slotwise cancel`; the run gets a tag, for `resume`.
    """
    target = target_key(runs, service)
    work = digest(target, sorted(items))
    tag, key, root = f"slotwise-{work}", STEPS + work, RecordStore(runs[-1].id)
    home = _earlier_home(runs, key, tag) if resume and not root.read(key) else None
    record = {
        "kind": service.kind,
        "address": service.address,
        "target": target,
        "home": home or str(root.id),
    }
    stored = root.put(key, record)
    with get_client(sync_client=True) as client:
        client.update_flow_run(runs[0].id, tags={*runs[0].tags, tag})
    return UUID(stored["home"])


def steps_of(root: UUID) -> Iterator[tuple[str, Record]]:
    """The calls of a root flow run, then those of the run that it resumed, and so on."""
    seen: set[str | None] = {None}
    current: str | None = str(root)
    while current not in seen:
        seen.add(current)
        store = RecordStore(UUID(current))
        yield from store.read(STEPS).items()
        current = store.read(RESUMES).get(RESUMES, {}).get("root")


def _earlier_home(runs: Sequence[FlowRun], key: str, tag: str) -> str | None:
    """A flow's first resumed call picks the earlier run, and its later calls keep to that one.

    Otherwise a step that the killed run never reached would adopt the same step of the night before.
    """
    others = FlowRunFilterId(not_any_=[run.id for run in runs])
    with get_client(sync_client=True) as client:
        same = FlowRunFilter(id=others, tags=FlowRunFilterTags(all_=[tag]))
        found = client.read_flow_runs(flow_run_filter=same, sort=FlowRunSort.START_TIME_DESC, limit=1)
    RecordStore(runs[-1].id).put(RESUMES, {"root": str(lineage(found[0].id)[-1].id) if found else None})
    if home := next((str(step["home"]) for name, step in steps_of(runs[-1].id) if name == key), None):
        logger().info("Resuming the work of flow run %s.", home)
    else:
        logger().warning(
            "There is no earlier run of this target, parameters and items to resume: starting anew."
        )
    return home


@contextmanager
def entries(runs: Sequence[FlowRun], target: str, items: Sequence[str]) -> Iterator[list[str]]:
    """Name each item `DIGESTxOCCURRENCE`, counting the equal items that this root run has met before.

    So a second equal call is new work, while a retry gets the same names again: a call that fails gives
    its names back, and so does one whose flow or task has since been retried.
    """
    tries = {run.id: run.run_count for run in runs}
    if context := TaskRunContext.get():
        tries[context.task_run.id] = context.task_run.run_count
    names: list[str] = []
    met: Counter[str] = Counter()
    with _lock:
        taken = _taken[runs[-1].id, target]
        for item in items:
            met[item] += 1
            while _still_holds(taken.get(name := f"{item}x{met[item]}"), tries):
                met[item] += 1
            taken[name] = tries
            names.append(name)
    try:
        yield names
    except BaseException:
        with _lock:
            for name in names:
                taken.pop(name, None)
        raise


def _still_holds(then: Tries | None, now: Tries) -> bool:
    return then is not None and all(now.get(run, count) == count for run, count in then.items())
