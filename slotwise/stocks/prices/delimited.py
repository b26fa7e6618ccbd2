"""Text whose fields are set apart by commas, semicolons, tabs or pipes."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
from pyarrow import csv as arrow_csv

from slotwise.common.files import BadFile, decode
from slotwise.stocks.prices.cells import DataRows, Row

SEPARATORS = ",;\t|"
DOWNLOAD_AGAIN = "Check the address, and whether the site wants a login or key, then download it again."

_MARKUP = re.compile(rb"\s*<(?:!doctype|!--|\?xml|(?:html|head|body|table|div|h1|script|error)\b)", re.I)
_JSON = re.compile(rb'\s*(?:\{\s*["}]|\[\s*[]["{])')
# No accepted file holds a zero byte. One is added as a last line, to show whether a quote is still open.
_END = "\0"


@dataclass(frozen=True)
class Delimited:
    data: bytes
    """UTF-8, with no BOM."""
    separator: str
    title: str = "line"

    def rows(self) -> Iterator[Row]:
        lines = io.TextIOWrapper(io.BytesIO(self.data), encoding="utf-8", newline=None)
        reader = csv.reader(chain(lines, [_END]), delimiter=self.separator, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END):
                    if reader.line_num == line:
                        return
                    raise BadFile(
                        "a quote opens here and never closes, so the file may have been cut short",
                        "Download it again. If the file is whole, close the quote.",
                        line,
                    )
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise BadFile(f"a field is too long, or its quote never closes ({error})", line=line) from None

    def read_columns(self, after: int, width: int, positions: Sequence[int]) -> DataRows | None:
        data = self.data
        head = re.match(rb"(?:[^\r\n]*+(?>\r\n|\r|\n)){%d}[\r\n]*+(?=([^\r\n]+))" % after, data)
        if not head:
            return None
        start, quoted = head.end(), data.find(b'"', head.end()) >= 0
        # pyarrow reads a quote after a space as text, and lets an open quote run to the end.
        if quoted and (data.find(b' "', start) >= 0 or data.count(b'"', start) % 2):
            return None
        trailing = len(head[1]) - len(head[1].rstrip(self.separator.encode()))
        if not quoted:
            trailing = head[1].count(self.separator.encode()) + 1 - width
        names = [str(position) for position in range(width + max(trailing, 0))]
        wanted = [*map(str, positions), *names[width:]]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)[start:]),
                arrow_csv.ReadOptions(use_threads=False, column_names=names),
                arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=quoted),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if any(table[name].null_count < len(table) for name in names[width:]):
            return None
        if quoted and len(table) != _line_ends(data[start:].rstrip(b"\r\n")) + 1:
            return None
        columns = {position: table[str(position)].combine_chunks() for position in positions}
        return DataRows(columns, range(after + 1, after + 1 + len(table)))


def candidate_grids(data: bytes, encoding: str) -> list[Delimited]:
    """One grid for each separator that the text may use, the likeliest first."""
    # Each of several files that were joined may have begun with a byte order mark.
    data = decode(data, encoding).replace("\ufeff", "").encode(errors="replace")
    if not data or data.isspace():
        raise BadFile("the file is empty", "Download or save it again.")
    if page := error_page(data[:1000]):
        raise BadFile(f"this is {page}, not a table of prices", DOWNLOAD_AGAIN, 1)
    sample = data[:100_000]
    found = [separator for separator in SEPARATORS if separator.encode() in sample] or [","]
    found.sort(key=lambda separator: -sample.count(separator.encode(), 0, 2000))
    return [Delimited(data, separator) for separator in found]


def error_page(start: bytes) -> str | None:
    """Name the kind of page, if the text is a server's HTML, XML or JSON reply and not prices."""
    return "an HTML or XML page" if _MARKUP.match(start) else "JSON" if _JSON.match(start) else None


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")
