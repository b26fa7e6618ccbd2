"""Checks of the work pool, its workers and the saved blocks. Each makes one harmless call."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from itertools import count
from typing import NamedTuple

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import WorkerStatus
from prefect.exceptions import ObjectNotFound

from slotwise import registry
from slotwise.common.errors import SlotwiseError
from slotwise.server import recovery

POOL = "slotwise"
ANSWER_SECONDS = 45
_PAGE = 200
_WAITS = "A run whose worker dies waits for a person."


class Finding(NamedTuple):
    check: str
    result: str
    detail: str = ""
    fix: str = ""


def check_pool(client: SyncPrefectClient) -> Iterator[Finding]:
    check = f"work pool {POOL}"
    try:
        pool = client.read_work_pool(POOL)
    except ObjectNotFound:
        yield Finding(
            check, "FAILED", "It does not exist.", f"prefect work-pool create {POOL} --type process"
        )
        return
    if pool.is_paused:
        yield Finding(check, "FAILED", "It is paused.", f"prefect work-pool resume {POOL}")
    else:
        yield Finding(check, "ok", f"type {pool.type}")
    online = [
        worker.name
        for worker in client.read_workers_for_work_pool(POOL)
        if worker.status == WorkerStatus.ONLINE
    ]
    if online:
        yield Finding("worker", "ok", ", ".join(online))
    else:
        yield Finding("worker", "FAILED", "None is online.", f"prefect worker start --pool {POOL}")


def check_recovery(client: SyncPrefectClient) -> Finding:
    if recovery.is_turned_off():
        return Finding("recovery", "off", f"Someone has turned it off. {_WAITS}", "slotwise recovery on")
    try:
        recovery.require_automations(client)
        seconds = recovery.seconds_of_silence(client)
    except recovery.Unavailable as error:
        return Finding("recovery", "FAILED", error.message, error.remedy or "")
    if not seconds:
        return Finding(
            "recovery",
            "off",
            f"Its automations are missing or switched off. {_WAITS}",
            "slotwise recovery on",
        )
    detail = (
        f"A run is taken over after {seconds:.0f} s of silence, at most {recovery.MOST_RECOVERIES} times."
    )
    return Finding("recovery", "on", detail)


def check_plug_ins() -> Iterator[Finding]:
    problems: dict[str, SlotwiseError] = dict(registry.plug_ins().broken)
    for name, service in registry.plug_ins().working.items():
        try:
            for part in filter(None, (service.options, service.adapter, service.flow, service.command)):
                registry.load(service, part)
            yield Finding(f"plug-in {name}", "ok")
        except registry.BrokenService as error:
            problems[name] = error
    for name, problem in problems.items():
        yield Finding(f"plug-in {name}", "FAILED", problem.message, problem.remedy)


def saved_blocks(client: SyncPrefectClient) -> list[str]:
    names: list[str] = []
    for offset in count(step=_PAGE):
        page = client.read_block_documents(offset=offset, limit=_PAGE, include_secrets=False)
        names += [
            f"{block.block_type.slug}/{block.name}" for block in page if block.block_type and block.name
        ]
        if len(page) < _PAGE:
            break
    return sorted(names)


def check_blocks(names: Sequence[str]) -> Iterator[Finding]:
    for name in names:
        # The check has its own thread, so that an SDK that goes on retrying cannot hold up the other checks.
        future: Future[Finding] = Future()
        threading.Thread(target=copy_context().run, args=[_check_block, name, future], daemon=True).start()
        try:
            yield future.result(ANSWER_SECONDS)
        except TimeoutError:
            yield Finding(
                name, "FAILED", f"No answer in {ANSWER_SECONDS} s.", "Check its host, and the network."
            )


def _check_block(name: str, future: Future[Finding]) -> None:
    slug = name.partition("/")[0]
    try:
        if service := next((each for each in registry.services().values() if slug in each.doctor), None):
            registry.load(service, service.doctor[slug])(name)
            finding = Finding(name, "ok")
        else:
            finding = Finding(name, "not checked", "slotwise has no harmless call for it.")
    except SlotwiseError as error:
        finding = Finding(
            name, "FAILED", error.message, error.remedy or "Correct the block, and save it again."
        )
    except ModuleNotFoundError as error:
        finding = Finding(
            name, "FAILED", f"{error.name} is not installed.", "Install slotwise's extra for it."
        )
    except Exception as error:
        # An SDK's own message may quote a secret.
        finding = Finding(name, "FAILED", type(error).__name__, "Correct the block, and save it again.")
    future.set_result(finding)
