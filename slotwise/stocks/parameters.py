"""The flow's parameters, described for the UI's form."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from slotwise.common.errors import UsageError
from slotwise.compat.forms import JsonEditor
from slotwise.stocks.prices import ReadOptions

Tickers = Annotated[list[str] | None, Field(description="The tickers to load. None loads the whole source.")]
Source = Annotated[
    str | None,
    Field(
        description="A file, a folder, a path or URL with {ticker} in it, or a storage block as TYPE/NAME. "
        "None is a made-up sample."
    ),
]
Staging = Annotated[
    str,
    Field(
        description="Where files are staged: a folder, s3-bucket/NAME or azure-blob-storage-container/NAME."
    ),
]
Warehouse = Annotated[
    str | None,
    Field(
        description="A .duckdb file or snowflake-connector/NAME. "
        "None is stocks.duckdb, or sample.duckdb for the made-up sample."
    ),
]
Stage = Annotated[
    str | None,
    Field(
        description="Snowflake's external stage on the staging block's folder. None sends the files by PUT."
    ),
]
Table = Annotated[str, Field(description="The table to load, which is created if need be.")]
Months = Annotated[
    Annotated[int, Field(ge=1)] | Literal["all"],
    Field(description="How many calendar months to take, ending with each ticker's newest row, or all."),
]
Concurrency = Annotated[int, Field(ge=1, description="How many tasks run at once.")]
Keep = Annotated[
    Annotated[int, Field(ge=0)] | None,
    Field(description="How many finished runs keep their staged files. None deletes nothing."),
]
Dask = Annotated[
    str | None, Field(description="A Dask scheduler's address, to run the tasks on its workers.")
]
Column = Annotated[
    list[str] | dict[str, str] | None,
    Field(description="The headers of date, open, volume or ticker where they are unusual, as open=HEADER."),
    JsonEditor(),
]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None, Field(description="Day or month first, where a file's dates fit both.")
]
Decimal = Annotated[
    Literal[".", ","] | None, Field(description="The decimal mark, where a file's numbers fit both.")
]
Encoding = Annotated[str, Field(description="The encoding of the price files that have no byte order mark.")]
Timezone = Annotated[str | None, Field(description="The exchange's time zone, where dates are Unix times.")]
Format = Annotated[
    Literal["table", "csv", "json"] | None,
    Field(description="Print the loaded rows on standard output in this form. None prints nothing."),
]


def read_options(
    column: Sequence[str] | Mapping[str, str] | None,
    date_order: DateOrder,
    decimal: Decimal,
    encoding: str,
    timezone: str | None = None,
) -> ReadOptions:
    if isinstance(column, Mapping):
        return ReadOptions(column, date_order, decimal, encoding, timezone)
    columns: dict[str, str] = {}
    for choice in column or ():
        role, _, header = choice.partition("=")
        if columns.setdefault(role.strip().lower(), header) != header:
            raise UsageError(f"--column gives two headers for {role}.", "Give one.")
    return ReadOptions(columns, date_order, decimal, encoding, timezone)
