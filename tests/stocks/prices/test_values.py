import time

import pytest

from tests.stocks.prices.reading import refusal, rows


def dated(*dates):
    return "Date|Open|Volume\n" + "".join(f"{date}|1.5|10\n" for date in dates)


def priced(*pairs):
    return "Date|Open|Volume\n" + "".join(f"2024-01-15|{price}|{volume}\n" for price, volume in pairs)


@pytest.fixture
def far_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EAST-14")
        time.tzset()
        yield
    time.tzset()


MARCH_15 = """
    2024-03-15 | 2024/3/15 | 2024.03.15 | 20240315 | 20240315.0 | 15032024 | 2024年3月15日 | 2024. 03. 15.
    15/03/2024 | 3/15/2024 | 15.3.24 | 03-15-24 | 15-Mar-24 | 15MAR2024 | Mar 15, 2024 | March 15th, 2024
    Friday, March 15, 2024 | Fri 15/03/2024 | 2024-Mar-15 | 15. März 2024 | 15. Mrz 24 | 15 mars 2024
    15 de marzo de 2024 | 15 março 2024 | 15 mrt. 2024 | 15 marca 2024 | 15 марта 2024 г. | Mar 15 '24
    2024-03-15 23:30:00-05:00 | 2024-03-15T00:30:00+09:00 | 2024-03-15T23:59:59.999Z | 2024-03-15+01:00
    3/15/2024 4:00:00 PM | 15.03.2024 23:00:00.000 GMT-0500 | 20240315 233000 | 20240315T233000Z
    20240315  23:30:00 US/Eastern | 202403152330 | 20240315233000 | Fri Mar 15 23:30:00 EST 2024
    Fri Mar 15 2024 00:00:00 GMT+0100 (Central European Time) | 15/03/2024 17h35 | 2024-03-15 16:00 EDT
    45366 | 45366.99 | 1710460800 | 1710460800000 | 1710460800000000000
"""


@pytest.mark.parametrize("text", MARCH_15.strip().replace("\n", "|").split("|"), ids=str.strip)
def test_the_date_is_the_one_written(text, far_east):
    assert rows(dated(text))[0][1] == "2024-03-15"
    assert rows(dated(text) + "A note\n")[0][1] == "2024-03-15"


@pytest.mark.parametrize(
    "names",
    [
        "Jan Feb Mär Apr Mai Jun Jul Aug Sept. Okt Nov Dez",
        "janv. févr. mars avr. mai juin juil. août sept. oct. nov. déc.",
        "ene feb mar abr may jun jul ago sep oct nov dic",
        "gen feb mar apr mag giu lug ago set ott nov dic",
        "jan fev mar abr mai jun jul ago set out nov dez",
        "sty lut mar kwi maj cze lip sie wrz paź lis gru",
    ],
)
def test_month_names_are_read_in_many_languages(names):
    found = rows(dated(*(f"5 {name} 2024" for name in names.split())))
    assert [row[1] for row in found] == [f"2024-{month:02}-05" for month in range(1, 13)]


def test_a_two_digit_year_is_not_in_the_future():
    assert [row[1] for row in rows(dated("2-Jan-62", "2-Jan-00"))] == ["1962-01-02", "2000-01-02"]


def test_any_row_settles_the_order_of_day_and_month():
    assert rows(dated(*["01/02/2024"] * 5000, "13/02/2024"))[0][1] == "2024-02-01"
    assert rows(dated(*["01/02/2024"] * 5000, "02/13/2024"))[0][1] == "2024-01-02"


def test_where_both_orders_fit_the_user_chooses():
    text = dated("01/01/2024", "01/02/2024")
    assert "line 3: '01/02/2024'" in refusal(text)
    assert "--date-order dmy" in refusal(text)
    assert rows(text, date_order="dmy")[1][1] == "2024-02-01"
    assert rows(text, date_order="mdy")[1][1] == "2024-01-02"


@pytest.mark.parametrize(
    ("dates", "options", "cause"),
    [
        (["2024-01-15", "2023-02-29"], {}, "line 3: the date '2023-02-29' does not exist"),
        (["2024-01-15", "0001-01-01"], {}, "line 3: the date '0001-01-01' does not exist"),
        (["01/02/2024", "31/04/2024"], {}, "line 3: the date '31/04/2024' does not exist"),
        (["01/02/2024", "13/13/2024"], {}, "line 3: the date '13/13/2024' does not exist"),
        (["13/01/2024", "01/14/2024"], {}, "line 3: '01/14/2024' orders day and month unlike '13/01/2024'"),
        (["01/14/2024"], {"date_order": "dmy"}, "does not exist in the order dmy"),
        (["20240115", "20240116", "202401177"], {}, "line 4: '202401177' is not a date like the others"),
        (["20240115", "20240"], {}, "line 3: '20240' is not a date like the others"),
        (["24-01-15", "24-01-16"], {}, "start with a two-digit year"),
        (["2024-01"], {}, "line 2: '2024-01' is not a date"),
        (["Jan 2024"], {}, "line 2: 'Jan 2024' is not a date"),
        (["2024-1O-15"], {}, "line 2: '2024-1O-15' is not a date"),
        (["2024-1?-15"], {}, "line 2: '2024-1?-15' is not a date"),
        (["5 jui 2024"], {}, "is not a date"),
    ],
)
def test_a_date_that_cannot_be_trusted_is_refused(dates, options, cause):
    assert cause in refusal(dated(*dates), **options)


