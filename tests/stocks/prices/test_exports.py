"""Real exports, through the command."""

import csv

from tests.support.environment import SHARED, needs_shared


def highs(text):
    rows = csv.DictReader(text.splitlines())
    return sorted(
        (row["ticker"], row["month"], row["date"], float(row["open"]), row["volume"]) for row in rows
    )


@needs_shared
def test_all_sixteen_exports_give_their_answers_with_no_flag(slotwise):
    folders = sorted((SHARED / "prices" / "exports").iterdir())
    assert len(folders) == 16
    for folder in folders:
        (file,) = (path for path in folder.iterdir() if path.name != "expected.csv")
        warehouse = f"{folder.name}.duckdb"
        done = slotwise(
            "stocks", "--source", file, "--months", "all", "--warehouse", warehouse, "--format", "csv"
        )
        assert done.returncode == 0, done.stderr
        assert highs(done.stdout) == highs((folder / "expected.csv").read_text()), folder.name
