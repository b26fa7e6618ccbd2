"""Each block hears of an event once, and of no rows and no secrets."""

import json
import logging
import signal
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
import requests
from prefect.blocks.notifications import DiscordWebhook, SlackWebhook
from prefect.blocks.system import Secret

from slotwise import SlotwiseError
from slotwise.common.masking import hide, masked
from slotwise.common.text import chat
from slotwise.secrets import secret_text
from slotwise.server import notifications
from tests.support.pipelines import write
from tests.support.processes import forked, wait_until


@pytest.fixture
def calling(step, unique):
    """A task that calls a pipeline for the items a, b and c. That pipeline's one task is named after the item."""

    def task(notify, own=None, **keys):
        inner = step("work", param={"name": "${{ parameters.n }}"}, **own or {})
        pipeline = {"name": f"{unique}-inner", "parameters": {"n": "x"}, "notify": notify, "tasks": [inner]}
        write("inner.yaml", json.dumps(pipeline))
        return {
            "name": "call",
            "for_each": [{"n": n} for n in "abc"],
            "pipeline": {"file": "inner.yaml"},
            **keys,
        }

    return task


def fail(*names):
    for name in names:
        Path(f"fail-{name}").touch()


def test_a_dated_run_and_each_run_of_a_backfill_tell_of_their_failure(run, step, slotwise, chats):
    fail("a")
    run([step("a")], "--date", "2026-01-31", notify=chats[0].block, schedule="0 2 * * *")
    assert chats[0].events == [" Failed"]

    result = slotwise("pipeline", "backfill", "p.yaml", "--from", "2026-01-01", "--to", "2026-01-02")
    assert chats[0].events == [" Failed"] * 3, result.stderr


def test_an_allowed_failure_is_told_once(run, step, chats):
    fail("a", "b")
    tasks = [step("a", allow_failure=True), step("b", "a", allow_failure=True, notify=chats[0].block)]

    assert run(tasks, notify=chats[0].block).returncode == 0
    assert chats[0].events == ["/a Failed", "/b Failed"] and "boom in a" in chats[0].texts[0]


@pytest.mark.parametrize(("failing", "events"), [("a", ["/a Failed"]), ("ab", ["/a Failed", " Failed"])])
def test_the_run_tells_a_tasks_block_only_of_other_failures(run, step, chats, failing, events):
    fail(*failing)

    run([step("a", notify=chats[0].block), step("b"), step("c", "a")], notify=chats[0].block)

    assert chats[0].events == events


def test_a_retry_reaches_a_block_once(run, step, chats):
    fail("a")
    notify = {"block": chats[0].block, "on": "retry"}

    run([step("a", retries=1, retry_delay=0.1, notify=notify)], notify=notify)

    assert chats[0].events == ["/a Retrying"]


def test_a_called_pipeline_tells_once_for_all_items_and_retries(run, calling, chats):
    fail("a", "c")
    notify = {"block": chats[0].block, "on": ["start", "success", "failure"]}

    run([calling(notify, {"notify": chats[0].block}, retries=1, retry_delay=0.1)], notify=chats[1].block)

    assert (chats[0].events, chats[1].events) == (["-inner Started", "-inner Failed"], [" Failed"])
    assert [chats[0].texts[1].count(f"boom in {name}") for name in "abc"] == [1, 0, 1]


@pytest.mark.parametrize(("failing", "end"), [("", " Completed"), ("ab", " Failed")])
def test_a_called_pipeline_does_not_repeat_the_outer_run(run, calling, chats, failing, end):
    fail(*failing)
    notify = {"block": chats[0].block, "on": ["start", "success", "failure"]}
    own = {"block": chats[1].block, "on": "success", "message": "Did ${{ parameters.n }}."}

    run([calling(notify, {"notify": own})], notify=notify)

    assert chats[0].events == [" Started", end]
    assert [text.count("Did ") for text in chats[1].texts] == ([] if failing else [3])


def test_a_stocks_task_does_not_repeat_the_run(run, chats):
    run(
        [{"name": "load", "stocks": {"source": "/missing.csv", "notify": chats[0].block}}],
        notify=chats[0].block,
    )

    assert chats[0].events == ["/load Failed"]


def test_one_sigterm_is_one_message(calling, step, chats, unique):
    write(
        "p.yaml", json.dumps({"name": unique, "notify": chats[0].block, "tasks": [calling(chats[0].block)]})
    )
    for name in "abc":
        Path(f"hold-{name}").touch()

    with (
        Path("log").open("w") as log,
        forked(["pipeline", "run", "p.yaml"], stdout=log, stderr=log) as process,
    ):
        wait_until(lambda: len(step.names) == 3)
        process.send_signal(signal.SIGTERM)
        process.wait()

    assert chats[0].events == [" Crashed"]


