import time
import uuid

import pytest
from prefect import flow, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.context import FlowRunContext
from prefect.flow_engine import run_flow
from prefect.states import Pending

from slotwise.compat.leases import is_for_a_lost_lease


@pytest.mark.parametrize("is_lost", [True, False])
def test_a_cancel_for_a_lost_lease_is_told_from_a_timeout_and_can_be_outlived(server, unique, is_lost):
    @flow(name=unique, timeout_seconds=None if is_lost else 1)
    def wait_for_a_cancel():
        try:
            for _ in range(1200):
                time.sleep(0.05)
        except BaseException as error:
            verdicts.append(is_for_a_lost_lease(error, FlowRunContext.get().flow_run))

    verdicts, state = [], Pending()
    with get_client(sync_client=True) as client:
        client.create_global_concurrency_limit(GlobalConcurrencyLimitCreate(name=unique, limit=1))
        lease = client.increment_concurrency_slots_with_lease([unique], 1, "concurrency", 300).json()[
            "lease_id"
        ]
        state.state_details.deployment_concurrency_lease_id = uuid.uuid4() if is_lost else uuid.UUID(lease)
        run = client.create_flow_run(wait_for_a_cancel, state=state)

    ended = run_flow(wait_for_a_cancel, flow_run=run, return_type="state")

    assert verdicts == [is_lost]
    assert ended.is_completed()
