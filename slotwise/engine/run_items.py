"""A service's flow as a plan of one task: what it continues, and the runs that it returns."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from prefect.client.orchestration import get_client

from slotwise.common.digest import digest
from slotwise.common.errors import UsageError
from slotwise.common.logs import logger
from slotwise.common.stop import stopping
from slotwise.common.text import count
from slotwise.compat.flow_runs import is_started_by_a_worker
from slotwise.engine.executor import Executor
from slotwise.engine.fan_out import FanOutRun, prepare
from slotwise.engine.identity import Names, target_key
from slotwise.engine.managed import ManagedRun, current_run
from slotwise.engine.options import RunOptions
from slotwise.engine.order import Order
from slotwise.engine.plan import Plan, Policy, Task
from slotwise.engine.results import Run, RunsFailed, units_failure
from slotwise.engine.similar_runs import refuse_if_running, run_to_continue, tags_of
from slotwise.engine.standing import Standing, new_fan_out, predecessor, records_of, standing_of
from slotwise.engine.timeline import order_page
from slotwise.engine.timings import order_of
from slotwise.engine.units import Call, TaskRun, Work
from slotwise.engine.views import Views
from slotwise.server.display import show_page
from slotwise.server.limit import SharedLimit
from slotwise.server.requests import patiently
from slotwise.service import Adapter, Parameters
from slotwise.state.history import NoHistory
from slotwise.state.ledger.records import FanOut, ListedItem
from slotwise.state.ledger.task_records import NOT_STARTED, Resume
from slotwise.values.items import Item, load_items
from slotwise.values.references import Scope

_FAN_OUTS = "fan-outs"

_prints_no_outputs: ContextVar[bool] = ContextVar("slotwise_prints_no_outputs", default=False)


@contextmanager
def without_outputs() -> Iterator[None]:
    """For a command that does not print the runs' outputs, each of which can cost a request."""
    token = _prints_no_outputs.set(True)
    try:
        yield
    finally:
        _prints_no_outputs.reset(token)


@dataclass(eq=False, kw_only=True)
class _OneTask(Call):
    listed: Work

    def work(self, task: Task, scope: Scope) -> Work:
        return self.listed


def run_items(adapter: Adapter, options: RunOptions) -> list[Run] | Order:
    """Check everything, then run each item once. Returns the runs in the items' order, or raises RunsFailed."""
    run, has_items = current_run(), options.items is not None
    for flag in ("weight", "key"):
        if getattr(options, flag) and not has_items:
            raise UsageError(f"--{flag} names a field of the items, but there is no --items.")
    items = [Item({}, "--param")] if options.items is None else load_items(options.items, options.encoding)
    # A fan-out's items get their keys once they are recorded, and their inputs are never compared.
    unused = [""] * len(items)
    work = Work(
        items=items,
        keys=unused,
        inputs=unused,
        adapter=lambda: adapter,
        shared=options.param or {},
        parameters=items,
    )
    shared = ("concurrency", "weight", "key", "limit", "retries", "poll")
    policy = Policy(**{name: getattr(options, name) for name in shared})
    with ExitStack() as unopened, stopping(options.timeout) as stop, Names(run.lineage) as names:
        unopened.callback(adapter.close)
        parameters = prepare(adapter, work, policy, stop)
        if policy.limit:
            SharedLimit(policy.limit, run.owner.root, stop)
        order = order_of(work, policy, adapter.target)
        if options.plan:
            logger().info("%s", order.prediction)
            show_page(order_page(order), "The order in which the items would start")
            return order
        standing = _record(run, names, adapter, work, parameters, order, options)
        work.keys = [item.identity for item in standing.items]
        is_deployed = len(run.lineage) == 1 and is_started_by_a_worker(run.owner.root.id)
        reads_outputs = not (is_deployed or _prints_no_outputs.get())

        def open_task(task: TaskRun, _: object) -> FanOutRun:
            unopened.pop_all()
            return FanOutRun(run.owner, task, adapter, parameters, order, standing, True, reads_outputs)

        spec = Task(name="items", kind=adapter.kind, for_each=[] if has_items else None, policy=policy)
        history, views = NoHistory(run.owner.contents.marks), Views(run.lineage[0], is_one_task=True)
        history.take(
            Resume(
                keep_changed=options.keep_changed
                or any(each.keep_changed for each in run.owner.contents.resumes[-1:])
            )
        )
        ended = Executor(run, history, views, open_task).execute(
            _OneTask(plan=Plan(name="", tasks=[spec]), listed=work), standing.fan_out.namespace, stop
        )
        [task] = ended.tasks.values()
        has_faults = any(unit.run and not unit.succeeded for unit in task.units)
        for unit in task.units:
            unit.run = replace(unit.run or Run(NOT_STARTED), item=unit.item.values)
        runs = [u.run for u in task.units if u.run] or [Run(NOT_STARTED, item=item.values) for item in items]
        if task.end.passed:
            return runs
        failure = units_failure(
            list(zip(order.labels, runs, strict=True)), has_items, stop.reason, adapter.target
        )
        if task.end.error and not (stop.reason or has_faults):
            failure = RunsFailed(task.end.error)
        failure.runs = runs
        raise failure


