"""Runs one local program apart from its flow: `supervisor.py FOLDER LOCK COMMAND...`.

It holds the lock while anything runs, ends the whole process tree when the program ends or the file `cancel`
appears, and then writes `end`.
"""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

GRACE_SECONDS = 2.0
_PR_SET_CHILD_SUBREAPER = 36


def supervise(folder: Path, lock: int, command: list[str]) -> None:
    if sys.platform == "linux":
        # A process whose parent has ended then becomes our child, even from a session of its own.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began, cancel = time.monotonic(), folder / "cancel"
    signal.signal(signal.SIGTERM, lambda *_: cancel.touch())
    # The program has the lock too, so it still counts as running if this process is killed.
    program = subprocess.Popen(command, pass_fds=[lock], process_group=0)
    _write(folder / "processes", {"supervisor": os.getpid(), "group": program.pid})
    while program.poll() is None and not cancel.exists():
        time.sleep(0.05)
    end = {"code": program.returncode, "seconds": time.monotonic() - began}
    end_tree(program.pid)
    shutil.rmtree(folder / "scratch", ignore_errors=True)
    _write(folder / "end", end)


def end_tree(group: int) -> None:
    tree = psutil.Process().children(recursive=True)
    for process in tree:
        with suppress(psutil.Error):
            process.terminate()
    _, tree = psutil.wait_procs(tree, GRACE_SECONDS)
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    # Each round catches what was forked during the one before.
    for _ in range(50):
        if not (tree := [*tree, *psutil.Process().children(recursive=True)]):
            return
        for process in tree:
            with suppress(psutil.Error):
                process.kill()
        _, tree = psutil.wait_procs(tree, 0.1)


def _write(file: Path, record: object) -> None:
    draft = file.with_suffix(".new")
    draft.write_text(json.dumps(record))
    draft.replace(file)


if __name__ == "__main__":
    home = Path(sys.argv[1])
    (home / "started").touch(exist_ok=False)
    # The process that the flow waits for ends here; the work goes on as nobody's child.
    if os.fork() == 0:
        supervise(home, int(sys.argv[2]), sys.argv[3:])
