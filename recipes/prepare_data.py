"""Write the manifests of the data's own labels: WORK/labelled.csv and WORK/lobes.csv.

Usage: python recipes/prepare_data.py DATA WORK
"""

import csv
import sys
from pathlib import Path

import cv2
import nibabel
import numpy as np
from scipy import ndimage

# The share of batches that a row gets, relative to one volume with lesion labels.
LUNG_ONLY_WEIGHT = 0.6
SCREENING_WEIGHT = 0.4
MEDSEG_WEIGHT = 4.5
KAGGLE_WEIGHT = 0.6
EFFUSION_WEIGHT = 0.8
# Each set of lobe masks: its weight, and its number of folds.
LOBE_SETS = {"lobes": (3.0, 4), "lobes-3mm": (1.0, 5)}
LOBES_TEST_FOLD = 0
# These two masks overlap far more than any other pair.
SAME_PATIENT = {"s0992": "s0835"}
# Diffuse disease is rare, and counts more.
DIFFUSE, DIFFUSE_WEIGHT = ("coronacases_001", "coronacases_003", "radiopaedia_40_86625_0"), 1.6
# The other unlabelled chests stay unseen, for tests. The last has the only bowel and pelvis.
SCREENING = ("lidc_0003", "lidc_0028", "lidc_0295", "lidc_0306")
TRAINED_UNLABELLED = (*SCREENING, "covid_radiopaedia_75249", "nsclc_neck_to_thigh")
# Pictures carry no spacing, so they are scaled to a typical width across both lungs.
BOTH_LUNGS_MM = 265.0
EFFUSION = 3

Row = dict[str, object]


def labelled_rows(data: Path) -> list[Row]:
    rows = []
    with (data / "labelled/manifest.csv").open(newline="") as file:
        for given in csv.DictReader(file):
            row: Row = {name: given[name] for name in ("case", "patient", "fold")}
            columns = {"path": given["ct"], "lungs": given["lung"], "lesions": given["lesion"]}
            row |= {name: data / "labelled" / file for name, file in columns.items() if file}
            weight = DIFFUSE_WEIGHT if given["case"] in DIFFUSE else 1
            rows.append(row | {"source": given["case"].split("_")[0], "weight": weight})
    return rows


def volume_rows(data: Path) -> list[Row]:
    """Radiotherapy and screening scans are taken to have no pneumonia, and those with drawn lungs
    or lesions no effusion.
    """
    rows = [
        {"lesions": "none", "pleura": "none"}
        | row
        | ({} if "lesions" in row else {"weight": LUNG_ONLY_WEIGHT})
        for row in labelled_rows(data)
    ]
    folder = data / "effusions"
    for given in csv.DictReader((folder / "manifest.csv").read_text().splitlines()):
        row = scan_row(given["case"], folder / given["ct"], EFFUSION_WEIGHT)
        rows.append(row | {"fold": given["fold"], "pleura": folder / given["effusion"]})
    for name in TRAINED_UNLABELLED:
        row = scan_row(name, data / f"unlabelled/{name}.nii.gz", SCREENING_WEIGHT)
        rows.append(row | ({"lesions": "none", "pleura": "none"} if name in SCREENING else {}))
    return [*rows, scan_row("lidc_0009", data / "thin/lidc_0009/ct.nii.gz", SCREENING_WEIGHT)]


def scan_row(name: str, path: Path, weight: float) -> Row:
    source = name.removeprefix("covid_").split("_")[0]
    return {"case": name, "patient": name, "source": source, "path": path, "weight": weight}


def estimated_hu(grey: np.ndarray, lung: np.ndarray) -> np.ndarray:
    """A windowed picture's HU, from its air and the soft tissue around the lungs."""
    around = ndimage.binary_dilation(lung, iterations=12) & ~ndimage.binary_dilation(
        lung, iterations=3
    )
    tissue = np.median(grey[around & (grey > 150)])
    darkest_lung = np.percentile(grey[lung], 0.5)
    outside = grey[~lung & (grey > 20) & (grey <= darkest_lung + 3)]
    air = np.bincount(outside).argmax() if outside.size > 1500 else darkest_lung - 8
    return 20 + (grey - tissue) * 1020 / (tissue - air)


def picture_rows(folder: Path, work: Path, total_weight: float, every: int) -> list[Row]:
    pictures = sorted((folder / "image").iterdir())[::every]
    rows = []
    for picture in pictures:
        grey = cv2.imread(str(picture), cv2.IMREAD_GRAYSCALE)
        lung = cv2.imread(str(folder / "lung" / f"{picture.stem}.png"), cv2.IMREAD_GRAYSCALE) > 0
        planes = {"path": 6.0 * grey - 1024, "lungs": lung}
        if (folder / "lesion").is_dir():
            kinds = cv2.imread(str(folder / "lesion" / picture.name), cv2.IMREAD_GRAYSCALE)
            lesion, fluid = (kinds > 0) & (kinds != EFFUSION), kinds == EFFUSION
            lung = (lung | lesion) & ~fluid
            hu = estimated_hu(grey, lung)
            planes = {"path": hu, "lungs": lung, "lesions": lesion, "pleura": fluid}
        name = f"{folder.name}_{picture.stem}"
        row: Row = {"case": name, "patient": folder.name, "source": folder.name}
        row |= save_picture(work, name, planes, pixel_mm_of(lung))
        rows.append(row | {"weight": round(total_weight / len(pictures), 5)})
    return rows


def pixel_mm_of(lung: np.ndarray) -> float:
    return np.clip(BOTH_LUNGS_MM / np.ptp(np.flatnonzero(lung.any(axis=0))), 1.0, 1.9)


def save_picture(work: Path, name: str, planes: dict[str, np.ndarray], pixel_mm: float) -> Row:
    """Each plane as a volume of one slice, and its cell in the manifest."""
    paths = {column: work / "slices" / f"{name}_{column}.nii.gz" for column in planes}
    for column, plane in planes.items():
        voxels = plane.T[:, :, None].clip(-1024, 3000).astype(np.int16)
        affine = np.diag([-pixel_mm, -pixel_mm, 5, 1])
        nibabel.Nifti1Image(voxels, affine).to_filename(paths[column])
    return dict(paths)


def write_manifest(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


def write_manifests(data: Path, work: Path, every: int = 1) -> None:
    """`every` thins the data out, for a trial."""
    (work / "slices").mkdir(parents=True, exist_ok=True)
    pictures = picture_rows(data / "slices/medseg", work, MEDSEG_WEIGHT, every)
    pictures += picture_rows(data / "slices/kaggle-lungs", work, KAGGLE_WEIGHT, every)
    write_manifest(work / "labelled.csv", volume_rows(data)[::every] + pictures)
    write_manifest(work / "lobes.csv", lobe_rows(data)[::every])


def lobe_rows(data: Path) -> list[Row]:
    rows: list[Row] = []
    for source, (weight, test_every) in LOBE_SETS.items():
        paths = {path.name.partition(".")[0]: path for path in (data / source).glob("*.nii.gz")}
        patients = sorted(set(paths) - set(SAME_PATIENT))
        for case, path in sorted(paths.items()):
            patient = SAME_PATIENT.get(case, case)
            fold = patients.index(patient) % test_every
            rows.append(
                {"case": case, "patient": patient, "fold": fold}
                | {"source": source, "weight": weight, "lobes": path}
            )
    return rows


if __name__ == "__main__":
    write_manifests(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve())
