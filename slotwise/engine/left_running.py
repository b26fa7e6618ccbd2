"""The runs that earlier attempts have left going, until a task continues them. It is part of the scheduler."""

from collections.abc import Mapping

from slotwise.common.stop import Stop
from slotwise.engine.actions import Follow
from slotwise.engine.routines import Event, Routine, Routines
from slotwise.engine.units import PipelineRun


class LeftRunning:
    """`counts` has the number of such runs under each task's path."""

    def __init__(self, routines: Routines, counts: Mapping[str, int]) -> None:
        self._routines, self._counts = routines, dict(sorted(counts.items()))
        self._followed: dict[str, Event] = {}

    def __bool__(self) -> bool:
        """Whether there are any that hold no slot yet."""
        return len(self._counts) > len(self._followed)

    def under(self, *paths: str) -> list[str]:
        """The paths with such runs that are one of these, or lie under one."""
        starts = tuple(f"{path}/" for path in paths)
        return [each for each in self._counts if f"{each}/".startswith(starts)]

    def hand_over(self, path: str) -> None:
        """The task's own units continue them."""
        self._counts.pop(path, None)

    def follow(self, paths: list[str], pipeline: PipelineRun, stop: Stop | None = None) -> list[Event]:
        """Follow the runs to their end, which the events stand for. Until then they count against the limits."""
        for path in paths:
            if path not in self._followed:
                self._followed[path] = Event()
                self._routines.start(self._follow(path, pipeline, stop or pipeline.stop))
        return [self._followed[path] for path in paths]

    def _follow(self, path: str, pipeline: PipelineRun, stop: Stop) -> Routine[None]:
        for limit in pipeline.limits:
            limit.used += self._counts[path]
        yield Follow(path, stop)
        count = self._counts.pop(path)
        for limit in pipeline.limits:
            limit.used -= count
        self._routines.set(self._followed.pop(path))
