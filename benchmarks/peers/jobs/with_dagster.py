"""Dagster: `DynamicOut`, then `.map` and `.collect`."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import dagster as dg
import work


@dg.op(out=dg.DynamicOut())
def tickers() -> Iterator[dg.DynamicOutput[str]]:
    for index, ticker in enumerate(work.tickers()):
        yield dg.DynamicOutput(ticker, mapping_key=f"{index:05}")


@dg.op
def extract(ticker: str) -> Any:
    import stock

    return stock.extract(ticker)


@dg.op
def transform(prices: Any) -> Any:
    import stock

    return stock.transform(prices)


@dg.op
def stage(best: Any) -> str:
    import stock

    return stock.stage(best)


@dg.op
def load(paths: list[str]) -> None:
    import stock

    stock.load(paths)


@dg.job
def etl() -> None:
    load(tickers().map(extract).map(transform).map(stage).collect())


@dg.op(out=dg.DynamicOut())
def sleeps() -> Iterator[dg.DynamicOutput[float]]:
    for index, seconds in enumerate(work.sleeps()):
        yield dg.DynamicOutput(seconds, mapping_key=f"{index:05}")


@dg.op
def nap(seconds: float) -> None:
    work.nap(seconds)


@dg.job
def fanout() -> None:
    sleeps().map(nap)


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing), config_schema=float)
def node(context: dg.OpExecutionContext) -> None:
    work.nap(context.op_config)


def graph() -> dg.JobDefinition:
    name = os.environ["PEER_GRAPH"]

    def body() -> None:
        ends: dict[str, Any] = {}
        for each in work.graphs()[name][1]:
            op = node.configured(each.seconds, each.name).tag(
                {"pool": each.pool, "dagster/priority": each.priority}
            )
            ends[each.name] = op(after=[ends[need] for need in each.needs])

    return dg.job(name=name)(body)


def execute(name: str) -> bool:
    """Steps of the ETL are too short to repay a process each; the fan-out needs them to run side by side."""
    # Unless the storage modules are preloaded too, every step imports SQLAlchemy afresh.
    preload = [f"dagster._core.storage.{part}" for part in ("event_log", "runs", "schedules")]
    forkserver = {"forkserver": {"preload_modules": [*preload, "dagster", "upath"]}}
    processes: dict[str, Any] = {"max_concurrent": work.SLOTS, "start_method": forkserver}
    if name in work.graphs():
        os.environ["PEER_GRAPH"], pools, name = name, work.graphs()[name][0], "graph"
        limits = [{"key": "pool", "value": pool, "limit": size} for pool, size in pools.items()]
        processes |= {"max_concurrent": sum(pools.values()), "tag_concurrency_limits": limits}
    executor = {"in_process": {}} if name == "etl" else {"multiprocess": processes}
    return dg.execute_job(
        dg.reconstructable(globals()[name]),
        instance=dg.DagsterInstance.get(),
        run_config={"execution": {"config": executor}},
    ).success


if __name__ == "__main__":
    sys.exit(not execute(sys.argv[1]))
