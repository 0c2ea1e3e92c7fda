"""How much noise and the kernel move emphysema and Perc15, with the filter and without.

Usage: python recipes/emphysema_noise.py DATA, where DATA holds labelled/ and dicom/
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from pneumoct import CTVolume, read_ct
from pneumoct.analysis import measure, segment
from pneumoct.segment.segmentation import Segmentation

HOLE_HU = -980


def report(title: str, ct: CTVolume, found: Segmentation) -> None:
    result = measure(ct, found)
    plain = result.lungs.density
    print(
        f"| {title} | {result.document.provenance.noise_hu:.0f} "
        f"| {plain.laa_950_percent:.1f} | {result.lungs.emphysema_percent:.1f} "
        f"| {plain.perc15_unfiltered_hu:.0f} | {result.lungs.perc15_hu:.0f} |"
    )


def with_values(ct: CTVolume, hu: np.ndarray) -> CTVolume:
    return replace(ct, hu=np.rint(hu).clip(-1024).astype(np.int16))


data, random = Path(sys.argv[1]), np.random.default_rng(0)
for number in (1, 3):
    ct = read_ct(data / f"labelled/radiopaedia_10_85902_{number}/ct.nii.gz")
    report(f"radiopaedia_10, reconstruction {number}", ct, segment(ct))

ct = read_ct(data / "dicom/covid_md002")
found, noise = segment(ct), random.standard_normal(ct.hu.shape, np.float32)
# Patches about a centimetre across, in a fifth of the aerated lung.
field = ndimage.gaussian_filter(noise[::-1], 4 / ct.geometry.spacing_mm[2], axes=(1, 2))
holes = (field > 0.8 * field.std()) & (found.lungs > 0) & (ct.hu < -700)
painted = f"with {100 * holes.sum() / np.count_nonzero(found.lungs):.1f}% painted as emphysema"
for title, hu in (("covid_md002", ct.hu), (painted, np.where(holes, HOLE_HU, ct.hu))):
    for noise_hu in (0, 30, 60):
        report(
            f"{title}, noise of {noise_hu} HU added", with_values(ct, hu + noise_hu * noise), found
        )
