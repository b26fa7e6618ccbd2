"""The names that generated modules import. Users have stored those modules, so this path never changes."""

from slotwise.engine.options import Notify
from slotwise.server.notifications import notify_failure

__all__ = ["Notify", "notify_failure"]
