"""The process of a `python` task: `child.py VALUES_MODULE MASKING_MODULE FOLDER SECRETS_PIPE`.

It imports nothing else of slotwise, to start quickly.
"""

import json
import os
import signal
import sys
import threading
import traceback
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CoroutineType, ModuleType
from typing import Any


def main(values: ModuleType, folder: Path) -> None:
    call = values.decode((folder / "call").read_bytes())
    file = Path(call["file"])
    sys.argv, sys.dont_write_bytecode = [str(file)], True
    sys.path.insert(0, str(file.parent))
    try:
        returned = getattr(_load(file.stem, file), call["function"])(*call["arguments"], **call["keywords"])
        if isinstance(returned, CoroutineType):
            import asyncio

            returned = asyncio.run(returned)
    except Exception as error:
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename != __file__]
        own = [each for each in frames if Path(each.filename).is_relative_to(file.parent)]
        place = f"{own[-1].filename}:{own[-1].lineno}" if own else str(file)
        print("Traceback (most recent call last):\n", *traceback.format_list(frames), sep="", end="")
        print(cause := "".join(traceback.format_exception_only(error)).strip())
        (folder / "error").write_text(json.dumps(f"{place}: {cause}"))
        return
    try:
        if call["wants_output"]:
            (folder / "output").write_text(values.encode(returned))
    except (TypeError, ValueError, RecursionError) as error:
        (folder / "unfit").write_text(str(error))


def _load(name: str, file: Path) -> ModuleType:
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


class _BlockWatcher:
    """Hides the secrets of each block that the function loads. It does nothing until Prefect is imported."""

    def __init__(self, masking: ModuleType) -> None:
        self._masking = masking

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "prefect.blocks.core":
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_watch(module: ModuleType) -> None:
            execute(module)
            self._watch(module.Block)

        spec.loader.exec_module = execute_and_watch
        return spec  # type: ignore[no-any-return]

    def _watch(self, block_class: Any) -> None:
        initialise = block_class.__init__

        @wraps(initialise)
        def initialise_and_hide(block: object, /, *args: object, **kwargs: object) -> None:
            initialise(block, *args, **kwargs)
            self._masking.hide_secret_fields(block)

        block_class.__init__ = initialise_and_hide


def _report_secrets(masking: ModuleType, pipe: int) -> None:
    """The flow's process masks all that this one prints, so it is told of a secret before the function has it."""
    os.set_inheritable(pipe, False)
    file = os.fdopen(pipe, "w")
    masking.listeners.append(lambda secret: print(json.dumps(secret), file=file, flush=True))
    sys.meta_path.insert(0, _BlockWatcher(masking))


def _end_with_the_flow(pipe: int) -> None:
    """The pipe closes when the flow's process dies. Left alive, the function would run beside its own retry."""
    os.read(pipe, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_flow, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # The function's `finally` blocks then run on a cancel.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    _report_secrets(_load("slotwise.common.masking", Path(sys.argv[2])), int(sys.argv[4]))
    main(_load("slotwise_values", Path(sys.argv[1])), Path(sys.argv[3]))
