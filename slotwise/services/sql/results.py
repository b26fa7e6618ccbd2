"""What a script hands on: its last statement's rows, in the items' order, and the file that they went to."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.files import atomic_write
from slotwise.common.logs import logger
from slotwise.common.masking import masked
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, markdown_table
from slotwise.compat.worker_folder import output_path
from slotwise.engine.results import Run
from slotwise.server.display import show_page
from slotwise.services.sql import values
from slotwise.services.sql.spool import Chunk, Spool, remove_old_spools

MOST_ROWS_RETURNED = 1000
MOST_ROWS_SHOWN, MOST_CELLS_SHOWN, MOST_CHARACTERS_IN_A_CELL = 100, 2000, 200
# A result up to this size stays on disk once delivered, so that a parent flow's retry need not ask again.
MOST_BYTES_KEPT = 16 * 2**20
SUFFIXES = (".csv", ".parquet", ".json")


@dataclass(frozen=True)
class SqlResult:
    """`rows` is None where there are more than 1,000: read `output`, or `all_rows()` on the same machine."""

    columns: list[str]
    row_count: int
    rows: list[values.Row] | None
    output: str | None
    runs: list[Run]
    spools: Sequence[Spool] = field(default=(), repr=False)

    def all_rows(self) -> Iterator[values.Row]:
        return values.rows(self._chunks()) if self.rows is None else iter(self.rows)

    def write(self, format: Format, stream: TextIO | None = None) -> None:
        names = values.distinct(self.columns) if format == "json" else self.columns
        write_rows(names, values.rows(self._chunks(), format), format, stream)

    def release(self) -> None:
        """Free the disk of a large result that has been delivered."""
        if sum(spool.path.stat().st_size for spool in self.spools) > MOST_BYTES_KEPT:
            for spool in self.spools:
                spool.path.unlink(missing_ok=True)

    def _chunks(self) -> Iterator[Chunk]:
        if not all(spool.path.exists() for spool in self.spools):
            raise SlotwiseError(f"The rows are not kept on this machine. {self.output or 'Pass `output`.'}")
        return chain.from_iterable(spool.chunks() for spool in self.spools)


class Rows(Sequence[dict[str, Any]]):
    """One item's result as a list of rows, each a mapping. It stays on disk until it is read."""

    def __init__(self, spool: Spool) -> None:
        self.spool, (self._length, self._columns) = spool, spool.head()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.spool.path.exists():
            raise SlotwiseError("The rows are no longer kept on this machine.", "Read the file in `output`.")
        names = values.distinct(self._columns)
        return (dict(zip(names, row, strict=True)) for row in values.portable_rows(self.spool.chunks()))

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __eq__(self, other: object) -> bool:
        return self._all == other

    def __repr__(self) -> str:
        return repr(self._all) if len(self) <= MOST_ROWS_RETURNED else f"<{count(len(self), 'row')}>"

    @cached_property
    def _all(self) -> list[dict[str, Any]]:
        return list(self)


def destination(output: str | None) -> Path | None:
    """The file to write, checked before hours of work depend on it."""
    if not output:
        return None
    path = output_path(output)
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"--output must end in {', '.join(SUFFIXES)}, but it is {output}.")
    folder = next(folder for folder in path.parents if folder.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SlotwiseError(
            f"{path} cannot be written.", "Give --output a file in a folder that you may write to."
        )
    return path


def deliver(runs: Sequence[Run], output: Path | None, is_shown: bool = False) -> SqlResult:
    """With `is_shown`, a small result becomes an artifact of the current flow run too."""
    runs = [run for run in runs if run.succeeded]
    if kept := [run for run in runs if run.output is None]:
        if output:
            raise SlotwiseError(
                f"{count(len(kept), 'item')} succeeded before an edit or by a mark, and gave no rows for {output}.",
                "Undo the edit, mark them as skipped, or run all items again.",
            )
        logger().warning(
            "There is no result, because %s ran before an edit, or was marked.", count(len(kept), "item")
        )
        return SqlResult([], 0, [], None, list(runs))
    spools: list[Spool] = [run.output.spool for run in runs]
    heads = [spool.head() for spool in spools]
    columns = next((names for _, names in heads if names), [])
    for run, (_, names) in zip(runs, heads, strict=True):
        if names and names != columns:
            raise SlotwiseError(
                f"The item {dict(run.item)} gave the columns {names}, but an earlier one gave {columns}."
            )
    total = sum(rows for rows, _ in heads)
    result = SqlResult(columns, total, None, str(output) if output else None, list(runs), spools)
    if total <= MOST_ROWS_RETURNED:
        result = replace(result, rows=list(result.all_rows()))
    if is_shown and columns and total <= MOST_ROWS_SHOWN and total * len(columns) <= MOST_CELLS_SHOWN:
        _show(result)
    if output:
        if not runs:
            raise SlotwiseError(f"There were no items, so {output} was not written.")
        if not columns:
            raise SlotwiseError(
                f"The script succeeded, but its last statement gave no result, so {output} was not written.",
                "End the script with a query, and add --resume.",
            )
        _save(result, output)
        result.release()
    if columns:
        logger().info("%s%s", count(total, "row"), f" written to {output}" if output else "")
    remove_old_spools()
    return result


def _show(result: SqlResult) -> None:
    def shown(value: object) -> str:
        text = "NULL" if value is None else masked(str(value))
        return text if len(text) <= MOST_CHARACTERS_IN_A_CELL else f"{text[:MOST_CHARACTERS_IN_A_CELL]}..."

    rows = [list(map(shown, row)) for row in values.rows(result._chunks(), "table")]
    show_page(
        markdown_table(list(map(shown, result.columns)), rows), f"The result, {count(len(rows), 'row')}"
    )


def _save(result: SqlResult, path: Path) -> None:
    """The file appears whole or not at all."""
    suffix, path = path.suffix.lower(), path.resolve()
    try:
        with atomic_write(path) as temporary:
            if suffix == ".parquet":
                schema = values.arrow_schema(result.columns, result._chunks())
                with pq.ParquetWriter(temporary, schema) as writer:
                    for chunk in filter(len, result._chunks()):
                        writer.write_batch(values.arrow_batch(chunk, schema))
            else:
                with temporary.open("w", encoding="utf-8", newline="") as file:
                    result.write("json" if suffix == ".json" else "csv", file)
    except (OSError, pa.ArrowException) as error:
        raise SlotwiseError(
            f"The script succeeded, but {path} could not be written: {error}",
            "With --resume and another --output, the result is written without running the script again.",
        ) from None
