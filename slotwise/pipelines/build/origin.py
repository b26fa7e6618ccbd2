"""Naming a YAML file in the same way in every clone, so that --prune knows its own deployments."""

import re
import subprocess
from collections.abc import Sequence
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
    if (top := _top(path)) and (project := _remote(top)):
        return Origin(project, path.relative_to(top).as_posix())
    return Origin("", path.as_posix())


def commit_of(files: Sequence[Path]) -> str:
    """The checked-out commit of their repository, with a + where they differ from it. Empty outside one."""
    if not (top := _top(files[0].resolve())) or not (commit := _git(top, "rev-parse", "--short=10", "HEAD")):
        return ""
    inside = [path for path in map(Path.resolve, files) if path.is_relative_to(top)]
    return commit + ("+" if _git(top, "--literal-pathspecs", "status", "--porcelain", "--", *inside) else "")


def _top(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _git(top: Path, *words: str | Path) -> str:
    try:
        asked = subprocess.run(["git", "-C", top, *words], capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return "" if asked.returncode else asked.stdout.strip()


@lru_cache
def _remote(top: Path) -> str:
    """HOST/PATH, the same over HTTPS and SSH, and without the token that CI puts in the URL."""
    url = re.sub(r"^(\w[\w+]*://)?([^/]*@)?", "", _git(top, "config", "remote.origin.url"))
    return re.sub(r":\d+/|:/?", "/", url, count=1).rstrip("/").removesuffix(".git").lower()
