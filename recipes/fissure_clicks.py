"""Lobe Dice after simulated clicks on each fissure, starting from the lungs' shape alone.

Each mask is given to the lobe network of the fold that held it out. A click lands on the true
fissure, give or take a millimetre.
Usage: python recipes/fissure_clicks.py WORK, with the four folds' lobe networks in WORK
"""

import sys
from pathlib import Path

import numpy as np
from fissures import dices, print_row
from scipy import ndimage
from sklearn.cluster import KMeans

from pneumoct import read_ct, read_mask
from pneumoct.demo.simulation import SAMPLE_CT, SAMPLE_LOBES
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.segment.lobes.fissure_clicks import FISSURES, FissureLobes, refit_fissure
from pneumoct.segment.lobes.placement import find_lobes
from pneumoct.segment.pipeline import segment
from pneumoct.train.masks.cases import LabelledCase, read_cases
from pneumoct.volume.anatomy import SIDE_OF_LOBE
from pneumoct.volume.geometry import bounding_box

CLICKS = 5
HAND_ERROR_MM = 1.0

Scores = dict[str, list[float]]


def fissure_points(lobes: np.ndarray, fissure: FissureLobes) -> np.ndarray:
    below, above = lobes == fissure.below, np.isin(lobes, fissure.above)
    return np.argwhere(
        (ndimage.binary_dilation(below) & above) | (ndimage.binary_dilation(above) & below)
    )


def spread_out(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The middle of each of five patches of the fissure. The errors have no say in where."""
    centres = KMeans(CLICKS, n_init=1, random_state=0).fit(points[::10]).cluster_centers_
    return points[[np.linalg.norm(points - centre, axis=1).argmin() for centre in centres]]


def at_random(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.choice(points, CLICKS)


PLACINGS = {
    "Five clicks a fissure, spread out": spread_out,
    "Five clicks a fissure, at random": at_random,
}


def scored(start: np.ndarray, true: np.ndarray, spacing_mm: tuple[float, ...], seed: int) -> Scores:
    scores = {"No clicks": dices(start, true)}
    on_fissures = {fissure: fissure_points(true, fissure) for fissure in FISSURES.values()}
    for name, place in PLACINGS.items():
        lobes, rng = start, np.random.default_rng(seed)
        for fissure, points in on_fissures.items():
            clicks = place(points, rng) + rng.normal(0, HAND_ERROR_MM, (CLICKS, 3)) / spacing_mm
            lobes = refit_fissure(lobes, spacing_mm, fissure, clicks)
        scores[name] = dices(lobes, true)
    return scores


def on_held_out_mask(work: Path, number: int, case: LabelledCase) -> Scores:
    true, geometry = case.lobe_labels()
    true, spacing_mm = true[bounding_box(true, margin=2)], geometry.spacing_mm
    network = Network(ModelFolder.open(work / f"lobes-{case.fold}").network_bytes())
    return scored(
        find_lobes(network, SIDE_OF_LOBE[true], spacing_mm).labels, true, spacing_mm, number
    )


def on_sample_chest() -> Scores:
    """From the lobes that `analyze` finds, against the sample's model-labelled ones."""
    ct = read_ct(SAMPLE_CT)
    return scored(segment(ct).lobes, ct.aligned(read_mask(SAMPLE_LOBES)), ct.geometry.spacing_mm, 0)


if __name__ == "__main__":
    work = Path(sys.argv[1])
    listed = read_cases(work / "lobes.csv", needs="lobes")
    cases = [case for case in listed if (work / f"lobes-{case.fold}").exists()]
    print(f"{len(cases)} of {len(listed)} masks have the network of their fold.")
    held_out = [on_held_out_mask(work, number, case) for number, case in enumerate(cases)]
    for data, scores in (("Held-out masks", held_out), ("Sample chest", [on_sample_chest()])):
        for name in scores[0]:
            print_row(f"{data} | {name}", [dices[name] for dices in scores])
