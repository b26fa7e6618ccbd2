"""Python imports this in every process that a test starts, because conftest.py puts its folder on PYTHONPATH.

Prefect's servers, workers and commands spend much of their start on searching their imports for garbage.
"""

import atexit
import gc

gc.set_threshold(50_000, 50)
atexit.register(gc.freeze)
