"""The environment of every test and benchmark: loopback only, no telemetry, no metadata look-ups."""

import os
from pathlib import Path

import pytest

from slotwise.testing.processes import OFFLINE

__all__ = ["OFFLINE", "ROOT", "SHARED", "missing", "needs_shared"]

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")


def missing(what):
    """A service that is not installed skips its tests on a laptop, and fails them in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(
        f"{what} is not installed; `make tools` installs it"
    )
