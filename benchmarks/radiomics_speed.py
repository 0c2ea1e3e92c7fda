"""The paper's features on a whole lung at 1.15 mm: pneumoct, PyRadiomics and flash-radiomics.

Usage: make peers; python benchmarks/radiomics_speed.py SCAN
"""

import json
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from measuring import PNEUMOCT, cost_of, machine

from pneumoct import analyze, read_ct, read_mask
from pneumoct.measure.aeration import measure_aeration
from pneumoct.radiomics import Settings
from pneumoct.radiomics.engine import compute_features
from pneumoct.radiomics.isotropic import to_isotropic
from pneumoct.radiomics.region import Region

HERE = Path(__file__).parent
PEERS = {"PyRadiomics": "pyradiomics", "flash-radiomics": "flash"}


def time_ours(ct_path: str, mask_path: str, output: str) -> None:
    """From arrays in memory to the values, as for the peers."""
    ct = read_ct(ct_path)
    mask, settings, seconds = ct.aligned(read_mask(mask_path)) > 0, Settings(), []
    for _ in range(6):
        start = time.perf_counter()
        values = compute_features(
            Region.of(ct.hu, mask, settings.range_hu), 1000 * ct.geometry.voxel_ml, settings
        )
        seconds.append(time.perf_counter() - start)
    Path(output).write_text(
        json.dumps({"first": seconds[0], "seconds": np.median(seconds[1:]), "values": values})
    )


def save(path: Path, volume: np.ndarray) -> Path:
    import SimpleITK

    image = SimpleITK.GetImageFromArray(volume)
    image.SetSpacing([1.15] * 3)
    SimpleITK.WriteImage(image, path)
    return path


def main(scan: str, scratch: Path) -> None:
    result = analyze(scan)
    ct, found = result.ct, result.segmentation
    start = time.perf_counter()
    image, mask, _ = to_isotropic(ct.hu, found.lungs > 0, np.array(ct.geometry.spacing_mm), 1.15)
    print(
        f"{machine()}; {np.count_nonzero(mask):,} voxels, resampled in "
        f"{time.perf_counter() - start:.2f} s"
    )
    files = (
        save(scratch / "ct.nii", image),
        save(scratch / "mask.nii", mask.astype(np.uint8)),
        scratch / "out.json",
    )

    # An empty cache, so that the first call compiles.
    cache = {"NUMBA_CACHE_DIR": str(scratch / "kernels")}
    cost_of(sys.executable, __file__, *files, **cache)
    compiling = json.loads(files[2].read_text())["first"]
    cost = cost_of(sys.executable, __file__, *files, **cache)
    ours = json.loads(files[2].read_text())
    print(f"pneumoct         {ours['seconds']:6.3f} s  {cost.peak_gb:.2f} GB")
    print(
        f"  first call     {ours['first']:6.3f} s with cached kernels, {compiling:.1f} s "
        "compiling them"
    )
    for name, short in PEERS.items():
        python = os.environ.get(
            f"{short.upper()}_PYTHON", HERE.parent / f".venv-{short}/bin/python"
        )
        cost = cost_of(python, HERE / f"{short}_peer.py", "time", *files)
        theirs = json.loads(files[2].read_text())
        common = ours["values"].keys() & theirs["values"].keys()
        apart = max(abs(ours["values"][key] / theirs["values"][key] - 1) for key in common)
        print(
            f"{name:16} {theirs['seconds']:6.2f} s   {cost.peak_gb:.2f} GB  "
            f"{theirs['seconds'] / ours['seconds']:.0f} times as long; {len(common)} "
            f"values, at most {apart:.0e} apart"
        )

    cost_of(PNEUMOCT, "analyze", scan, "-o", scratch / "masks")
    command = (PNEUMOCT, "features", scan, "-o", scratch / "row.csv", "--overwrite")
    print(
        "pneumoct features, with a mask  "
        f"{cost_of(*command, '--mask', scratch / 'masks/lungs.nii.gz', repeats=3, **cache)}"
    )
    print(f"pneumoct features, segmenting   {cost_of(*command, repeats=3, **cache)}")
    aeration = timeit.repeat(
        lambda: measure_aeration(ct.hu, found.lungs, found.lobes, ct.geometry), number=1, repeat=5
    )
    print(f"aeration within analyze         {np.median(aeration):6.2f} s")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        time_ours(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(sys.argv[1], Path(folder))
