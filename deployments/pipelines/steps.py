"""The Python tasks of monthly.yaml."""


def report(highs: int) -> None:
    print(f"The table was sent {highs} monthly highs.")
