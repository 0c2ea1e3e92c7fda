"""Timing a command from start to exit."""

import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from pneumoct.threads import thread_count

PNEUMOCT = Path(sys.executable).with_name("pneumoct")


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:6.2f} s  {self.peak_gb:.2f} GB"


def cost_of(*command: object, repeats: int = 1, **environment: str) -> Cost:
    """The median run's time, and the peak resident memory of its largest process."""
    # Linux counts a parent's peak towards its child's, so a small launcher stands between.
    launcher = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", launcher, *map(str, command)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        unit = 1 if sys.platform == "darwin" else 1024
        costs.append(Cost(time.perf_counter() - start, int(done.stdout) * unit / 1e9))
    return sorted(costs)[len(costs) // 2]


def machine() -> str:
    return f"{platform.machine()}, {thread_count()} cores, Python {platform.python_version()}"
