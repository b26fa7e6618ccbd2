"""Write the package's made-up sample: `python -m tests.stocks.make_sample`."""

import random
from datetime import date, timedelta

from slotwise.stocks.sources import SAMPLE


def sample():
    """Each file's name and text: a seeded random walk over the weekdays of 2024."""
    days = [day for n in range(366) if (day := date(2024, 1, 1) + timedelta(n)).weekday() < 5]
    for ticker, price in {"MADEUP-A": 42.0, "MADEUP-B": 180.0, "MADEUP-C": 7.5}.items():
        chance = random.Random(ticker)
        lines = ["date,open,volume,ticker"]
        for day in days:
            price *= 0.975 + chance.random() * 0.051
            shown = "" if (ticker, day) == ("MADEUP-C", date(2024, 7, 5)) else f"{price:.2f}"
            lines.append(f"{day},{shown},{int(200_000 + chance.random() * 3_000_000)},{ticker}")
        yield f"{ticker}.csv", "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, text in sample():
        (SAMPLE / name).write_text(text)
