"""`pneumoct batch` and `listen` against a warm loop over the library.

Usage: python benchmarks/batch_scaling.py DICOM_FOLDER [CASES]

The batch is timed from start to exit. The loop and the node are timed after their first case,
since they run on. The node always writes the PDF and the DICOM objects, and so does its loop.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import PNEUMOCT, machine

from pneumoct import NodeSettings, analyze_scan, run_node
from pneumoct.batch.records import INCOMING
from pneumoct.node.inbox import Inbox
from pneumoct.threads import reuse_freed_memory

LOOPED_CASES = 3


def children_seconds() -> float:
    """The processor time of the child processes that have ended."""
    return os.times().children_user + os.times().children_system


def loop_cost(scan: Path, output: Path, *, for_pacs: bool) -> tuple[float, float]:
    """Seconds and processor seconds for each case."""
    analyze_scan(scan, output / "warming", pdf=for_pacs, dicom=for_pacs)
    start, used = time.perf_counter(), time.process_time()
    for case in range(LOOPED_CASES):
        analyze_scan(scan, output / str(case), pdf=for_pacs, dicom=for_pacs)
    return (time.perf_counter() - start) / LOOPED_CASES, (time.process_time() - used) / LOOPED_CASES


def batch_cost(scan: Path, output: Path, cases: int) -> tuple[float, float, float]:
    """Seconds and processor seconds for each case, and the peak of all processes' memory in GB."""
    (manifest := output.with_suffix(".csv")).write_text("path\n" + f"{scan}\n" * cases)
    start, used, peak = time.perf_counter(), children_seconds(), 0
    process = subprocess.Popen(
        [PNEUMOCT, "batch", manifest, "-o", output],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.Error, subprocess.TimeoutExpired):
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
            process.wait(0.5)
    if process.wait():
        sys.exit("The batch failed.")
    return (time.perf_counter() - start) / cases, (children_seconds() - used) / cases, peak / 1e9


def node_seconds(scan: Path, output: Path) -> float:
    """For each study that lies received in the node's inbox."""
    inbox, studies = Inbox(output / INCOMING, 10**11), LOOPED_CASES + 1
    for study in range(studies):
        for file in scan.iterdir():
            inbox.store("sender", str(study), file.name, file.read_bytes())
    inbox.hang_up("sender", properly=True)
    stop, ends = threading.Event(), []

    def log(done: int, total: int, line: str = "") -> None:
        if line.startswith("case-"):
            if ": ok" not in line:
                sys.exit(line)
            ends.append(time.perf_counter())
        if len(ends) == studies:
            stop.set()

    run_node(output, NodeSettings(port=0, quiet_seconds=0), stop=stop, progress=log)
    return (ends[-1] - ends[0]) / LOOPED_CASES


if __name__ == "__main__":
    scan, cases = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 10
    reuse_freed_memory()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["XDG_STATE_HOME"] = folder
        loop, loop_used = loop_cost(scan, scratch / "loop", for_pacs=False)
        print(f"warm loop            {loop:5.2f} s a case, {loop_used:5.2f} processor seconds")
        batch, used, peak_gb = batch_cost(scan, scratch / "batch", cases)
        print(
            f"batch of {cases:<3}         {batch:5.2f} s a case, {used:5.2f} processor seconds, "
            f"{peak_gb:.2f} GB: {batch / loop:.2f} and {used / loop_used:.2f} times the loop"
        )
        loop, _ = loop_cost(scan, scratch / "pacs", for_pacs=True)
        print(f"warm loop with DICOM {loop:5.2f} s a case")
        node = node_seconds(scan, scratch / "node")
        print(f"listen               {node:5.2f} s a case: {node / loop:.2f} times that loop")
