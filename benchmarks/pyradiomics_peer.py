"""PyRadiomics' side of the comparisons. Runs in PyRadiomics' own environment (make peers).

pyradiomics_peer.py reference OUT.json          the values that the tests hold us to
pyradiomics_peer.py time CT MASK OUT.json       the paper's features, in the quickest way
"""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import radiomics
import SimpleITK
from radiomics import imageoperations

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/radiomics"))
from random_volumes import CASES, SPACING_ZYX, WIDTHS, random_volume

PAPER = {family: WIDTHS[family] for family in ("firstorder", "glcm", "glszm")}


def features(image, mask, widths, voxel_mm=None):
    """Crop once and call the feature classes directly, which skips the extractor's overhead."""
    if voxel_mm:
        image = SimpleITK.Cast(image, SimpleITK.sitkFloat32)
        image, mask = imageoperations.resampleImage(
            image, mask, resampledPixelSpacing=[voxel_mm] * 3
        )
    mask = imageoperations.resegmentMask(image, mask, resegmentRange=[-1020, 180])
    box, _ = imageoperations.checkMask(image, mask, minimumROIDimensions=1)
    image, mask = imageoperations.cropToTumorMask(image, mask, box)
    # Given single precision, PyRadiomics would also sum in it.
    if image.GetPixelID() == SimpleITK.sitkFloat32:
        image = SimpleITK.Cast(image, SimpleITK.sitkFloat64)
    values = {}
    for family, own in widths.items():
        for width in own:
            found = radiomics.getFeatureClasses()[family](image, mask, binWidth=width).execute()
            values |= {f"{family}_{name}_{width}": float(v) for name, v in found.items()}
    return values


def as_image(array):
    image = SimpleITK.GetImageFromArray(array)
    image.SetSpacing(SPACING_ZYX[::-1])
    return image


def reference():
    cases = {}
    for kind, seed in CASES:
        pair = [as_image(array) for array in random_volume(kind, seed)]
        cases[f"{kind}-{seed}"] = features(*pair, WIDTHS)
        if kind in ("noise", "fractional", "one_slice"):
            cases[f"{kind}-{seed}-resampled"] = features(*pair, WIDTHS, 1.15)
    sample = Path(__file__).parents[1] / "src/pneumoct/demo"
    chest, lobes = (SimpleITK.ReadImage(sample / name) for name in ("chest.nii.gz", "lobes.nii.gz"))
    cases["sample-middle-lobe-resampled"] = features(chest, lobes == 4, WIDTHS, 1.15)
    names = list(cases["noise-0"])
    rows = {case: [float(f"{values[n]:.10g}") for n in names] for case, values in cases.items()}
    return {"names": names, "values": rows}


def timed(ct, mask):
    image, mask = SimpleITK.ReadImage(ct), SimpleITK.ReadImage(mask)
    start = time.perf_counter()
    values = features(image, mask, PAPER)
    return {"seconds": time.perf_counter() - start, "values": values}


if __name__ == "__main__":
    radiomics.setVerbosity(logging.ERROR)
    np.seterr(all="ignore")
    task, *inputs, output = sys.argv[1:]
    result = reference() if task == "reference" else timed(*inputs)
    Path(output).write_text(json.dumps(result).replace("], ", "],\n") + "\n")
