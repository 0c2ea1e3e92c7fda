"""Calling a function in a process apart, so that a crash or a hang costs that call alone.

Executors built on multiprocessing, such as loky, cannot start inside a Dask worker, which is a
daemonic process, and their workers live on when the parent is killed.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pneumoct.errors import PneumoctError
from pneumoct.threads import reuse_freed_memory

Result = TypeVar("Result")

_LAST_WORDS_BYTES = 4096
# Windows has no signals. A crash ends a process with an error code, such as 0xC0000005.
_WINDOWS_CRASHES_FROM = 0xC0000000


class ProcessLostError(PneumoctError):
    """The process ended without an answer.

    `last_words` is the last line that it printed, and `had_begun` whether it reached the call.
    """

    def __init__(self, message: str, last_words: str, had_begun: bool) -> None:
        super().__init__(message)
        self.last_words, self.had_begun = last_words, had_begun


class IsolatedProcess:
    """It starts with the first call, and lives on with what it has loaded until it is lost."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._process: subprocess.Popen[bytes] | None = None
        self._printed = tempfile.TemporaryFile("w+b", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()

    def call(self, function: Callable[[], Result], timeout_seconds: float) -> Result:
        """`function` and its result are pickled. An exception in it ends the process."""
        process, deadline = self._running(), time.monotonic() + timeout_seconds
        assert process.stdin
        assert process.stdout
        timer = threading.Timer(timeout_seconds, process.kill)
        timer.daemon = True
        timer.start()
        had_begun = False
        try:
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                # Twice, so that the process imports the function's modules in its main thread.
                pickle.dump(pickle.dumps(function), process.stdin)
                process.stdin.flush()
                had_begun = pickle.load(process.stdout)
                return pickle.load(process.stdout)
            process.wait()
        finally:
            timer.cancel()
        cause = _cause_of_end(process.returncode)
        if time.monotonic() >= deadline:
            cause = f"It took longer than the limit of {timeout_seconds:g} s (see `timeout`)."
        raise ProcessLostError(cause, self._last_words(), had_begun)

    def close(self) -> None:
        """End the process for good. Another thread may be in a call, which then fails."""
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.wait()
            self._printed.close()

    def _running(self) -> subprocess.Popen[bytes]:
        with self._lock:
            # The process writes at this file's position, which the two share.
            self._printed.seek(0)
            self._printed.truncate()
            if self._process is None or self._process.poll() is not None:
                # It imports what this process does, and nothing from the working folder.
                environment = {
                    "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
                    "PYTHONIOENCODING": "utf-8",
                    "OPENBLAS_NUM_THREADS": "1",
                    "PNEUMOCT_THREADS": str(self._threads),
                }
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._printed,
                    env=os.environ | environment,
                )
            return self._process

    def _last_words(self) -> str:
        size = self._printed.seek(0, os.SEEK_END)
        self._printed.seek(max(0, size - _LAST_WORDS_BYTES))
        lines = self._printed.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""


def _cause_of_end(status: int) -> str:
    if status >= _WINDOWS_CRASHES_FROM:
        return f"Its process crashed (code 0x{status:X})."
    if status >= 0:
        return f"Its process ended with status {status}."
    if -status == signal.SIGKILL:
        return "Its process was killed, perhaps for lack of memory."
    return f"Its process crashed ({signal.strsignal(-status)})."


def _serve() -> None:
    # Ctrl-C reaches every process of a terminal. The parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    reuse_freed_memory()
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # On Windows, a library that looks at descriptor 0 as it loads, as NumPy's do, would wait for
    # the thread that is reading the pipe.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)

    def take_orders() -> None:
        try:
            while True:
                orders.put(pickle.load(incoming))
        finally:
            # The parent is gone, perhaps killed, and another run may already be doing this work.
            os._exit(0)

    def reply(answer: object) -> None:
        pickle.dump(answer, replies)
        replies.flush()

    threading.Thread(target=take_orders, daemon=True).start()
    try:
        while True:
            function = pickle.loads(orders.get())
            reply(True)
            reply(function())
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))


if __name__ == "__main__":
    _serve()
