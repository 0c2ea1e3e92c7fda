"""Lobe Dice before and after fitting to fissures: on synthetic images, and on one real scan.

Each mask is given to the lobe network of the fold that held it out.
Usage: python recipes/fissures.py WORK [CT LOBES], after networks.sh
"""

import sys
from pathlib import Path

import numpy as np

from pneumoct import read_ct, read_mask
from pneumoct.evaluate.cases import read_cases
from pneumoct.evaluate.segmentation import dice
from pneumoct.io.model_folder import ModelFolder
from pneumoct.segment.lobes import find_lobes
from pneumoct.segment.models import shipped_network
from pneumoct.segment.pipeline import segment
from pneumoct.segment.runtime import Network
from pneumoct.segment.user_masks import as_lobes
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe
from pneumoct.volume.geometry import bounding_box

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from synthetic_lungs import synthetic_image

CONTRASTS_HU = {"No fissures in the image": 0, "Fissures of 40 HU": 40}


def dices(found: np.ndarray, true: np.ndarray) -> list[float]:
    return [dice(found == lobe, true == lobe) for lobe in Lobe]


def print_row(name: str, scores: list[list[float]]) -> None:
    means = np.mean(scores, axis=0)
    print(f"| {name} |", " | ".join(f"{value:.3f}" for value in (means.mean(), *means)), "|")


def on_synthetic_images(work: Path) -> None:
    scores: dict[str, list[list[float]]] = {
        "Shape alone": [],
        **{name: [] for name in CONTRASTS_HU},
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
        for name, contrast in CONTRASTS_HU.items():
            hu = synthetic_image(
                true, spacing_mm, np.random.default_rng(number), contrast_hu=contrast
            )
            scores[name].append(
                dices(find_lobes(network, SIDE_OF_LOBE[true], spacing_mm, hu).labels, true)
            )
    for name, own in scores.items():
        print_row(name, own)
    print(f"The plausible shift covers the true volume of {np.mean(covered):.0%} of the lobes.")


def on_real_scan(scan: str, lobes: str) -> None:
    ct = read_ct(scan)
    true, found = as_lobes(ct.aligned(read_mask(lobes)), "The lobes"), segment(ct)
    by_shape = find_lobes(shipped_network("lobes"), found.lungs, ct.geometry.spacing_mm)
    print_row("Real scan, shape alone", [dices(by_shape.labels, true)])
    print_row("Real scan, fitted", [dices(found.lobes, true)])
    print(found.estimated_lobes.seen_percent)


if __name__ == "__main__":
    on_synthetic_images(Path(sys.argv[1]))
    if len(sys.argv) > 2:
        on_real_scan(*sys.argv[2:])
