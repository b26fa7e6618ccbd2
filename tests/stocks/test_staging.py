from pathlib import Path

from filelock import FileLock

from slotwise.flows.stock_etl import stock_etl
from slotwise.stocks.staging import open_staging
from tests.stocks.helpers import error_of, records, write
from tests.support.processes import forked, wait_until


def test_each_run_keeps_a_file_per_ticker_in_a_folder_of_its_own(slotwise):
    write("A.csv", "2024-01-02,1,1", "2024-01-03,2.5,", "2024-02-05,3,30")

    folders = {stock_etl(source="A.csv").staged for _ in range(2)}

    assert [Path(folder, "price_A.csv").read_text() for folder in folders] == 2 * [
        "ticker,month,date,open,volume,first_date,last_date\n"
        "A,2024-01,2024-01-03,2.5,,2024-01-02,2024-02-05\n"
        "A,2024-02,2024-02-05,3.0,30,2024-01-02,2024-02-05\n"
    ]


def test_keep_leaves_the_newest_runs_and_clears_those_whose_load_failed(slotwise):
    Path("broken.duckdb").write_text("This is no database.")
    error_of(slotwise("stocks", "--warehouse", "broken.duckdb"))

    folders = [Path(stock_etl(keep=keep).staged) for keep in (None, None, 2)]

    assert sorted(Path("staging").absolute().iterdir()) == folders[1:]


def test_keep_clears_a_killed_runs_files_and_spares_a_live_ones(slotwise):
    with FileLock("sample.duckdb.lock"), forked(["stocks"]):
        wait_until(lambda: len(list(Path("staging").glob("*/*.csv"))) == 6, "the run to stage")
        stock_etl(warehouse="other.duckdb", keep=0)
        assert len(list(Path("staging").glob("*/*.csv"))) == 6

    newest = stock_etl(keep=5).staged

    assert list(Path("staging").absolute().iterdir()) == [Path(newest)]


def test_the_graph_has_an_edge_from_each_step_to_the_next(server, slotwise):
    run_id = stock_etl(return_state=True).state_details.flow_run_id

    def edges():
        tasks = records(server, "task_runs", run_id)
        steps = {task["id"]: task["name"].split()[0] for task in tasks}
        return {
            (steps.get(each["id"]), steps[task["id"]])
            for task in tasks
            for each in task["task_inputs"]["work"]
        }

    wait_until(lambda: edges() == {("extract", "stage"), ("stage", "load")}, "the edges", 60)


def test_keep_spares_a_running_runs_files_and_all_that_slotwise_did_not_write(slotwise):
    going = open_staging("staging")
    spared = {
        write(Path(going.where, "price_A.csv")),
        write(Path(stock_etl().staged, "price_MINE.csv")),
        write(Path("staging/mine/price_A.csv").absolute()),
        write(Path("staging/price_A.csv").absolute()),
    }

    stock_etl(keep=0)

    assert {path for path in Path("staging").absolute().rglob("*") if path.is_file()} == spared
