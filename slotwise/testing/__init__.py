"""The suite of promises: pytest tests that every adapter must pass.

This package is public, and needs only pytest. docs/adding-a-service.md shows how to use it. In short, put
`pytest_plugins = ["slotwise.testing.plugin"]` in conftest.py, and write:

    class TestMyService(Promises):
        @pytest.fixture
        def remote(self):
            return ...  # A stand-in for the service, as `Remote` describes.
"""

import pytest

# pytest shows the values in a failed assertion only for modules that it is told of before their import.
pytest.register_assert_rewrite("slotwise.testing.promises", "slotwise.testing.plugin")

from slotwise.testing.driver import Driver  # noqa: E402
from slotwise.testing.promises import Promises  # noqa: E402
from slotwise.testing.remote import HELD, Fault, Job, Remote, active, item, most_at_once, starts  # noqa: E402
from slotwise.testing.waiting import meanwhile, wait_until  # noqa: E402

__all__ = [
    "HELD",
    "Driver",
    "Fault",
    "Job",
    "Promises",
    "Remote",
    "active",
    "item",
    "meanwhile",
    "most_at_once",
    "starts",
    "wait_until",
]
