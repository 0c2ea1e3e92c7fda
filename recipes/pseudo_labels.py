"""Pseudo-labels from the teacher, wherever the public data has none. networks.py calls this.

All that is written here is model-labelled, except where it copies the data's own masks.
"""

import csv
from pathlib import Path

import cv2
import numpy as np
from prepare_data import Row, save_picture, write_manifest
from scipy import ndimage

from pneumoct import CTVolume, read_ct, read_mask
from pneumoct.io.nifti import write_labels
from pneumoct.io.pictures import read_pictures
from pneumoct.segment.inference import Inference
from pneumoct.segment.pictures import estimated_hu, tidied_lungs
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slice_channels import LESION, LUNG
from pneumoct.segment.slices import predict_logits
from pneumoct.segment.user_masks.reconcile import numbered_by_nearest, with_unnumbered
from pneumoct.volume.anatomy import Pleura

# Tumours that the masks cut out of the lung: the centre and radii of ellipsoids around each, by
# (slice, row, column). They were placed by a model, from pictures of the scans.
TUMOURS = {
    "lctsc_103": [((25.5, 145, 194), (2.5, 9, 8))],
    "lctsc_202": [((19, 169, 155), (4, 12, 13))],
    "nsclc_002": [((29, 106, 74), (11, 34, 36))],
    "nsclc_005": [((55, 120, 107), (4, 15, 11)), ((59, 124, 104), (4, 18, 9))],
    "nsclc_008": [((59, 122, 114), (4.5, 14, 16))],
    "nsclc_016": [((28, 146, 104), (4, 13, 13))],
    "nsclc_018": [((26, 127, 62), (7.5, 25, 22))],
    "nsclc_024": [((58.5, 139, 106), (4, 10, 11))],
    "nsclc_neck_to_thigh": [((96, 151, 90), (5, 15, 17))],
}
# Of all its pictures together, where a volume with lesion labels has 1.
PER_COVID_WEIGHT = 9.0
# For the chest networks, which see few real tumours.
CANCER_WEIGHT = 1.5


def save(work: Path, name: str, ct: CTVolume, **masks: np.ndarray) -> Row:
    paths = {column: work / "labels" / f"{name}_{column}.nii.gz" for column in masks}
    for column, mask in masks.items():
        write_labels(paths[column], ct.to_input_grid(mask.astype(np.uint8)))
    return dict(paths)


def tumour(name: str, chest: np.ndarray) -> np.ndarray:
    """Its ellipsoids, as far as they lie within each slice's hull of both lungs."""
    hull, found = np.zeros(chest.shape, np.uint8), np.zeros(chest.shape, bool)
    for plane, inside in zip(hull, chest, strict=True):
        if inside.any():
            cv2.fillConvexPoly(plane, cv2.convexHull(cv2.findNonZero(inside.view(np.uint8))), 1)
    for centre, radii in TUMOURS.get(name, ()):
        axes = zip(np.ogrid[tuple(map(slice, chest.shape))], centre, radii, strict=True)
        found |= sum(((axis - middle) / radius) ** 2 for axis, middle, radius in axes) < 1
    return found & (hull > 0)


def labelled_volume(row: dict[str, str], teacher: Segmenter, work: Path) -> Row:
    """The teacher runs within the product's pipeline, so the shipped chest network guides it."""
    name, ct = row["case"], read_ct(row["path"])
    drawn = {
        column: ct.aligned(read_mask(row[column])) > 0
        for column in ("lungs", "lesions", "pleura")
        if row[column] not in ("", "none")
    }
    found = Inference(ct, teacher, turn_degrees=0.0).contents
    fluid = drawn.get("pleura", (found.pleura == Pleura.EFFUSION) & (not row["pleura"]))
    # Without pneumonia only solid nodules count.
    solid = ndimage.uniform_filter(ct.hu.astype(np.float32), (1, 5, 5)) > -300
    lesion = drawn.get("lesions", found.lesions & (solid | (not row["lesions"])))
    lung = drawn.get("lungs", found.lungs > 0) | lesion
    mass = tumour(name, lung | fluid) & (ct.hu < 200)
    lesion |= ndimage.binary_opening(mass & (ct.hu > -400), np.ones((1, 3, 3)))
    lung = (lung | mass) & ~fluid
    sides = numbered_by_nearest(with_unnumbered(found.lungs * lung, lung), ct.geometry.spacing_mm)
    return row | save(work, name, ct, lungs=sides, lesions=lesion & lung, pleura=fluid)


def lesions_of_share(
    logits: np.ndarray, hu: np.ndarray, lung: np.ndarray, estimate: float
) -> np.ndarray | None:
    """The teacher's lesions, grown or shrunk until radiologists could have given `estimate`.

    Estimates by eye run above the area that a mask covers. None where the teacher sees too little
    to grow from.
    """
    found = (logits[lung] > 0).mean()
    if found < 0.25 * estimate and (estimate < 0.3 or np.median(hu[lung]) < -780):
        return None
    share = np.clip(found, estimate * (0.6 + 0.3 * estimate), estimate)
    if share > found and estimate >= 0.25:
        without_vessels = ndimage.grey_opening(hu.clip(-1000, -450), 5)
        logits = logits + ndimage.gaussian_filter(without_vessels, 1.5) / 100
    return lung & (logits > np.quantile(logits[lung], 1 - share))


def per_covid_rows(folder: Path, teacher: Segmenter, work: Path, every: int) -> list[Row]:
    rows = []
    for given in list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))[::every]:
        # The pictures were squeezed to a square. Every other patient gets some depth back.
        size = (208, 208 if int(given["patient"][1:]) % 2 else 176)
        hu = estimated_hu(read_pictures([folder / given["path"]])[0])[0]
        hu = cv2.resize(hu, size, interpolation=cv2.INTER_AREA)
        logits = predict_logits(teacher.both_ways, hu[None])[:, 0]
        lung, estimate = tidied_lungs(logits[LUNG] > 0, hu), float(given["percent"]) / 100
        if (
            lung.sum() < 300
            or (lesion := lesions_of_share(logits[LESION], hu, lung, estimate)) is None
        ):
            continue
        name = f"per-covid_{given['path'].removesuffix('.jpg').replace('/', '_')}"
        row = {"case": name, "patient": f"per-covid_{given['patient']}", "source": "per-covid"}
        row |= save_picture(work, name, {"path": hu, "lungs": lung, "lesions": lesion}, 1.5)
        rows.append(row | {"fold": given["fold"], "weight": 1 + estimate if estimate else 0.6})
    total = sum(row["weight"] for row in rows)
    return [row | {"weight": round(row["weight"] * PER_COVID_WEIGHT / total, 6)} for row in rows]


def write_pseudo_labels(data: Path, work: Path, teacher: Segmenter, every: int) -> None:
    """From labelled.csv, chest.csv for the chest networks and student.csv for the slice network."""
    (work / "labels").mkdir(exist_ok=True)
    given = list(csv.DictReader((work / "labelled.csv").read_text().splitlines()))
    pictures = [row for row in given if row["patient"] == row["source"]]
    volumes = [labelled_volume(row, teacher, work) for row in given if row not in pictures]
    chests = [row | {"weight": CANCER_WEIGHT if row["source"] == "nsclc" else 1} for row in volumes]
    write_manifest(work / "chest.csv", chests)
    pictures += per_covid_rows(data / "slices/per-covid", teacher, work, every**2)
    write_manifest(work / "student.csv", volumes + pictures)
