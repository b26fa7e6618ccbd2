"""Seeded tables, written in random mixes of the traits that real files have."""

import csv
import gzip
import io
import random
from datetime import date, timedelta
from decimal import Decimal

from slotwise.common.errors import SlotwiseError
from tests.stocks.prices.reading import rows, workbook

DATES = ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%b %d, %Y", "%d-%b-%y"]
DATES += ["%A, %d %B %Y", "%Y-%m-%dT23:00:00-05:00", "%m/%d/%Y 04:00 PM"]
NAMES = {
    "ticker": ["Ticker", "symbol", "<TICKER>", "Name"],
    "date": ["Date", "Datum", "timestamp", "Fecha"],
    "open": ["Open", "Eröffnung", "Open (USD)", "Ouverture"],
    "volume": ["Volume", "Vol.", "Wolumen"],
    "other": ["Adj. Open", "Open Interest", "Turnover", "Close"],
}


def made_up_table(rng):
    tickers = rng.sample(["NA", "000973", "^GSPC", "BRK/A", "M&M.NS", "TOTAL"], rng.randint(1, 2))
    start = date(1975, 1, 1) + timedelta(rng.randrange(17_000))
    decimals, digits = rng.choice([0, 2, 3, 3, 6]), rng.randint(1, 8)
    table = [
        (
            ticker,
            start + timedelta(day),
            None if day and rng.random() < 0.1 else Decimal(rng.randint(1, 10**digits)).scaleb(-decimals),
            None if rng.random() < 0.1 else rng.randrange(10 ** rng.randint(1, 11)),
        )
        for ticker in tickers
        for day in range(rng.choice([1, 2, 5, 20]))
    ]
    rng.shuffle(table)
    return table


def answer(table):
    return [(ticker, str(day), price and float(price), volume) for ticker, day, price, volume in table]


def written(table, rng):
    """The table as cells, and the options that leave nothing about it open."""
    mark, style = rng.choice(".,"), rng.choice(DATES)
    group = rng.choice(["", "", ".,".replace(mark, ""), "\u00a0", "'"])
    money, nothing = rng.choice(["{}", "{}", "${}", "{} €"]), rng.choice(["", "null", "-", "N/A"])

    def number(value, form="{}"):
        if value is None:
            return nothing
        return form.format(f"{Decimal(value):,f}".translate({ord(","): group, ord("."): mark}))

    order = rng.sample(list(NAMES), len(NAMES))
    cells = [[rng.choice([str, str.upper])(rng.choice(NAMES[role])) for role in order]]
    for ticker, day, price, volume in table:
        row = {"ticker": ticker, "date": f"{day:{style}}", "open": number(price, money)}
        row |= {"volume": number(volume), "other": number(price and price * 2)}
        cells.append([row[role] for role in order])
    return cells, {"decimal": mark, "date_order": "mdy" if style.startswith("%m") else "dmy"}


def as_text(cells, rng):
    file = io.StringIO()
    csv.writer(
        file,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
    ).writerows(cells)
    return file.getvalue()


def decorated(cells, rng):
    def sometimes():
        return rng.random() < 0.25

    if sometimes():
        cells = [[f" {cell} " for cell in row] for row in cells]
    if sometimes():
        cells = [[*row, ""] for row in cells]
    for extra in ([], [""] * 5, cells[0]):
        if sometimes():
            cells.insert(rng.randint(1, len(cells)), extra)
    cells = [["Made up, 2024"], []] * sometimes() + cells + [[], ["Source: a seeded generator"]] * sometimes()
    if rng.random() < 0.03:
        return workbook(Prices=cells)
    data = as_text(cells, rng).encode(rng.choice(["utf-8", "utf-8-sig"]))
    return gzip.compress(data) if sometimes() else data


def test_any_mix_of_traits_gives_the_answer_or_asks_for_the_option_that_does():
    asked = 0
    for seed in range(1000):
        rng = random.Random(seed)
        table = made_up_table(rng)
        cells, options = written(table, rng)
        data = decorated(cells, rng)
        try:
            found = rows(data)
        except SlotwiseError as error:
            assert "--date-order" in error.remedy or "--decimal" in error.remedy, seed
            found = rows(data, **options)
            asked += 1
        assert found == answer(table), seed
    assert 0 < asked < 200


def test_a_file_cut_before_its_last_field_is_refused():
    for seed in range(500):
        rng = random.Random(seed)
        cells, options = written(made_up_table(rng)[:3] + made_up_table(rng)[:1], rng)
        last = cells.pop()[: rng.randint(1, 4)]
        last[-1] = last[-1][: rng.randint(1, 12)]
        if any(map(str.isdigit, "".join(last))):
            assert_refused(as_text([*cells, last], rng).rstrip("\r\n"), options, seed)


def test_a_row_with_a_spoilt_date_or_open_is_never_passed_over():
    for seed in range(500):
        rng = random.Random(seed)
        table = [row for row in made_up_table(rng) if row[2]]
        cells, options = written(table, rng)
        names = [name.upper() for name in NAMES[rng.choice(["date", "open"])]]
        place = next(place for place, name in enumerate(cells[0]) if name.upper() in names)
        row = rng.choice([cells[1], cells[-1], rng.choice(cells[1:])])
        row[place] = rng.choice(["#VALUE!", "see note", f"x{row[place]}"])
        assert_refused(as_text(cells, rng), options, seed)


def assert_refused(text, options, seed):
    try:
        rows(text, **options)
    except SlotwiseError as error:
        assert ", line " in error.message, seed
    else:
        raise AssertionError(f"seed {seed} was read: {text!r}")
