"""The options of a `shell` task, which the local runner runs whatever the platform's runner is."""

import glob
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from slotwise.engine.units import Work
from slotwise.pipelines.language import values as v
from slotwise.pipelines.language.document import Map, at, is_null, scalars
from slotwise.pipelines.language.entries import Entry
from slotwise.pipelines.language.files import GENERATED, is_bundled
from slotwise.pipelines.language.filling import Filling
from slotwise.pipelines.language.kinds import Kind
from slotwise.pipelines.language.problems import Problem
from slotwise.pipelines.language.sources import walk
from slotwise.services.containers.options import work_on
from slotwise.services.containers.policy import (
    check_command,
    check_env,
    check_reserved_names,
    check_shell_text,
)
from slotwise.services.containers.program import Program
from slotwise.services.containers.values import Secret, Variable

BASH = ("bash", "-e", "-o", "pipefail", "-c")
# It shares the script's first line, so that bash counts the lines as their author does.
NAME_THE_LINE = """trap 'echo "script: line $LINENO: exit code $?" >&2' ERR; """


class Shell(Kind):
    """Run a command or a bash script on the worker."""

    argument_keys = ("command",)
    is_polled = has_remote_runs = True

    command: list[v.Text] = Field(default=[], description="A program and its arguments. No shell reads them.")
    script: v.Text | None = Field(default=None, description="In place of a command: lines for bash.")
    env: dict[Variable, v.Text] = Field(default={}, description="Environment variables.")
    secrets: dict[Variable, Secret] = Field(
        default={}, description="Variables that hold secrets, each as SECRET/KEY."
    )
    files: v.Words = Field(
        default=[],
        description="The files, folders and globs beside the YAML file that it finds in its working folder.",
    )

    @classmethod
    def check(cls, task: Entry, kind: str, platform: object) -> Iterator[Problem]:
        yield from check_command(task, kind, "script", cls)
        yield from check_shell_text(task, kind, takes_own_text=False)
        yield from check_env(task, kind)
        yield from check_reserved_names(task)
        for place, pattern in scalars(at(task.node, kind, "files"), kind, "files"):
            if is_null(pattern) or isinstance(at(task.node, kind, "files"), Map):
                continue
            if not _is_inside(pattern):
                remedy = "Write a relative path with no '..' and no ${{ }}."
                yield task.problem(place, f"{pattern[:80]!r} is not inside the YAML file's folder", remedy)
            elif not _matches(task.document.path.parent, [pattern]):
                remedy = "A relative path starts at the YAML file's folder."
                yield task.problem(place, f"no file matches {pattern[:80]!r}", remedy)

    @classmethod
    def other_files(cls, task: Entry, kind: str) -> Iterable[Path]:
        folder = task.document.path.parent
        patterns = (pattern for _, pattern in scalars(at(task.node, kind, "files")) if _is_inside(pattern))
        return [folder / name for name in _matches(folder, patterns)]

    def options(self, platform: object, folder: Path, poll: float | None) -> dict[str, Any]:
        """The plan names each file, so that a glob cannot match others on the worker."""
        options = {key: getattr(self, key) for key in ("command", "script", "env", "secrets")}
        options["files"] = _matches(folder, self.files)
        return {key: value for key, value in options.items() if value}

    def files_to_bundle(self, platform: object, folder: Path) -> list[Path]:
        return [folder / name for name in _matches(folder, self.files)]

    @classmethod
    def definition(cls, options: Mapping[str, Any], folder: Path) -> object:
        # Git may change the line ends on the way to another machine.
        contents = ((folder / name).read_bytes().replace(b"\r\n", b"\n") for name in options.get("files", ()))
        return options, [hashlib.sha256(each).hexdigest() for each in contents]

    @classmethod
    def work(cls, filling: Filling) -> Work:
        options = filling.task.options
        command = options.get("command") or [*BASH, NAME_THE_LINE + options["script"], "script"]
        program = Program(command, env=options.get("env", {}), secrets=options.get("secrets", {}))
        files = {name: filling.call.folder / name for name in options.get("files", ())}
        return work_on("local", filling, program, options, target=filling.target, files=files)


def _is_inside(pattern: str) -> bool:
    is_plain = bool(pattern) and "${{" not in pattern and "\0" not in pattern
    return is_plain and is_bundled(pattern) and ".." not in Path(pattern).parts


def _matches(folder: Path, patterns: Iterable[str]) -> list[str]:
    """The files' paths from `folder`. A folder or a glob leaves out what is hidden, installed or generated."""
    found: set[Path] = set()
    for pattern in patterns:
        # Unlike pathlib's, this glob passes over hidden files.
        names = glob.glob(glob.escape(pattern), root_dir=folder)  # noqa: PTH207
        for name in names or glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
            files = (file for file in (folder / name, *walk(folder / name)) if file.is_file())
            found.update(file.relative_to(folder) for file in files)
    return sorted(
        path.as_posix()
        for path in found
        if "__pycache__" not in path.parts and not path.match(f"{GENERATED}/*_flow.py")
    )
