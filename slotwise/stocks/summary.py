"""What a run of the stock ETL returns."""

from dataclasses import dataclass

from slotwise.common.text import count


@dataclass(frozen=True)
class Summary:
    """`changed` rows were added or replaced. `kept` ones stayed, as they beat a source that covers less."""

    tickers: int
    rows: int
    changed: int
    kept: int
    skipped: int
    table: str
    staged: str | None
    # Of the changed rows, those that were stored before and belong to a month that is over.
    changed_closed: int = 0

    def __str__(self) -> str:
        kept = f", {self.kept:,} kept over a partial month" if self.kept else ""
        return (
            f"Loaded {count(self.rows, 'monthly high')} of {count(self.tickers, 'ticker')} into {self.table} "
            f"({self.changed:,} new or changed{kept}). Skipped {count(self.skipped, 'row')} with no open."
        )
