"""The rescaled pixels of a stack.

Compressed files are decoded in worker processes: GDCM holds the interpreter's lock, and on
some damaged streams it aborts the process that it runs in.
"""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.dicom import decoder
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.dicom.headers import Frame
from pneumoct.io.hounsfield import AIR_HU, PADDING_BELOW_HU
from pneumoct.subprocesses import take_helper
from pneumoct.threads import thread_count
from pneumoct.volume.geometry import Array

_MAXIMUM_WORKERS = 4
_FILES_PER_WORKER = 40
# Negative padding that was stored as an unsigned number comes out above this.
_WRAPPED_ABOVE_HU = 30_000


def rescaled_planes(files: FileSet, frames: list[Frame]) -> Iterator[Array]:
    packed = list(dict.fromkeys(frame.file for frame in frames if frame.compressed))
    count = min(thread_count(), _MAXIMUM_WORKERS, math.ceil(len(packed) / _FILES_PER_WORKER))
    with ExitStack() as cleanup:
        workers = [_start_worker(files, packed[n::count], cleanup) for n in range(count)]
        replies = {name: workers[index % count] for index, name in enumerate(packed)}
        decoded: dict[str, dict[int, Array]] = {}
        for frame in frames:
            try:
                if frame.file not in decoded:
                    reply = replies.get(frame.file)
                    planes = _receive(reply) if reply else decoder.decode_file(files, frame.file)
                    decoded[frame.file] = dict(enumerate(planes))
                stored = decoded[frame.file].pop(frame.index)
                if stored.shape != frame.size:
                    raise ValueError("it is not a grey image of the stated size")
            except Exception as error:  # decoders raise a dozen unrelated types
                reason = " ".join(str(error).split())[:200]
                raise InputError(
                    f"{frame.file} is truncated or damaged ({reason}). Copy it again, or delete "
                    "it to have its slice interpolated."
                ) from error
            yield _rescaled(stored, frame)


def _start_worker(files: FileSet, names: list[str], cleanup: ExitStack) -> IO[bytes]:
    worker, orders, replies = take_helper(decoder.__name__)
    cleanup.enter_context(worker)
    cleanup.callback(worker.kill)
    job = {"root": str(files.root), "names": names, "archive": files.archive is not None}
    with orders:
        orders.write(json.dumps(job).encode())
    return replies


def _receive(stream: IO[bytes]) -> Iterator[Array]:
    reply = json.loads(stream.readline() or '{"error": "the decoder stopped on it"}')
    if "error" in reply:
        raise ValueError(reply["error"])
    size = math.prod(reply["shape"]) * np.dtype(reply["type"]).itemsize
    for _ in range(reply["count"]):
        yield np.frombuffer(stream.read(size), reply["type"]).reshape(reply["shape"])


def _rescaled(stored: Array, frame: Frame) -> Array:
    intercept = frame.intercept or 0.0
    if frame.slope == 1 and intercept.is_integer() and abs(intercept) < 2**20:
        hu = np.add(stored, int(intercept), dtype=np.result_type(stored, np.int32))
    else:
        hu = stored * np.float64(frame.slope) + intercept
    # Low padding is found by its value later. The tag matters where padding looks like tissue.
    corner = int(stored[0, 0])
    tagged = frame.padding is not None and (corner - int(frame.padding)) % 2**16 == 0
    if (tagged and hu[0, 0] > AIR_HU + 100) or hu[0, 0] > _WRAPPED_ABOVE_HU:
        same = stored == corner
        from_left = np.logical_and.accumulate(same, axis=1)
        from_right = np.logical_and.accumulate(same[:, ::-1], axis=1)[:, ::-1]
        hu[from_left | from_right] = PADDING_BELOW_HU - 1
    return hu
