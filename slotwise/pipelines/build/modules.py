"""Writing generated modules, and proving first that Prefect can load them."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from slotwise.common.errors import SlotwiseError
from slotwise.pipelines.build.generate import FUNCTION, generate, generated_from
from slotwise.pipelines.language.files import GENERATED
from slotwise.pipelines.language.sources import PipelineFile, walk

if TYPE_CHECKING:
    from prefect import Flow

FOLDER = GENERATED


@dataclass(frozen=True)
class Module:
    path: Path
    state: Literal["current", "missing", "stale", "orphaned"]
    text: str = ""


def module_states(
    sources: Sequence[PipelineFile], paths: Sequence[Path], output: Path | None
) -> list[Module]:
    """Each module that should exist, proven to load, and each whose YAML under `paths` is gone or renamed."""
    modules = []
    for source in sources:
        path = (output or source.path.parent / FOLDER) / source.module
        text = generate(source, path.parent)
        load_flow(source, text)
        if not path.exists():
            modules.append(Module(path, "missing", text))
        elif generated_from(path) is None:
            raise SlotwiseError(
                f"{path} was not generated, so it is not overwritten.", "Move it, or use --output."
            )
        else:
            modules.append(
                Module(path, "current" if path.read_text("utf-8", "replace") == text else "stale", text)
            )
    wanted, scopes = {module.path.resolve() for module in modules}, [path.resolve() for path in paths]
    folders = [output] if output else [path if path.is_dir() else path.parent / FOLDER for path in paths]
    for file in dict.fromkeys(file for folder in folders for file in walk(folder)):
        if (
            file.name.endswith("_flow.py")
            and file.resolve() not in wanted
            and (output or file.parent.name == FOLDER)
        ):
            origin = generated_from(file)
            if origin and any(origin.is_relative_to(scope) for scope in scopes):
                modules.append(Module(file, "orphaned"))
    return modules


def write(module: Module) -> None:
    try:
        if module.state == "orphaned":
            module.path.unlink()
        elif module.state != "current":
            module.path.parent.mkdir(parents=True, exist_ok=True)
            module.path.write_text(module.text, "utf-8", newline="\n")
    except OSError as error:
        raise SlotwiseError(
            f"{module.path}: {error.strerror}.", "Name another folder with --output."
        ) from None


def load_flow(source: PipelineFile, text: str, file: Path | None = None) -> "Flow[..., Any]":
    """Load a module's text as a worker would: from `file`, which this writes, or from a temporary one."""
    from prefect.exceptions import MissingFlowError, ScriptError
    from prefect.flows import load_flow_from_entrypoint

    if file is None:
        with tempfile.TemporaryDirectory() as folder:
            return load_flow(source, text, Path(folder, source.module))
    file.write_text(text, "utf-8")
    try:
        return load_flow_from_entrypoint(f"{file}:{FUNCTION}", use_placeholder_flow=False)
    except (ScriptError, MissingFlowError) as error:
        cause = getattr(error, "user_exc", error)
        raise SlotwiseError(
            f"{source.path}:1: Prefect cannot load the generated flow: {type(cause).__name__}: {cause}",
            f"Check the template {source.template}; it must define a flow called `{FUNCTION}`."
            if source.template
            else "Check that slotwise is installed whole.",
        ) from None
