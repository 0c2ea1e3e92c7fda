"""What the slice network's shortcuts cost in Dice, against two opinions on every whole slice.

Usage: python benchmarks/shortcuts.py DATA
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from pneumoct import read_ct, read_mask
from pneumoct.measure.overlap import dice
from pneumoct.segment import lungs, opinions
from pneumoct.segment.findings import Findings
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slices import chance_of, predict_logits
from pneumoct.volume.anatomy import Pleura
from pneumoct.volume.geometry import Array

# Dice says little about smaller lesions.
LEAST_LESION_SHARE = 0.01


def without_shortcuts(segmenter: Segmenter, hu: Array, cavity: Array) -> Array:
    return predict_logits(segmenter.both_ways, hu, chance_of(cavity))


scores = defaultdict(list)
for folder in (Path(sys.argv[1], name) for name in ("labelled", "effusions")):
    for row in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        ct, both = read_ct(folder / row["ct"]), []
        for lungs.scan_logits in (without_shortcuts, opinions.scan_logits):
            found = Findings(ct, None).contents
            effusion = found.pleura == Pleura.EFFUSION
            both.append({"lung": found.lungs > 0, "lesion": found.lesions, "effusion": effusion})
        for name in filter(row.get, both[0]):
            drawn = ct.aligned(read_mask(folder / row[name])) > 0
            if name != "lesion" or drawn.sum() >= LEAST_LESION_SHARE * both[0]["lung"].sum():
                scores[name].append([dice(masks[name], drawn) for masks in both])

print("| | Scans | Without shortcuts | As shipped | Largest loss on a scan |")
for name, pairs in scores.items():
    slow, quick = np.transpose(pairs)
    print(
        f"| {name} | {len(pairs)} | {slow.mean():.4f} | {quick.mean():.4f} |",
        f"{(slow - quick).max():.4f} |",
    )
