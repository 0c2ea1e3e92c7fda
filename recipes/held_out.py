"""Test the networks that have not seen fold 0: on real effusions, and against radiologists' shares.

Usage: python recipes/held_out.py DATA NETWORKS

NETWORKS holds the folders chest, pose and segmentation.
"""

import csv
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from model_labels import HELD_OUT_EFFUSIONS
from scipy import stats

from pneumoct import analyze, read_ct, read_mask
from pneumoct.analysis.pictures import segment_picture
from pneumoct.errors import NoLungsError
from pneumoct.io.pictures import read_pictures
from pneumoct.measure.overlap import dice
from pneumoct.segment import models
from pneumoct.segment.segmenter import Segmenter
from pneumoct.volume.anatomy import Pleura


def test_effusions(folder: Path, segmenter: Segmenter) -> None:
    for name in HELD_OUT_EFFUSIONS:
        ct = read_ct(folder / name / "ct.nii.gz")
        true = ct.aligned(read_mask(folder / name / "effusion.nii.gz")) > 0
        found = analyze(ct, segmenter=segmenter).segmentation
        fluid = found.pleura == Pleura.EFFUSION
        true_ml, found_ml = (own.sum() * ct.geometry.voxel_ml for own in (true, fluid))
        print(
            f"| `{name}` | {true_ml:.0f} | {found_ml:.0f} | {dice(fluid, true):.2f} |",
            f"{np.mean(found.lesions[true] > 0):.1%} |",
        )


def test_pictures(folder: Path, segmenter: Segmenter) -> None:
    """A picture in which no lung is found counts as clear."""
    by_patient: dict[str, list[tuple[float, float]]] = {}
    for row in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        if row["fold"] == "0":
            try:
                lungs, lesions = segment_picture(
                    read_pictures([folder / row["path"]])[0][0], segmenter
                )
                percent = 100 * np.count_nonzero(lesions) / lungs.sum()
            except NoLungsError:
                percent = 0
            by_patient.setdefault(row["patient"], []).append((percent, float(row["percent"])))
    levels = {
        "slices": np.concatenate(list(by_patient.values())),
        "patients": np.array([np.mean(own, axis=0) for own in by_patient.values()]),
    }
    for level, pairs in levels.items():
        r = stats.pearsonr(*pairs.T)
        print(
            f"{len(pairs)} {level}: r {r.statistic:.3f}",
            "({:.3f} to {:.3f}),".format(*r.confidence_interval()),
            f"error {np.abs(np.diff(pairs)).mean():.1f} points,",
            f"bias {-np.diff(pairs).mean():.1f}",
        )


data, networks = map(Path, sys.argv[1:])
with tempfile.TemporaryDirectory() as weights:
    for source in (models.SHIPPED, networks):
        shutil.copytree(source, weights, dirs_exist_ok=True)
    models.SHIPPED = Path(weights)
    test_effusions(data / "effusions", segmenter := Segmenter.open(networks / "segmentation"))
    test_pictures(data / "slices/per-covid", segmenter)
