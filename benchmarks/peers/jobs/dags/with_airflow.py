"""Airflow 3: TaskFlow with dynamic task mapping. Frames travel through XCom."""

from typing import Any

import work
from airflow.sdk import DAG, dag, task


@dag
def etl() -> None:
    @task
    def extract(ticker: str) -> Any:
        import stock

        return stock.extract(ticker)

    @task
    def transform(prices: Any) -> Any:
        import stock

        return stock.transform(prices)

    @task
    def stage(best: Any) -> str:
        import stock

        return stock.stage(best)

    @task
    def load(paths: list[str]) -> None:
        import stock

        stock.load(paths)

    prices = extract.expand(ticker=task(work.tickers)())
    load(stage.expand(best=transform.expand(prices=prices)))


@dag
def fanout() -> None:
    nap = task(work.nap, max_active_tis_per_dag=work.SLOTS)
    nap.expand(seconds=task(work.sleeps)())


@dag
def warmup() -> None:
    """Run before the clock starts: a fresh API server is slow to serve its first task."""
    task(work.sleeps)()


etl()
fanout()
warmup()

for name, (_, nodes) in work.graphs().items():
    with DAG(name, max_active_tasks=1000):
        ends: dict[str, Any] = {}
        for node in nodes:
            keys = {"pool": node.pool, "priority_weight": node.priority, "weight_rule": "absolute"}
            ends[node.name] = task(work.nap, task_id=node.name, **keys)(node.seconds)
            ends[node.name] << [ends[need] for need in node.needs]
