"""`slotwise sql`."""

from slotwise.cli.flags import Flags
from slotwise.cli.outcomes import show_plan
from slotwise.common.errors import UsageError
from slotwise.slots.plan import Plan


def sql(file: str, /, *, connection: str, output: str | None = None, flags: Flags | None = None) -> None:
    """Run a SQL script, once or for each item, and print its last statement's result.

    Example: `slotwise sql report.sql --connection databricks-sql/prod --param day=2026-01-31`

    Parameters
    ----------
    file
        A file of SQL statements, in which `:name` stands for a parameter's value.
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
    from slotwise.cli.server import prefect_server
    from slotwise.flows.sql_script import sql_script

    with prefect_server():
        result = sql_script(file, connection, output=output, **arguments)
    if isinstance(result, Plan):
        show_plan(result, flags.format)
    elif not output and (result.columns or flags.format == "json"):
        result.write(flags.format)
        result.release()
