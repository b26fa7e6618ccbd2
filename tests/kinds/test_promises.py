"""The shared promises on each kind of YAML task. Those of `base` are with the local runner's tests."""

import json

import pytest

from slotwise.testing import HELD, Promises, active, item, starts, wait_until
from tests.support.adf import Factory
from tests.support.downloads import Downloads
from tests.support.pipeline_driver import PipelineDriver
from tests.support.pipelines import write

LOST_REPLY = "test_a_lost_reply_to_a_start_never_makes_a_second_run"
THROTTLING = "test_throttling_and_failed_polls_fail_nothing"
KILLS = dict.fromkeys(
    [
        "test_after_a_kill_resume_reattaches_keeps_what_succeeded_and_runs_the_rest",
        "test_after_a_kill_an_edit_of_the_list_neither_repeats_nor_loses_an_item",
        "test_after_a_kill_the_same_command_starts_nothing_and_says_how_to_go_on",
        "test_cancel_reaches_what_a_killed_run_left_even_a_start_it_never_heard_back_from",
    ],
    "The work dies with its process, so nothing is left to re-attach to, to cancel or to run beside.",
)
ONLY_READS = "It starts nothing on a service, and a read whose reply is lost is rightly sent again."
FIELDS = ("name", "seconds", "fail")
QUERY = "&".join(f"{field}=${{{{ item.{field} }}}}" for field in FIELDS)


@pytest.fixture
def drive(remote, kind, slotwise, tmp_path, unique, monkeypatch):
    for name, value in remote.env.items():
        monkeypatch.setenv(name, value)
    return PipelineDriver(remote, slotwise, tmp_path, unique, kind)


# A wait reads a reply to its end only where its output is needed.
READS_THE_REPLY = {"expect": "${{ output is defined }}"}


class OnAService:
    @pytest.fixture
    def remote(self, server, unique):
        with Factory() as factory:
            factory.save_block(unique)
            factory.env["SLOTWISE_LISTING_LAG"] = "3"
            yield factory


class TestAdf(OnAService, Promises):
    @pytest.fixture
    def kind(self, unique):
        return {"adf": {"pipeline": "marked", "factory": unique, "poll": 0.1}} | READS_THE_REPLY


class TestPipeline(OnAService, Promises):
    @pytest.fixture
    def kind(self, tmp_path, unique):
        param = {field: f"${{{{ parameters.{field} }}}}" for field in FIELDS}
        task = {"name": "copy", "adf": {"pipeline": "marked", "factory": unique, "poll": 0.1, "param": param}}
        child = {"name": f"{unique}-child", "parameters": dict.fromkeys(FIELDS), "tasks": [task]}
        write(tmp_path / "child.yaml", json.dumps(child))
        return {"pipeline": {"file": "child.yaml"}}


class InTheProcess:
    """What a kind whose work dies with its process does in place of the promises about kills."""

    @pytest.fixture
    def remote(self, server):
        with Downloads() as downloads:
            yield downloads

    def test_a_kill_ends_the_work_and_a_resume_of_an_edited_list_repeats_only_what_it_ended(
        self, remote, drive
    ):
        done, held, removed = item("done"), item("held", HELD), item("removed", HELD)
        with drive.process([removed, done, held], "--concurrency", 2) as process:
            drive.until(lambda: "held" in starts(remote) and len(active(remote)) == 2)
            process.kill()
            wait_until(lambda: not active(remote), "the work to end", seconds=30)

        with drive.process([item("added"), held, done], "--resume") as process:
            drive.until(lambda: starts(remote)["held"] == 2)
            for job in active(remote):
                job.finish()

            assert process.wait() == 0, drive.log.read_text()
        assert starts(remote) == {"removed": 1, "done": 1, "held": 2, "added": 1}


class TestPython(InTheProcess, Promises):
    cannot_hold = KILLS | dict.fromkeys([LOST_REPLY, THROTTLING], "A function is called with no request.")

    @pytest.fixture
    def kind(self, remote, tmp_path):
        write(
            tmp_path / "steps.py",
            f"""
            from urllib.request import urlopen

            def download(name, seconds, fail):
                urlopen(f"{remote.url}/?name={{name}}&seconds={{seconds}}&fail={{fail}}").read()
            """,
        )
        return {"python": {"function": "steps.py:download"}}


class TestWait(InTheProcess, Promises):
    cannot_hold = KILLS | {LOST_REPLY: ONLY_READS}

    @pytest.fixture
    def kind(self, remote):
        remote.is_polled = True
        # The error of a wait quotes the URL's path, and nothing of the reply.
        return {
            "wait": {"url": f"{remote.url}/boom in ${{{{ item.name }}}}?{QUERY}", "poll": 0.1}
        } | READS_THE_REPLY


class TestStocks(InTheProcess, Promises):
    cannot_hold = KILLS | {LOST_REPLY: ONLY_READS}

    @pytest.fixture
    def kind(self, remote):
        return {"stocks": {"tickers": ["${{ item.name }}"], "source": f"{remote.url}/prices.csv?{QUERY}"}}