def test_a_failed_expect_sends_the_check_and_keeps_the_rows_at_home(run, step, slotwise, chats, unique):
    rows = {"gives": "ann\nbirthday"}
    tasks = [
        step("a", param=rows, expect="${{ output == '' }}", retries=1, retry_delay=0.1),
        step("b", param=rows, expect="${{ output }}", notify=chats[1].block),
    ]

    result = run(tasks, notify={"block": chats[0].block, "on": ["retry", "failure"]})

    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)
    assert (
        "birthday" in result.stderr
        and "birthday" in slotwise("status", listed["id"], "--format", "json").stdout
    )
    assert chats[0].events == [" Retrying", " Failed"] and "${{ output == '' }} failed." in chats[0].texts[1]
    assert all(listed["id"] in text and "birthday" not in text for text in chats[0].texts + chats[1].texts)


def test_a_secret_that_a_function_loads_is_masked_everywhere(run, slotwise, chats, unique, caplog):
    Secret(value={"key": "made/up key"}).save(unique)
    write(
        "own.py",
        f"""
        from urllib.parse import quote_plus
        from prefect.blocks.system import Secret
        def call():
            key = Secret.load("{unique}").get()["key"]
            print("using", key)
            raise ValueError(f"refused ?key={{quote_plus(key)}}")
        """,
    )

    result = run([{"name": "a", "python": {"function": "own.py:call"}}], notify=chats[0].block)

    [listed] = json.loads(slotwise("runs", "--pipeline", unique, "--format", "json").stdout)
    with forked(
        ["status", listed["id"], "--format", "json"], stdout=(file := Path("status").open("w"))
    ) as status:
        status.wait()
    file.close()
    assert "using ***" in caplog.text
    for text in (caplog.text, result.stderr, Path("status").read_text(), *chats[0].texts):
        assert "refused ?key=***" in text and "made" not in text


def test_a_secret_that_slotwise_resolves_is_masked_in_errors_and_tracebacks(server, unique, caplog):
    Secret(value="made-up-" + unique).save(unique)
    value = secret_text(f"secret/{unique}")

    logging.getLogger("any").error("It said %r.", value, exc_info=ValueError(value))

    assert "It said '***'.\nValueError: ***" in caplog.text and value not in caplog.text
    assert str(SlotwiseError(f"No {value}.")) == "No ***."


def test_a_short_secret_leaves_longer_words_and_numbers_alone():
    hide("1234")
    assert masked("pin=1234, 51234 rows") == "pin=***, 51234 rows"


@pytest.fixture
def posted(monkeypatch):
    """Takes the place of the network for apprise's blocks."""
    seen = SimpleNamespace(bodies=[], status=200)

    def answer(_, request, **__):
        seen.bodies.append(json.dumps(json.loads(request.body), ensure_ascii=False))
        reply = requests.Response()
        reply.status_code, reply._content = seen.status, b"ok"
        return reply

    monkeypatch.setattr(requests.Session, "send", answer)
    monkeypatch.setattr(notifications, "link_to", lambda _: "http://localhost/run")
    return seen


def send_through(block, text, monkeypatch):
    monkeypatch.setattr(notifications, "notification_block", lambda _: block)
    return notifications.send("chat", text[:50], text, SimpleNamespace(id=uuid4()))


SLACK = "slack://TAAAAAAAA/BAAAAAAAA/cccccccccccccccccccccccc"


@pytest.mark.parametrize("kind", ["slack", "slack as text", "discord"])
def test_users_text_calls_nobody_and_leaves_room_for_the_link(posted, monkeypatch, kind):
    markup = [
        "<!channel>",
        "<@U123>",
        "@everyone",
        "<http://x.invalid|here>",
        "](http://x.invalid)",
        "<a href",
    ]
    block = {
        "slack": lambda: SlackWebhook(url=SLACK),
        "slack as text": lambda: SlackWebhook(url=f"{SLACK}?format=text"),
        "discord": lambda: DiscordWebhook(webhook_id="1" * 18, webhook_token="t" * 64),
    }[kind]()

    assert send_through(block, " ".join([*markup, "long " * 1000]), monkeypatch)

    [body] = posted.bodies
    assert [each for each in markup if each in body] == [] and "http://localhost/run" in body


def test_ordinary_text_is_sent_as_it_is():
    assert chat(text := "n < 5 and n <= m != 3! See https://x.invalid/a?b=1") == text


def test_a_message_that_is_refused_does_not_count_as_sent(posted, monkeypatch, caplog):
    posted.status = 404

    assert not send_through(SlackWebhook(url=SLACK), "text", monkeypatch)
    assert "could not send" in caplog.text and "Notified" not in caplog.text
