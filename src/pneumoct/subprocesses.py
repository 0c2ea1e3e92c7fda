"""Starting one of this package's modules as a helper process."""

import os
import subprocess
import sys
from typing import IO, NamedTuple, cast


class Helper(NamedTuple):
    process: subprocess.Popen[bytes]
    orders: IO[bytes]
    replies: IO[bytes]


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
