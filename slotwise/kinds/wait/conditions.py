"""The conditions of a wait. Each is a function that returns what it has found, or raises NotYet."""

import glob
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import raise_if_stopped
from slotwise.compat.worker_folder import output_path
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.registry import is_secret_reference
from slotwise.secrets import secret_text
from slotwise.service import Busy
from slotwise.values.codec import from_json

MOST_BODY_BYTES = 2**20

Condition = Callable[[], Any]


class NotYet(SlotwiseError):
    # Seconds until the next look, where they are known.
    retry_after: float | None = None


def row(connection: str, query: str, param: Mapping[str, Any]) -> Condition:
    from slotwise.services.sql.probe import first_rows

    def condition() -> list[dict[str, Any]]:
        if not (rows := first_rows(connection, query, param)):
            raise NotYet(f"The query gives no row on {connection}.")
        return rows

    return condition


def file(place: str) -> Condition:
    """The output is the list of the matching paths."""
    from slotwise.storage import storage_block

    def on_disk() -> list[str]:
        pattern = str(output_path(place)) if not place.startswith("~") else str(Path(place).expanduser())
        return [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207

    def in_storage() -> list[str]:
        assert block
        (store, path), prefix = block, place.removesuffix(block[1])
        folder, slash, name = path.rpartition("/")
        files = store.list(folder).files
        return sorted(
            f"{prefix}{folder}{slash}{each}" for each in files if each == name or fnmatchcase(each, name)
        )

    def condition() -> list[str]:
        if not (found := in_storage() if block else on_disk()):
            raise NotYet(f"There is no file {place if block else output_path(place)}.")
        return found

    block = storage_block(place)
    return condition


def url(address: str) -> Condition:
    """The output is the reply's JSON, or else its text. Of a reply past 1 MiB it is null."""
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
                if not reply.is_success:
                    raise Busy(f"{shown} answers {reply.status_code}.").after(
                        reply.headers.get("Retry-After")
                    )
                for chunk in reply.iter_bytes():
                    raise_if_stopped()
                    if len(body := body + chunk) > MOST_BODY_BYTES:
                        return None
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise SlotwiseError(f"{shown} is not a URL.") from None
        except httpx.HTTPError as error:
            raise NotYet(f"{shown} does not answer ({type(error).__name__}).") from None
        with suppress(ValueError, RecursionError):
            return from_json(body)
        return body.decode(errors="replace")

    return condition


def time(run: PipelineCall, text: str) -> Condition:
    """A time of day is on the run's date, and a time with no zone is in the pipeline's."""
    clock = re.fullmatch(r"(\d\d?)(:.*)", text)
    try:
        moment = run.timetable.span(f"{run.time.date()}T{clock[1]:0>2}{clock[2]}" if clock else text)[0]
    except ValueError:
        raise SlotwiseError(f"{text[:80]!r} is not a time.", "Write 06:30 or 2026-01-31T06:30.") from None
    local = moment.astimezone(run.time.tzinfo)

    def condition() -> datetime:
        if (left := (moment - datetime.now(UTC)).total_seconds()) <= 0:
            return local
        error = NotYet(f"It is not yet {local:%Y-%m-%d %H:%M:%S %Z}.")
        # The clock is read again every minute, because a sleep does not count a suspended machine's time.
        error.retry_after = min(left, 60)
        raise error

    return condition
