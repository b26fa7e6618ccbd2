import json
import re
from base64 import b64decode
from xml.etree import ElementTree

from slotwise.flows.stock_etl import stock_etl
from tests.stocks.helpers import records, succeeded, write, write_tickers
from tests.support.processes import wait_until

MARKUP = "<img src=x>[a](b)|*c*"


def run_id(**parameters):
    return stock_etl(**parameters, return_state=True).state_details.flow_run_id


def task_runs(server, run):
    """Each one's name and state, once the load has been recorded and none is still going."""

    def settled():
        states = {task["name"]: task["state_type"] for task in records(server, "task_runs", run)}
        done = set(states.values()) <= {"COMPLETED", "FAILED"} and any("load" in name for name in states)
        return done and states

    return wait_until(settled, "the task runs")


def artifacts(server, run):
    return {artifact["key"]: artifact["data"] for artifact in records(server, "artifacts", run)}


def test_a_run_shows_its_tasks_its_highs_and_what_was_skipped_or_failed(slotwise, server):
    write("in/GOOD.csv", "2024-01-02,1.5,1", "2024-01-03,0,1")
    write("in/BAD.csv", "2024-01-02,1,1", "2024-01-03,oops,1", "2024-01-04,1,1")

    run = run_id(source="in")

    assert task_runs(server, run) == {
        "extract BAD": "FAILED",
        "extract GOOD": "COMPLETED",
        "stage GOOD": "COMPLETED",
        "load 1 ticker": "COMPLETED",
    }
    shown = artifacts(server, run)
    assert json.loads(shown["stock-highs"]) == [
        {"ticker": "GOOD", "month": "2024-01", "date": "2024-01-02", "open": 1.5, "volume": 1}
    ]
    assert re.search(r"## Failed\s+- .*BAD\.csv.*oops", shown["stock-summary"])
    assert re.search(r"## Skipped.*\s+- GOOD.* 1 row", shown["stock-summary"])


def test_many_tickers_share_a_bounded_number_of_task_runs(slotwise, server):
    for number in range(200):
        write(f"in/T{number}.csv", "2024-01-02,1,1")

    assert len(task_runs(server, run_id(source="in", concurrency=2))) < 10


def test_markup_in_a_ticker_stays_text_in_the_page_and_the_chart(slotwise, server):
    write(
        "in.csv", (MARKUP, "2024-01-02", 1, 1), (MARKUP, "2024-01-03", 0, 1), header="ticker,date,open,volume"
    )

    page = artifacts(server, run_id(source="in.csv"))["stock-summary"]

    assert "<img" not in page and "[a]" not in page
    chart = ElementTree.fromstring(b64decode(re.search(r"base64,(.*)\)", page)[1]))
    assert MARKUP in [element.text for element in chart.iter()]


def test_a_ticker_runs_neither_in_a_spreadsheet_nor_in_the_terminal(slotwise, caplog):
    write_tickers("in.csv", ["=1+1", "A\x1b[2J", "{name}"])

    as_csv = succeeded(slotwise("stocks", "--source", "in.csv", "--format", "csv"))
    as_table = succeeded(slotwise("stocks", "--source", "in.csv"))

    assert "\n'=1+1," in as_csv.stdout
    assert "A\\x1b[2J" in as_table.stdout and "\x1b[2J" not in as_table.stdout + caplog.text
