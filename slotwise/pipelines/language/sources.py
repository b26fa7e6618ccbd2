"""From the paths on a command line to checked pipelines, each with its platform."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.language.checks import check, trigger_cycles
from slotwise.pipelines.language.document import Document, at, read
from slotwise.pipelines.language.files import beside
from slotwise.pipelines.language.kinds import kinds
from slotwise.pipelines.language.platform import FILE_NAMES, Platform, platform_model
from slotwise.pipelines.language.problems import BadFiles, Problem
from slotwise.pipelines.language.spec import Pipeline, entries, pipeline_model, with_steps
from slotwise.pipelines.language.validation import validate
from slotwise.pipelines.language.variables import put_in_variables

# A file in a folder that has one of these keys and no `tasks` is a cluster's manifest, a CI workflow or prefect.yaml.
FOREIGN = {"apiVersion", "on", "deployments"}


@dataclass(frozen=True)
class PipelineFile:
    path: Path
    pipeline: Pipeline
    platform: Platform
    template: Path | None
    document: Document

    @property
    def module(self) -> str:
        return module_name(self.pipeline.name)


def module_name(name: str) -> str:
    """Prefect leaves a flow's folder on sys.path, where a plain `azure.py` would hide a library."""
    return re.sub(r"[.-]", "_", unicodedata.normalize("NFKC", name).casefold()) + "_flow.py"


def load(
    paths: Sequence[Path], platform_file: Path | None = None, may_be_empty: bool = False
) -> list[PipelineFile]:
    """Raises BadFiles with every problem of every file."""
    platforms, problems, sources = _Platforms(platform_file), [], []
    first: dict[str, Document] = {}
    documents = _documents(paths, platforms)
    for document in documents:
        platform, template = platforms.of(document.path.parent)
        problems += document.problems
        if document.root is None:
            continue
        put_in_variables(document, platform.vars)
        pipeline, faults = validate(document, pipeline_model())
        problems += [*faults, *check(document, platform)]
        name = at(document.root, "name")
        if isinstance(name, str) and (other := first.setdefault(module_name(name), document)) is not document:
            what = f"duplicate pipeline name {name!r}: {other.path} has {at(other.root, 'name')!r}"
            remedy = "Rename one. Names must differ in more than letter case and punctuation."
            problems.append(document.problem(["name"], what, remedy))
        if pipeline:
            sources.append(PipelineFile(document.path, pipeline, platform, template, document))
    problems += trigger_cycles(documents)
    if problems or platforms.problems:
        raise BadFiles([*problems, *platforms.problems])
    if not documents and not may_be_empty and not all(path.name in FILE_NAMES for path in paths):
        raise SlotwiseError(
            f"There is no pipeline in {', '.join(map(str, paths))}.",
            "`slotwise pipeline new NAME` writes one.",
        )
    return sources


def platform_of(path: Path, platform_file: Path | None) -> Platform:
    """The platform that a pipeline in this file or folder would have."""
    return _Platforms(platform_file).of(path if path.is_dir() else path.parent)[0]


def is_a_test(file: Path) -> bool:
    return file.name.lower().endswith((".test.yaml", ".test.yml"))


def walk(folder: Path) -> Iterator[Path]:
    """The files below a folder, but for hidden ones and installed packages."""
    for parent, folders, names in os.walk(folder):
        installed = "pyvenv.cfg" in names
        folders[:] = sorted(f for f in folders if not (installed or f.startswith(".") or f == "node_modules"))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith((".", "~$")))


def _documents(paths: Sequence[Path], platforms: "_Platforms") -> list[Document]:
    found: dict[Path, Document] = {}
    for path in paths:
        if not path.exists():
            raise SlotwiseError(
                f"{path}: there is no such file or folder.", "Name a YAML file, or a folder of them."
            )
        files = [f for f in walk(path) if f.suffix.lower() in (".yaml", ".yml")] if path.is_dir() else [path]
        for file in files:
            if file.name in FILE_NAMES or platforms.is_given(file):
                platforms.read(file)
                continue
            document = read(file)
            keys = document.root.keys() if isinstance(document.root, dict) else set()
            if "tasks" in keys or not (is_a_test(file) or (file != path and keys & FOREIGN)):
                found.setdefault(file.resolve(), document)
    # A file that a task reads may be YAML too, and is no pipeline.
    read_by_tasks = {
        beside(file.parent, name)
        for file, document in found.items()
        for task in with_steps(entries(document))
        for kind in task.kinds
        for key in kinds()[kind].file_keys
        if isinstance(name := at(task.node, kind, key), str)
    }
    tasks = (task for document in found.values() for task in with_steps(entries(document)))
    others = {
        file.resolve() for task in tasks for k in task.kinds for file in kinds()[k].other_files(task, k)
    }
    read_by_tasks |= {file for file in others & found.keys() if at(found[file].root, "tasks") is None}
    return [
        document for file, document in found.items() if file not in read_by_tasks or document.path in paths
    ]


class _Platforms:
    """Each file is read once. A bad one stands as the defaults, so that its pipelines are still checked."""

    def __init__(self, given: Path | None) -> None:
        self._given = given
        self._read: dict[Path, tuple[Platform, Path | None]] = {}
        self.problems: list[Problem] = []

    def is_given(self, file: Path) -> bool:
        return self._given is not None and file.resolve() == self._given.resolve()

    def of(self, folder: Path) -> tuple[Platform, Path | None]:
        """The platform that was named, or the nearest at or above a folder, within its git repository."""
        if self._given:
            return self.read(self._given)
        for each in (folder.resolve(), *folder.resolve().parents):
            for file in (each / name for name in FILE_NAMES):
                if file.is_file():
                    return self.read(Path(os.path.relpath(file)) if not folder.is_absolute() else file)
            if (each / ".git").exists():
                break
        return platform_model()(), None

    def read(self, file: Path) -> tuple[Platform, Path | None]:
        if (key := file.resolve()) not in self._read:
            document = read(file)
            platform, faults = validate(document, platform_model())
            # With everything commented out, it is the defaults.
            self.problems += ([] if document.is_empty else document.problems) + faults
            template = file.parent / platform.template if platform and platform.template else None
            if template and not template.is_file():
                remedy = "A relative path starts at this file's folder."
                self.problems.append(document.problem(["template"], f"there is no file {template}", remedy))
            platform = platform or platform_model()()
            platform._files = (file, template) if template else (file,)
            self._read[key] = platform, template
        return self._read[key]
