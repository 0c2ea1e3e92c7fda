"""`pneumoct batch` on 20 and 200 copies of a scan, against a shell loop over `analyze`.

Usage: python benchmarks/batch_scaling.py SCAN_FILE
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from measuring import PNEUMOCT, cost_of, machine

LOOPED_CASES = 10


def batch_cost(manifest: Path) -> tuple[float, float]:
    """Seconds, and the peak of the memory of all its processes together, in GB."""
    start, peak = time.perf_counter(), 0
    command = [PNEUMOCT, "batch", manifest, "-o", manifest.with_suffix("")]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
        time.sleep(0.2)
    if process.returncode:
        sys.exit("The batch failed.")
    return time.perf_counter() - start, peak / 1e9


if __name__ == "__main__":
    scan = Path(sys.argv[1]).resolve()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        loop = f'for n in $(seq {LOOPED_CASES}); do "$0" analyze "$1" -o "$2/$n"; done'
        seconds = cost_of("sh", "-ec", loop, PNEUMOCT, scan, scratch).seconds
        print(
            f"shell loop  {LOOPED_CASES:3} cases {seconds:6.1f} s  "
            f"{3600 * LOOPED_CASES / seconds:5.0f} an hour"
        )
        for count in (20, 200):
            (manifest := Path(scratch, f"batch-{count}.csv")).write_text(
                "path\n" + f"{scan}\n" * count
            )
            seconds, peak_gb = batch_cost(manifest)
            print(
                f"batch       {count:3} cases {seconds:6.1f} s  {3600 * count / seconds:5.0f} an "
                f"hour  {peak_gb:.2f} GB"
            )
