"""`slotwise sql`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from slotwise.cli.flags import Flags
from slotwise.cli.outcomes import show_plan
from slotwise.common.errors import UsageError
from slotwise.engine.order import Order


def sql(
    file: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    connection: str,
    query: str | None = None,
    output: str | None = None,
    flags: Flags | None = None,
) -> None:
    """Run a SQL script, once or for each item, and print its last statement's result.

    Example: `slotwise sql report.sql --connection databricks-sql/prod --param day=2026-01-31`

    Parameters
    ----------
    file
        A file of SQL statements, in which `:name` stands for a parameter's value. `-` reads standard input.
    query
        The SQL itself, in place of a file. Prefect shows it among the run's parameters, so keep secrets out.
    connection
        databricks-sql/NAME, snowflake-connector/NAME, sqlalchemy-connector/NAME or a .duckdb file.
    output
        A .csv, .parquet or .json file to write the result to, in place of printing it.
    """
    flags = flags or Flags()
    arguments = flags.arguments()
    if "://" in connection:
        # Refused before there is a flow run, whose parameters Prefect would store.
        raise UsageError(
            "--connection takes the name of a block, not a URL, which may hold a secret.",
            "blocks/save_databricks_sql.py and blocks/save_sqlalchemy.py save a URL as a block.",
        )
    if (file is None) == (query is None) or (file != "-" and str(file).startswith("-")):
        raise UsageError("Give one of a file of SQL, - for standard input, or --query.")
    if file == "-":
        file = _saved_standard_input()
    from slotwise.cli.server import prefect_server
    from slotwise.flows.sql_script import sql_script

    with prefect_server():
        result = sql_script(file, connection, output=output, query=query, **arguments)
    if isinstance(result, Order):
        show_plan(result, flags.format)
    elif not output and (result.columns or flags.format == "json"):
        result.write(flags.format)
        result.release()


def _saved_standard_input() -> str:
    """A file keeps the script out of the run's parameters, and lets `slotwise resume` read it again."""
    from slotwise.services.sql.script import MOST_BYTES, STANDARD_INPUT
    from slotwise.services.sql.spool import keep_script

    return str(keep_script(sys.stdin.buffer.read(MOST_BYTES + 1), STANDARD_INPUT))
