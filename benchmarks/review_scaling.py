"""What a rating and a save cost in batches of 200 and of 2,000 cases.

Usage: python benchmarks/review_scaling.py

Each batch holds the demo's result many times. The times are the processor's, as the median of
seven. The editor answers a rating first, and then writes the tables.
"""

import json
import os
import shutil
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

from measuring import machine

from pneumoct import review_results, run_batch
from pneumoct.demo.simulation import SAMPLE_CT

SIZES = (200, 2000)
REPEATS = 7


def grown(first: Path, output: Path, cases: int) -> Path:
    """The cases share their files, which are only ever replaced."""
    shutil.copytree(first, output)
    stored = json.loads((output / "batch.json").read_text())
    for number in range(1, cases):
        shutil.copytree(first / "cases/0", output / f"cases/{number}", copy_function=os.link)
        shutil.copy(first / "records/0.json", output / f"records/{number}.json")
        stored["listed"][str(number)] = stored["listed"]["0"]
    (output / "batch.json").write_text(json.dumps(stored))
    return output


def ask(address: str, **body: object) -> dict:
    request = urllib.request.Request(address, json.dumps(body).encode() if body else None)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def wait_until_idle() -> None:
    while True:
        before = time.process_time()
        time.sleep(0.3)
        if time.process_time() - before < 0.003:
            return


def costs(batch: Path) -> dict[str, float]:
    seconds: dict[str, list[float]] = {"rating": [], "rating with tables": [], "save": []}
    start = time.process_time()
    with review_results(batch) as server:
        opening = time.process_time() - start
        state = ask(case := f"{server.address}cases/0")["state"]
        for repeat in range(REPEATS):
            for action in ("rating", "save"):
                wait_until_idle()
                start, before = time.process_time(), state["verdict"]["rating"]
                body = {"version": state["version"], "before": before, "rating": 1 + repeat % 5}
                state = ask(f"{case}/{action}", **body)
                seconds[action].append(time.process_time() - start)
                if action == "rating":
                    wait_until_idle()
                    seconds["rating with tables"].append(time.process_time() - start)
                    stroke = {"axis": 0, "points": [[60 + 4 * repeat, 130, 70]], "radius_mm": 8}
                    edit = {
                        "tool": "brush",
                        "paint": "consolidation",
                        "inside_lungs": False,
                    } | stroke
                    state = ask(f"{case}/edit", version=state["version"], edit=edit)
                    assert state["unsaved"]
    return {"opening": opening} | {name: median(times) for name, times in seconds.items()}


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["XDG_STATE_HOME"] = folder
        (scratch / "manifest.csv").write_text(f"case,path\n0,{SAMPLE_CT}\n")
        run_batch(scratch / "manifest.csv", scratch / "first")
        for cases in SIZES:
            found = costs(grown(scratch / "first", scratch / str(cases), cases))
            print(cases, "cases:", ", ".join(f"{name} {s:.3f} s" for name, s in found.items()))
