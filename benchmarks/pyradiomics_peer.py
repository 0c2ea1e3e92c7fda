"""PyRadiomics' side of the comparisons. Runs in PyRadiomics' own environment (make peers).

pyradiomics_peer.py reference OUT.json          tests/radiomics/pyradiomics_values.json
pyradiomics_peer.py studies OUT.json            tests/radiomics/pyradiomics_studies.json
pyradiomics_peer.py paper CT MASK OUT.json      the paper's features, in the quickest way
pyradiomics_peer.py filtered CT MASK OUT.json   shape and 12 filtered images, by its extractor
"""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import radiomics
import SimpleITK
from radiomics import featureextractor, imageoperations
from radiomics_work import FILTERED, PAPER, RANGE_HU, VOXEL_MM

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/radiomics"))
from random_studies import KEPT_STUDIES, kept_values, random_study
from random_volumes import CASES, MIDWAY_CASES, SPACING_ZYX, WIDTHS, midway_case, random_volume


def features(image, mask, widths, voxel_mm=None):
    """Crop once and call the feature classes directly, which skips the extractor's overhead."""
    if voxel_mm:
        image = SimpleITK.Cast(image, SimpleITK.sitkFloat32)
        image, mask = imageoperations.resampleImage(
            image, mask, resampledPixelSpacing=[voxel_mm] * 3
        )
    mask = imageoperations.resegmentMask(image, mask, resegmentRange=RANGE_HU)
    box, _ = imageoperations.checkMask(image, mask, minimumROIDimensions=1)
    image, mask = imageoperations.cropToTumorMask(image, mask, box)
    # Given single precision, PyRadiomics would also sum in it.
    if image.GetPixelID() == SimpleITK.sitkFloat32:
        image = SimpleITK.Cast(image, SimpleITK.sitkFloat64)
    values = {}
    for family, bin_widths in widths.items():
        for width in bin_widths:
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
    for seed in range(MIDWAY_CASES):
        *pair, voxel_mm = midway_case(seed)
        cases[f"midway-{seed}"] = features(*pair, WIDTHS, voxel_mm)
    names = list(cases["noise-0"])
    rows = {case: [float(f"{values[n]:.10g}") for n in names] for case, values in cases.items()}
    return {"names": names, "values": rows}


def studies():
    """None stands for a study that PyRadiomics refuses."""
    found = {}
    for seed, largest in KEPT_STUDIES:
        image, mask, parameters = random_study(seed, largest)
        try:
            result = featureextractor.RadiomicsFeatureExtractor(parameters).execute(image, mask)
            found[seed] = kept_values(result, seed)
        except ValueError:
            found[seed] = None
    return found


def paper(ct, mask):
    return {"values": features(SimpleITK.ReadImage(ct), SimpleITK.ReadImage(mask), PAPER, VOXEL_MM)}


def filtered(ct, mask):
    images = SimpleITK.ReadImage(ct), SimpleITK.ReadImage(mask)
    extractor, start = featureextractor.RadiomicsFeatureExtractor(FILTERED), time.perf_counter()
    result = extractor.execute(*images)
    seconds = time.perf_counter() - start
    values = {name: float(value) for name, value in result.items() if "diagnostics" not in name}
    return {"seconds": seconds, "values": values}


if __name__ == "__main__":
    radiomics.setVerbosity(logging.ERROR)
    np.seterr(all="ignore")
    task, *inputs, output = sys.argv[1:]
    tasks = {task.__name__: task for task in (reference, studies, paper, filtered)}
    text = json.dumps(tasks[task](*inputs), separators=(",", ":"))
    Path(output).write_text(text.replace('],"', '],\n"') + "\n")
