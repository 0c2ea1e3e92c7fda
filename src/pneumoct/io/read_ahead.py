"""Reading a command's scan in a second process, while the first is still importing.

Both are mostly Python, so threads would only take turns.
"""

import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pneumoct.errors import InputError
from pneumoct.threads import thread_count
from pneumoct.volume.images import CTVolume

# The most that Linux grants by default.
_PIPE_BYTES = 2**20


@dataclass(frozen=True)
class ScanBeingRead(os.PathLike[str]):
    """A path like any other, whose scan need not be read again with the same `options`."""

    path: Path
    options: object
    wait: Callable[[], CTVolume]

    def __fspath__(self) -> str:
        return str(self.path)

    __str__ = __fspath__


def can_fork() -> bool:
    """OpenCV's threads would not survive it. And once that is loaded, most imports are done."""
    return sys.platform == "linux" and thread_count() > 1 and "cv2" not in sys.modules


@contextmanager
def forked(read: Callable[[], CTVolume]) -> Iterator[Callable[[], CTVolume]]:
    """What is yielded waits for the scan, or raises what `read` raised."""
    assert sys.platform == "linux"
    import fcntl

    receiving, sending = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(sending, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if not (child := os.fork()):
        try:
            os.close(receiving)
            with open(sending, "wb") as pipe:
                _send(pipe, read)
        finally:
            os._exit(0)
    os.close(sending)
    try:
        with open(receiving, "rb") as pipe:
            yield lambda: _receive(pipe)
    finally:
        # The system has done away with it already, if SIGCHLD is ignored.
        with suppress(ChildProcessError):
            if not os.waitpid(child, os.WNOHANG)[0]:
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def _send(pipe: BinaryIO, read: Callable[[], CTVolume]) -> None:
    answer: CTVolume | Exception
    try:
        answer = read()
    except Exception as error:
        answer = error
    arrays: list[pickle.PickleBuffer] = []
    _ViewPickler(rest := io.BytesIO(), 5, buffer_callback=arrays.append).dump(answer)
    pickle.dump((rest.getvalue(), [array.raw().nbytes for array in arrays]), pipe)
    pipe.writelines(array.raw() for array in arrays)


def _receive(pipe: io.BufferedReader) -> CTVolume:
    try:
        rest, sizes = pickle.load(pipe)
        arrays = [np.empty(size, np.uint8) for size in sizes]
        if [pipe.readinto(array.data) for array in arrays] != sizes:
            raise EOFError
    except (EOFError, pickle.UnpicklingError) as error:
        raise InputError(
            "The process that was reading the scan crashed or was killed. The scan may be damaged, "
            "or too large for the memory."
        ) from error
    if isinstance(answer := pickle.loads(rest, buffers=arrays), Exception):
        raise answer
    # Building it anew makes its voxels read-only again.
    return replace(answer)


class _ViewPickler(pickle.Pickler):
    """A flipped or broadcast array stays a view, where NumPy would make a whole copy."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and not value.flags.forc:
            base = value.base
            if isinstance(base, np.ndarray) and base.flags.c_contiguous:
                offset = value.ctypes.data - base.ctypes.data
                return np.ndarray, (value.shape, value.dtype, base, offset, value.strides)
        return NotImplemented
