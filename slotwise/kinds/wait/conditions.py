"""The conditions of a wait. Each is a function that returns what it has found, or raises NotYet."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import httpx

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import raise_if_stopped
from slotwise.registry import is_secret_reference
from slotwise.secrets import secret_text
from slotwise.service import Busy
from slotwise.storage import SECONDS_BETWEEN_LOOKS, UNCHANGED_SECONDS, Files
from slotwise.storage.base import FileStat
from slotwise.values.codec import as_text, from_json, is_null

MOST_BODY_BYTES = 2**20
MOST_ROWS = 100_000

# Some databases give numbers and truth values as text.
_NO = re.compile(r"\s*(|[-+]?0+(\.0*)?|false|f|no|n|off)\s*", re.I)

Condition = Callable[[], Any]


class NotYet(SlotwiseError):
    # Seconds until the next look, where they are known.
    retry_after: float | None = None


def row(connection: str, query: str, param: Mapping[str, Any], output_is_needed: bool) -> Condition:
    """The first value of the first row decides, because a count or an `exists` always gives a row."""
    from slotwise.services.sql.probe import first_rows

    def condition() -> list[dict[str, Any]]:
        if not (rows := first_rows(connection, query, param, MOST_ROWS + 1 if output_is_needed else 1)):
            raise NotYet(f"The query gives no row on {connection}.")
        first = next(iter(rows[0].values()), None)
        if is_null(first) or not first or (isinstance(first, str) and _NO.fullmatch(first)):
            shown = "null" if is_null(first) else as_text(first).strip() or "empty"
            raise NotYet(f"The query's first value is {shown} on {connection}.")
        if len(rows) > MOST_ROWS:
            raise SlotwiseError(
                f"The query gives more than {MOST_ROWS:,} rows, which a wait cannot hand on.",
                "Wait for their count, and read them with a `sql` task.",
            )
        return rows

    return condition


class FinishedFiles:
    """Holds once the matching files have stopped changing. The output is the list of their paths."""

    def __init__(self, place: str, newer_than: datetime | None, unchanged_for: float | None) -> None:
        self._newer_than, self._unchanged_for = newer_than, unchanged_for or UNCHANGED_SECONDS
        self._files = Files(place)
        self._seen: dict[str, FileStat] = {}
        self._seen_at = 0.0

    def __call__(self) -> list[str]:
        found, place = self._files.find(), self._files.place
        if self._newer_than:
            oldest = self._newer_than.timestamp()
            found = {name: each for name, each in found.items() if each.modified >= oldest}
        if found != self._seen:
            self._seen, self._seen_at = found, monotonic()
        if not found:
            newer = f" newer than {self._newer_than:%Y-%m-%d %H:%M:%S %Z}" if self._newer_than else ""
            raise NotYet(f"There is no file {place}{newer}.")
        if name := next((name for name, each in found.items() if each.is_open), None):
            raise NotYet(f"A program has {name} open for writing.")
        watched = monotonic() - self._seen_at
        age = datetime.now(UTC).timestamp() - max(each.changed for each in found.values())
        left = max(
            self._unchanged_for - max(watched, age),
            min(self._unchanged_for, SECONDS_BETWEEN_LOOKS) - watched,
        )
        if left > 0:
            error = NotYet(f"{place} is there, and must stay unchanged for {self._unchanged_for:g} s.")
            error.retry_after = left
            raise error
        return sorted(found)


def url(address: str, output_is_needed: bool) -> Condition:
    """The output is the reply's JSON, or else its text."""
    whole = secret_text(address) if address.startswith("secret/") or is_secret_reference(address) else address
    parts = urlsplit(whole)
    # A login or a query may be a secret, and so may all of a Secret block's URL.
    shown = address if whole != address else f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def condition() -> Any:
        body = b""
        try:
            with httpx.stream("GET", whole, follow_redirects=True, timeout=20) as reply:
                if reply.status_code in (401, 403):
                    raise SlotwiseError(f"{shown} answers {reply.status_code}.", "Check its key or login.")
                # A 202 says that the work has been accepted, and is not done.
                if not reply.is_success or reply.status_code == 202:
                    raise Busy(f"{shown} answers {reply.status_code}.").after(
                        reply.headers.get("Retry-After")
                    )
                if not output_is_needed:
                    return None
                for chunk in reply.iter_bytes():
                    raise_if_stopped()
                    if len(body := body + chunk) > MOST_BODY_BYTES:
                        raise SlotwiseError(
                            f"{shown} answers with more than 1 MiB, which a wait cannot hand on.",
                            "Fetch it in a `python` task.",
                        )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise SlotwiseError(f"{shown} is not a URL.") from None
        except httpx.HTTPError as error:
            raise NotYet(f"{shown} does not answer ({type(error).__name__}).") from None
        with suppress(ValueError, RecursionError):
            return from_json(body)
        return body.decode(errors="replace")

    return condition


def time(moment: datetime) -> Condition:
    def condition() -> datetime:
        if (left := (moment - datetime.now(UTC)).total_seconds()) <= 0:
            return moment
        error = NotYet(f"It is not yet {moment:%Y-%m-%d %H:%M:%S %Z}.")
        # The clock is read again every minute, because a sleep does not count a suspended machine's time.
        error.retry_after = min(left, 60)
        raise error

    return condition
