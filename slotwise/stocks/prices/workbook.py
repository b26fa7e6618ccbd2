"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError, SheetVisibleEnum

from slotwise.stocks.prices.cells import BadFile, Row, quote_cell
from slotwise.stocks.prices.containers import check_size, damaged

_BYTES_PER_CELL = 16
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')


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
    try:
        if data.startswith(b"PK"):
            _check_archive(zipfile.ZipFile(io.BytesIO(data)))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return [Sheet(book.get_sheet_by_name(name), f"sheet {quote_cell(name)}, row") for name in names]
    except PasswordError:
        raise BadFile("the workbook has a password", "Save a copy without one.") from None
    except (
        CalamineError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise damaged("spreadsheet", error) from None


def _check_archive(archive: zipfile.ZipFile) -> None:
    if not {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
        raise BadFile("this is a zip archive, not a workbook", "Unpack it, and give the files in it.")
    check_size(sum(member.file_size for member in archive.infolist()))
    # The library sets aside memory for every cell, filled or not, up to each sheet's last row and column.
    cells = 0
    for name in archive.namelist():
        if "worksheets/" in name:
            width = height = 0
            with archive.open(name) as member:
                while xml := member.read(2**20):
                    found = _FILLED_CELL.findall(xml)
                    width = max([width, *map(_column_number, {letters for letters, _ in found})])
                    height = max([height, *(int(row) for _, row in found[-1:])])
            cells += width * height
    check_size(cells * _BYTES_PER_CELL)


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters[:4])))


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if value.is_integer():
        return str(int(value))
    # With an exponent, the point cannot be taken for a thousands separator.
    return text if "e" in (text := repr(value)) else f"{text}e0"
