"""Python's garbage collector, set up for a process that is mostly imports."""

import atexit
import gc


def collect_less() -> None:
    """Prefect's imports make many objects that live for ever, and by default each is searched often."""
    gc.set_threshold(50_000, 50)
    atexit.register(gc.freeze)
