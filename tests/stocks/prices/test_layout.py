import pytest

from tests.stocks.prices.reading import read, refusal, rows

HEADER = "Date,Open,Close,Volume\n"
FIRST = "2024-01-15,10.5,11,100\n"
SECOND = "2024-01-16,12.25,13,200\n"
CLEAN = HEADER + FIRST + SECOND
ANSWER = [("LABEL", "2024-01-15", 10.5, 100), ("LABEL", "2024-01-16", 12.25, 200)]
NAMED = "Ticker,Date,Open,Volume\nAAPL,2024-01-15,10.5,100\n"

SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "spaces": CLEAN.replace(",", " , "),
    "quotes after spaces": HEADER + '"2024-01-15", "10.5", "11", "100"\n' + SECOND,
    "blank rows": f"\n\n{HEADER}\n,,,\n{FIRST} \n{SECOND}\n,,,\n",
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "titles": 'Prices, daily; made up\n"From 2024-01-15,\nto 2024-01-16"\nOpen,9:30\n\n' + CLEAN,
    "title with other separators": "a;b;c;d;e;f;g;h;i;j;k;l;m;n\n" + CLEAN,
    "notes": CLEAN
    + '\n"Downloaded as of 01-17-2024, 10:00"\n2 rows\n© 2024 Made Up\nExported on,2024-01-17\n\x1a',
    "totals": CLEAN + "Total,22.75,24,300\n,,,300\nHighest:,12.25\n",
    "ruled header": HEADER + "----,----,----,----\n" + FIRST + SECOND,
    "units row": HEADER + ",USD,USD,shares\n" + FIRST + SECOND,
    "joined files": f"\ufeffPrices\n{HEADER}{FIRST}\ufeffPrices\n{HEADER.upper()}{SECOND}",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the header": HEADER.replace("\n", ",,\n") + FIRST + SECOND,
    "trailing separators in the rows": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "trailing separator in one row": HEADER + FIRST + "2024-01-16,12.25,13.5,200,\n",
    "unnamed index of dates": CLEAN.removeprefix("Date"),
    "row numbers": f",{HEADER}40000,{FIRST}40001,{SECOND}",
    "line break in a cell": HEADER + '2024-01-15,10.5,"one\ntwo",100\n' + SECOND,
    "line break in a name": CLEAN.replace("Open", '"Open\nPrice"'),
}


