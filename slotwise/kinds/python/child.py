"""The fork server of a `python` task: `child.py VALUES_MODULE MASKING_MODULE SOCKET`.

It forks a process for each call, which is ten times as quick as starting Python. It imports none of the user's code,
so no call sees what another has done, and nothing else of slotwise.
"""

import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CoroutineType, ModuleType
from typing import Any, NoReturn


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


def _tell(channel: socket.socket, **news: object) -> None:
    channel.sendall(json.dumps(news).encode() + b"\n")


def _serve(requests: socket.socket) -> list[int]:
    """Returns only in a new process, with the files of its call. The server itself ends when the socket closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    with requests:
        while files := socket.recv_fds(requests, 1, 2)[1]:
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return files
            for file in files:
                os.close(file)
    os._exit(0)


def _watch(function: int, channel: socket.socket) -> NoReturn:
    """Report how the function's process ends, and then end whatever it has left running."""

    def end_with_the_flow() -> None:
        # The channel closes when the flow's process dies. Left alive, the function would run beside its own retry.
        try:
            channel.recv(1)
        finally:
            os.killpg(0, signal.SIGKILL)

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=end_with_the_flow).start()
    try:
        _tell(channel, group=os.getpid())
        _tell(channel, code=os.waitstatus_to_exitcode(os.waitpid(function, 0)[1]))
    finally:
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _fork_a_call(requests: socket.socket, masking: ModuleType) -> Path:
    """Returns in the process of each call, with that call's folder."""
    output, file = _serve(requests)
    os.setsid()
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output, stream.fileno())
    os.close(output)
    channel = socket.socket(fileno=file)
    channel.set_inheritable(False)
    with channel.makefile() as lines:
        request = json.loads(lines.readline())
    # The function's `finally` blocks then run on a cancel.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    if function := os.fork():
        _watch(function, channel)
    os.environ.update(request["secrets"])
    # The flow's process masks all that this one prints, so it is told of a secret before the function has it.
    masking.listeners.append(lambda secret: _tell(channel, secret=secret))
    sys.meta_path.insert(0, _BlockWatcher(masking))
    return Path(request["folder"])


if __name__ == "__main__":
    _masking = _load("slotwise.common.masking", Path(sys.argv[2]))
    _values = _load("slotwise_values", Path(sys.argv[1]))
    main(_values, _fork_a_call(socket.socket(fileno=int(sys.argv[3])), _masking))
