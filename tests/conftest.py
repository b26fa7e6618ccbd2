import uuid

import pytest
from hypothesis import settings

# It has the fixtures `server`, `slotwise` and `drive`, and points Prefect away from the user's own settings.
pytest_plugins = ["slotwise.testing.plugin"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def unique():
    """A name that no other test on the same server uses."""
    return f"t{uuid.uuid4().hex[:10]}"
