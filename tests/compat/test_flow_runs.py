"""Each test fails by name when an upgrade of Prefect changes what slotwise assumes of its engine."""

from contextvars import copy_context
from uuid import uuid4

import prefect
import pytest
from prefect import flow, get_client, task
from prefect.client.schemas import FlowRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled
from prefect.transactions import get_transaction

from slotwise.compat.flow_runs import (
    FORM_ADJECTIVES,
    CancelledByUser,
    enclosing_contexts,
    has_generated_name,
    leave_runs,
)


def test_a_flow_runs_context_leads_to_the_one_around_it(server):
    inner = flow(lambda: [context.flow.name for context in enclosing_contexts()], name="inner")

    assert flow(lambda: inner(), name="outer")() == ["inner", "outer"]


def test_an_abort_with_a_state_is_not_recorded_as_a_crash(server):
    ids = []

    @flow
    def interrupted():
        ids.append(flow_run.id)
        error = CancelledByUser()
        error.state = Cancelled()
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(flow_run.id, error.state, force=True)
        raise error

    with pytest.raises(KeyboardInterrupt):
        interrupted()

    with get_client(sync_client=True) as client:
        assert client.read_flow_run(ids[0]).state.is_cancelled()


def test_prefects_random_names_are_told_from_chosen_ones(server):
    with get_client(sync_client=True) as client:
        nothing = flow(lambda: None)
        names = [*[None] * 20, "nightly-load", "red"]
        generated = [has_generated_name(client.create_flow_run(nothing, name)) for name in names]

    assert generated == [*[True] * 20, False, False]


def test_the_name_that_the_uis_form_fills_in_is_known_as_generated():
    scripts = prefect.__ui_v2_static_path__.glob("assets/deployment_._id.run-*.js")
    names = ["Intelligent-Barbet", "Small-Tables-Only", "Nightly-Load"]

    assert ",".join(f"`{word}`" for word in FORM_ADJECTIVES.split()) in "".join(
        each.read_text() for each in scripts
    )
    assert [has_generated_name(FlowRun(flow_id=uuid4(), name=name)) for name in names] == [True, False, False]


def test_code_that_has_left_its_runs_knows_none_and_keeps_the_settings(server):
    def left():
        leave_runs()
        return FlowRunContext.get(), TaskRunContext.get(), get_transaction(), get_current_settings().api.url

    assert flow(lambda: task(lambda: copy_context().run(left))())() == (None, None, None, server)
