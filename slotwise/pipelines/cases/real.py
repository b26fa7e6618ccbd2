"""One real attempt for a case that says `real: true`. Its ledger is kept in memory."""

import logging
import uuid
from collections.abc import Iterable
from contextvars import copy_context
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.logs import log_to
from slotwise.engine.in_parts import InParts
from slotwise.engine.in_process import InProcess
from slotwise.engine.loop import Loop
from slotwise.engine.parameters import laid_over
from slotwise.engine.results import Run
from slotwise.engine.retry import explained
from slotwise.engine.standing import new_fan_out
from slotwise.engine.subflow_adapter import SubflowAdapter
from slotwise.engine.units import Unit
from slotwise.state.ledger import outputs
from slotwise.state.ledger.attempts import Attempts
from slotwise.state.ledger.records import Contents, Record
from slotwise.state.ledger.task_records import FAILED, SUCCEEDED
from slotwise.values.codec import decode


class _Memory:
    """It stands in for the writer of a run that nobody else knows of."""

    successor, is_confirmed = None, True

    def __init__(self) -> None:
        self.ledger = SimpleNamespace(contents=Contents())

    def append(self, records: Iterable[Record], *_: object, **__: object) -> None:
        for record in records:
            self.ledger.contents.apply(record)

    def check(self, *_: object) -> None:
        pass

    submit, confirm = append, check


def run_really(unit: Unit) -> Run:
    # The choice of a logger ends with the copied context.
    return copy_context().run(_run, unit)


def _run(unit: Unit) -> Run:
    task, at = unit.task, unit.position
    assert task.work.adapter
    log_to(_printing())
    adapter = task.work.adapter()
    if isinstance(adapter, SubflowAdapter):
        raise SlotwiseError(
            f"A {task.spec.kind} task needs a Prefect server, so it cannot be `real` in a test."
        )
    try:
        adapter.output_is_needed = True
        adapter.check(1)
        one = replace(task.work, items=[unit.item], parameters=[task.work.parameters[at]])
        [values] = laid_over(one, task.spec.policy, adapter.target, adapter.parameter_names, dict)
        if isinstance(adapter, InProcess):
            run = Run(SUCCEEDED, output=adapter.run(values))
        else:
            writer: Any = _Memory()
            attempts = Attempts(writer, new_fan_out(uuid.uuid4().hex, adapter, "", []), task.stop)
            loop = Loop(adapter, attempts, task.stop, 0.05, task.spec.policy.try_timeout, reads_outputs=True)
            entry, values = f"{digest(values)}x1", dict(adapter.prepare(values))
            if isinstance(adapter, InParts):
                run = adapter.run_parts(loop, entry, values, lambda _: False)
            else:
                run = loop.run(entry, values)
        return replace(run, output=decode(outputs.encoded(run.output)))
    except Exception as error:
        return Run(FAILED, error=explained(error))
    finally:
        adapter.close()


def _printing() -> logging.Logger:
    """Only warnings are shown."""
    logger = logging.Logger("slotwise", logging.WARNING)
    logger.addHandler(logging.StreamHandler())
    return logger
