"""Locks that all machines share. Each is a Prefect variable, because the server refuses a second one of a name.

A lock has no lease to renew, so a restart of the server loses none. It is free once its holder has ended.
"""

import os
import socket
import time
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import httpx
from prefect.client.orchestration import SyncPrefectClient

from slotwise.common.processes import has_ended
from slotwise.common.stop import Stop
from slotwise.server.requests import patiently, status_of
from slotwise.server.run_tree import pages

# A process on another machine gets this long to make, or to reopen, the flow run that its lock is for.
SECONDS_TO_BEGIN = 30
_ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass(frozen=True)
class Lock:
    name: str
    # The flow run that holds it, which is None only until that has been made.
    run: str | None = None
    note: Mapping[str, Any] = field(default_factory=dict)
    # The process that holds it. A deployed run has none, because any worker may go on with it.
    host: str | None = field(default_factory=socket.gethostname)
    pid: int | None = field(default_factory=os.getpid)
    at: float = field(default_factory=time.time)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    # The variable's id, once it is stored.
    id: str = ""

    def for_run(self, run: object, is_deployed: bool) -> "Lock":
        own = Lock(self.name, str(run), self.note, token=self.token, id=self.id)
        return replace(own, host=None, pid=None) if is_deployed else own


class Locks:
    def __init__(self, client: SyncPrefectClient, give_up: Stop | None = None) -> None:
        self._client, self._give_up = client, give_up

    def take(self, wanted: Lock) -> Lock:
        """Returns the lock as it then stands, which is another holder's unless it has the wanted one's token.

        A flow run that is continued takes its own lock over from its earlier process.
        """
        while True:
            if made := self._request(
                "POST", "/variables/", json={"name": wanted.name, "value": _value(wanted)}
            ):
                return replace(wanted, id=made["id"])
            if not (found := self.read(wanted.name)):
                continue
            if not self.is_held(found) and found.token != wanted.token:
                # It is not changed in place, because another asker may be about to remove it.
                self.remove(found)
            elif found.token != wanted.token and not (wanted.run and found.run == wanted.run):
                return found
            elif self.change(own := replace(wanted, id=found.id)):
                return own

    def read(self, name: str) -> Lock | None:
        found = self._request("GET", "/variables/name/{name}", path_params={"name": name})
        return _lock(found) if found else None

    def under(self, prefix: str) -> list[Lock]:
        """The locks whose names begin so, also those whose holders have ended."""

        def page(**paging: int) -> Any:
            return self._request(
                "POST", "/variables/filter", json={"variables": {"name": {"like_": prefix}}, **paging}
            )

        return list(map(_lock, pages(page)))

    def change(self, lock: Lock) -> bool:
        """False if it is gone."""
        body = {"value": _value(lock)}
        return self._request("PATCH", "/variables/{id}", path_params={"id": lock.id}, json=body) is not None

    def remove(self, lock: Lock) -> bool:
        """It goes by the id, so it never removes a newer lock of the same name. False if it was gone already."""
        return self._request("DELETE", "/variables/{id}", path_params={"id": lock.id}) is not None

    def is_held(self, lock: Lock) -> bool:
        is_here = lock.host == socket.gethostname()
        if is_here and lock.pid and has_ended(lock.pid, lock.at):
            return False
        if lock.pid and (time.time() < lock.at + SECONDS_TO_BEGIN or (is_here and not lock.run)):
            return True
        run = lock.run and self._request("GET", "/flow_runs/{id}", path_params={"id": lock.run})
        return bool(run) and run["state_type"] not in _ENDED  # type: ignore[index]

    def _request(self, *arguments: Any, **keywords: Any) -> Any:
        """The reply's JSON, or None for a name that is taken or a thing that is gone."""
        try:
            reply = patiently(partial(self._client.request, *arguments, **keywords), self._give_up)
        except httpx.HTTPStatusError as error:
            if status_of(error) in (404, 409):
                return None
            raise
        return reply.json() if reply.content else {}


def _value(lock: Lock) -> dict[str, Any]:
    return {key: value for key, value in asdict(lock).items() if key not in ("name", "id")}


def _lock(variable: Mapping[str, Any]) -> Lock:
    return Lock(variable["name"], **variable["value"], id=variable["id"])
