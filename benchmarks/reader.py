"""The price reader's time and memory as a file grows, clean and messy.

Each file is read in a new process. Memory is the peak above that of a process that reads ten rows.
"""

import argparse
import json
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

KINDS = {
    "clean": "clean",
    "local": "quoted, day first, decimal commas, currency signs",
    "ragged": "the same, with titles, blank rows, repeated headers and notes",
}

_DAYS = [date(2000, 1, 1) + timedelta(days) for days in range(5000)]


def write(path: Path, kind: str, rows: int) -> list[int]:
    """Write made-up prices, and return the totals that reading them must give."""
    header = (
        "Symbol,Date,Open,Close,Volume\n" if kind == "clean" else "Symbol;Datum;Eröffnung;Schluss;Stück\n"
    )
    days = [f"{day:%Y-%m-%d}" if kind == "clean" else f"{day:%d.%m.%Y}" for day in _DAYS]
    totals = [rows, 0, 0, 0]
    with path.open("w", encoding="utf-8") as file:
        file.write("Made-up prices\n\n" * (kind == "ragged") + header)
        for row in range(rows):
            ticker, day = divmod(row + 12, len(days))
            cents, volume = 1 + row * 7919 % 500_000, row * 104_729 % 10**8
            totals = [
                rows,
                totals[1] + (_DAYS[day] - date(1970, 1, 1)).days,
                totals[2] + cents,
                totals[3] + volume,
            ]
            if kind == "clean":
                file.write(f"T{ticker},{days[day]},{cents / 100},{cents / 100},{volume}\n")
                continue
            price = f"{cents // 100:_},{cents % 100:02} €"
            line = f'"T{ticker}";"{days[day]}";"{price}";"{price}";"{volume:_}"\n'.replace("_", ".")
            file.write(f"\n{header}" * (kind == "ragged" and day == 0) + line)
        file.write("\nSource: a formula\n" * (kind == "ragged"))
    return totals


def read(path: Path) -> None:
    """The measured process: print the seconds that reading took, and the totals."""
    import pandas  # noqa: F401  (pyarrow would import it in the middle of a messy file's timing.)
    import pyarrow as pa
    import pyarrow.compute as pc

    from slotwise.stocks.prices import ReadOptions, read_prices

    start = time.perf_counter()
    table = read_prices(path.read_bytes(), path.name, "", ReadOptions()).table
    seconds = time.perf_counter() - start
    days, cents = table["date"].cast(pa.int32()), pc.round(pc.multiply(table["open"], 100))
    print(
        json.dumps([seconds, len(table), *(pc.sum(part).as_py() for part in (days, cents, table["volume"]))])
    )


def trial(path: Path, kind: str, rows: int) -> tuple[float, float]:
    from benchmarks.harness import measure

    totals = write(path, kind, rows)
    measured = measure([sys.executable, "-m", "benchmarks.reader", "--read", path])
    assert measured.code == 0, measured.stderr
    seconds, *found = json.loads(measured.stdout)
    assert found == totals, f"the {kind} file of {rows} rows was misread"
    return seconds, measured.peak_mb


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reader", description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.read:
        read(options.read)
        return

    from benchmarks.harness import print_table

    table = []
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "prices.csv")
        for kind, title in KINDS.items():
            _, idle = trial(path, kind, 10)
            first = None
            for rows in options.rows:
                seconds, peak = trial(path, kind, rows)
                memory = max(peak - idle, 1)
                first = first or (seconds / rows, memory / rows)
                figures = [f"{path.stat().st_size / 1e6:.0f} MB", f"{seconds:.2f} s", f"{memory:.0f} MB"]
                growth = [f"{seconds / rows / first[0]:.2f}", f"{memory / rows / first[1]:.2f}"]
                table.append([title, f"{rows:,}", *figures, *growth])
    print_table(
        ["File", "Rows", "Size", "Time", "Memory", "Time per row, ratio", "Memory per row, ratio"], table
    )


if __name__ == "__main__":
    main()
