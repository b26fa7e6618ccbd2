"""Price files, as exchanges, brokers, data sites and spreadsheets write them, read into one table."""

from slotwise.stocks.prices.containers import is_price_file, stem
from slotwise.stocks.prices.options import ReadOptions
from slotwise.stocks.prices.reader import Prices, read_prices

__all__ = ["Prices", "ReadOptions", "is_price_file", "read_prices", "stem"]
