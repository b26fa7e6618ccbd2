import pytest
from slotwise_demo.adapter import jobs

from slotwise.testing import Promises


class Folder:
    def __init__(self, path):
        self.path, self.command, self.env = path, ["demo", "--folder", path], {}

    @property
    def jobs(self):
        return jobs(self.path)

    def fail(self, kind, *faults):
        """A folder has no network that could fail."""


class TestDemo(Promises):
    cannot_hold = {
        "test_a_lost_reply_to_a_start_never_makes_a_second_run": "A folder loses no replies.",
        "test_throttling_and_failed_polls_fail_nothing": "A folder does not throttle.",
    }

    @pytest.fixture
    def remote(self, server, tmp_path):
        return Folder(tmp_path / "jobs")
