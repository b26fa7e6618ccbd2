"""Files behind HTTP URLs. A file's name is its whole URL."""

from functools import cache
from urllib.parse import urlsplit

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import raise_if_stopped, sleep_unless_stopped
from slotwise.storage.base import check_size

_ATTEMPTS = 4
_LONGEST_WAIT = 60
_FAILED_FILES_THAT_MEAN_AN_OUTAGE = 8


class Web:
    def __init__(self) -> None:
        self._consecutive_failures = 0

    def where(self, name: str) -> str:
        url = urlsplit(name)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    def read(self, name: str) -> bytes:
        # In an outage, backing off for each of thousands of files would take hours.
        attempts = 1 if self._consecutive_failures >= _FAILED_FILES_THAT_MEAN_AN_OUTAGE else _ATTEMPTS
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_attempt(attempts),
            wait=_seconds_to_wait,
            sleep=sleep_unless_stopped,
            reraise=True,
        )
        try:
            data = retrying(self._download, name)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._consecutive_failures += _is_transient(error)
            raise SlotwiseError(
                f"{self.where(name)}: {_cause(error)}",
                "Run it again later." if _is_transient(error) else "Check the ticker and the URL.",
            ) from None
        self._consecutive_failures = 0
        return data

    def _download(self, url: str) -> bytes:
        with _client().stream("GET", url) as reply:
            reply.raise_for_status()
            check_size(int(reply.headers.get("content-length", 0)), self.where(url))
            chunks, size = [], 0
            for chunk in reply.iter_bytes():
                raise_if_stopped()
                chunks.append(chunk)
                size += len(chunk)
                check_size(size, self.where(url))
        return b"".join(chunks)


@cache
def _client() -> httpx.Client:
    return httpx.Client(follow_redirects=True, timeout=30, limits=httpx.Limits(max_connections=None))


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.status_code in (408, 425, 429, 500, 502, 503, 504)
    return isinstance(error, httpx.TimeoutException | httpx.NetworkError | httpx.RemoteProtocolError)


def _seconds_to_wait(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.response.headers.get("retry-after", "") if isinstance(error, httpx.HTTPStatusError) else ""
    return min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else 0.25 * 2.0**state.attempt_number


def _cause(error: Exception) -> str:
    """httpx's text for a bad status or URL quotes the URL, with whatever key is in it."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"the server answered {error.response.status_code} {error.response.reason_phrase}"
    if isinstance(error, httpx.RemoteProtocolError):
        return f"the download was cut short ({error})"
    if isinstance(error, httpx.NetworkError):
        return f"the connection failed ({error})"
    return f"the download failed ({type(error).__name__})"
