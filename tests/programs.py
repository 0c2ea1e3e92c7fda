"""Other programs that the tests run."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

PNEUMOCT = (sys.executable, "-m", "pneumoct")
_OWN_FOLDER = str(Path(sys.executable).parent)


def program(name, *, beside=None):
    """pynetdicom installs programs with DCMTK's names, so those are sought `beside` a true one."""
    path = shutil.which(beside or name, path=os.pathsep.join([_OWN_FOLDER, os.environ["PATH"]]))
    if not path:
        pytest.skip(f"needs {name}")
    return str(Path(path).with_name(name))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.03)
    return result


@contextmanager
def running(*command, log):
    """A process whose output goes to the file `log`, and which is killed on leaving."""
    with (
        log.open("w") as file,
        subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
