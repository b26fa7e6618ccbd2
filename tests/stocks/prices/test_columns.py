import pytest

from slotwise.common.errors import UsageError
from slotwise.stocks.prices import ReadOptions
from tests.stocks.prices.reading import read, refusal, rows


@pytest.mark.parametrize(
    "header",
    [
        " DATE ;Adj. Open;OPEN;Open Interest;VOLUME;Turnover",
        "<DATE>;<OPENINT>;<OPEN>;<TICKVOL>;<VOL>;<TIME>",
        "Trade Date;Prev Open;Open Price (USD);Volume (USD);Total Traded Quantity;Value",
        "Date (UTC);Open %;Open ($);Adj Volume;Volume (shares);Volume in €",
        "timestamp;adjOpen;1. open;adjVolume;5. volume;time",
        "Datum;Hoch;Eröffnung in EUR;Umsatz;Stücke;Volumen",
        "Séance;Clôture;Ouverture;Capitaux;Volume;Variation",
        "Fecha;Último;Apertura;Efectivo;Volumen;% var.",
        "Data;Ultimo;Prezzo di apertura;Controvalore;Volumi;Var",
        "Data;Zamknięcie;Otwarcie;Obrót;Wolumen;Zmiana",
        "TradDt;OpnIntrst;OpnPric;TtlTrfVal;TtlTradgVol;BizDt",
        "Tarih;Şimdi;Açılış;Fark;Hac.;Düşük",
    ],
)
def test_the_plain_open_and_the_volume_in_shares_are_found(header):
    assert rows(f"{header}\n2024-01-15;1;2.5;3;4;5\n") == [("LABEL", "2024-01-15", 2.5, 4)]


@pytest.mark.parametrize("name", ["Adj Open", "Open (adjusted)", "Open Interest", "Open Int", "Open %"])
def test_a_look_alike_is_never_taken_for_the_open(name):
    message = refusal(f"Date,{name},Volume\n2024-01-15,1.5,10\n")
    assert f"the headers are 'Date', '{name}', 'Volume'" in message
    assert "--column open=HEADER" in message


@pytest.mark.parametrize(
    ("role", "twin", "answer"),
    [
        ("date", "Trade Date", ("A", "2024-02-20", 1.5, 10)),
        ("open", "Open Price", ("A", "2024-01-15", 20240220.0, 10)),
        ("volume", "Vol.", ("A", "2024-01-15", 1.5, 20240220)),
        ("ticker", "Symbol", ("20240220", "2024-01-15", 1.5, 10)),
    ],
)
def test_where_two_headers_fit_the_user_chooses(role, twin, answer):
    text = f"Ticker,Date,Open,Volume,{twin}\nA,2024-01-15,1.5,10,20240220\n"
    assert f"--column {role}=HEADER" in refusal(text)
    assert rows(text, columns={role: twin.lower()}) == [answer]


def test_equal_headers_are_told_apart_by_position():
    text = "Date,Open,Open\n2024-01-15,1.5,2.5\n"
    assert "'open=#2'" in refusal(text)
    assert rows(text, columns={"open": "#3"})[0][2] == 2.5


def test_unknown_headers_can_all_be_named():
    names = {"ticker": "w", "date": "x", "open": "y", "volume": "z"}
    assert rows("Title\nw,x,y,z\nA,2024-01-15,1.5,10\n", columns=names) == [("A", "2024-01-15", 1.5, 10)]


@pytest.mark.parametrize("role", ["date", "open", "volume", "ticker"])
def test_a_named_header_must_be_there(role):
    assert "no column is named 'Nope'" in refusal("Date,Open\n2024-01-15,1.5\n", columns={role: "Nope"})


def test_with_only_a_turnover_volumes_are_null_and_there_is_a_warning():
    text = "Date,Open,Volume (USD)\n2024-01-15,1.5,10\n"
    assert rows(text) == [("LABEL", "2024-01-15", 1.5, None)]
    assert "prices.csv: there is no volume column" in read(text).warnings[0]


@pytest.mark.parametrize(
    ("name", "volume"),
    [("Volume ('000)", 1_250), ("Vol. (x1,000)", 1_250), ("Volume in millions", 1_250_000)],
)
def test_a_unit_in_the_header_scales_the_volume(name, volume):
    assert rows(f"Date;Open;{name}\n2024-01-15;1.5;1.25\n")[0][3] == volume


def test_tickers_stay_as_they_are_written():
    tickers = ["NA", "ON", "null", "000973", "0700.HK", "^GSPC", "EURUSD=X", "M&M.NS", "BRK/A", "1e5", "=1+1"]
    text = "Name,Symbol,Date,Open\n" + "".join(f"Some Inc,{ticker},2024-01-15,1.5\n" for ticker in tickers)
    assert [row[0] for row in rows(text)] == tickers
    assert [row[0] for row in rows(text + "A note\n")] == tickers


def test_a_blank_ticker_is_filled_only_where_one_fits():
    text = "Ticker,Date,Open\n{},2024-01-15,1.5\n,2024-01-16,1.5\n"
    assert [row[0] for row in rows(text.format(""))] == ["LABEL", "LABEL"]
    assert [row[0] for row in rows(text.format("F"))] == ["F", "F"]
    assert "line 3: the ticker is missing" in refusal(text.format("F") + "RF,2024-01-16,1.5\n")


def test_tickers_that_differ_only_in_case_stay_apart_with_a_warning():
    text = "Ticker,Date,Open,Volume\nBCpC,2024-01-15,1.5,1\nBCPC,2024-01-15,2.5,1\n"
    assert [row[0] for row in rows(text)] == ["BCpC", "BCPC"]
    assert "'BCpC' and 'BCPC' look alike" in read(text).warnings[0]


def test_a_header_cannot_drive_the_terminal():
    assert "\x1b" not in refusal("Date,\x1b[2JOpening bell\n2024-01-15,1.5\n")


@pytest.mark.parametrize(
    "options",
    [
        {"columns": {"close": "Close"}},
        {"columns": {"open": " "}},
        {"columns": {"open": "A", "volume": "A"}},
        {"date_order": "ymd"},
        {"decimal": ";"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"timezone": "Tokyo"},
    ],
)
def test_a_bad_option_is_wrong_usage(options):
    with pytest.raises(UsageError):
        ReadOptions(**options)
