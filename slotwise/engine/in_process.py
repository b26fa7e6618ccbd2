"""The adapter for work that this process does itself, such as a function or a wait. It ends with the process."""

import threading
import time
from abc import abstractmethod
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from slotwise.common.digest import digest
from slotwise.common.errors import SlotwiseError
from slotwise.common.stop import Stop, Stopped, stop_with
from slotwise.engine.retry import explained
from slotwise.service import Adapter, Attempt, Parameters, Phase, Status
from slotwise.state.ledger.outputs import encoded

# A poll waits this long for the call's end, so that a short call frees its slot the moment it is over.
SECONDS_PER_LOOK = 0.1


@dataclass
class _Call:
    stop: Stop = field(default_factory=Stop)
    ended: threading.Event = field(default_factory=threading.Event)
    status: Status = field(default_factory=lambda: Status(Phase.ACTIVE, "Running"))
    output: str = ""


class InProcess(Adapter):
    """Each run is a thread that calls `run`. After a crash, a call that had not ended is made again."""

    kind = "in-process"
    idempotent = relays_output = True
    outlives_process = False
    first_poll = 0.001

    def __init__(self, target: str = "") -> None:
        self.target = target
        self._values: dict[str, Parameters] = {}
        self._calls: dict[str, _Call] = {}

    @abstractmethod
    def run(self, values: Parameters) -> Any:
        """Do one item's work, and return its output. It should end soon once `current_stop` is set."""

    def prepare(self, parameters: Parameters) -> Parameters:
        """The values may be large, and have types that JSON lacks. So the ledger gets only their digest."""
        self._values[name := digest(parameters)] = parameters
        return {"values": name}

    def start(self, attempt: Attempt) -> str:
        run_id = attempt.key[:11]
        if run_id not in self._calls:
            call = self._calls[run_id] = _Call()
            arguments = [self._work, call, self._values[attempt.parameters["values"]]]
            threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
        return run_id

    def find(self, attempt: Attempt) -> list[str]:
        return [run_id for run_id in [attempt.key[:11]] if run_id in self._calls]

    def status(self, run_id: str) -> Status:
        if not (call := self._calls.get(run_id)):
            return Status(Phase.NOT_STARTED, "Lost", "It ended with the process that ran it.")
        call.ended.wait(SECONDS_PER_LOOK)
        return call.status

    def cancel(self, run_id: str) -> None:
        if call := self._calls.get(run_id):
            call.stop.set("Stopped")

    def encoded_output(self, run_id: str) -> str:
        """The loop stores it with the run's end, because no other process could ask for it."""
        return self._calls.pop(run_id).output

    def output(self, run_id: str) -> Any:
        raise SlotwiseError(
            "it was not stored, because nothing referred to it then.", "Resume with --from TASK."
        )

    def close(self) -> None:
        """Work that cannot be interrupted, such as a load that has begun, is finished first."""
        for call in list(self._calls.values()):
            call.ended.wait()

    def _work(self, call: _Call, values: Parameters) -> None:
        stop_with(call.stop)
        began, phase, message = time.monotonic(), Phase.SUCCEEDED, ""
        try:
            output = self.run(values)
            call.output = encoded(output) if self.output_is_needed else ""
        except BaseException as error:
            phase = (
                Phase.CANCELLED if call.stop.is_set() or not isinstance(error, Exception) else Phase.FAILED
            )
            is_only_the_stop = isinstance(error, Stopped) and error.message == call.stop.reason
            message = "" if is_only_the_stop else explained(error)  # type: ignore[arg-type]
        call.status = Status(phase, phase.value, message, time.monotonic() - began)
        call.ended.set()


class Ended(InProcess):
    """What is left of such work in a later process: the ledger's records, and nothing to follow or cancel."""

    def run(self, values: Parameters) -> Any:
        raise NotImplementedError
