"""The shipped networks on the scans that they learnt from. This is no test of their accuracy.

It shows what a change to the steps around the networks costs, and the lobes without pneumonia.
Usage: python recipes/labelled_scans.py DATA
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from pneumoct import analyze, read_ct, read_mask
from pneumoct.measure.overlap import dice

# Dice says little about smaller lesions.
LEAST_LESION_SHARE = 0.01

data, dices, lobe_percents = Path(sys.argv[1]), defaultdict(list), []
for folder in (data / "labelled", data / "effusions"):
    for row in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        result = analyze(ct := read_ct(folder / row["ct"]))
        found = result.segmentation
        masks = {
            "lung": found.lungs > 0,
            "lesion": found.lesions > 0,
            "effusion": found.pleura == 1,
        }
        for name in filter(row.get, masks):
            drawn = ct.aligned(read_mask(folder / row[name])) > 0
            if name != "lesion" or drawn.sum() >= LEAST_LESION_SHARE * masks["lung"].sum():
                dices[name].append(dice(drawn, masks[name]))
        if row["case"].startswith("lctsc"):
            lobe_percents += [lobe.opacity_percent for lobe in result.lobes.values()]
for path in sorted(data.glob("unlabelled/lidc_*")):
    lobe_percents += [lobe.opacity_percent for lobe in analyze(path).lobes.values()]

for name, values in dices.items():
    print(f"{name} Dice {np.mean(values):.4f}, n = {len(values)}:", *(f"{v:.3f}" for v in values))
print("Lobes without pneumonia, %:", *(f"{percent:.2f}" for percent in sorted(lobe_percents)))
