"""SQL scripts, run statement by statement on the loop that follows all remote runs."""

from slotwise.service import Service

SERVICE = Service(
    name="sql",
    summary="Run a SQL script, once or for each item, and print its last statement's result.",
    options=f"{__name__}.options:Sql",
    adapter=f"{__name__}.engines:connect",
    flow="slotwise.flows.sql_script:sql_script",
    command="slotwise.cli.services.sql:sql",
    doctor=dict.fromkeys(
        ["databricks-sql", "snowflake-connector", "sqlalchemy-connector"],
        f"{__name__}.doctor:check_connection",
    ),
)
