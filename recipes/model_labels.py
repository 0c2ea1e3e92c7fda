"""Label what the public data leaves open, and write the manifests of the further training.

Usage: python recipes/model_labels.py DATA WORK TEACHER, after prepare_data.py

TEACHER is a segmentation model. All that is written here is model-labelled, except where it copies
the data's own masks. Fold 0 holds the patients of the first test, whom TEACHER has never seen.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
from prepare_data import Row, save_picture, write_manifest
from scipy import ndimage

from pneumoct import CTVolume, read_ct, read_mask
from pneumoct.io.nifti import write_labels
from pneumoct.io.pictures import read_pictures
from pneumoct.segment.pictures import estimated_hu, tidied_lungs
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slice_channels import LESION, LUNG
from pneumoct.segment.slices import main_pieces, predict_logits
from pneumoct.segment.user_masks.sides import label_sides
from pneumoct.segment.working_grid import WorkingGrid

HELD_OUT_EFFUSIONS = ("nsclc_008", "nsclc_018", "nsclc_024")
# Tumours that the masks cut out of the lung: the centre and radii of an ellipsoid around each, by
# (slice, row, column). They were placed by a model, from pictures of the scans.
TUMOURS = {
    "lctsc_103": ((25.5, 145, 194), (2.5, 8, 7)),
    "lctsc_202": ((19, 169, 155), (4, 12, 13)),
    "nsclc_002": ((29, 106, 74), (11, 34, 36)),
    "nsclc_018": ((26, 127, 62), (7.5, 25, 22)),
    "nsclc_024": ((58.5, 139, 106), (4, 10, 11)),
    "nsclc_neck_to_thigh": ((96, 151, 90), (5, 15, 17)),
}
# Shares of the batches, where a volume with lesion labels has 1. Diffuse disease counts more.
DIFFUSE = ("coronacases_001", "coronacases_003", "radiopaedia_40_86625_0")
DIFFUSE_WEIGHT, EFFUSION_WEIGHT, PER_COVID_WEIGHT, KAGGLE_WEIGHT = 1.6, 0.8, 11.0, 0.6 / 262
_IN_PLANE = np.ones((1, 3, 3), bool)


def save(work: Path, name: str, ct: CTVolume, **masks: np.ndarray) -> Row:
    paths = {column: work / "labels" / f"{name}_{column}.nii.gz" for column in masks}
    for column, mask in masks.items():
        write_labels(paths[column], ct.to_input_grid(mask.astype(np.uint8)))
    return dict(paths)


def without_false_solids(lung: np.ndarray, solid: np.ndarray, smooth_hu: np.ndarray) -> np.ndarray:
    """Solid "lung" that is fat, or that shows in under three slices, is the teacher's mistake."""
    lasting = ndimage.binary_dilation(ndimage.binary_opening(solid, np.ones((3, 1, 1))), _IN_PLANE)
    fat = ndimage.binary_opening(solid & (smooth_hu < -35), np.ones((1, 5, 5)))
    return lung & ~(solid & (~lasting | ndimage.binary_dilation(fat, _IN_PLANE)))


def tumour(name: str, chest: np.ndarray) -> np.ndarray:
    """Its ellipsoid, as far as that lies within each slice's hull of both lungs."""
    hull = np.zeros(chest.shape, np.uint8)
    if name not in TUMOURS:
        return hull > 0
    for plane, own in zip(hull, chest, strict=True):
        if own.any():
            cv2.fillConvexPoly(plane, cv2.convexHull(cv2.findNonZero(own.view(np.uint8))), 1)
    axes = zip(np.ogrid[tuple(map(slice, chest.shape))], *TUMOURS[name], strict=True)
    return (hull > 0) & (sum(((axis - centre) / radius) ** 2 for axis, centre, radius in axes) < 1)


def labelled_volume(row: dict[str, str], teacher: Segmenter, work: Path) -> Row:
    name, ct = row["case"], read_ct(row["path"])
    drawn = {
        column: ct.aligned(read_mask(row[column])) > 0
        for column in ("lungs", "lesions", "pleura")
        if row.get(column, "") not in ("", "none")
    }
    fluid = drawn.get("pleura", np.zeros(ct.hu.shape, bool))
    grid = WorkingGrid.around_body(ct.hu, ct.geometry)
    logits = predict_logits(teacher.both_ways, working_hu := grid.from_source(ct.hu))
    lung, lesion = (grid.to_source_mask(logits[output]) for output in (LUNG, LESION))
    smooth_hu = ndimage.uniform_filter(ct.hu.astype(np.float32), (1, 5, 5))
    solid = lesion & (smooth_hu > -150)
    lung = lung & ~solid if "lesions" in drawn else without_false_solids(lung, solid, smooth_hu)
    kept = main_pieces(ndimage.binary_opening(lung & ~fluid, np.ones((1, 2, 2))))
    lung = drawn.get("lungs", lung & ~fluid & ndimage.binary_dilation(kept, _IN_PLANE, 2))
    # Without pneumonia only solid nodules count. Beside a cancer there is ground glass too.
    from_hu = -700 if row["source"] == "nsclc" else -300
    lesion = drawn.get("lesions", lesion & lung & (smooth_hu > from_hu))
    mass = tumour(name, lung | fluid) & ~fluid & (ct.hu < 200)
    lesion |= ndimage.binary_opening(mass & (ct.hu > -400), _IN_PLANE)
    sides = label_sides(lung | mass | lesion, grid, working_hu)
    weight = DIFFUSE_WEIGHT if name in DIFFUSE else row["weight"]
    masks = save(work, name, ct, lungs=sides, lesions=lesion)
    return row | masks | {"pleura": row.get("pleura") or "none", "weight": weight}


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


def per_covid_rows(folder: Path, teacher: Segmenter, work: Path) -> list[Row]:
    rows = []
    for given in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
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
        fold = 0 if given["fold"] == "0" else ""
        rows.append(row | {"fold": fold, "weight": 1 + estimate if estimate else 0.6})
    total = sum(row["weight"] for row in rows)
    return [row | {"weight": round(row["weight"] * PER_COVID_WEIGHT / total, 6)} for row in rows]


def main(data: Path, work: Path, teacher: Segmenter) -> None:
    (work / "labels").mkdir(exist_ok=True)
    given = list(csv.DictReader((work / "segmentation.csv").read_text().splitlines()))
    pictures = [row | {"fold": ""} for row in given if row["patient"] == row["source"]]
    for row in pictures:
        row["weight"] = KAGGLE_WEIGHT if row["source"] == "kaggle-lungs" else row["weight"]
    scans = [row | {"fold": ""} for row in given if row["patient"] != row["source"]]
    for case in sorted(path for path in (data / "effusions").iterdir() if path.is_dir()):
        row = {"case": case.name, "patient": case.name, "source": "nsclc"}
        row |= {"path": case / "ct.nii.gz", "pleura": case / "effusion.nii.gz"}
        fold = 0 if case.name in HELD_OUT_EFFUSIONS else ""
        scans.append(row | {"fold": fold, "weight": EFFUSION_WEIGHT})
    volumes = [labelled_volume(row, teacher, work) for row in scans]
    write_manifest(work / "chest.csv", [row | {"weight": 1} for row in volumes])
    pictures += per_covid_rows(data / "slices/per-covid", teacher, work)
    write_manifest(work / "further.csv", volumes + pictures)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Segmenter.open(sys.argv[3]))
