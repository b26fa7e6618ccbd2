"""Where relative paths lead."""

import re
from pathlib import Path

# A process worker with no working directory runs each flow in such a folder, and then deletes it.
_WORKERS_SCRATCH = re.compile(r"tmp\w{8}prefect")
# A deployed pipeline's files are unpacked into a folder inside it, which is named by their digest.
_PATH_INTO_IT = re.compile(rf"(?<![\w/.-])(/[\w.-]+)*/{_WORKERS_SCRATCH.pattern}/(slotwise-pipelines/\w+/)?")


def without_workers_folder(text: str) -> str:
    """The text with each path in such a folder made relative. The folder is gone by the time that anyone reads it."""
    return _PATH_INTO_IT.sub("", text) if "prefect/" in text else text


def output_path(path: str) -> Path:
    """The absolute path for output, under PREFECT_HOME where the current folder will not outlive the run."""
    # Every command imports this module for its errors, and Prefect only when it runs.
    from prefect.settings import get_current_settings

    base = Path.cwd()
    if any(_WORKERS_SCRATCH.fullmatch(part) for part in base.parts):
        base = get_current_settings().home.absolute() / "slotwise"
    return base / Path(path).expanduser()
