"""`slotwise logs`."""

import sys

from slotwise.common.output import Format, write_rows
from slotwise.common.text import printable


def logs(
    flow_run: str,
    task: str | None = None,
    /,
    *item: str,
    follow: bool = False,
    environment: str | None = None,
    format: Format = "table",
) -> None:
    """Print the log of a run with all its subflows, or of one task or item.

    Example: `slotwise logs "nightly 2026-01-31" copy --follow`

    Parameters
    ----------
    flow_run
        The flow run's id or name.
    task
        A task, or a step as TASK.STEP.
    item
        One of its items: the value of its key, or FIELD=VALUE.
    follow
        Go on printing new lines until the run ends.
    environment
        Look only at the runs of this environment.
    format
        How to print the result.
    """
    from prefect.client.orchestration import get_client

    from slotwise.cli.find_run import find_root
    from slotwise.cli.log_lines import LogLine, LogReader
    from slotwise.cli.server import prefect_server

    with prefect_server(), get_client(sync_client=True) as client:
        reader = LogReader(client, find_root(client, flow_run, environment), task, item)
        lines = reader.follow(sys.stdout.flush) if follow else reader.new_lines()
        if format != "table":
            write_rows(LogLine._fields, (line._replace(time=line.time.isoformat()) for line in lines), format)  # type: ignore[arg-type]
            return
        for time, level, source, message in lines:
            print(printable(f"{time.astimezone():%Y-%m-%d %H:%M:%S}  {level:7}  {source}: {message}"))
