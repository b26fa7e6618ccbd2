"""Naming a YAML file in the same way in every clone, so that --prune knows its own deployments."""

import re
import subprocess
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Origin:
    """The git remote and the path in it; or, with no remote, no project and the absolute path."""

    project: str
    path: str

    def holds(self, other: "Origin") -> bool:
        return self.project == other.project and PurePosixPath(other.path).is_relative_to(self.path)


def origin(path: Path) -> Origin:
    path = path.resolve()
    top = next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)
    if top and (project := _remote(top)):
        return Origin(project, path.relative_to(top).as_posix())
    return Origin("", path.as_posix())


@lru_cache
def _remote(top: Path) -> str:
    """HOST/PATH, the same over HTTPS and SSH, and without the token that CI puts in the URL."""
    try:
        asked = subprocess.run(
            ["git", "-C", top, "config", "remote.origin.url"], capture_output=True, text=True
        )
    except FileNotFoundError:
        return ""
    url = re.sub(r"^(\w[\w+]*://)?([^/]*@)?", "", asked.stdout.strip())
    return re.sub(r":\d+/|:/?", "/", url, count=1).rstrip("/").removesuffix(".git").lower()
