"""Each test fails by name when an upgrade of Prefect changes a message that slotwise recognises by its text."""

import io
import logging

import pytest
from prefect import flow, task
from prefect.logging.handlers import PrefectConsoleHandler

from slotwise import SlotwiseError
from slotwise.compat.log_messages import cause_in, hide_tracebacks_of_user_errors, short_final_states
from slotwise.compat.parameters import validated
from tests.support.processes import run


def fail():
    raise SlotwiseError("The cause.", "The remedy.")


def test_a_failed_states_message_is_a_known_prefix_and_the_error(server):
    states = [
        flow(fail)(return_state=True),
        flow(lambda: [task(fail)(return_state=True), None])(return_state=True).result(raise_on_failure=False)[
            0
        ],
    ]

    assert [cause_in(state.message) for state in states] == ["The cause.\n  The remedy."] * 2


def test_a_users_error_is_logged_once_and_without_a_traceback(server, caplog):
    hide_tracebacks_of_user_errors()

    flow(fail)(return_state=True)

    assert caplog.text.count("The cause.") == 1 and "Traceback" not in caplog.text
    assert "Finished in state Failed: The cause.\n  The remedy." in caplog.text


def test_the_terminal_gets_a_final_state_without_its_error(server, monkeypatch):
    hide_tracebacks_of_user_errors()
    terminal = io.StringIO()
    monkeypatch.setattr(logging.getLogger(), "handlers", [PrefectConsoleHandler(terminal)])

    with short_final_states():
        flow(fail)(return_state=True)

    assert terminal.getvalue().rstrip().endswith("Finished in state Failed")


def test_a_wrong_parameter_is_named_in_a_line_of_its_own(caplog):
    @flow
    def typed(months: int, name: str): ...

    with pytest.raises(SlotwiseError, match=r"^months cannot be 'six': it should be a valid integer"):
        validated(typed, {"months": "six", "name": "x"})
    assert "Traceback" not in caplog.text


def test_importing_every_flow_changes_no_logger_that_importing_prefect_does_not():
    program = """
import importlib, logging, pkgutil, prefect.main, prefect.flow_engine, prefect.task_engine

def loggers():
    found = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        name: (each.level, each.filters[:], [(h, h.filters[:]) for h in each.handlers], each.propagate)
        for name, each in found.items() if isinstance(each, logging.Logger)
    }

before = loggers()
import slotwise.flows
for module in pkgutil.iter_modules(slotwise.flows.__path__, "slotwise.flows."):
    importlib.import_module(module.name)
print([name for name, now in loggers().items() if before.get(name, now) != now])
"""
    result = run("python", "-c", program)

    assert result.stdout == "[]\n", result.stderr
