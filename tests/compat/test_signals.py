"""Signals that arrive inside a finalizer, where Python drops whatever their handler raises."""

import subprocess
import sys

import pytest

IN_A_FINALIZER = """
import signal, sys, time
from prefect import flow
from slotwise import stopping

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.{name})

@flow
def work():
    with stopping():
        try:
            Garbage()
            time.sleep(20)
        except BaseException as error:
            print(type(error).__name__)

work()
"""

IN_AN_IMPORT = """
import _imp, importlib._bootstrap, os, signal, threading, time
from slotwise.compat.signals import resend_dropped_signals

def interrupt_the_wait():
    _imp.acquire_lock()
    held.set()
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.1)
    _imp.release_lock()

held, lock = threading.Event(), importlib._bootstrap._get_module_lock("made_up")
try:
    with resend_dropped_signals():
        threading.Thread(target=interrupt_the_wait).start()
        held.wait()
        del lock
        time.sleep(20)
except KeyboardInterrupt:
    print("interrupted; the import lock is", "held" if _imp.lock_held() else "free")
"""


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip()


@pytest.mark.parametrize(
    ("name", "raised"), [("SIGINT", "KeyboardInterrupt"), ("SIGTERM", "TerminationSignal")]
)
def test_a_signal_in_a_finalizer_still_stops_the_work(server, name, raised):
    assert output_of(IN_A_FINALIZER.format(name=name)) == raised


def test_a_signal_in_importlibs_finalizer_leaves_other_threads_able_to_import():
    assert output_of(IN_AN_IMPORT) == "interrupted; the import lock is free"
