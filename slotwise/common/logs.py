"""Logging into the current Prefect run."""

import logging
from contextvars import ContextVar
from typing import Any, TypeAlias

from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger

Logger: TypeAlias = "logging.Logger | logging.LoggerAdapter[Any]"

_chosen: ContextVar["Logger | None"] = ContextVar("slotwise_logger", default=None)


def logger() -> Logger:
    """The logger of the current task or flow run, or Prefect's own outside one."""
    try:
        return _chosen.get() or get_run_logger()
    except MissingContextError:
        return get_logger("slotwise")


def log_to(chosen: "Logger | None") -> None:
    """Make `logger` return this one, for the rest of the current context."""
    _chosen.set(chosen)
