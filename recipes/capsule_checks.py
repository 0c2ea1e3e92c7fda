"""Check that the capsule head learns, on CC-CCII patients that no table is tested on.

Usage: python recipes/capsule_checks.py WORK, after recipes/cc_ccii.py DATA WORK
"""

import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from pneumoct.classify.outcome import TwoClasses
from pneumoct.classify.views import Preparation
from pneumoct.io.cache import cache_folder
from pneumoct.io.table import read_table
from pneumoct.progress import silent
from pneumoct.studies.cohorts.cohort import load_image_cohort
from pneumoct.train.engine.loop import Schedule
from pneumoct.train.engine.run import Run
from pneumoct.train.images.examples import Images
from pneumoct.train.images.mip_capsule import fit_network, untrained_network
from pneumoct.train.settings import CapsuleSettings

OUTCOME = TwoClasses(negative="cap", positive="covid")
SPOTS, SPOT_RADIUS_PIXELS = 3, 8


def with_planted_spots(real: Images, rng: np.random.Generator) -> Images:
    """A random half of the cases gets black spots in the lungs, and that is now the label."""
    labels, cases = rng.permutation(len(real.cases)) % 2 == 1, [one.copy() for one in real.cases]
    for (image,) in (case for case, label in zip(cases, labels, strict=True) if label):
        depth = cv2.distanceTransform((image > 0).astype(np.uint8), cv2.DIST_L2, 3)
        inside = np.argwhere(depth >= min(1.5 * SPOT_RADIUS_PIXELS, depth.max()))
        for row, column in rng.choice(inside, SPOTS):
            cv2.circle(image, (int(column), int(row)), SPOT_RADIUS_PIXELS, 0, cv2.FILLED)
    return replace(real, cases=cases, case_labels=labels)


@torch.no_grad()
def report(name: str, labels: np.ndarray, lengths: torch.Tensor) -> None:
    leads = lengths.diff()[:, 0].numpy()
    print(
        f"  {name}: AUC {roc_auc_score(labels, leads):.2f}, accuracy "
        f"{np.mean((leads > 0) == labels):.2f}, mean capsule length {lengths.mean():.2f}",
        flush=True,
    )


def check(title: str, training: Images, held_out: Images, settings: CapsuleSettings) -> None:
    network = untrained_network(settings, OUTCOME)
    run = Run(work / "check", Schedule(0, 0, 0), "cpu", silent, overwrite=True)
    fitted, _ = fit_network(network, training, held_out, settings, run, cache, title)
    run.clear()
    print(title)
    with torch.no_grad():
        inputs = torch.from_numpy(training.inputs(np.arange(len(training.labels))))
        lengths = torch.cat([network.eval()(batch) for batch in inputs.split(8)])
    report(f"{len(training.cases)} training scans", training.labels, lengths)
    report(f"{len(held_out.cases)} others", held_out.labels, fitted.outputs)


work = Path(sys.argv[1])
table, cache = read_table(work / "choosing.csv", ("path",)), cache_folder(None, work / "check")
preparation = Preparation(224, project=True, lung_mask=True, normalise=True, from_pictures=True)
views = load_image_cohort(table, preparation, cache, silent).views
sides = []
for side in ("train", "test"):
    rows = np.flatnonzero(np.array(table.texts("split")) == side)
    patients = np.array(table.texts("patient"))[rows]
    sides.append(Images([views[row].images for row in rows], OUTCOME.labels(table)[rows], patients))

rng = np.random.default_rng(0)
check("The defaults", *sides, CapsuleSettings())
check("Planted spots", *(with_planted_spots(side, rng) for side in sides), CapsuleSettings())
