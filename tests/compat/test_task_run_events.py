import uuid
from datetime import UTC, datetime, timedelta

from prefect import flow, get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events import emit_event
from prefect.states import Failed, Running

from slotwise.compat.task_run_events import task_run_event
from tests.support.processes import wait_until


def test_the_server_records_a_task_run_from_its_two_events(server, unique):
    own, upstream, began = uuid.uuid4(), uuid.uuid4(), datetime.now(UTC) - timedelta(seconds=5)
    inputs = {"after": [{"input_type": "task_run", "id": str(upstream)}]}
    with get_client(sync_client=True) as client:
        flow_run = client.create_flow_run(flow(lambda: None, name=unique)).id

        def recorded(state):
            emit_event(**task_run_event(own, flow_run, "copy", "copy orders", inputs, began, state))
            only = TaskRunFilter(id={"any_": [own]}, state={"type": {"any_": [state.type]}})
            # A reply that the server makes while it records the event can lack the state.
            return wait_until(
                lambda: [each for each in client.read_task_runs(task_run_filter=only) if each.state]
            )[0]

        running = recorded(Running(timestamp=began))
        ended = recorded(Failed(timestamp=began + timedelta(seconds=3), message="boom"))

    assert (running.name, running.flow_run_id, running.start_time) == ("copy orders", flow_run, began)
    assert [each.id for each in ended.task_inputs["after"]] == [upstream]
    assert (ended.state.message, ended.total_run_time, ended.run_count) == ("boom", timedelta(seconds=3), 1)
