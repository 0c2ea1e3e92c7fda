"""Where the time of one `analyze` goes, if it reads its scan after the imports and not beside them.

Usage: python benchmarks/stages.py SCAN
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

STAGES = {
    "Reading headers": ("io.dicom.series", "find_stacks"),
    "Decoding": ("io.reading", "read_hounsfield"),
    "The pose network, twice": ("segment.inference", "find_pose"),
    "The chest network, both ways": ("segment.inference", "find_cavities"),
    "The slice network, and the airways' beside it": ("segment.lungs", "cropped_logits"),
    "Lobes and fissures": ("segment.pipeline", "find_lobes"),
    "Measuring": ("analysis.steps", "measure"),
    "Masks and report, written together": ("results.folder:ResultFolder", "write"),
}


def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **options)
        seconds[stage] = seconds.get(stage, 0) + time.perf_counter() - start
        return result

    return wrapper


started = time.perf_counter()
program = resolve_name("pneumoct.cli.main")
owners = {stage: resolve_name(f"pneumoct.{home}") for stage, (home, _) in STAGES.items()}
seconds = {"Imports": time.perf_counter() - started}
for stage, (_, name) in STAGES.items():
    setattr(owners[stage], name, timed(stage, getattr(owners[stage], name)))
with tempfile.TemporaryDirectory() as output:
    try:
        sys.argv[1:] = ["analyze", sys.argv[1], "-o", output]
        program.command_line()
    finally:
        rest = time.perf_counter() - started - sum(seconds.values())
        for stage, spent in (
            seconds | {"Loading the networks, resampling and checks": rest}
        ).items():
            print(f"| {stage} | {spent:.2f} s |")