@pytest.mark.parametrize("trait", SAME)
def test_the_layout_does_not_change_the_answer(trait):
    assert rows(SAME[trait]) == ANSWER


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (CLEAN + "2024-01-17,12,5,13,200\n", 4, "5 fields and the header has 4"),
        (CLEAN + "2024-01-17,12,5,13,\n", 4, "5 fields and the header has 4"),
        ("Date,Open,Volume,\n2024-01-17,12,5,200\n", 2, "4 fields and the header has 3"),
        (CLEAN + "2024-01-17,12.5", 4, "cut short"),
        (CLEAN + "2024-0", 4, "cut short"),
        (CLEAN + "Jan 1", 4, "cut short"),
        (CLEAN + '2024-01-17,12.5,13,"2,00', 4, "cut short"),
        (NAMED + "MS", 3, "cut short"),
        (NAMED + "MSFT,", 3, "cut short"),
        (NAMED + "MSFT,2024-", 3, "cut short"),
        ("Date,Open,Name\n2024-01-15,1,AAPL\n2024-01-16,2,AAPL\n2024-01-17,3,AA", 4, "cut short"),
        ("Open,Date\n1,15/01/2019\n2,16/01/2019\n3,17/01/20", 4, "cut short"),
        (HEADER + "2024-01-15,10.5\n" + SECOND, 2, "2 fields"),
        (CLEAN + "yesterday,12.5,13,200\n", 4, "'yesterday' is not a date"),
        (CLEAN + "2024-O1-17,n/a,13,200\n", 4, "is not a date"),
        (CLEAN + ",12.5,13,200\n", 4, "date is missing"),
        (CLEAN + "2024-01-17;12.5;13;200\n", 4, "1 field"),
        (NAMED + "MSFT;2024-01-17;12.5;200\n", 3, "1 field"),
        (NAMED.replace("AAPL", "TOTAL") + "TOTAL,,12.5,200\n", 3, "date is missing"),
        (HEADER + FIRST + "MSFT\n" + SECOND, 3, "between rows of prices"),
        (CLEAN + "Date,Close,Open,Volume\n" + FIRST, 4, "another header"),
        (FIRST + HEADER + SECOND, 1, "above the header"),
        (HEADER + '2024-01-15,10.5,"x,100\n2024-01-16,99.5,y",200\n', 2, "quote"),
        (CLEAN + "<html><body>Bad gateway</body></html>", 4, "HTML"),
        ("Title\r\n\r\n" + HEADER + "\n" + '2024-01-15,1,"a\nb",1\n' + "2024-01-16,high,1,1\n", 7, "'high'"),
        ("<!DOCTYPE html>\n<pre>\n" + CLEAN, 1, "HTML"),
        ('{\n  "Error Message": "Invalid call"\n}', 1, "JSON"),
        (HEADER, 1, "no row of prices"),
        (FIRST + SECOND, 1, "has no header"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line_and_cause(text, line, cause):
    message = refusal(text)
    assert message.startswith(f"prices.csv, line {line}: ")
    assert cause in message


@pytest.mark.parametrize("text", ["", " \n\n", "\ufeff", ",,,\n"])
def test_an_empty_file_is_refused(text):
    assert "prices.csv: the file is empty" in refusal(text)


def test_a_file_with_no_open_at_all_is_refused():
    assert "no usable row" in refusal(HEADER + "2024-01-15,,1,1\n2024-01-16,0,1,1\n")


def test_a_last_number_that_may_be_cut_is_refused_until_its_line_is_ended():
    assert "line 4: the file ends in '2'" in refusal(CLEAN + "2024-01-17,12.5,13,2")
    assert rows(CLEAN + "2024-01-17,12.5,13,2\n")[-1][3] == 2
    assert not read(CLEAN + "2024-01-17,12.5,13,200").warnings


TWO = ["2024-01-15,1.5,10,2.5,20", "2024-01-16,,,3.5,30"]
TWO_ANSWER = [
    ("F", "2024-01-15", 1.5, 10),
    ("F", "2024-01-16", None, None),
    ("NA", "2024-01-15", 2.5, 20),
    ("NA", "2024-01-16", 3.5, 30),
]
BY_FIELD = ["2024-01-15,1.5,2.5,10.0,20", "2024-01-16,,3.5,,30"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Price,Open,Open,Volume,Volume", "Ticker,F,NA,F,NA", "Date,,,,", *BY_FIELD],
        [",Open,Open,Volume,Volume", ",F,NA,F,NA", "Date,,,,", *BY_FIELD],
        ["Date,Open,Open,Volume,Volume", ",F,NA,F,NA", *BY_FIELD],
        ["Price,Open,,Volume,", "Ticker,F,NA,F,NA", "Date,,,,", *BY_FIELD],
        ["Price,Open,Open,Volume,Volume", "Ticker,F,NA,F,NA", *BY_FIELD],
        ["Price,Date,Open,Open,Volume,Volume", "Ticker,,F,NA,F,NA", *(f"7,{row}" for row in BY_FIELD)],
        [
            "Open,Open,Price,Volume,Volume",
            "F,NA,Ticker,F,NA",
            ",,Date,,",
            "1.5,2.5,2024-01-15,10,20",
            ",3.5,2024-01-16,,30",
        ],
        ["Ticker,F,F,NA,NA", "Price,Open,Volume,Open,Volume", "Date,,,,", *TWO],
        [",F,F,NA,NA", ",Open,Volume,Open,Volume", "Date,,,,", *TWO],
        ["Date,F,F,NA,NA", ",Open,Volume,Open,Volume", *TWO],
        ["Ticker,F,,NA,", "Price,Open,Volume,Open,Volume", "Date,,,,", *TWO],
    ],
)
def test_a_header_of_several_rows_gives_each_ticker_its_own_columns(lines):
    assert rows("\n".join(lines) + "\n") == TWO_ANSWER


def test_joined_downloads_of_two_tickers_are_not_read_as_one():
    part = "Price,Open,Volume\nTicker,{0},{0}\nDate,,\n2024-01-15,1.5,10\n"
    assert "line 6: another header" in refusal(part.format("F") + part.format("RF"))
