"""What users stored with release 81c8a4b still works. These tests use only commands and public names."""

from pathlib import Path

from slotwise.blocks import DatabricksSql, DataFactory
from slotwise.flows.stock_etl import stock_etl
from tests.releases.every_release import EveryRelease, generated, rows, starts
from tests.releases.restore import Release
from tests.support.databricks import Workspace
from tests.support.git import commit

RELEASE = Release("v1")


class TestVersion1(EveryRelease):
    pass


def test_a_stored_table_takes_a_new_month_and_a_corrected_one(restore):
    restore.database("stocks.duckdb")
    lines = ["ticker,date,open,volume", "MADEUP,2024-02-01,10,300", "MADEUP,2024-02-29,9,400"]
    Path("later.csv").write_text("\n".join([*lines, "MADEUP,2024-03-01,13,500\n"]))

    summary = stock_etl(source="later.csv", months="all")

    assert rows("stocks.duckdb", "SELECT month, open, volume FROM stock_data ORDER BY month") == [
        ("2024-01", 12.25, 200),
        ("2024-02", 10, 300),
        ("2024-03", 13, 500),
    ]
    assert (summary.tickers, summary.rows, summary.changed) == (1, 2, 2)
    assert [name for name in RELEASE.stored("names")["fields"]["Summary"] if not hasattr(summary, name)] == []


def test_stored_blocks_load(restore, unique):
    restore.blocks(unique)

    factory, sql = DataFactory.load(unique), DatabricksSql.load(unique)

    assert (factory.factory_name, factory.client_secret.get_secret_value()) == ("works", "made-up")
    assert (sql.http_path, sql.schema_name) == ("/sql/1.0/warehouses/abc", "sales")
    assert sql.token.get_secret_value() == "made-up"


def test_a_module_with_every_kind_of_task_runs(project, factory):
    program = "import os, sys\nopen(os.path.join(os.environ['OUT'], sys.argv[1]), 'w').write(sys.argv[2])"
    commit(project / "repository", {"reports/exec.py": program})
    with Workspace() as workspace:
        workspace.save_block("v1-workspace")

        runs = generated("generated/v1_every_kind_flow.py")(day="2024-03-01")

    assert [run.state for run in runs] == ["Succeeded"] * 6
    assert [Path(region).read_text() for region in ("north", "south")] == ["2024-03-01"] * 2
    assert [job.name for job in factory.jobs] == ["customers", "orders"]
    assert starts(workspace) == {"job": 1, "notebook": 1}
    assert Path("count.csv").read_text().split() == ["months", "2"]
