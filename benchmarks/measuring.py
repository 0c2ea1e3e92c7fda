"""Timing a command from start to exit."""

import compileall
import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pneumoct
from pneumoct.threads import thread_count

PNEUMOCT = Path(sys.executable).with_name("pneumoct")


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    peak_gb: float
    processor_seconds: float

    def __str__(self) -> str:
        used = f"{self.processor_seconds:.2f} processor s"
        return f"{self.seconds:6.2f} s  {used}  {self.peak_gb:.2f} GB"


def cost_of(*command: object, repeats: int = 1, **environment: str) -> Cost:
    """The median run's time, and the peak resident memory of its largest process."""
    # Linux counts a parent's peak towards its child's, so a small launcher stands between.
    launcher = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    # An installed package is compiled, whereas a checkout may be compiled anew for each run.
    compileall.compile_dir(Path(pneumoct.__file__).parent, quiet=2)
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
        peak, used = map(float, done.stdout.split())
        costs.append(Cost(time.perf_counter() - start, peak * unit / 1e9, used))
    return sorted(costs)[len(costs) // 2]


def machine() -> str:
    return f"{platform.machine()}, {thread_count()} cores, Python {platform.python_version()}"
