"""Analyse every real scan: the signs behind the checks' thresholds, and pictures to look at.

Usage: python recipes/survey.py DATA OUT
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from pneumoct import analyze, read_mask
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.drawing import DisplayVolume
from pneumoct.measure.histogram import CENTRES_HU
from pneumoct.measure.overlap import dice
from pneumoct.segment.qc.mass import LungWeight
from pneumoct.segment.qc.orientation import heart_notes
from pneumoct.segment.qc.segmentation import CLIPPED_EDGE, INCOMPLETE_EDGE
from pneumoct.segment.qc.signs import Signs
from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import reorient

SIGNS = (
    "taper",
    "spine_backward",
    "heart_leftward",
    "soft_wall_share",
    "missed_air_ratio",
    "blood_hu",
)

data, output = map(Path, sys.argv[1:])
output.mkdir(parents=True, exist_ok=True)
scans = {path.parent.name: path for path in sorted(data.glob("*/*/ct.nii.gz"))}
scans |= {
    f"unlabelled_{path.name.split('.')[0]}": path for path in sorted(data.glob("unlabelled/*"))
}
scans |= {"covid_md002": data / "dicom/covid_md002", "sample": SAMPLE_CT}
fits = Figure((14, 1.2 * len(scans)), layout="constrained")
found, warned, mirrors_noted = [], [], 0
for (name, path), row in zip(scans.items(), fits.subplots(len(scans), 5), strict=True):
    result = analyze(path)
    ct, lungs = result.ct, result.segmentation.lungs
    signs = Signs.of(ct.hu, lungs, ct.geometry.spacing_mm)
    found.append([getattr(signs, sign) for sign in SIGNS])
    swapped = np.uint8([0, Side.LEFT, Side.RIGHT])[signs.sides[..., ::-1]]
    mirrors_noted += len(heart_notes(replace(signs, hu=signs.hu[..., ::-1], sides=swapped)))
    warnings = [note.code.value for note in result.notes if note.level == "warning"]
    warned.append(set(warnings))
    lung_weight = LungWeight.of(ct.hu, lungs, result.segmentation.lesions, ct.geometry.voxel_ml)
    fluid_ml, air_ml = (
        sum(getattr(side, key) for side in result.sides.values())
        for key in ("effusion_ml", "pneumothorax_ml")
    )
    print(
        f"{name:32} score {result.severity.score}, {result.lungs.opacity_percent:.2f}%,",
        f"fluid {fluid_ml:.0f} ml, air {air_ml:.0f} ml,",
        f"front {lung_weight.clear_front_hu:.0f} HU, {lung_weight.clear_g:.0f} g",
        *(
            f"{mask} Dice {dice(labels > 0, ct.aligned(read_mask(file)) > 0):.3f},"
            for mask, labels in (("lung", lungs), ("lesion", result.segmentation.lesions))
            if (file := path.with_name(f"{mask}.nii.gz")).exists()
        ),
        *warnings,
        flush=True,
    )

    volume = DisplayVolume.of(result.ct, result.segmentation)
    slices, rows = np.array(volume.hu.shape[:2]) - 1
    views = [volume.axial(int(i)) for i in np.linspace(0.97, 0.05, 5) * slices]
    views += [volume.axial(volume.key_slice), volume.coronal(volume.key_row)]
    # A lung window hides what is mistaken for consolidation or fluid.
    views += [volume.axial(int(i), "Soft tissue") for i in np.linspace(0.8, 0.1, 5) * slices]
    views += [volume.coronal(int(share * rows), "Soft tissue") for share in (0.45, 0.7)]
    tiles = [cv2.resize(view, (320, 250)) for view in views]
    sheet = np.vstack([np.hstack(tiles[:7]), np.hstack(tiles[7:])])
    cv2.imwrite(str(output / f"{name}.png"), sheet[..., ::-1])
    for axes, (region, histogram) in zip(row, result.aeration.regions.items(), strict=True):
        axes.plot(CENTRES_HU, histogram.counts, "k", CENTRES_HU, histogram.aerated, "b", lw=0.7)
        axes.set(xlim=(-1025, -500), yticks=())
        axes.set_title(f"{name} {region} {histogram.method}", fontsize=7)
fits.savefig(output / "aeration.png")
for sign, values in zip(SIGNS, np.sort(found, axis=0).T, strict=True):
    print(f"{sign}: {values[0]:.2f} to {values[-1]:.2f}")
print(f"mirrors noted: {mirrors_noted} of {len(scans)}")
codes = Counter(code for codes in warned for code in codes)
print(f"with a warning: {sum(map(bool, warned))} of {len(scans)}", dict(codes.most_common()))

beyond = {CLIPPED_EDGE: [], INCOMPLETE_EDGE: []}
for path in sorted(data.glob("lobes-3mm/*.nii.gz")):
    mask = read_mask(path)
    upright = reorient(mask.labels, mask.geometry, mask.geometry.to_canonical())
    areas = np.count_nonzero(upright, axis=(1, 2))
    for edge, shares in beyond.items():
        first, last = np.flatnonzero(areas > edge * areas.max())[[0, -1]]
        shares += [areas[:first].sum() / areas.sum(), areas[last + 1 :].sum() / areas.sum()]
for edge, shares in beyond.items():
    print(
        f"the volume beyond {edge:.0%} of the largest area, at each end of {len(shares) // 2} "
        f"masks: median {np.median(shares):.1%}, at most {max(shares):.1%}"
    )
