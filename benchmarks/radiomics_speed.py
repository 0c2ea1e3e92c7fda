"""Radiomics side by side with pictologics and PyRadiomics, through the public functions.

Usage: make peers; python benchmarks/radiomics_speed.py SCAN [paper]

"paper" leaves out the filtered images, which take PyRadiomics a minute.
PYRADIOMICS_PYTHON and PICTOLOGICS_PYTHON name the peers' interpreters, if they are elsewhere.
"""

import csv
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK
from measuring import PNEUMOCT, cost_of, machine
from radiomics_work import ALL_FILTERS, CHOICES, FILTERED, MASKS, VOXEL_MM, median_seconds

import pneumoct
from pneumoct import radiomics

HERE = Path(__file__).parent
NODULE_MM, CROP_MM = 20, 40


def write_inputs(scan: str, folder: Path) -> None:
    """The scan and its lungs as NIfTI; and at 1.15 mm, the lungs and a ball within them."""
    result = pneumoct.analyze(scan)
    grid = result.ct.geometry
    for name, values in (("ct", result.ct.hu), ("lungs", np.uint8(result.segmentation.lungs > 0))):
        image = SimpleITK.GetImageFromArray(values)
        image.SetSpacing(grid.spacing_mm[::-1])
        SimpleITK.WriteImage(image, folder / f"{name}.nii.gz")
    ct, lungs = (SimpleITK.ReadImage(folder / f"{name}.nii.gz") for name in ("ct", "lungs"))
    size = [int(n * mm / VOXEL_MM) for n, mm in zip(ct.GetSize(), ct.GetSpacing(), strict=True)]
    resample = partial(SimpleITK.Resample, size=size, outputSpacing=[VOXEL_MM] * 3)
    image = SimpleITK.GetArrayFromImage(
        resample(ct, interpolator=SimpleITK.sitkBSpline, outputPixelType=SimpleITK.sitkFloat32)
    )
    mask = SimpleITK.GetArrayFromImage(resample(lungs, interpolator=SimpleITK.sitkNearestNeighbor))
    centre = np.argwhere(mask)[np.count_nonzero(mask) // 2]
    squares = (
        (axis - at) ** 2
        for axis, at in zip(np.indices(mask.shape, sparse=True), centre, strict=True)
    )
    ball = sum(squares) <= (NODULE_MM / 2 / VOXEL_MM) ** 2
    half = round(CROP_MM / 2 / VOXEL_MM)
    crop = tuple(slice(max(at - half, 0), at + half + 1) for at in centre)
    pairs = ((image, mask > 0), (image, ball), (image[crop], ball[crop]))
    for name, (region_image, region_mask) in zip(MASKS, pairs, strict=True):
        np.savez(folder / f"{name}.npz", image=region_image, mask=region_mask)
    for name, content in (("filtered", FILTERED), ("all-filters", ALL_FILTERS)):
        (folder / f"{name}.json").write_text(json.dumps(content))


def time_paper(folder: Path) -> dict[str, float]:
    """With `label` and `region` given, nothing is done that pictologics does not do."""
    seconds = {}
    for name, repeats in MASKS.items():
        arrays = np.load(folder / f"{name}.npz")
        grid = pneumoct.Geometry.from_spacing(arrays["mask"].shape, (VOXEL_MM,) * 3)
        ct = pneumoct.CTVolume.from_array(arrays["image"], grid)
        mask = pneumoct.LabelMap(arrays["mask"], grid)
        for choice, families in CHOICES.items():
            settings = radiomics.Settings(families=families)
            work = partial(radiomics.extract, ct, mask, settings, label=1, region=name)
            seconds[f"{name}, {choice}"] = median_seconds(work, repeats)
    return seconds


def time_filtered(folder: Path) -> dict[str, float]:
    images = [SimpleITK.ReadImage(folder / f"{name}.nii.gz") for name in ("ct", "lungs")]
    extractor = radiomics.RadiomicsFeatureExtractor(FILTERED)
    return {"seconds": median_seconds(partial(extractor.execute, *images), 5)}


def peer(name: str) -> tuple[object, ...]:
    default = HERE.parent / f".venv-{name}/bin/python"
    return os.environ.get(f"{name.upper()}_PYTHON", default), HERE / f"{name}_peer.py"


def show(work: str, ours: tuple[float, float], theirs: tuple[float, float]) -> None:
    """Each side is its seconds, and the peak gigabytes of its process."""
    sides = "".join(f"{seconds:10.5f} s {peak_gb:5.2f} GB" for seconds, peak_gb in (ours, theirs))
    print(f"  {work:32}{sides}{theirs[0] / ours[0]:8.1f} times", flush=True)


def main(scan: str, folder: Path, *, paper_only: bool) -> None:
    write_inputs(scan, folder)
    out, row = folder / "out.json", folder / "row.csv"
    files = (folder / "ct.nii.gz", folder / "lungs.nii.gz")
    command = (PNEUMOCT, "features", files[0], "--mask", files[1], "-o", row, "--overwrite")

    def run(*arguments: object) -> tuple[dict, float, float]:
        cost = cost_of(*arguments, out)
        return json.loads(out.read_text()), cost.seconds, cost.peak_gb

    def start_to_exit(theirs: dict[str, float], *options: object) -> tuple[float, float]:
        cost = cost_of(*command, *options, repeats=5)
        (ours,) = csv.DictReader(row.read_text().splitlines())
        apart = max(abs(float(ours[name]) / value - 1) for name, value in theirs.items() if value)
        print(f"  {len(theirs)} values, at most {apart:.0e} apart")
        return cost.seconds, cost.peak_gb

    print(f"{machine()}. Each line has pneumoct, and then its peer.")
    print("The paper's features at 1.15 mm, from arrays in memory, against pictologics")
    ours, _, our_gb = run(sys.executable, __file__, "paper", folder)
    theirs, _, their_gb = run(*peer("pictologics"), folder)
    for work in ours:
        show(work, (ours[work], our_gb), (theirs[work], their_gb))

    print("features --mask, the paper's set, against PyRadiomics")
    theirs, seconds, their_gb = run(*peer("pyradiomics"), "paper", *files)
    show("start to exit", start_to_exit(theirs["values"]), (seconds, their_gb))
    if paper_only:
        return

    print("Shape and 12 filtered images of both lungs at 2 mm, against PyRadiomics")
    ours, _, our_gb = run(sys.executable, __file__, "filtered", folder)
    theirs, seconds, their_gb = run(*peer("pyradiomics"), "filtered", *files)
    show("in a running process", (ours["seconds"], our_gb), (theirs["seconds"], their_gb))
    whole = start_to_exit(theirs["values"], "--params", folder / "filtered.json")
    show("start to exit", whole, (seconds, their_gb))
    print(f"  with all filters: {cost_of(*command, '--params', folder / 'all-filters.json')}")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        timed = {"paper": time_paper, "filtered": time_filtered}[sys.argv[1]]
        Path(sys.argv[3]).write_text(json.dumps(timed(Path(sys.argv[2]))))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(sys.argv[1], Path(scratch), paper_only="paper" in sys.argv[2:])
