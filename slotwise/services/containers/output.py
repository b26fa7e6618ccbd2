"""A program's output, on its way into the Prefect log."""

from collections import deque
from collections.abc import Iterable

from slotwise.common.logs import logger

LONGEST_LINE = 64 * 1024
LINES_PER_RECORD = 100
LINES_IN_AN_ERROR = 10


class Output:
    """Logs to the task run that made it, from any thread, and keeps the last lines for an error."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._logger = logger()
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._hidden = sorted((line for line in lines if len(line) > 2), key=len, reverse=True)
        self._last: deque[str] = deque(maxlen=LINES_IN_AN_ERROR)
        self._unfinished = b""

    def lines(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. No data means the end, which completes the last."""
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        if self._unfinished and (not data or len(self._unfinished) > LONGEST_LINE):
            lines.append(self._unfinished)
            self._unfinished = b""
        return lines

    def log(self, lines: list[bytes]) -> None:
        """Lines that came together share a record, so that a talkative program does not flood the server."""
        for start in range(0, len(lines), LINES_PER_RECORD):
            text = b"\n".join(lines[start : start + LINES_PER_RECORD]).decode(errors="replace")
            for secret in self._hidden:
                text = text.replace(secret, "***")
            if text.strip():
                self._logger.info("%s", text)
                self._last.extend(line.rstrip()[:1000] for line in text.split("\n") if line.strip())

    def forget_unfinished(self) -> None:
        self._unfinished = b""

    def after(self, cause: str) -> str:
        return "\n    ".join([f"{cause} Its last output:", *self._last]) if self._last else cause
