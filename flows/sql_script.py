"""Run a SQL script on Databricks, Snowflake, DuckDB or through SQLAlchemy, once or once for each item."""

from typing import Annotated, Any

from prefect import flow
from pydantic import Field

from slotwise.compat.forms import InForm
from slotwise.engine import options as o
from slotwise.engine.flow_settings import REMOTE_FLOW, named_for
from slotwise.engine.managed import managed
from slotwise.engine.order import Order
from slotwise.engine.run_items import run_items
from slotwise.services.sql.engines import PATTERN, connect
from slotwise.services.sql.results import SqlResult, deliver, destination

File = Annotated[str | None, Field(description="A file of SQL statements, in which `:name` is a parameter.")]
Connection = Annotated[
    str,
    Field(description="A Databricks SQL, Snowflake or SQLAlchemy block as TYPE/NAME, or a .duckdb file."),
    InForm(pattern=PATTERN),
]
Query = Annotated[str | None, Field(description="The SQL itself, in place of a file.")]
# These defaults give the form its own order, and leave that of the arguments as it is.
REQUIRED_AND_FIRST: Any = Field(json_schema_extra={"position": -1})
NONE_AND_THIRD: Any = Field(None, json_schema_extra={"position": 1})


@flow(name="sql-script", flow_run_name=named_for("sql", "file", "connection"), **REMOTE_FLOW)
@managed
def sql_script(
    file: File = None,
    connection: Connection = REQUIRED_AND_FIRST,
    param: o.Param = None,
    items: o.Items = None,
    output: Annotated[str | None, Field(description="A .csv, .parquet or .json file for the result.")] = None,
    concurrency: o.Concurrency = o.CONCURRENCY,
    poll: o.Poll = o.POLL,
    timeout: o.Timeout = None,
    retries: o.Retries = 0,
    weight: o.Weight = None,
    resume: o.Resume = False,
    plan: o.PlanOnly = False,
    limit: o.Limit = None,
    notify: o.Notify = None,
    key: o.Key = None,
    query: Query = NONE_AND_THIRD,
    keep_changed: o.KeepChanged = False,
    run_anyway: o.RunAnyway = False,
    encoding: o.Encoding = "utf-8",
) -> SqlResult | Order:
    """Run a SQL script for each item, longest first, and return the rows of its last statement."""
    options = o.RunOptions.among(locals())
    # Where one of these is left out, Prefect may pass the Field itself.
    connection = connection if isinstance(connection, str) else ""
    query = query if isinstance(query, str) else None
    target = destination(output)
    runs = run_items(connect(connection).loaded(file, query, encoding), options)
    return runs if isinstance(runs, Order) else deliver(runs, target, is_shown=True)


if __name__ == "__main__":
    from slotwise.cli import script

    script("sql")
