"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from python_calamine import CalamineSheet

from slotwise.common.workbook import visible_sheets
from slotwise.stocks.prices.cells import Row, quote_cell
from slotwise.storage.base import MAX_BYTES


@dataclass(frozen=True)
class Sheet:
    sheet: CalamineSheet
    title: str
    separator: str = ""

    def rows(self) -> Iterator[Row]:
        if self.sheet.start is not None:
            for number, values in enumerate(self.sheet.iter_rows(), 1):
                yield number, [_text(value) for value in values]

    def read_columns(self, after: int, width: int, positions: Sequence[int]) -> None:
        return None


def sheets(data: bytes) -> list[Sheet]:
    """The workbook's visible sheets."""
    visible = visible_sheets(data, MAX_BYTES)
    return [Sheet(sheet, f"sheet {quote_cell(sheet.name)}, row") for sheet in visible]


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return str(int(value))
    # With an exponent, the point cannot be taken for a thousands separator.
    return text if "e" in (text := repr(value)) else f"{text}e0"
