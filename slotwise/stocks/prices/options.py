"""What a user can say about a price file that the file itself may leave open."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import available_timezones

from slotwise.common.errors import UsageError
from slotwise.common.files import UTF_8, check_encoding

ROLES = ("date", "open", "volume", "ticker")


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps date, open, volume or ticker to the header that holds it."""

    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = UTF_8
    timezone: str | None = None

    def __post_init__(self) -> None:
        for role, header in self.columns.items():
            if role not in ROLES or not header.strip():
                raise UsageError(
                    f"--column cannot be {f'{role}={header}'!r}",
                    "Give date, open, volume or ticker and its header, as in --column open=HEADER.",
                )
        if len({header.strip() for header in self.columns.values()}) < len(self.columns):
            raise UsageError("--column names the same header twice", "Give each column its own header.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise UsageError(f"--date-order cannot be {self.date_order!r}", "Give dmy or mdy.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal cannot be {self.decimal!r}", "Give a point or a comma.")
        check_encoding(self.encoding)
        if self.timezone is not None and self.timezone not in available_timezones():
            raise UsageError(f"--timezone cannot be {self.timezone!r}", "Give one such as America/New_York.")
