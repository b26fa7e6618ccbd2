"""The Python task of tables.yaml."""


def report(late: list[dict[str, object]]) -> None:
    print("Tables that were not loaded:", ", ".join(str(table["name"]) for table in late) or "none")
