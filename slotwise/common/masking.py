"""The secrets that this process has seen, which no log, error or message may show.

A function's process loads this file by itself, so it imports nothing but the standard library.
"""

import json
import logging
import re
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

MASK = "***"
SHORTEST = 3
HIGHEST_PORT = 65_535
# A secret shorter than this is masked only where it stands alone, and not inside a word or a number.
SHORTEST_INSIDE_A_WORD = 8

# Each is called with a secret that is new.
listeners: list[Callable[[str], object]] = []

_secrets: set[str] = set()
_pattern: re.Pattern[str] | None = None
_lock = threading.RLock()
_logs_are_masked = False


def hide(secret: str) -> None:
    """Mask this text from now on, line by line, and also as a URL, JSON or Python would quote it."""
    global _pattern
    with _lock:
        if secret in _secrets:
            return
        _secrets.add(secret)
        spellings = {each for known in _secrets for each in _spellings(known)}
        if spellings:
            _pattern = re.compile("|".join(map(_pattern_of, sorted(spellings, key=len, reverse=True))))
            _mask_logs()
        for listener in listeners:
            listener(secret)


def hide_secret_fields(value: object, is_secret: bool = False) -> None:
    """Hide all text in the secret fields of a block, however deep they lie."""
    if hasattr(value, "get_secret_value"):
        hide_secret_fields(value.get_secret_value(), True)
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            # A small number among a secret's settings, such as a port, is not what is secret about it.
            hide_secret_fields(each, is_secret and not (isinstance(each, int) and each <= HIGHEST_PORT))
    elif hasattr(type(value), "model_fields"):
        hide_secret_fields(vars(value), is_secret)
    elif is_secret and isinstance(value, str | bytes | int) and not isinstance(value, bool):
        hide(text := value.decode(errors="replace") if isinstance(value, bytes) else str(value))
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(text), dict):
                hide_secret_fields(fields, True)


def masked(text: str) -> str:
    return _pattern.sub(MASK, text) if _pattern else text


def forget() -> None:
    global _pattern
    with _lock:
        _secrets.clear()
        _pattern = None


def _spellings(secret: str) -> Iterator[str]:
    for line in map(str.strip, secret.splitlines()):
        if len(line) >= SHORTEST:
            yield from (line, json.dumps(line)[1:-1], repr(line)[1:-1])


def _pattern_of(text: str) -> str:
    escaped = "".join(map(_in_a_url, text))
    return escaped if len(text) >= SHORTEST_INSIDE_A_WORD else rf"(?<![^\W_]){escaped}(?![^\W_])"


def _in_a_url(character: str) -> str:
    """Libraries differ in which characters they quote, so each may stand quoted or not."""
    if character.isascii() and character.isalnum():
        return character
    quoted = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    return f"(?:(?i:{quoted})|{'[ +]' if character == ' ' else re.escape(character)})"


def _mask_logs() -> None:
    """Every logger makes its records through one factory, so this also covers Prefect's and the SDKs' logs."""
    global _logs_are_masked
    if _logs_are_masked:
        return
    make, _logs_are_masked = logging.getLogRecordFactory(), True

    def make_masked(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        # A record that cannot be formatted is for its handler to report.
        with suppress(Exception):
            text = record.getMessage()
            if masked(text) != text:
                record.msg, record.args = masked(text), None
            trace = "".join(traceback.format_exception(*record.exc_info)) if record.exc_info else ""
            if masked(trace) != trace:
                record.msg, record.args, record.exc_info = masked(f"{text}\n{trace.rstrip()}"), None, None
        return record

    logging.setLogRecordFactory(make_masked)
