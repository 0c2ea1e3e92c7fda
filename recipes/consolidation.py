"""Fit the split between ground glass and consolidation on MedSeg's slices, and test it on others.

Usage: python recipes/consolidation.py DATA

Both steps use the radiologist's own outline of the opacity, so they judge the split alone.
"""

import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from prepare_data import EFFUSION, estimated_hu, pixel_mm_of

from pneumoct import read_ct, read_mask
from pneumoct.measure.kinds import classify_lesions, high_opacity
from pneumoct.volume.anatomy import Lesion

CHOICES = {"from_hu": range(-450, -199, 50), "smoothing_mm": (1, 2, 3.5, 5), "rim_mm": (0, 1.5, 3)}


def medseg(folder: Path):
    for picture in sorted((folder / "image").iterdir()):
        grey, lung, kinds = (
            cv2.imread(str(folder / part / f"{picture.stem}{suffix}"), cv2.IMREAD_GRAYSCALE)
            for part, suffix in (("image", picture.suffix), ("lung", ".png"), ("lesion", ".png"))
        )
        kinds[kinds == EFFUSION] = 0
        lung = (lung > 0) | (kinds > 0)
        yield estimated_hu(grey, lung)[None], kinds[None], (pixel_mm_of(lung),) * 3


def agreement(found: list[np.ndarray], cases: list[tuple]) -> tuple[float, float, int]:
    """Pooled Dice, our amount over the radiologist's, and theirs in pixels."""
    drawn = [kinds == Lesion.CONSOLIDATION for _, kinds, _ in cases]
    both = sum((mask & theirs).sum() for mask, theirs in zip(found, drawn, strict=True))
    ours, theirs = (sum(mask.sum() for mask in masks) for masks in (found, drawn))
    return round(2 * both / (ours + theirs), 3), round(ours / theirs, 2), theirs


def scored(cases: list[tuple], **settings: float) -> tuple[float, float, int]:
    split = (classify_lesions(hu, kinds > 0, mm, **settings) for hu, kinds, mm in cases)
    return agreement([mask == Lesion.CONSOLIDATION for mask in split], cases)


data = Path(sys.argv[1])
slices = list(medseg(data / "slices/medseg"))
tried = [dict(zip(CHOICES, values, strict=True)) for values in product(*CHOICES.values())]
for settings in sorted(tried, key=lambda settings: scored(slices, **settings))[-3:]:
    print("MedSeg", settings, *scored(slices, **settings))
scans = []
for path in sorted(data.glob("labelled/*/kinds.nii.gz")):
    ct = read_ct(path.with_name("ct.nii.gz"))
    drawn = (kinds := ct.aligned(read_mask(path))).any(axis=(1, 2))
    scans.append((ct.hu[drawn], kinds[drawn], ct.geometry.spacing_mm))
    print(path.parent.name, *scored(scans[-1:]))
print("All five", *scored(scans))
high = [
    np.stack([high_opacity(*pair, mm) for pair in zip(hu, kinds > 0, strict=True)])
    for hu, kinds, mm in scans
]
print("High opacity in its place", *agreement(high, scans))
