"""Telling whether a process on this machine is still there."""

import psutil


def has_ended(pid: int, seen_at: float) -> bool:
    """`seen_at` is a time at which it was alive, because a newer process may have been given the same id."""
    try:
        process = psutil.Process(pid)
        # The start time is exact to about a second.
        return process.create_time() > seen_at + 5 or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
