"""Following one pod's log across broken connections."""

import re
from collections.abc import Iterable
from concurrent.futures import Future, wait

from slotwise.services.containers.output import Output
from slotwise.services.containers.overlay import CONTAINER
from slotwise.services.kubernetes.client import KubernetesApi, background

DRAIN_SECONDS = 30.0
_STAMPED = re.compile(rb"(\d{4}-\d\d-\d\dT[\d:]{8})(?:\.(\d+))?(?:Z|[-+][\d:]+) (.*)", re.S)


class PodLog:
    def __init__(self, cluster: KubernetesApi, pod: str, secrets: Iterable[str]) -> None:
        self.output, self.pod = Output(f"`kubectl logs {pod}`", secrets), pod
        self._cluster = cluster
        self._stream: Future[None] | None = None
        # The newest line's time, and how many lines had that time. A new connection sends them all again.
        self._newest = (b"", b"", 0)

    def follow(self) -> None:
        """Open the log unless it is open."""
        if self._stream is None or self._stream.done():
            self._stream = background(self._read())

    def drain(self) -> None:
        """Take what is left of the log of a container that has ended."""
        # The open connection may have broken before the end, so one more is made after it.
        for _ in range(2):
            self.follow()
            assert self._stream
            if wait([self._stream], DRAIN_SECONDS).not_done:
                break
        self.close()
        self.output.end()

    def close(self) -> None:
        if self._stream:
            self._stream.cancel()

    async def _read(self) -> None:
        place, known, replaying = (b"", b"", 0), self._newest, True

        def take(data: bytes) -> None:
            nonlocal place, replaying
            fresh = []
            for line in self.output.lines(data):
                if match := _STAMPED.fullmatch(line):
                    time, line = (match[1], (match[2] or b"").ljust(9, b"0")), match[3]
                    # The times of the two output streams can cross, so a place never moves back.
                    place = (*time, 1) if time > place[:2] else (*place[:2], place[2] + 1)
                    replaying = place <= known
                if not replaying:
                    fresh.append(line)
                    self._newest = place
            self.output.log(fresh)

        self.output.forget_unfinished()
        await self._cluster.follow_log(self.pod, CONTAINER, take)
        take(b"")
