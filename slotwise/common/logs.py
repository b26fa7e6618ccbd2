"""Logging into the current Prefect run."""

import logging

from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger


def logger() -> logging.Logger | logging.LoggerAdapter[logging.Logger]:
    """The logger of the current task or flow run, or Prefect's own outside one."""
    try:
        return get_run_logger()
    except MissingContextError:
        return get_logger("slotwise")
