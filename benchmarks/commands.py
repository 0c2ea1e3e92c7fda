"""Every command from start to exit, and its library function in a running process.

Usage: python benchmarks/commands.py DATA [WORD ...]

The chest is `cap_md002`, written as DICOM: once as it is, and once enlarged to 700 slices of
512 x 512 with noise added. Each WORD picks the lines that end in it, or the scans of that size.
`batch` and `listen` are timed by batch_scaling.py, and `review` by review_speed.py.
"""

import csv
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import PNEUMOCT, cost_of, machine

import pneumoct
from pneumoct.results.reader_work import Verdict, write_verdict
from pneumoct.threads import reuse_freed_memory
from pneumoct.volume.resample import interpolated

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from dicom_writer import save, slices_of

LARGE_SHAPE, NOISE_HU = (700, 512, 512), 25
TABLE_ROWS, PICTURES = 120, 50
BAND = "dense=-500:-100"
# A name, the command's arguments if there is one, and the same work in the library. Each is given
# its output.
Work = tuple[str, list[object], Callable[[Path], object]]


def write_scans(source: Path, folder: Path) -> dict[str, Path]:
    ct = pneumoct.read_ct(source)
    spacing_mm = np.multiply(ct.geometry.spacing_mm, ct.hu.shape) / LARGE_SHAPE
    large = interpolated(ct.hu.astype(np.float32), LARGE_SHAPE)
    noise = np.random.default_rng(0).normal(0, NOISE_HU, (9, *LARGE_SHAPE[1:])).astype(np.float32)
    for index, plane in enumerate(large):
        plane += noise[index % len(noise)]
    scans = {
        "small": (ct.hu, ct.geometry),
        "large": (large, pneumoct.Geometry.from_spacing(LARGE_SHAPE, tuple(spacing_mm))),
    }
    for name, (hu, grid) in scans.items():
        print(f"{name}: {grid}")
        save(folder / name, slices_of(np.maximum(hu, -1024, out=np.array(hu)), grid))
    return {name: folder / name for name in scans}


def draw(result: Path, output: Path, **options: Any) -> None:
    pneumoct.plot(result, **options).savefig(output.with_suffix(".png"))


def on_a_scan(scan: Path, result: Path) -> list[Work]:
    analyze, lungs = partial(pneumoct.analyze_scan, scan), result / "lungs.nii.gz"
    features = partial(pneumoct.write_features, scan)
    return [
        ("inspect", ["inspect", scan], lambda _: pneumoct.inspect_scan(scan)),
        ("analyze", ["analyze", scan], analyze),
        ("analyze --pdf", ["analyze", scan, "--pdf"], partial(analyze, pdf=True)),
        ("analyze --dicom", ["analyze", scan, "--dicom"], partial(analyze, dicom=True)),
        ("analyze --radiomics", ["analyze", scan, "--radiomics"], partial(analyze, radiomics=True)),
        ("analyze --airways", ["analyze", scan, "--airways"], partial(analyze, airways=True)),
        ("analyze --vessels", ["analyze", scan, "--vessels"], partial(analyze, vessels=True)),
        ("analyze --band", ["analyze", scan, "--band", BAND], partial(analyze, bands=[BAND])),
        ("plot", [], partial(draw, result)),
        ("plot montage", [], partial(draw, result, montage=12)),
        ("plot 3d", [], partial(draw, result, plane="3d")),
        ("features", ["features", scan], features),
        ("features --mask", ["features", scan, "--mask", lungs], partial(features, mask=lungs)),
        ("change", ["change", scan, scan], partial(pneumoct.compare_scans, scan, scan)),
        ("approved", ["approved", result], partial(pneumoct.export_approved, result)),
    ]


def on_other_inputs(data: Path, folder: Path) -> list[Work]:
    """The models are those that the lines before them write."""
    (pictures := folder / "pictures").mkdir()
    for picture in sorted((data / "slices/per-covid").rglob("*.jpg"))[:PICTURES]:
        shutil.copy(picture, pictures)
    header, *rows = csv.reader((data / "cohorts/ictcf/features.csv").read_text().splitlines())
    first, second = folder / "first.csv", folder / "second.csv"
    for path, part in ((first, rows[0::8]), (second, rows[1::8])):
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([header, *part[:TABLE_ROWS]])
    model, twin = (folder / f"train radiomics {way}" for way in ("command", "library"))
    return [
        ("demo", ["demo"], pneumoct.run_demo),
        ("slices", ["slices", pictures], partial(pneumoct.measure_slices, pictures)),
        (
            "train radiomics",
            ["train", "radiomics", first],
            partial(pneumoct.train_radiomics, first),
        ),
        ("evaluate", ["evaluate", model, second], partial(pneumoct.evaluate_model, model, second)),
        (
            "compare",
            ["compare", model, twin],
            lambda out: pneumoct.compare_models([model, twin], output=out),
        ),
        (
            "predict",
            ["predict", model, second],
            lambda out: pneumoct.predict(model, second, output=out),
        ),
    ]


def ending_of(name: str) -> str:
    return ".csv" if name.startswith(("features", "predict")) else ""


def timed(work: Work, folder: Path) -> str:
    name, arguments, function = work
    ending = ending_of(name)
    by_command, by_library = (folder / f"{name} {way}{ending}" for way in ("command", "library"))
    output = [] if name == "inspect" else ["-o", by_command]
    cost = cost_of(PNEUMOCT, *arguments, *output) if arguments else ""
    start, used = time.perf_counter(), time.process_time()
    function(by_library)
    seconds, used = time.perf_counter() - start, time.process_time() - used
    return f"{cost} | {seconds:.2f} s  {used:.2f} processor s"


def main(data: Path, folder: Path, words: list[str]) -> None:
    def chosen(size: str, works: list[Work]) -> list[Work]:
        everything = not words or size in words
        return [work for work in works if everything or work[0].endswith(tuple(words))]

    def show(size: str, works: list[Work], outputs: Path) -> None:
        for work in works:
            print(f"| {size} | `{work[0]}` | {timed(work, outputs)} |", flush=True)

    print(f"{machine()}. Each line has the command, and then the library.")
    reuse_freed_memory()
    for size, scan in write_scans(data / "unlabelled/cap_md002.nii.gz", folder).items():
        (outputs := folder / f"{size} outputs").mkdir()
        if not (works := chosen(size, on_a_scan(scan, result := outputs / "result"))):
            continue
        pneumoct.analyze_scan(scan, result)
        write_verdict(result, Verdict(rating=5))
        if size == "small":
            # So that the library's lines leave out imports and loading, which a program pays once.
            for number, (name, _, function) in enumerate(works):
                function(folder / f"warm {number}{ending_of(name)}")
        show(size, works, outputs)
    show("other", chosen("other", on_other_inputs(data, folder)), folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"] = scratch
        main(Path(sys.argv[1]), Path(scratch), sys.argv[2:])
