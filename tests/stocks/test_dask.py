"""A real scheduler with two worker processes. The last test kills one."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import pytest
from distributed import Client

from slotwise.flows.stock_etl import stock_etl
from tests.stocks.helpers import error_of, prices, stored, write
from tests.support.processes import BIN, free_port, running, wait_until


@pytest.fixture(scope="module")
def cluster(server, tmp_path_factory):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    options = {"cwd": tmp_path_factory.mktemp("dask"), "stderr": subprocess.DEVNULL}
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [BIN / "dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback]
    with ExitStack() as stack:
        stack.enter_context(running([BIN / "dask", "scheduler", "--port", port, *loopback], **options))
        # The workers are not told of the server: its address must come with each task.
        workers = [
            stack.enter_context(running(worker, {"PREFECT_API_URL": None}, **options)) for _ in range(2)
        ]
        with Client(address, timeout=180, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=180)
        yield SimpleNamespace(address=address, workers=workers)


def test_dask_gives_the_answers_and_the_failures_that_threads_give(slotwise, cluster, s3, unique):
    for number in range(20):
        write(f"in/T{number}.csv", f"2024-01-02,{number + 1},1", "2024-01-03,7.5,", "2024-02-01,0,1")
    write("in/BAD.csv", "2024-01-02,1,1", "2024-01-03,oops,1", "2024-01-04,1,1")
    on_dask = ["--dask", cluster.address, "--warehouse", "dask.duckdb", "--staging", s3.save(unique)]

    here, there = slotwise("stocks", "--source", "in"), slotwise("stocks", "--source", "in", *on_dask)

    assert (there.stdout, error_of(there)) == (here.stdout, error_of(here))
    assert len(stored("dask.duckdb")) == 20


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs by process")
@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--staging", "does not share the staging folder"), ("--source", "cannot see the source")],
)
def test_a_folder_that_the_workers_do_not_share_is_refused(slotwise, cluster, flag, cause):
    write("here/A.csv", "2024-01-02,1,1")

    # This path leads to each process's own current folder, as /data does on machines with their own disks.
    assert cause in error_of(slotwise("stocks", "--dask", cluster.address, flag, "/proc/self/cwd/here"))
    assert not list(Path().glob("*.duckdb"))


def test_an_address_that_is_no_schedulers_gets_a_remedy(slotwise):
    assert "dask scheduler" in error_of(slotwise("stocks", "--dask", "tcp://127.0.0.1:port"))


def test_a_worker_killed_in_mid_run_changes_no_answer(slotwise, cluster, site):
    killed, held = Event(), []

    def reply(number):
        def after_the_kill():
            if site.asked.total() > 20:
                held.append(number)
                killed.wait(180)
            return prices(f"2024-01-15,{number},7")

        return after_the_kill

    tickers = {f"T{number}": number for number in range(1, 49)}
    site.replies = {f"/{ticker}": [reply(number)] for ticker, number in tickers.items()}

    with ThreadPoolExecutor() as pool:
        run = pool.submit(stock_etl, list(tickers), site.url + "/{ticker}", dask=cluster.address)
        wait_until(lambda: len(held) >= 2 or run.done(), "both workers to be in a download")
        cluster.workers[0].kill()
        killed.set()
        run.result()

    assert stored() == sorted((ticker, "2024-01-15", number, 7) for ticker, number in tickers.items())
    assert max(site.asked.values()) > 1
