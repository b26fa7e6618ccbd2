"""The names that generated modules import. Users have stored those modules, so this path never changes."""

from slotwise.runs.notify import notify_failure
from slotwise.runs.options import Notify

__all__ = ["Notify", "notify_failure"]
