"""The upsert, in SQL that both warehouses run. Users' prices reach it only through files, never as text.

The daily prices have a table of their own. Each month that is sent gets its high from that table anew.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, NamedTuple, Protocol

from slotwise.common.errors import SlotwiseError, UsageError
from slotwise.common.text import count
from slotwise.stocks.staging import Staged

Row = tuple[str, str, date, float, int | None]
Execute = Callable[[str], Sequence[Any]]

TYPES = {"ticker": "VARCHAR", "month": "VARCHAR", "date": "DATE", "open": "DOUBLE", "volume": "BIGINT"}
# Version 1 stored only a month's high. That day's row says that the month has other days, none of them higher.
DAILY_TYPES = {**TYPES, "unknown_days_up_to": "DOUBLE"}
STAGED_TYPES = {**TYPES, "first_date": "DATE", "last_date": "DATE"}
STAGED_DAY_TYPES = {**TYPES, "is_whole_month": "BOOLEAN"}
_MOST_MONTHS_NAMED = 10


@dataclass(frozen=True)
class Loaded:
    """`rows` is what the table now holds for the months sent. `kept` of them come from a day of an earlier load."""

    rows: list[Row]
    changed: int = 0
    kept: int = 0
    # Of the changed rows, those that were stored before and belong to a month that is over.
    changed_closed: int = 0
    # Of the kept rows, those whose day lies between the source's first and last.
    left_out: Sequence[Row] = ()


class Tables(NamedTuple):
    """The quoted names of the two tables that users see, and of the temporary ones that hold the staged rows."""

    highs: str
    days: str
    sent_highs: str
    sent_days: str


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


def quoted(parts: Sequence[str], suffix: str = "") -> str:
    return '"' + '"."'.join(parts) + suffix + '"'


def columns(types: dict[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in types.items())


def check_types(found: dict[str, str], wanted: dict[str, str], table: str) -> None:
    """A table that someone else made could round an open or a volume without a word."""
    if wrong := {name: kind for name, kind in wanted.items() if found.get(name) != kind}:
        raise SlotwiseError(
            f"The table {table} exists, but lacks these columns or has them with other types: {columns(wrong)}.",
            "Choose another --table.",
        )


def upsert(execute: Execute, tables: Tables, staged: Staged, where: str) -> Loaded:
    """The caller holds a transaction, and rolls it back on an error. So there is no DDL here."""
    for table, sent in [(tables.sent_highs, staged.rows), (tables.sent_days, staged.days)]:
        [(arrived,)] = execute(f"SELECT COUNT(*) FROM {table}")
        if arrived != sent:
            raise SlotwiseError(
                f"{count(sent, 'row')} went to {staged.staging.where}, but {arrived:,} came back.",
                "Nothing was loaded. Make sure that nothing else changes that folder, and run it again.",
            )
    _keep_the_sample_apart(execute, tables, where)
    _store_days(execute, tables)
    # Only the days at a month's highest open are ranked, because a warehouse holds all the rows that it ranks.
    new_highs = f"""(
        SELECT d.ticker, d.month, d.date, d.open, d.volume, m.unknown_days_up_to
        FROM {tables.days} AS d JOIN (
            SELECT d.ticker, d.month, MAX(d.open) AS high, MAX(d.unknown_days_up_to) AS unknown_days_up_to
            FROM {tables.days} AS d JOIN {tables.sent_highs} AS s ON {_same_month("d", "s")}
            GROUP BY d.ticker, d.month
        ) AS m ON {_same_month("d", "m")} AND d.open IS NOT DISTINCT FROM m.high
        QUALIFY ROW_NUMBER() OVER (PARTITION BY d.ticker, d.month ORDER BY d.date) = 1
    )"""
    loaded = _compare(execute, tables, new_highs, where)
    if len(loaded.rows) != staged.rows:
        raise SlotwiseError(
            f"{where} holds {count(len(loaded.rows), 'row')} for the {count(staged.rows, 'month')} sent.",
            "Something else writes to it. Leave one row per ticker and month, or choose another --table.",
        )
    if loaded.changed:
        execute(f"""
            UPDATE {tables.highs} AS t SET date = n.date, open = n.open, volume = n.volume FROM {new_highs} AS n
            WHERE {_same_month("t", "n")} AND {_differ("t", "n")}
        """)
        execute(f"""
            INSERT INTO {tables.highs} (ticker, month, date, open, volume)
            SELECT n.ticker, n.month, n.date, n.open, n.volume FROM {new_highs} AS n
            WHERE NOT EXISTS (SELECT 1 FROM {tables.highs} AS t WHERE {_same_month("t", "n")})
        """)
    return loaded


def _store_days(execute: Execute, tables: Tables) -> None:
    highs, days, sent_highs, sent_days = tables
    # A month whose row someone has deleted begins anew.
    execute(f"""
        DELETE FROM {days} AS d USING {sent_highs} AS s WHERE {_same_month("d", "s")}
        AND NOT EXISTS (SELECT 1 FROM {highs} AS t WHERE {_same_month("t", "s")})
    """)
    execute(f"""
        INSERT INTO {days} ({", ".join(DAILY_TYPES)})
        SELECT t.ticker, t.month, t.date, t.open, t.volume, t.open
        FROM {highs} AS t JOIN {sent_highs} AS s ON {_same_month("t", "s")}
        WHERE t.open IS NOT NULL AND NOT EXISTS (SELECT 1 FROM {days} AS d WHERE {_same_day("d", "t")})
    """)
    execute(f"""
        UPDATE {days} AS d SET open = s.open, volume = s.volume FROM {sent_days} AS s
        WHERE {_same_day("d", "s")} AND {_differ("d", "s")}
    """)
    execute(f"""
        UPDATE {days} AS d SET unknown_days_up_to = NULL
        FROM (SELECT DISTINCT ticker, month FROM {sent_days} WHERE is_whole_month) AS s
        WHERE {_same_month("d", "s")} AND d.unknown_days_up_to IS NOT NULL
    """)
    execute(f"""
        INSERT INTO {days} (ticker, month, date, open, volume)
        SELECT s.ticker, s.month, s.date, s.open, s.volume FROM {sent_days} AS s
        WHERE NOT EXISTS (SELECT 1 FROM {days} AS d WHERE {_same_day("d", "s")})
    """)


def _compare(execute: Execute, tables: Tables, new_highs: str, where: str) -> Loaded:
    """The new highs beside the stored and the sent ones, before any of them is stored."""
    found = execute(f"""
        SELECT n.ticker, n.month, n.date, n.open, n.volume,
            n.unknown_days_up_to > n.open, {_differ("t", "n")}, t.ticker IS NOT NULL, n.date <> s.date,
            n.date <> s.date AND n.date BETWEEN s.first_date AND s.last_date
        FROM {new_highs} AS n JOIN {tables.sent_highs} AS s ON {_same_month("n", "s")}
        LEFT JOIN {tables.highs} AS t ON {_same_month("n", "t")} ORDER BY 1, 2
    """)
    months = [_Month(tuple(row[:5]), *row[5:]) for row in found]
    if unknown := [f"{month.row[0]} {month.row[1]}" for month in months if month.is_unknown]:
        more = len(unknown) - _MOST_MONTHS_NAMED
        raise SlotwiseError(
            f"This source lowers the high of {', '.join(unknown[:_MOST_MONTHS_NAMED])}"
            f"{f' and {more:,} more' if more > 0 else ''}. {where} holds only the old high of such a month, and not "
            "its other days, so the next highest is not known.",
            "Nothing was loaded. Load the whole month with its corrections, from its first working day to its last. "
            "Where there was no trading on one of these, give that day a row with an empty open.",
        )
    this_month = f"{datetime.now(UTC):%Y-%m}"
    return Loaded(
        [month.row for month in months],
        changed=sum(month.is_changed for month in months),
        kept=sum(month.is_kept for month in months),
        changed_closed=sum(
            each.is_changed and each.was_stored and each.row[1] < this_month for each in months
        ),
        left_out=[month.row for month in months if month.is_left_out],
    )


class _Month(NamedTuple):
    row: Any
    is_unknown: bool | None
    is_changed: bool
    was_stored: bool
    is_kept: bool
    is_left_out: bool


def _keep_the_sample_apart(execute: Execute, tables: Tables, where: str) -> None:
    def has_real_tickers(name: str) -> bool:
        return bool(execute(f"SELECT 1 FROM {name} WHERE LEFT(ticker, 7) <> 'MADEUP-' LIMIT 1"))

    if not has_real_tickers(tables.sent_highs) and has_real_tickers(tables.highs):
        raise SlotwiseError(
            f"{where} holds real prices, so the made-up sample was not loaded into it.",
            "Add --source, or leave --warehouse out.",
        )


def _same_month(a: str, b: str) -> str:
    return f"{a}.ticker = {b}.ticker AND {a}.month = {b}.month"


def _same_day(a: str, b: str) -> str:
    return f"{a}.ticker = {b}.ticker AND {a}.date = {b}.date"


def _differ(a: str, b: str) -> str:
    return (
        f"({' OR '.join(f'{a}.{name} IS DISTINCT FROM {b}.{name}' for name in ('date', 'open', 'volume'))})"
    )
