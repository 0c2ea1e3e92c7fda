"""Starting one of this package's modules as a helper process."""

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple, cast


class Helper(NamedTuple):
    process: subprocess.Popen[bytes]
    orders: IO[bytes]
    replies: IO[bytes]


_waiting: dict[str, list[Helper]] = defaultdict(list)


@contextmanager
def started_early(module: str, count: int) -> Iterator[None]:
    """Helpers for `take_helper`, which load their libraries while this process loads its own."""
    waiting = _waiting[module]
    try:
        waiting.extend(start_helper(module) for _ in range(count))
        yield
    finally:
        while waiting:
            with waiting.pop().process as unused:
                unused.kill()


def take_helper(module: str) -> Helper:
    return _waiting[module].pop() if _waiting[module] else start_helper(module)


def start_helper(module: str, **environment: str) -> Helper:
    """It imports what this process does, and nothing from the working folder."""
    inherited = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | inherited | environment,
    )
    return Helper(process, cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout))
