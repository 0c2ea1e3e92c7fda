"""Lobe Dice after simulated clicks on each fissure, starting from the lungs' shape alone.

The masks are those that the lobe network never learnt from. A click lands on the true fissure, give
or take a millimetre.
Usage: python recipes/fissure_clicks.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from fissures import cell, dices, held_out_masks
from prepare_data import LOBE_SETS
from scipy import ndimage
from sklearn.cluster import KMeans

from pneumoct.segment.lobes.fissure_clicks import FISSURES, FissureLobes, refit_fissure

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


if __name__ == "__main__":
    masks = [mask for source in LOBE_SETS for mask in held_out_masks(Path(sys.argv[1]), source)]
    scores = [scored(*mask, seed) for seed, mask in enumerate(masks)]
    for name in scores[0]:
        print(f"| {name}, {len(scores)} masks | {cell([each[name] for each in scores])} |")
