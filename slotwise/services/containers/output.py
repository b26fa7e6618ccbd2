"""A program's output, on its way into the Prefect log."""

import time
from collections import deque
from collections.abc import Iterable

from slotwise.common.logs import logger
from slotwise.common.masking import hide, masked

LONGEST_LINE = 64 * 1024
LINES_PER_RECORD = 100
LINES_IN_AN_ERROR = 10
# The Prefect log takes this much of a run's output at once, and then this much more for each second of the run.
BYTES_AT_FIRST = 10_000_000
BYTES_PER_SECOND = 10_000


class Output:
    """Logs to the task run that made it, from any thread, and keeps the last lines for an error."""

    def __init__(self, whole_log: str, secrets: Iterable[str] = ()) -> None:
        self._logger, self._whole_log = logger(), whole_log
        self._began, self._logged, self._left_out = time.monotonic(), 0, 0
        for secret in secrets:
            hide(secret)
        self._last: deque[str] = deque(maxlen=LINES_IN_AN_ERROR)
        self._unfinished = b""

    @property
    def allowance(self) -> int:
        """How many more bytes the Prefect log takes now."""
        earned = BYTES_AT_FIRST + BYTES_PER_SECOND * (time.monotonic() - self._began)
        return max(int(earned) - self._logged, 0)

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
            data = b"\n".join(lines[start : start + LINES_PER_RECORD])
            text = masked(data.decode(errors="replace"))
            self._last.extend(line.rstrip()[:1000] for line in text.split("\n") if line.strip())
            if len(data) > self.allowance:
                self._left_out += len(data)
            elif text.strip():
                self._say_what_is_left_out()
                self._logged += len(data)
                self._logger.info("%s", text)

    def skip(self, size: int) -> None:
        self._left_out += size + len(self._unfinished)
        self.forget_unfinished()

    def end(self) -> None:
        """The last lines are shown whatever came before them."""
        if self._left_out:
            self._say_what_is_left_out()
            self._logger.info("The output ends with:\n%s", "\n".join(self._last))

    def _say_what_is_left_out(self) -> None:
        if self._left_out:
            size, self._left_out = self._left_out, 0
            self._logger.warning(
                "%s bytes of output are left out here. See %s.", f"{size:,}", self._whole_log
            )

    def forget_unfinished(self) -> None:
        self._unfinished = b""

    def after(self, cause: str) -> str:
        return "\n    ".join([f"{cause} Its last output:", *self._last]) if self._last else cause
