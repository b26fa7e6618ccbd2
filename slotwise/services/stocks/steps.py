"""The stock ETL's steps, as Prefect tasks over batches of tickers."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.text import count
from slotwise.services.stocks.dask_cluster import dask_cluster
from slotwise.services.stocks.extract import Extracted, extract_batch, gather
from slotwise.services.stocks.prices import ReadOptions
from slotwise.services.stocks.runners import BatchRunner, Work, batch_name, batch_task, threads
from slotwise.services.stocks.sources import PriceSource
from slotwise.services.stocks.staging import (
    Staged,
    StagingFolder,
    delete_old_runs,
    file_names,
    finish,
    write_files,
)
from slotwise.services.stocks.warehouses.upsert import Loaded, StockTables

_EXTRACT, _STAGE, _LOAD = batch_task("extract"), batch_task("stage"), batch_task("load")


def task_runner(
    concurrency: int, dask: str | None, source: PriceSource, staging: StagingFolder
) -> AbstractContextManager[BatchRunner]:
    return dask_cluster(dask, source, staging) if dask else threads(concurrency)


def extract(runner: BatchRunner, source: PriceSource, options: ReadOptions, months: int | None) -> Extracted:
    """Read and clean every file, and find its monthly highs."""
    batches: list[tuple[str, Work]] = []
    for files in sorted(runner.batches(source.files, per_slot=3), key=source.size, reverse=True):
        work = partial(extract_batch, replace(source, files=files, failures=()), options, months)
        batches.append((batch_name([file.label for file in files]), work))
    return gather(source, runner.map(_EXTRACT, batches), months)


def stage_files(runner: BatchRunner, found: Extracted, staging: StagingFolder) -> Staged:
    if not found.highs:
        return Staged(staging, files=[], rows=0)
    [highs] = found.highs
    names = file_names(highs["ticker"].unique())
    batches: list[tuple[str, Work]] = []
    for tickers in runner.batches(list(names), per_slot=1):
        work = partial(write_files, highs[highs["ticker"].isin(tickers)], names, staging)
        batches.append((batch_name(tickers), work))
    staged = Staged(staging, list(names.values()), len(highs))
    for outcome in runner.map(_STAGE, batches):
        if isinstance(outcome, BaseException):
            finish(staged)
            raise outcome
    return staged


def load(staged: Staged, warehouse: StockTables) -> Loaded:
    if not staged.files:
        return Loaded([], changed=0, kept=0)
    try:
        loaded: Loaded = _LOAD(count(len(staged.files), "ticker"), partial(warehouse.load, staged))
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
