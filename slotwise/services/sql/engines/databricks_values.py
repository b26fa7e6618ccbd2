"""Parameters as Databricks takes them: text, and the name of the type to read it as."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any

from slotwise.services.sql.engine import StatementRequest


def bound(request: StatementRequest) -> tuple[str, list[dict[str, Any]]]:
    text, values = request.bound("named", numbers=True)
    return text, [
        {"name": name, "type": _type(value), "value": None if value is None else str(value)}
        for name, value in (values or {}).items()
    ]


def _type(value: object) -> str:
    match value:
        case None:
            return "VOID"
        case bool():
            return "BOOLEAN"
        case int():
            return "INT" if abs(value) < 2**31 else "BIGINT" if abs(value) < 2**63 else "DECIMAL(38,0)"
        case float():
            return "DOUBLE"
        case Decimal():
            whole, _, fraction = f"{abs(value):f}".partition(".")
            return f"DECIMAL({len(whole) + len(fraction)},{len(fraction)})"
        case datetime():
            return "TIMESTAMP"
        case date():
            return "DATE"
    return "STRING"