def _record(
    run: ManagedRun,
    names: Names,
    adapter: Adapter,
    work: Work,
    parameters: Sequence[Parameters],
    order: Order,
    options: RunOptions,
) -> Standing:
    """Put the call in the ledger, as the next version of the one that it continues, if any."""
    owner, call, root = run.owner, run.lineage[0], str(run.owner.root.id)
    target = target_key(run.lineage, adapter)
    identities = names.number(f"identities of {target}", [digest(item.values) for item in work.items])
    items = list(
        map(ListedItem, names.number(target, list(map(digest, parameters))), identities, order.labels)
    )
    new = new_fan_out(root, adapter, target, items)
    new = replace(new, group=digest(target, "group", work.shared), subflow=str(call.id), title=call.name)
    listed = {item.name for item in items}
    with owner.matching:
        # Only a flow's first resumed call picks an earlier run. Otherwise a call that the killed run never
        # reached would adopt the same call of the night before.
        if options.resume and not owner.contents.has_inherited:
            if earlier := run_to_continue(owner, new, listed):
                owner.take_over(earlier, run.stop)
            owner.writer.append([{"type": "inherited"}], run.stop)
        eligible = [
            each for each in owner.contents.current_fan_outs() if options.resume or each.flow_run == root
        ]
        free = [each for each in eligible if names.is_free(_FAN_OUTS, each.id) and not each.task]
        old = predecessor(owner.contents, free, new, listed)
        if not (old or options.run_anyway):
            refuse_if_running(owner, new, listed)
        same_target = (each for each in [old, *reversed(eligible)] if each and each.target == target)
        new = replace(new, home=next(same_target, new).home, replaces=old.id if old else None)
        owner.writer.append(records_of(owner.contents, new, items), run.stop)
        names.take(_FAN_OUTS, new.id)
        owner.opened.add(new.id)
    # The tags come last, so that another resume finds this run only once it holds all that it has inherited.
    with get_client(sync_client=True) as client:
        patiently(lambda: client.update_flow_run(call.id, tags={*call.tags, *tags_of(new)}), run.stop)

    # Outside a pipeline nothing says that a call with other parameters is the same work, edited.
    standing = standing_of(owner.contents, new, items, by_key=False)
    if old:
        _announce(standing, old, {item.identity for item in owner.contents.items_of(old)})
    elif options.resume:
        logger().warning(
            "There is no unfinished run of this target and parameters to continue: starting anew."
        )
    return standing


def _announce(standing: Standing, old: FanOut, earlier_items: set[str]) -> None:
    kept, running = len(standing.succeeded), len(standing.running)
    new = len({item.identity for item in standing.items} - earlier_items) if old.items else 0
    parts = [
        f"keeping {count(kept, 'item')} that succeeded",
        f"re-attaching to {running:,}",
        f"starting {len(standing.items) - kept - running:,}" + (f" ({new:,} new)" if new else ""),
    ]
    if standing.removed:
        parts.append(f"following {count(len(standing.removed), 'removed item')} to the end")
    earlier = f"{old.title!r} ({old.flow_run})" if old.title else old.flow_run
    logger().info("Continuing the run %s: %s.", earlier, ", ".join(parts))
