"""One round of the stock load."""

import math
import signal
from collections import Counter
from datetime import date, timedelta

import duckdb


def stock_round(draw, faults, commands, server):
    """Load prices, correct them all, and load again under faults. The table is ever the old one or the new."""
    tickers = [f"T{n}" for n in range(draw.randint(3, 60))]
    arguments = ["stocks", "--source", "prices", "--months", "all", "--warehouse", "w.duckdb"]
    counts, folder = Counter(), commands.folder
    old = _write_prices(draw, tickers, folder)
    assert commands.start(arguments).wait() == 0
    new = _write_prices(draw, tickers, folder)

    with server.restarting(draw.uniform(0, 2) if "restart" in faults else None):
        for fault, number in [("kill", signal.SIGKILL), ("cancel", signal.SIGTERM)]:
            if fault in faults:
                command = commands.start(arguments)
                if command.wait(draw.uniform(0.5, 3)) is None:
                    command.send(number)
                    counts[f"{fault}s"] += 1
                command.wait()
                counts["wrong rows"] += min(_differences(folder, old), _differences(folder, new))
    twins = [commands.start(arguments) for _ in range(2)]
    counts["unfinished"] += sum(command.wait() != 0 for command in twins)
    counts["wrong rows"] += _differences(folder, new)
    return counts


def _write_prices(draw, tickers, folder):
    """Write made-up prices, and return the rows that they should give."""
    (folder / "prices").mkdir(exist_ok=True)
    days = [date(2024, 1, 1) + timedelta(n) for n in range(121)]
    best = {}
    for ticker in tickers:
        rows = [(day, draw.randint(40, 80) / 4, draw.randrange(10**10)) for day in days]
        lines = ["date,open,volume", *(f"{day},{price},{volume}" for day, price, volume in rows)]
        (folder / "prices" / f"{ticker}.csv").write_text("\n".join(lines) + "\n")
        for day, price, volume in rows:
            key = (ticker, f"{day:%Y-%m}")
            if price > best.get(key, (None, -math.inf))[1]:
                best[key] = (day, price, volume)
    return Counter((*key, *row) for key, row in best.items())


def _differences(folder, expected):
    with duckdb.connect(folder / "w.duckdb") as database:
        found = Counter(database.sql("SELECT ticker, month, date, open, volume FROM stock_data").fetchall())
    return (found - expected).total() + (expected - found).total()
