"""Looking at a condition until it holds."""

from typing import Any

from slotwise.common.logs import logger
from slotwise.common.stop import Stopped, current_stop
from slotwise.engine.in_process import InProcess
from slotwise.kinds.wait import conditions, moments
from slotwise.kinds.wait.conditions import Condition, NotYet
from slotwise.kinds.wait.other_pipeline import OtherPipelineRun
from slotwise.pipelines.runtime.call import PipelineCall
from slotwise.service import Busy, Parameters, ReplyLost

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0


class WaitAdapter(InProcess):
    def __init__(self, target: str, call: PipelineCall) -> None:
        super().__init__(target)
        self._call = call

    def run(self, values: Parameters) -> Any:
        """Returns what was found. Without `poll`, the pauses between looks grow from a second to a minute."""
        condition, poll = self._condition(values), values.get("poll")
        stop, pause, last_message = current_stop(), poll or FIRST_PAUSE, ""
        while True:
            try:
                return condition()
            except (NotYet, Busy, ReplyLost) as missing:
                if not stop.is_set() and missing.message != last_message:
                    last_message = missing.message
                    logger().info("Waiting: %s", last_message)
                if stop.wait(getattr(missing, "retry_after", None) or pause):
                    raise Stopped(last_message or stop.reason) from None
            pause = poll or min(1.3 * pause, LONGEST_PAUSE)

    def _condition(self, values: Parameters) -> Condition:
        if "query" in values:
            return conditions.row(
                values["connection"], values["query"], values.get("param", {}), self.output_is_needed
            )
        if "pipeline" in values:
            return OtherPipelineRun(
                self._call,
                values["pipeline"],
                values.get("task"),
                values.get("offset"),
                values.get("param", {}),
            )
        if "url" in values:
            return conditions.url(values["url"], self.output_is_needed)
        run = self._call.timetable, self._call.time
        if "file" in values:
            oldest = moments.oldest_allowed(values["newer_than"], *run) if "newer_than" in values else None
            return conditions.FinishedFiles(values["file"], oldest, values.get("unchanged_for"))
        return conditions.time(moments.moment(values["time"], *run, values.get("offset", "")))
