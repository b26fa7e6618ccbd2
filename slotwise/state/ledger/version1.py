"""Reading a ledger of the format `slotwise1`, which had one input for each fact."""

import json
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from slotwise.state.ledger.records import FanOut, Record, fact_record, fan_out_record
from slotwise.state.ledger.store import InputStore

PREFIX = "slotwise1-"
_CALL, _DONE, _RESUMES = f"{PREFIX}step-", f"{PREFIX}done-", f"{PREFIX}resumes"


def converted(root: UUID, inputs: dict[str, str]) -> Iterator[Record]:
    """A root flow run's inputs as today's records, with the calls of the runs that it resumed."""
    inputs_of = {str(root): inputs}

    def read(flow_run: str) -> dict[str, str]:
        if flow_run not in inputs_of:
            inputs_of[flow_run] = InputStore(UUID(flow_run)).read(PREFIX)
        return inputs_of[flow_run]

    chain = [str(root)]
    while (earlier := json.loads(read(chain[-1]).get(_RESUMES, "{}")).get("root")) and earlier not in chain:
        chain.append(earlier)
    fan_outs: dict[str, FanOut] = {}
    for flow_run in chain:
        for work, call in _under(_CALL, read(flow_run)):
            # The attempts were kept with the run in which the work began, and are gone if that was deleted.
            if read(call["home"]):
                fan_outs.setdefault(
                    work, FanOut(id=f"{call['home']}-{work}", flow_run=flow_run, work=work, **call)
                )
    for home, target in {(each.home, each.target) for each in fan_outs.values()}:
        for key, value in _under(f"{PREFIX}{target}-", read(home)):
            entry, number, fact = key.rsplit("-", 2)
            yield fact_record(f"{home}/{target}", entry, int(number), fact, value)
    yield from map(fan_out_record, fan_outs.values())
    yield from ({"type": "done", "key": key, **value} for key, value in _under(_DONE, inputs))
    if _RESUMES in inputs:
        yield {"type": "inherited"}


def _under(prefix: str, inputs: dict[str, str]) -> Iterator[tuple[str, Any]]:
    return ((key.removeprefix(prefix), json.loads(inputs[key])) for key in inputs if key.startswith(prefix))
