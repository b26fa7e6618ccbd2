"""Waiting for a condition. Generated modules import `wait_until`, so its name and arguments never change."""

from collections.abc import Mapping
from typing import Any

from slotwise.common.logs import logger
from slotwise.common.stop import Stopped, current_stop
from slotwise.service import Busy, ReplyLost
from slotwise.services.wait import conditions
from slotwise.services.wait.conditions import Condition, NotYet
from slotwise.services.wait.other_pipeline import OtherPipelineRun

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0


def wait_until(
    query: str | None = None,
    connection: str = "",
    param: Mapping[str, Any] | None = None,
    file: str | None = None,
    url: str | None = None,
    time: str | None = None,
    pipeline: str | None = None,
    task: str | None = None,
    offset: str | None = None,
    poll: float | None = None,
) -> Any:
    """Returns what was found. Without `poll`, the pauses between looks grow from a second to a minute."""
    condition: Condition
    if query:
        condition = conditions.row(connection, query, param or {})
    elif pipeline:
        condition = OtherPipelineRun(pipeline, task, offset)
    else:
        condition = (
            conditions.file(file) if file else conditions.url(url) if url else conditions.time(str(time))
        )
    stop, pause, said = current_stop(), poll or FIRST_PAUSE, ""
    while True:
        try:
            return condition()
        except (NotYet, Busy, ReplyLost) as missing:
            if not stop.is_set() and said != (said := missing.message):
                logger().info("Waiting: %s", said)
            if stop.wait(getattr(missing, "retry_after", None) or pause):
                raise Stopped(f"{stop.reason}. {said}") from None
        pause = poll or min(1.3 * pause, LONGEST_PAUSE)


# It only sleeps, so it does not count against `max_active_tasks`.
wait_until.takes_a_slot = False  # type: ignore[attr-defined]
