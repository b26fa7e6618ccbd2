"""What a run of the stock ETL shows: artifacts, a line in the log, rows on standard output, and its error."""

import os
import sys
from collections.abc import Sequence

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import logger
from slotwise.common.output import Format, write_rows
from slotwise.common.text import count, markdown, printable
from slotwise.stocks.chart import MOST_PANELS, chart
from slotwise.stocks.extract import Extracted
from slotwise.stocks.staging import Staged
from slotwise.stocks.summary import Summary
from slotwise.stocks.warehouses.upsert import TYPES, Loaded, Row, StockTables

_MOST_TABLE_ROWS = 1000
_MOST_LISTED = 200
_MOST_FAILURES_IN_THE_ERROR = 20


def report(
    found: Extracted, staged: Staged, loaded: Loaded, warehouse: StockTables, format: Format | None
) -> Summary:
    """Show what was loaded, and then raise if anything failed."""
    summary = Summary(
        tickers=len(staged.files),
        rows=len(loaded.rows),
        changed=loaded.changed,
        kept=loaded.kept,
        skipped=found.skipped.total(),
        table=warehouse.where,
        staged=staged.staging.where if staged.files else None,
        changed_closed=loaded.changed_closed,
    )
    if loaded.changed_closed:
        found.warn(f"This load changed the stored high of {count(loaded.changed_closed, 'closed month')}.")
    for ticker, month, day, *_ in loaded.left_out[:1]:
        found.warn(
            f"The source leaves out the day that holds the high in {count(len(loaded.left_out), 'month')}, such as "
            f"{day} in {month} of {ticker}, so that day's stored price still counts\n"
            "  To withdraw a day, load it with an empty open."
        )
    if loaded.rows:
        logger().info("%s", summary)
        _publish_table(loaded.rows)
        if format:
            _print(loaded.rows, format)
    page = _page(summary, found, loaded.rows)
    create_markdown_artifact(page, key="stock-summary", description="A chart, and what was skipped or failed")
    if found.failures:
        raise _failure(found.failures, summary)
    return summary


def _print(rows: Sequence[Row], format: Format) -> None:
    try:
        write_rows(list(TYPES), rows, format)
        sys.stdout.flush()
    except BrokenPipeError:
        # A reader such as `head` closed the pipe. The table is loaded, so the run must not fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _publish_table(rows: Sequence[Row]) -> None:
    shown = [
        dict(zip(TYPES, (printable(ticker), month, str(day), high, volume), strict=True))
        for ticker, month, day, high, volume in rows[:_MOST_TABLE_ROWS]
    ]
    part = f": the first {len(shown):,} of {len(rows):,} rows" if len(shown) < len(rows) else ""
    create_table_artifact(shown, key="stock-highs", description=f"Each month's highest open{part}")


def _page(summary: Summary, found: Extracted, rows: Sequence[Row]) -> str:
    parts = ["# Monthly highs", markdown(summary) if rows else "Nothing was loaded."]
    if summary.staged:
        parts.append(f"Staged in {markdown(summary.staged)}")
    parts += _section("Failed", found.failures)
    if rows:
        parts += ["## Each month's highest open", f"![A line for each ticker]({chart(rows)})"]
    if summary.tickers > MOST_PANELS:
        parts.append(f"The chart shows the first {MOST_PANELS} of {summary.tickers:,} tickers.")
    skipped = [f"{ticker}: {count(number, 'row')}" for ticker, number in found.skipped.most_common()]
    parts += _section("Skipped, as the open is missing or 0", skipped)
    parts += _section("Warnings", found.warnings)
    return "\n\n".join(parts)


def _section(title: str, lines: Sequence[str]) -> list[str]:
    items = [f"- {markdown(_one_line(line))}" for line in lines[:_MOST_LISTED]]
    if len(lines) > _MOST_LISTED:
        items.append(f"- and {len(lines) - _MOST_LISTED:,} more")
    return [f"## {title}", "\n".join(items)] if items else []


def _one_line(text: str) -> str:
    cause, _, remedy = text.partition("\n  ")
    return f"{cause.removesuffix('.')}. {remedy}" if remedy else cause


def _failure(failures: Sequence[str], summary: Summary) -> SlotwiseError:
    lines = list(failures[:_MOST_FAILURES_IN_THE_ERROR])
    if rest := failures[_MOST_FAILURES_IN_THE_ERROR:]:
        logger().error("%s", "\n".join(rest))
        lines.append(f"The log has {count(len(rest), 'more failure')}.")
    if summary.tickers:
        lines.append(f"The rest was loaded: {count(summary.tickers, 'ticker')}.")
    return SlotwiseError("\n".join(lines))
