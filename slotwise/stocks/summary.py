"""What a run of the stock ETL returns."""

from slotwise.services.stocks.summary import Summary

__all__ = ["Summary"]
