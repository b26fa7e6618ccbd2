"""The Python tasks of nightly.yaml."""

from datetime import date


def report(day: date) -> None:
    print(f"The tables are loaded for {day:%A %d %B %Y}.")
