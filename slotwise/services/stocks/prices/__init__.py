"""Price files, as exchanges, brokers, data sites and spreadsheets write them, read into one table."""

from slotwise.services.stocks.prices.containers import MAX_BYTES, is_price_file, stem
from slotwise.services.stocks.prices.options import ReadOptions
from slotwise.services.stocks.prices.reader import Prices, read_prices

__all__ = ["MAX_BYTES", "Prices", "ReadOptions", "is_price_file", "read_prices", "stem"]
