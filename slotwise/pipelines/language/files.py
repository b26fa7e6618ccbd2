"""The files that a task reads. One with a relative path lies beside the YAML file, and is bundled with a deployment."""

import os
from pathlib import Path

# The folder beside a YAML file into which its module is generated.
GENERATED = "generated"


def is_bundled(name: str) -> bool:
    """Whether a name is relative to the YAML file. Any other is looked for where the flow runs."""
    return not name.startswith(("/", "~", "${{"))


def beside(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))


def located(folder: Path, name: str) -> str:
    """The name as it must be given to whatever reads the file."""
    return str(beside(folder, name)) if is_bundled(name) else name
