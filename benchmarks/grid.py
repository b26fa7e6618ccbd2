"""`slotwise grid` for a month of a pipeline of 50 tasks, beside `slotwise runs` on the same server."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import Measured, measure, print_table
from tests.support.processes import BIN, prefect_server

TASKS = 50
REPEATS = 3
MONTH = ("--from", "2026-01-01", "--to", "2026-01-31")


def main() -> None:
    first = {"name": "first", "sql": {"connection": "one.duckdb", "query": "SELECT 1"}}
    tasks = [first, *({"name": f"task-{number}", "depends_on": ["first"]} for number in range(1, TASKS))]
    pipeline = {"name": "month", "schedule": {"cron": "0 2 * * *"}, "tasks": tasks}
    with tempfile.TemporaryDirectory() as home, prefect_server(home) as url:
        Path(home, "month.yaml").write_text(json.dumps(pipeline))

        def slotwise(*words: str) -> Measured:
            run = measure([BIN / "slotwise", *words], {"PREFECT_API_URL": url}, Path(home))
            assert run.code == 0, run.stderr
            return run

        slotwise("pipeline", "backfill", "month.yaml", *MONTH)
        cells = json.loads(slotwise("grid", "month", *MONTH, "--format", "json").stdout)
        assert [cell["state"] for cell in cells] == ["Succeeded"] * 31 * TASKS
        grid = min(slotwise("grid", "month", *MONTH).seconds for _ in range(REPEATS))
        runs = min(slotwise("runs").seconds for _ in range(REPEATS))
    print_table(["grid", "runs", "Ratio"], [(f"{grid:.2f} s", f"{runs:.2f} s", f"{grid / runs:.2f}")])


if __name__ == "__main__":
    main()
