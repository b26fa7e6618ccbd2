"""Where relative paths lead."""

import re
from pathlib import Path

from prefect.settings import get_current_settings

# A process worker with no working directory runs each flow in such a folder, and then deletes it.
_WORKERS_SCRATCH = re.compile(r"tmp\w{8}prefect")


def output_path(path: str) -> Path:
    """The absolute path for output, under PREFECT_HOME where the current folder will not outlive the run."""
    base = Path.cwd()
    if any(_WORKERS_SCRATCH.fullmatch(part) for part in base.parts):
        base = get_current_settings().home.absolute() / "slotwise"
    return base / Path(path).expanduser()
