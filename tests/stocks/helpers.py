import csv
import io
import re
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import duckdb
import httpx

ODD_TICKERS = [
    *["NA", "ON", "T", "F", "NULL", "000973", "1.10", "0700.HK", "^GSPC", "EURUSD=X", "M&M.NS", "BRK/A"],
    *["BRK%2FA", "brk/a", "../up", "O'NEIL", 'SAY "HI"', "A,B", "BACK\\", "\\N", "ticker", "ÖL", "X" * 300],
    "'); DROP TABLE stock_data; --",
]


def prices(*rows, header="date,open,volume"):
    """A price file's bytes. A row is a line of text, or a tuple of cells."""
    text = io.StringIO()
    lines = [row.split(",") if isinstance(row, str) else row for row in (header, *rows)]
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().encode()


def write(path, *rows, **header):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(prices(*rows, **header))
    return path


def write_tickers(path, tickers):
    """One row for each ticker, whose open is its place in the list. Returns the rows that should result."""
    rows = [(ticker, "2024-01-15", float(number), 7) for number, ticker in enumerate(tickers, 1)]
    write(path, *rows, header="ticker,date,open,volume")
    return sorted(rows)


def plain(rows):
    return sorted((ticker, str(day), high, volume) for ticker, day, high, volume in rows)


def stored(file="stocks.duckdb", table="stock_data"):
    with duckdb.connect(file, read_only=True) as database:
        return plain(database.execute(f"SELECT ticker, date, open, volume FROM {table}").fetchall())


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result


def error_of(result, code=1):
    """The error message with which the command ended."""
    assert result.returncode == code, result.stderr
    assert "Traceback" not in result.stderr
    return re.split(r"^Error: ", result.stderr, flags=re.M)[1].partition("To continue this run: ")[0]


def records(server, kind, run_id):
    """A flow run's task runs or artifacts."""
    chosen = {"flow_runs": {"id": {"any_": [str(run_id)]}}}
    return httpx.post(f"{server}/{kind}/filter", json=chosen).raise_for_status().json()


class Site(ThreadingHTTPServer):
    """A web server. `replies` maps a path to its replies in turn, and the last repeats.

    A reply is a body, a status, a tuple of status, headers and body, or a function that returns one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = {}
        self.asked = Counter()

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Tests make clients hang up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        replies = self.server.replies.get(self.path, [404])
        reply = replies[min(self.server.asked[self.path], len(replies) - 1)]
        self.server.asked[self.path] += 1
        reply = reply() if callable(reply) else reply
        if not isinstance(reply, tuple):
            reply = (reply, {}, b"") if isinstance(reply, int) else (200, {}, reply)
        status, headers, body = reply
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
