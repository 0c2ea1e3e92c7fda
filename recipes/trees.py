"""How well the trees are measured: on synthetic vessels of known radii, and on a real chest that is
made noisier, sharper, smoother and thicker.

Usage: python recipes/trees.py DATA [synthetic | real], where DATA holds thin/lidc_0009
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pneumoct import CTVolume, LabelMap, read_ct
from pneumoct.analysis import segment
from pneumoct.measure.trees.airways import measure_airways
from pneumoct.measure.trees.grid import nearest_regridded, voxels_of
from pneumoct.measure.trees.vessels import cross_sections_mm2, measure_vessels
from pneumoct.segment.airway_tree import find_airways
from pneumoct.segment.models import shipped_network
from pneumoct.segment.vessels import find_vessels
from pneumoct.volume.filters import blurred
from pneumoct.volume.resample import average_slices

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tree_phantoms import straight_vessels, vessel_tree

TREES = 4
RADII_MM = (0.6, 0.8, 1.0, 1.3, 1.8, 2.4)
SCANNERS = {
    "1 mm": ((1, 0.7, 0.7), {}),
    "0.6 mm, sharp, noise of 100 HU": ((0.6, 0.6, 0.6), {"blur_mm": 0.3, "noise_hu": 100}),
    "1.25 mm, smooth": ((1.25, 0.8, 0.8), {"blur_mm": 0.8}),
    "2.5 mm": ((2.5, 0.7, 0.7), {}),
    "1 mm, contrast": ((1, 0.7, 0.7), {"tube_hu": 300}),
    "1 mm, in ground glass": ((1, 0.7, 0.7), {"lung_hu": -620}),
}


def vessels_of(ct: CTVolume) -> np.ndarray:
    lung = np.ones(ct.hu.shape, np.uint8)
    return find_vessels(ct, lung, 0 * lung)


def synthetic() -> None:
    trees = [vessel_tree(seed) for seed in range(TREES)]
    tubes = straight_vessels(RADII_MM)
    print(f"Scanner | Volume, % off | BV5, points off | mm off at radii of {RADII_MM}")
    for title, (spacing_mm, options) in SCANNERS.items():
        errors = []
        for tree in trees:
            ct = tree.scan(spacing_mm, **options)
            lung = np.ones(ct.hu.shape, np.uint8)
            found = measure_vessels(ct, LabelMap(vessels_of(ct), ct.geometry), lung, 0 * lung)
            volume_ml = tree.volume_ml()
            bv5_percent = 100 * tree.volume_ml(below_mm2=5) / volume_ml
            errors.append(
                (100 * found.volume_ml / volume_ml - 100, found.bv5_percent - bv5_percent)
            )
        ct = tubes.scan(spacing_mm, **options)
        voxels = voxels_of(mask := vessels_of(ct) > 0)
        radii_mm = np.sqrt(cross_sections_mm2(mask, voxels, ct.geometry.spacing_mm) / np.pi)
        true_mm = tubes.radii_near((voxels + 0.5) * ct.geometry.spacing_mm)
        off = (f"{np.median(radii_mm[true_mm == mm]) - mm:+.2f}" for mm in RADII_MM)
        ranges = (f"{min(each):+.1f} to {max(each):+.1f}" for each in np.transpose(errors))
        print(title, *ranges, " ".join(off), sep=" | ", flush=True)


def variants(ct: CTVolume) -> Iterator[tuple[str, np.ndarray]]:
    yield "As it is", ct.hu
    noise = blurred(np.random.default_rng(0).standard_normal(ct.hu.shape, np.float32), (0, 0.6))
    yield "Noise of 60 HU added", ct.hu + noise * (60 / noise.std())
    smooth = blurred(ct.hu, (0, 0.6 / ct.geometry.spacing_mm[2]))
    yield "Smoothed by 0.6 mm", smooth
    yield "Sharpened as much", 2 * ct.hu - smooth
    for mm in (2.5, 5):
        count = round(len(ct.hu) * ct.geometry.spacing_mm[0] / mm)
        yield f"Slices of {mm} mm", average_slices(ct.hu, count)


def real(data: Path) -> None:
    """The lungs stay the same. The trees count as a user's, so that nothing is withheld."""
    original = read_ct(data / "thin/lidc_0009/ct.nii.gz")
    found = segment(original)
    print("Scan | Airways: ml, mm, branches, diameters | Vessels: ml, BV5")
    for title, hu in variants(original):
        ct = CTVolume.from_array(np.rint(hu).astype(np.int16), original.geometry.resized(hu.shape))
        lungs, lobes, lesions = (
            nearest_regridded(mask, hu.shape) for mask in (found.lungs, found.lobes, found.lesions)
        )
        mask = find_airways(shipped_network("airways"), ct.hu, lungs, ct.geometry).labels
        airways = measure_airways(ct, LabelMap(mask, ct.geometry), lobes)
        mask = find_vessels(ct, lungs, lesions)
        vessels = measure_vessels(ct, LabelMap(mask, ct.geometry), lobes, lesions)
        print(
            f"{title} | {airways.volume_ml:.1f}, {airways.length_mm:.0f}, {airways.branches}, "
            f"{airways.trachea_diameter_mm:.1f} {airways.right_main_diameter_mm:.1f} "
            f"{airways.left_main_diameter_mm:.1f} | {vessels.volume_ml:.0f}, "
            f"{vessels.bv5_percent:.1f}",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[2:] != ["real"]:
        synthetic()
    if sys.argv[2:] != ["synthetic"]:
        real(Path(sys.argv[1]))
