"""Opening an Excel or OpenDocument workbook, within a limit on what it expands to."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, PasswordError, SheetVisibleEnum

from slotwise.common.files import BadFile

_ZIP = b"PK\x03\x04"
_BYTES_PER_CELL = 16
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')
# An error such as #N/A, or a formula with no result. One whose result is empty text has the type "str".
_CELL_WITH_NO_VALUE = re.compile(
    rb'<c r="([A-Z]+\d+)"(?:[^>]* t="e"|(?![^>]* t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>)'
)


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP, b"\xd0\xcf\x11\xe0"))


def visible_sheets(data: bytes, most_bytes: int) -> list[CalamineSheet]:
    """Raises BadFile."""
    try:
        if data.startswith(_ZIP):
            _check_archive(zipfile.ZipFile(io.BytesIO(data)), most_bytes)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        return [book.get_sheet_by_name(name) for name in names]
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
        cause = f"the spreadsheet file is damaged or was cut short ({error})"
        raise BadFile(cause, "Download or save it again.") from None


def cell_with_no_value(data: bytes) -> str | None:
    """The first cell of an .xlsx file that reads as empty and is not. `visible_sheets` must have taken the file."""
    if data.startswith(_ZIP):
        for xml in _worksheets(zipfile.ZipFile(io.BytesIO(data))):
            if cell := _CELL_WITH_NO_VALUE.search(xml.read()):
                return cell[1].decode()
    return None


def _check_archive(archive: zipfile.ZipFile, most_bytes: int) -> None:
    if not {"[Content_Types].xml", "content.xml"} & set(archive.namelist()):
        raise BadFile("this is a zip archive, not a workbook", "Unpack it, and give the files in it.")
    if (
        sum(member.file_size for member in archive.infolist()) > most_bytes
        or sum(map(_cells, _worksheets(archive))) * _BYTES_PER_CELL > most_bytes
    ):
        raise BadFile(
            f"the file is larger than the limit of {most_bytes >> 20} MiB, counted after decompression",
            "Split it into several files.",
        )


def _worksheets(archive: zipfile.ZipFile) -> Iterator[IO[bytes]]:
    for name in archive.namelist():
        if "worksheets/" in name:
            with archive.open(name) as member:
                yield member


def _cells(sheet: IO[bytes]) -> int:
    """The library sets aside memory for every cell, filled or not, up to the sheet's last row and column."""
    width = height = 0
    while xml := sheet.read(2**20):
        found = _FILLED_CELL.findall(xml)
        width = max([width, *map(_column_number, {letters for letters, _ in found})])
        height = max([height, *(int(row) for _, row in found[-1:])])
    return width * height


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters[:4])))
