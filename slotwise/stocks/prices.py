"""Reading one price file from Python."""

from slotwise.services.stocks.prices import ReadOptions, read_prices

__all__ = ["ReadOptions", "read_prices"]
