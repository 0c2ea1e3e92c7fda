"""`pneumoct batch` on a Dask cluster of separate processes, one of which is killed on the way.

Usage: python benchmarks/cluster.py [CASES] [WORKERS]

The cluster listens on 127.0.0.1 only. Each case is the bundled chest in 16 coarse slices, with
noise and a pixel size of its own, by which its result is told from any other's.
"""

import csv
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from measuring import PNEUMOCT, machine

from pneumoct import CaseSettings, Geometry, read_ct, read_result
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.workers import run_tasks
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.io.nifti import write_volume
from pneumoct.io.output import file_sha256
from pneumoct.volume.resample import resized

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from programs import free_port, running, wait_for

SHAPE, NOISE_HU, EMPTY_TASKS, PATIENCE_SECONDS = (16, 96, 96), 10, 500, 7200
DASK = (sys.executable, "-m", "dask")
LOCAL = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


def write_cases(folder: Path, count: int) -> dict[str, float]:
    """Each case's name in the manifest, and the width of its pixels."""
    ct, widths_mm = read_ct(SAMPLE_CT), {}
    hu, spacing_mm = resized(ct.hu, SHAPE), np.multiply(ct.geometry.spacing_mm, ct.hu.shape) / SHAPE
    for number in range(count):
        grid = Geometry.from_spacing(SHAPE, tuple(spacing_mm * (1 - 0.1 * number / count)))
        noisy = hu + np.random.default_rng(number).normal(0, NOISE_HU, SHAPE)
        write_volume(folder / f"scan{number}.nii.gz", noisy.astype(np.int16), grid)
        widths_mm[f"scan{number}"] = grid.spacing_mm[2]
    lines = "".join(f"{name},{name}.nii.gz\n" for name in widths_mm)
    (folder / "cases.csv").write_text(f"case,path\n{lines}")
    return widths_mm


def processor_seconds(pid: int) -> float:
    """With those of its children."""
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:4]) for one in (process, *process.children(recursive=True)))


def check(output: Path, widths_mm: dict[str, float]) -> None:
    """One row and one whole result for each case, which is of that case's scan."""
    rows = list(csv.DictReader((output / "cohort.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["case"] for row in rows) == sorted(widths_mm), "cases were lost or doubled"
    assert {row["status"] for row in rows} == {"ok"}
    folders = {case: CohortFolder(output).result(case) for case in widths_mm}
    assert {path.parent for path in output.glob("*/*/result.json")} == set(folders.values())
    for case, folder in folders.items():
        document = read_result(folder).document
        assert abs(document.provenance.spacing_mm[0] / widths_mm[case] - 1) < 1e-5, case
        assert all(file_sha256(folder / name) == sha for name, sha in document.files.items()), case


def scheduler_seconds(address: str, pid: int, output: Path) -> float:
    """For each task that does nothing, and answers with as many bytes as a case's record has."""
    task = partial(os.urandom, next(output.glob("records/*.json")).stat().st_size)
    tasks, before = dict.fromkeys(map(str, range(EMPTY_TASKS)), task), processor_seconds(pid)
    answers = dict(run_tasks(tasks, CaseSettings(), scheduler=address))
    assert all(isinstance(answer, bytes) for answer in answers.values())
    return (processor_seconds(pid) - before) / EMPTY_TASKS


def main(folder: Path, cases: int = 200, workers: int = 3) -> None:
    widths_mm, port, output = write_cases(folder, cases), free_port(), folder / "out"
    address, logs = f"tcp://127.0.0.1:{port}", [folder / f"{n}.log" for n in range(workers)]
    with ExitStack() as stack:

        def start(*command: object, log: Path) -> int:
            return stack.enter_context(running(*command, log=log)).pid

        scheduler = start(*DASK, "scheduler", *LOCAL, "--port", port, log=folder / "scheduler.log")
        worker = (*DASK, "worker", address, *LOCAL, "--nthreads", 1, "--no-nanny")
        doomed, *others = (start(*worker, log=log) for log in logs)
        wait_for(lambda: all("Registered to" in log.read_text() for log in logs), PATIENCE_SECONDS)
        before = {pid: processor_seconds(pid) for pid in (scheduler, doomed, *others)}

        began = time.perf_counter()
        command = (PNEUMOCT, "batch", folder / "cases.csv", "-o", output, "--scheduler", address)
        with running(*command, log=folder / "batch.log") as batch:
            while len(list(output.glob("records/*.json"))) < cases // 3 and batch.poll() is None:
                time.sleep(0.5)
            assert psutil.Process(doomed).children(), "the worker to kill has no case"
            used = {doomed: processor_seconds(doomed)}
            psutil.Process(doomed).kill()
            ended_before = os.times()
            assert batch.wait(PATIENCE_SECONDS) == 0, (folder / "batch.log").read_text()
        seconds, client = time.perf_counter() - began, sum(os.times()[2:4]) - sum(ended_before[2:4])
        used |= {pid: processor_seconds(pid) for pid in (scheduler, *others)}
        busy = scheduler_seconds(address, scheduler, output)
    check(output, widths_mm)
    spent = {pid: (used[pid] - before[pid]) / cases for pid in used}
    print(f"{machine()}; {workers} workers, of which one was killed after a third of the cases")
    print(
        f"{cases} cases, none lost or doubled, in {seconds:.0f} s: {cases / seconds:.2f} a second"
    )
    print("Processor time for each case:")
    print(f"  workers      {1000 * sum(spent[pid] for pid in (doomed, *others)):6.0f} ms")
    print(f"  the command  {1000 * client / cases:6.1f} ms, with its start and its tables")
    print(f"  scheduler    {1000 * spent[scheduler]:6.1f} ms, with its heartbeats while it waits")
    print(f"  scheduler    {1000 * busy:6.1f} ms, when {EMPTY_TASKS} empty tasks keep it busy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        main(Path(scratch), *map(int, sys.argv[1:]))
