"""Shorthands for reading made-up files."""

import io

import openpyxl
import pytest

from slotwise.common.errors import SlotwiseError
from slotwise.stocks.prices import ReadOptions, read_prices


def read(content, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_prices(data, "prices.csv", "LABEL", ReadOptions(**options))


def rows(content, **options):
    table = read(content, **options).table
    return [(row["ticker"], str(row["date"]), row["open"], row["volume"]) for row in table.to_pylist()]


def refusal(content, **options):
    with pytest.raises(SlotwiseError) as caught:
        read(content, **options)
    return str(caught.value)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    return saved(book)


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()