def test_a_unix_time_within_a_day_needs_the_exchanges_zone():
    midnight_in_tokyo, midnight_in_utc = dated("1710428400"), dated("1710460800")

    assert "--timezone" in refusal(midnight_in_tokyo)
    assert rows(midnight_in_tokyo, timezone="Asia/Tokyo")[0][1] == "2024-03-15"
    assert rows(midnight_in_utc, timezone="America/New_York")[0][1] == "2024-03-15"


SPELLINGS = """1234.5|1,234.50|1.234,5|1 234,5|1\u202f234,50|1'234.50|$1,234.50|R$ 1.234,50|1234,5 €|₹1,234.5
USD 1234.5|1 234,50 zł|Rs. 1,234.50|1.2345E+03|+1234.5"""


@pytest.mark.parametrize("text", SPELLINGS.replace("\n", "|").split("|"))
def test_an_open_is_read_in_any_locale(text):
    assert rows(priced((text, 10)))[0][2] == 1234.5


def test_an_open_may_be_negative():
    assert [row[2] for row in rows(priced(("-$14.5", 1), ("−14.5", 1)))] == [-14.5, -14.5]


@pytest.mark.parametrize("text", ["459.51437438828117", "0.000000012345678901234567", "9007199254740993"])
def test_an_open_keeps_every_digit_of_a_double(text):
    assert rows(priced((text, 1)))[0][2] == float(text)
    assert rows(priced((f"€{text}".replace(".", ","), 1)))[0][2] == float(text)


@pytest.mark.parametrize(
    ("text", "volume"),
    [
        ("20,53,847", 2_053_847),
        ("3.48M", 3_480_000),
        ("8.2 k", 8_200),
        ("4.35B", 4_350_000_000),
        ("1.5 Mio.", 1_500_000),
        ("9294700.0", 9_294_700),
        ("1.2e+07", 12_000_000),
        ("10.4", 10),
        ("10.5", 11),
        ("0", 0),
        ("9007199254740993", 9_007_199_254_740_993),
        ("9,007,199,254,740,993.0", 9_007_199_254_740_993),
        ("-1", None),
    ],
)
def test_a_volume_is_the_nearest_whole_number(text, volume):
    assert rows(priced((1.5, text)))[0][3] == volume


@pytest.mark.parametrize("text", ["", " ", "null", "NaN", "N/A", "#N/A", "-", "—", "None", "$ -", "\\N"])
def test_no_value_is_null(text):
    assert [row[2:] for row in rows(priced((1.5, text), (text, 1)))] == [(1.5, None), (None, 1)]


def test_an_open_of_zero_is_skipped():
    assert [row[2] for row in rows(priced((1.5, 1), ("0.00", 1)))] == [1.5, None]


@pytest.mark.parametrize(
    "text",
    ["high", "inf", "1e999", "0x10", "1_000", "12.5.1", "1,23,4.5", "5%", "1.5M", "12 5", "USD", "1O.5"],
)
def test_other_text_in_an_open_is_refused(text):
    assert f"line 3: the open {text!r}" in refusal(priced((1.5, 1), (text, 1)))


@pytest.mark.parametrize("text", ["lots", "0x10", "-5", "9223372036854775808", "1e30", "1e999"])
def test_a_volume_that_cannot_be_one_is_refused(text):
    assert f"line 2: the volume {text!r}" in refusal(priced((1.5, text)))


def test_any_row_or_column_settles_the_decimal_mark():
    assert rows(priced(*[("10.216", 1)] * 5000, ("10.489,3", 1)))[0][2] == 10216
    assert rows(priced(*[("10.216", 1)] * 5000, ("10.48", 1)))[0][2] == 10.216
    assert rows(priced(("10.216", "1.764.851")))[0][2] == 10216
    assert rows("Date;Time;Open;Close\n15.01.2024;17.35;10.216;10.300,5\n")[0][2] == 10216


def test_where_both_marks_fit_the_user_chooses():
    text = priced((12, 1), ("1,234", 1))
    assert "line 3: the open '1,234'" in refusal(text)
    assert "--decimal" in refusal(text)
    assert rows(text, decimal=".")[1][2] == 1234
    assert rows(text, decimal=",")[1][2] == 1.234


def test_commas_with_no_quotes_mean_decimal_points_unless_a_volume_casts_doubt():
    assert rows("Date,Open,Volume\n2024-01-15,150.125,0\n")[0][2] == 150.125
    assert "--decimal" in refusal("Date,Open,Volume\n2024-01-15,150.125,12.500\n")
    assert "--decimal" in refusal('Date,Open,Volume\n2024-01-15,"150.125",0\n')


def test_two_decimal_marks_in_one_file_are_refused():
    assert "line 3: the open '1,5'" in refusal(priced((1.5, 1), ("1,5", 1), (2.5, 1)))
    assert "line 2: the open '1.5'" in refusal(priced((1.5, 1)), decimal=",")
