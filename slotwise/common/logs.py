"""Logging into the current Prefect run, with no traceback for a user's mistake."""

import logging

from prefect.exceptions import MissingContextError
from prefect.logging import get_logger, get_run_logger

from slotwise.common.errors import SlotwiseError
from slotwise.common.text import printable


def logger() -> logging.Logger | logging.LoggerAdapter[logging.Logger]:
    """The logger of the current task or flow run, or Prefect's own outside one."""
    try:
        return get_run_logger()
    except MissingContextError:
        return get_logger("slotwise")


def _plain(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(record.exc_info[1], SlotwiseError):
        # Prefect follows this record with "Finished in state Failed", which repeats the message.
        return False
    record.msg, record.args = printable(record.getMessage()), None
    # The hook runs with or without a block to notify, and itself says what it sent.
    return not record.msg.startswith(("Running hook 'notify_failure'", "Hook 'notify_failure' finished"))


# Importing this module is what installs the filter, so that it also holds in a worker's process.
for _name in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine", "prefect.flow_engine"):
    logging.getLogger(_name).addFilter(_plain)
