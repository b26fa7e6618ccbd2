"""The upsert, in SQL that both warehouses run. Users' prices reach it only through files, never as text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, Protocol

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.text import count
from slotwise.services.stocks.staging import Staged

Row = tuple[str, str, date, float, int | None]
Execute = Callable[[str], Sequence[Any]]

TYPES = {"ticker": "VARCHAR", "month": "VARCHAR", "date": "DATE", "open": "DOUBLE", "volume": "BIGINT"}
STAGED_TYPES = {**TYPES, "first_date": "DATE", "last_date": "DATE"}
_SAME_MONTH = "t.ticker = s.ticker AND t.month = s.month"


@dataclass(frozen=True)
class Loaded:
    """`rows` is what the table now holds for the months sent. `kept` of them beat a partial source."""

    rows: list[Row]
    changed: int
    kept: int


class StockTables(Protocol):
    @property
    def where(self) -> str: ...

    def load(self, staged: Staged) -> Loaded: ...


def name_parts(name: str, flag: str) -> list[str]:
    if not re.fullmatch(r"[A-Za-z_][\w$]{0,254}(\.[A-Za-z_][\w$]{0,254}){0,2}", name, re.ASCII):
        raise UsageError(
            f"{flag} cannot be {name!r}.", "Give NAME or SCHEMA.NAME, in letters, digits and underscores."
        )
    return name.split(".")


def quoted(parts: Sequence[str]) -> str:
    return ".".join(f'"{part}"' for part in parts)


def columns(types: dict[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in types.items())


def check_types(found: dict[str, str], where: str) -> None:
    """A table that someone else made could round an open or a volume without a word."""
    if wrong := {name: kind for name, kind in TYPES.items() if found.get(name) != kind}:
        raise SlotwiseError(
            f"{where} exists, but lacks these columns or has them with other types: {columns(wrong)}.",
            "Choose another --table.",
        )


def _keep_the_sample_apart(execute: Execute, table: str, incoming: str, where: str) -> None:
    def has_real_tickers(name: str) -> bool:
        return bool(execute(f"SELECT 1 FROM {name} WHERE LEFT(ticker, 7) <> 'MADEUP-' LIMIT 1"))

    if not has_real_tickers(incoming) and has_real_tickers(table):
        raise SlotwiseError(
            f"{where} holds real prices, so the made-up sample was not loaded into it.",
            "Add --source, or leave --warehouse out.",
        )


def upsert(execute: Execute, table: str, incoming: str, staged: Staged, where: str) -> Loaded:
    """Merge the table `incoming` into `table`, with one statement."""
    [(arrived,)] = execute(f"SELECT COUNT(*) FROM {incoming}")
    if arrived != staged.rows:
        raise SlotwiseError(
            f"{count(staged.rows, 'row')} went to {staged.staging.where}, but {arrived:,} came back.",
            "Nothing was loaded. Make sure that nothing else changes that folder, and run it again.",
        )
    _keep_the_sample_apart(execute, table, incoming, where)
    [changes] = execute(f"""
        MERGE INTO {table} AS t USING {incoming} AS s ON {_SAME_MONTH}
        WHEN MATCHED
            AND (t.date BETWEEN s.first_date AND s.last_date
                OR t.open IS NULL OR s.open > t.open OR (s.open = t.open AND s.date < t.date))
            AND (t.date IS DISTINCT FROM s.date OR t.open IS DISTINCT FROM s.open
                OR t.volume IS DISTINCT FROM s.volume)
            THEN UPDATE SET date = s.date, open = s.open, volume = s.volume
        WHEN NOT MATCHED THEN INSERT (ticker, month, date, open, volume)
            VALUES (s.ticker, s.month, s.date, s.open, s.volume)
    """)
    pairs = f"{table} AS t JOIN {incoming} AS s ON {_SAME_MONTH}"
    [(kept,)] = execute(f"SELECT COUNT(*) FROM {pairs} WHERE t.date <> s.date")
    rows = list(execute(f"SELECT t.ticker, t.month, t.date, t.open, t.volume FROM {pairs} ORDER BY 1, 2"))
    if len(rows) != staged.rows:
        raise SlotwiseError(
            f"{where} holds {count(len(rows), 'row')} for the {count(staged.rows, 'month')} sent.",
            "Something else writes to it. Leave one row per ticker and month, or choose another --table.",
        )
    return Loaded(rows, changed=sum(changes), kept=kept)
