"""The files that a task reads. One with a relative path lies beside the YAML file, and is bundled with a deployment."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class File:
    """A path that starts at the YAML file's folder, and the files that it stands for."""

    name: str
    paths: tuple[Path, ...]


def is_bundled(name: str) -> bool:
    """Whether a name is relative to the YAML file. Any other is looked for where the flow runs."""
    return not name.startswith(("/", "~", "${{"))


def beside(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name))
