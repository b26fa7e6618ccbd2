"""A real run's alerts, on their way to the notification blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prefect.client.schemas import FlowRun

from slotwise.common.stop import Stop
from slotwise.pipelines.runtime.alerts import Alerts, Message
from slotwise.server.display import Background, View
from slotwise.server.notifications import already_told, send
from slotwise.state.history import History


class SentAlerts(Alerts):
    """They have a thread of their own, so that a slow webhook holds nothing up."""

    def __init__(self, flow_run: FlowRun, history: History) -> None:
        super().__init__(flow_run.name, flow_run.parameters.get("notify"), history)
        self._flow_run, self._sender = flow_run, Background()
        already_told.discard(flow_run.id)

    @contextmanager
    def running(self, stop: Stop) -> Iterator[None]:
        # The lines that it logs need a thread that outlasts the sender's.
        with Background().running(stop) as log, self._sender.running(stop):
            self.later(View.of(log, self._flow_run).enter)
            yield

    def later(self, job: Callable[[], object]) -> None:
        self._sender.later(job)

    def send(self, message: Message) -> bool:
        return send(message.block, message.subject, message.text, self._flow_run)

    def spare_the_hook(self) -> None:
        already_told.add(self._flow_run.id)
