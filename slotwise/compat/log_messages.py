"""Filters that tidy Prefect's own log messages, which they recognise by their text."""

import ast
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from prefect.logging.handlers import PrefectConsoleHandler

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import printable

_RUN_LOGGERS = ("prefect.flow_runs", "prefect.task_runs", "prefect.engine", "prefect.flow_engine")
_FINISHED = re.compile(r"(Finished in state \w+)(\(.+\)|: .+)", re.S)
# Prefect writes the state's message as a Python literal, in which a line break reads as \n.
_FINISHED_WITH_A_LITERAL = re.compile(r"Finished in state (\w+)\((['\"].*['\"])(, type=\w+)?\)")
_STATE_PREFIX = re.compile(
    r"(Task|Flow) run encountered an exception:? ((SlotwiseError|RunsFailed|Stopped): )?"
)


def hide_tracebacks_of_user_errors() -> None:
    """Call this as a run begins. Prefect logs a run's error after the flow has returned, so the filter stays."""
    for name in _RUN_LOGGERS:
        logging.getLogger(name).addFilter(_keep)


@contextmanager
def short_final_states() -> Iterator[None]:
    """Leave the error out of `Finished in state` on the terminal, for a command that prints the error itself."""

    def shorten(record: logging.LogRecord) -> bool:
        if not (finished := _FINISHED.fullmatch(record.getMessage())):
            return True
        # Other handlers have the same record, so the terminal gets a changed copy.
        for handler in handlers:
            handler.emit(logging.makeLogRecord({**vars(record), "msg": finished[1], "args": None}))
        return False

    handlers = [each for each in logging.getLogger().handlers if isinstance(each, PrefectConsoleHandler)]
    for handler in handlers:
        handler.addFilter(shorten)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(shorten)


@contextmanager
def changing_links(change: Callable[[str], str]) -> Iterator[None]:
    """Pass the link that Prefect logs as a flow run begins through `change`."""

    def rewrite(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("View at ") and not record.args:
            record.msg = f"View at {change(record.msg.removeprefix('View at '))}"
        return True

    logging.getLogger("prefect.flow_runs").addFilter(rewrite)
    try:
        yield
    finally:
        logging.getLogger("prefect.flow_runs").removeFilter(rewrite)


def finished_line(state: str | None, message: str | None) -> str:
    return f"Finished in state {state}: {message}" if message else f"Finished in state {state}()"


def cause_in(state_message: str | None) -> str:
    """A failed state's message, without the words that Prefect puts before the error's own."""
    return _STATE_PREFIX.sub("", state_message or "Failed", count=1)


def _keep(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], SlotwiseError):
        # Prefect follows this record with "Finished in state Failed", which repeats the message.
        return False
    message = original = record.getMessage()
    if finished := _FINISHED_WITH_A_LITERAL.fullmatch(message):
        with suppress(SyntaxError, ValueError):
            message = finished_line(finished[1], cause_in(str(ast.literal_eval(finished[2]))))
    if (safe := printable(message)) != original:
        record.msg, record.args = safe, None
    # The hook runs with or without a block to notify, and logs by itself what it has sent.
    return not message.startswith(("Running hook 'notify_failure'", "Hook 'notify_failure' finished"))
