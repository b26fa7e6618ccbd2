"""Errors that a user can act on. They are shown as a message, never as a traceback."""

from slotwise.common.masking import masked
from slotwise.compat.worker_folder import without_workers_folder


class SlotwiseError(Exception):
    """Work failed. The text gives the place and the cause, and `remedy` what to do about it."""

    def __init__(self, message: str, remedy: str = "") -> None:
        message, remedy = (without_workers_folder(masked(text)) for text in (message, remedy))
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n  {self.remedy}" if self.remedy else self.message


class UsageError(SlotwiseError):
    """The options are wrong in themselves, whatever the files and services hold. Exit code 2."""
