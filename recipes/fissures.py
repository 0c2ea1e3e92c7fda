"""Lobe Dice before and after fitting to fissures: on synthetic images, and on one real scan.

Each mask is given to the lobe network of the fold that held it out.
Usage: python recipes/fissures.py DATA WORK [CT LOBES], with the four folds' lobe networks in WORK
"""

import sys
from pathlib import Path

import numpy as np

from pneumoct import read_ct, read_mask
from pneumoct.measure.overlap import dice
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.models import shipped_network
from pneumoct.segment.pipeline import segment
from pneumoct.segment.user_masks.numbering import as_lobes
from pneumoct.train.masks.cases import read_cases
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe
from pneumoct.volume.geometry import bounding_box
from pneumoct.volume.resample import average_slices

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic_lungs import synthetic_image

IMAGES = {
    "Vessels that cross the fissures at random": {"contrast_hu": 0, "gap": False},
    "A gap in the vessels alone": {"contrast_hu": 0},
    "A gap, and a sheet of 40 HU": {"contrast_hu": 40},
}


def dices(found: np.ndarray, true: np.ndarray) -> list[float]:
    return [dice(found == lobe, true == lobe) for lobe in Lobe]


def print_row(name: str, scores: list[list[float]]) -> None:
    means = np.mean(scores, axis=0)
    print(f"| {name} |", " | ".join(f"{value:.3f}" for value in (means.mean(), *means)), "|")


def on_synthetic_images(work: Path) -> None:
    scores: dict[str, list[list[float]]] = {
        "Shape alone": [],
        **{name: [] for name in IMAGES},
    }
    covered = []
    for number, case in enumerate(read_cases(work / "lobes.csv", needs="lobes")):
        true, geometry = case.lobe_labels()
        true, spacing_mm = true[bounding_box(true, margin=2)], geometry.spacing_mm
        network = Network(ModelFolder.open(work / f"lobes-{case.fold}").network_bytes())
        by_shape = find_lobes(network, SIDE_OF_LOBE[true], spacing_mm)
        scores["Shape alone"].append(dices(by_shape.labels, true))
        shifts = np.concatenate(by_shape.shifted_counts(np.zeros_like(true)))[:, 1:, 0]
        errors = (np.bincount(true.ravel(), minlength=6) - np.bincount(by_shape.labels.ravel()))[1:]
        covered += [*(shifts.min(axis=0) <= errors) & (errors <= shifts.max(axis=0))]
        for name, signs in IMAGES.items():
            hu = synthetic_image(true, spacing_mm, np.random.default_rng(number), **signs)
            scores[name].append(
                dices(find_lobes(network, SIDE_OF_LOBE[true], spacing_mm, hu).labels, true)
            )
    for name, values in scores.items():
        print_row(name, values)
    print(f"The plausible shift covers the true volume of {np.mean(covered):.0%} of the lobes.")


def on_real_scan(scan: str, lobes: str) -> None:
    ct = read_ct(scan)
    true, found = as_lobes(ct.aligned(read_mask(lobes)), "The lobes"), segment(ct)
    by_shape = find_lobes(shipped_network("lobes"), found.lungs, ct.geometry.spacing_mm)
    print_row("Real scan, shape alone", [dices(by_shape.labels, true)])
    print_row("Real scan, fitted", [dices(found.lobes, true)])
    print(found.estimated_lobes.seen_percent)


def on_thick_slices(scan: Path) -> None:
    """Against the lobes that were fitted to the same scan's thin slices."""
    ct = read_ct(scan)
    thin, count = segment(ct), round(len(ct.hu) * ct.geometry.spacing_mm[0] / 5)
    kept = ((np.arange(count) + 0.5) * len(ct.hu) / count).astype(int)
    spacing_mm = (5, *ct.geometry.spacing_mm[1:])
    for name, hu in (("shape alone", None), ("fitted", average_slices(ct.hu, count))):
        found = find_lobes(shipped_network("lobes"), thin.lungs[kept], spacing_mm, hu)
        print_row(f"At 5 mm, {name}", [dices(found.labels, thin.lobes[kept])])


if __name__ == "__main__":
    on_thick_slices(Path(sys.argv[1], "dicom/covid_md002"))
    if len(sys.argv) > 3:
        on_real_scan(*sys.argv[3:])
    on_synthetic_images(Path(sys.argv[2]))
