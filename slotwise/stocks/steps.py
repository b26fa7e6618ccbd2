"""The stock ETL's steps, as Prefect tasks over batches of tickers."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import count
from slotwise.stocks.dask_cluster import dask_cluster
from slotwise.stocks.days import days_of
from slotwise.stocks.extract import Extracted, extract_batch, gather
from slotwise.stocks.memory import release_memory
from slotwise.stocks.prices import ReadOptions
from slotwise.stocks.retention import delete_old_runs
from slotwise.stocks.runners import BatchRunner, Work, batch_name, batch_task, threads
from slotwise.stocks.sources import PriceSource
from slotwise.stocks.staging import (
    Staged,
    StagingFolder,
    begin,
    file_names,
    finish,
    write_files,
)
from slotwise.stocks.warehouses.upsert import Loaded, StockTables

_EXTRACT, _STAGE, _LOAD = batch_task("extract"), batch_task("stage"), batch_task("load")


def task_runner(
    concurrency: int, dask: str | None, source: PriceSource, staging: StagingFolder
) -> AbstractContextManager[BatchRunner]:
    return dask_cluster(dask, source, staging) if dask else threads(concurrency)


def extract(runner: BatchRunner, source: PriceSource, options: ReadOptions, months: int | None) -> Extracted:
    """Read and clean every file, and find its monthly highs."""
    batches: list[tuple[str, Work]] = []
    for files in sorted(runner.batches(source.files, per_slot=2), key=source.size, reverse=True):
        work = partial(extract_batch, replace(source, files=files, failures=()), options, months)
        batches.append((batch_name([file.label for file in files]), work))
    return gather(source, runner.map(_EXTRACT, batches), months)


def stage_files(runner: BatchRunner, found: Extracted, staging: StagingFolder) -> Staged:
    """Write the files. The days are then taken out of `found`, as the load needs their memory."""
    if not found.highs:
        return Staged(staging, files=[], rows=0)
    [highs] = found.highs
    names = file_names(highs["ticker"].unique())
    batches: list[tuple[str, Work]] = []
    day_files: list[str] = []
    for tickers in runner.batches(list(names), per_slot=1):
        day_files.append(f"days_{len(day_files) + 1}.csv")
        own_highs, own_days = highs[highs["ticker"].isin(tickers)], days_of(found.days, tickers)
        batches.append(
            (batch_name(tickers), partial(write_files, own_highs, names, own_days, day_files[-1], staging))
        )
    staged = Staged(staging, list(names.values()), len(highs), day_files, sum(map(len, found.days)))
    begin(staged)
    for outcome in runner.map(_STAGE, batches):
        if isinstance(outcome, BaseException):
            finish(staged)
            raise outcome
    found.days.clear()
    return staged


def load(runner: BatchRunner, staged: Staged, warehouse: StockTables) -> Loaded:
    if not staged.files:
        return Loaded([])
    release_memory()
    try:
        loaded: Loaded = runner.call(
            _LOAD, count(len(staged.files), "ticker"), partial(warehouse.load, staged)
        )
    finally:
        finish(staged)
    return loaded


def prune(staging: StagingFolder, keep: int | None) -> None:
    """The table is loaded by now, so trouble in clearing up is no reason to fail."""
    if keep is None:
        return
    try:
        if runs := delete_old_runs(staging, keep):
            logger().info("Deleted the staged files of %s.", count(runs, "run"))
    except SlotwiseError as error:
        logger().warning("Old staged files were not deleted. %s", error)
