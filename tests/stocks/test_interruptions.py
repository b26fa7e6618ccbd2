import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from filelock import FileLock

from slotwise.flows.stock_etl import stock_etl
from tests.stocks.helpers import prices, stored, succeeded, write
from tests.support.environment import ROOT
from tests.support.processes import BIN, running, wait_until

TICKERS, MONTHS = 200, 60
COMMAND = ["stocks", "--source", "in.csv", "--months", "all"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def write_all_at(price):
    days = [f"{2000 + month // 12}-{month % 12 + 1:02}-15" for month in range(MONTHS)]
    rows = [(f"T{number}", day, price, 1) for number in range(TICKERS) for day in days]
    write("in.csv", *rows, header="ticker,date,open,volume")


def whole_tables_price():
    rows = stored()
    assert len(rows) == len({row[:2] for row in rows}) == TICKERS * MONTHS
    [price] = {row[2] for row in rows}
    return price


def staged_files():
    return len(list(Path("staging").glob("*/price_*")))


def test_two_first_runs_at_once_leave_one_whole_table(slotwise):
    write_all_at(1)
    commands = [BIN / "slotwise", *COMMAND], [BIN / "python", ROOT / "flows/stock_etl.py", *COMMAND[1:]]

    with ExitStack() as stack:
        with FileLock("stocks.duckdb.lock"):  # Lines both up at the load.
            runs = [stack.enter_context(running(command, **QUIET)) for command in commands]
            wait_until(lambda: staged_files() == 2 * TICKERS, "both runs to stage")

        assert [run.wait() for run in runs] == [0, 0]
    assert whole_tables_price() == 1


def test_runs_on_several_threads_take_turns(slotwise):
    write_all_at(1)

    with ThreadPoolExecutor() as pool:
        changes = pool.map(lambda _: stock_etl(source="in.csv", months="all").changed, range(3))

    assert sorted(changes) == [0, 0, TICKERS * MONTHS]


def has_open(process, suffix):
    with suppress(psutil.Error):
        return any(file.path.endswith(suffix) for file in psutil.Process(process.pid).open_files())


def test_a_kill_during_the_load_leaves_the_old_table_or_the_new(slotwise):
    write_all_at(1)
    succeeded(slotwise(*COMMAND))

    # DuckDB has the first file open throughout the load, and the second from the commit on.
    for price, suffix in enumerate([".duckdb", ".duckdb.wal"], 2):
        before = whole_tables_price()
        write_all_at(price)
        with running([BIN / "slotwise", *COMMAND], **QUIET) as run:
            with FileLock("stocks.duckdb.lock"):
                wait_until(lambda runs=price: staged_files() == runs * TICKERS, "the run to stage")
            while run.poll() is None and not has_open(run, suffix):
                pass  # The moment is too short for wait_until.
            run.kill()
        assert run.returncode == -signal.SIGKILL or suffix.endswith(".wal")
        assert whole_tables_price() in (before, price)

    succeeded(slotwise(*COMMAND))
    assert whole_tables_price() == 3


def has_taken_its_signals(process):
    return re.search(r"^ShdPnd:\s+0+$", Path(f"/proc/{process.pid}/status").read_text(), re.M)


def test_a_signal_stops_the_batches_and_loads_nothing(slotwise, site):
    signalled = threading.Event()

    def slowly():
        signalled.wait(120)
        return prices("2024-01-15,5,7")

    tickers = [f"T{number}" for number in range(3000)]
    site.replies = {f"/{ticker}": [slowly] for ticker in tickers}
    command = [BIN / "slotwise", "stocks", *tickers, "--source", site.url + "/{ticker}"]

    with running(command, stderr=subprocess.PIPE) as run:
        wait_until(lambda: len(site.asked) >= 4, "the downloads")
        run.send_signal(signal.SIGTERM)
        wait_until(lambda: has_taken_its_signals(run))
        signalled.set()
        _, log = run.communicate()

    assert run.returncode == 128 + signal.SIGTERM
    assert len(site.asked) < 500 and "Traceback" not in log
    assert not Path("stocks.duckdb").exists()
