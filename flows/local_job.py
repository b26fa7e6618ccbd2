"""Run code from git as a process on this machine, as a pipeline's `base` task does on the local runner."""

from prefect import flow

from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.results import Run
from slotwise.engine.run_items import run_items
from slotwise.services.containers import program as p
from slotwise.services.local.adapter import LocalAdapter
from slotwise.values.references import Scope


@flow(name="local-job", flow_run_name=named_for("local"), **REMOTE_FLOW)
@managed
def local_job(
    checkout: dict[str, str],
    args: p.Args = None,
    env: p.Env = None,
    secrets: p.Secrets = None,
    param: o.Param = None,
    items: o.Items = None,
    concurrency: o.Concurrency = 4,
    poll: o.Poll = 0.25,
    timeout: o.Timeout = None,
    retries: o.Retries = 0,
    weight: o.Weight = None,
    limit: o.Limit = None,
    notify: o.Notify = None,
    key: o.Key = None,
    encoding: o.Encoding = "utf-8",
) -> list[Run] | Order:
    """Run a process for each item, each in a checkout of its own."""
    options = o.RunOptions.among(locals())
    program = p.Program([], args or [], env or {}, secrets or {}, checkout)
    return run_items(LocalAdapter(program, Scope({"parameters": param or {}})), options)
