"""How the shipped networks' result moves when a scan is altered.

Usage: python recipes/stability.py DATA
"""

import sys
from pathlib import Path

import numpy as np

from pneumoct import Analysis, analyze
from pneumoct.volume.anatomy import Lobe

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import scan_changes


def show(name: str, result: Analysis, remark: str = "") -> None:
    print(f"| {name} | {result.lungs.opacity_percent:.2f} | {result.severity.score} | {remark}")


data = Path(sys.argv[1])
show("covid_md002", covid := analyze(data / "dicom/covid_md002"))
for change in scan_changes.RECONSTRUCTIONS:
    show(change.__name__, analyze(change(covid.ct)))

show("normal_md002", normal := analyze(data / "unlabelled/normal_md002.nii.gz"))
ct, lungs = normal.ct, normal.segmentation.lungs
for mimic in scan_changes.MIMICS:
    show(mimic.__name__, analyze(mimic(ct, lungs)))
fillings = {"effusion": (scan_changes.effusion(ct, lungs), 8)}
fillings |= {f"airless {lobe.key}": (normal.segmentation.lobes == lobe, 40) for lobe in Lobe}
for name, (mask, hu) in fillings.items():
    result = analyze(scan_changes.filled(ct, mask, lungs, hu))
    kept = np.mean(result.segmentation.lungs[mask] > 0)
    show(name, result, f"{kept:.0%} of {mask.sum() * ct.geometry.voxel_ml:.0f} ml is in the lungs")
