"""Train each segmentation architecture on one budget and split, and print their table.

Usage: python recipes/architectures.py WORK [STEPS], after prepare_data.py
"""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.models.cards import SegmentationCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.segment.segmenter import on_working_slices
from pneumoct.segment.slice_channels import INPUTS
from pneumoct.train.choices import ArchitectureName

# Scans with both masks from three patients, and lungs alone from a fourth.
TESTED = ("radiopaedia_7_85703_0", "radiopaedia_10_85902_1", "radiopaedia_36_86526_0", "lctsc_102")
BUDGET = ("--batch-size", "8", "--hold-out", "0")
NARROWED = ("r2u-net", "attention-unet", "clahe-unets")


def write_manifest(source: Path, target: Path) -> None:
    """Only cases with a lung mask, so that no network has to label its own."""
    rows = list(csv.DictReader(source.read_text().splitlines()))
    patients = {row["patient"] for row in rows if row["case"] in TESTED}
    with target.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            if row["case"] in TESTED:
                known = "" if row["lesions"] == "none" else row["lesions"]
                writer.writerow(row | {"fold": 0, "lesions": known, "pleura": ""})
            elif row["lungs"] and row["patient"] not in patients:
                writer.writerow(row | {"fold": ""})


def milliseconds_a_slice(model: ModelFolder) -> float:
    network = Network(model.network_bytes())
    predict = on_working_slices(network, model.card.settings.architecture, network.input_channels)
    batch, times = np.zeros((4, INPUTS, 224, 224), np.float32), []
    for _ in range(4):
        start = time.perf_counter()
        predict(batch)
        times.append(1000 * (time.perf_counter() - start) / len(batch))
    return min(times)


def print_row(name: str, metrics: dict[str, Any], model: ModelFolder) -> None:
    cells = [
        f"{metrics[f'{part}_{measure}']['value']:.3f}"
        for part in ("lung", "lesion")
        for measure in ("iou", "dice")
    ]
    cells += [f"{model.card.parameters / 1e6:.1f} M", f"{milliseconds_a_slice(model):.0f} ms"]
    print(f"| {name} | {' | '.join(cells)} |")


def pneumoct(*arguments: object) -> None:
    subprocess.run(["pneumoct", *map(str, arguments)], check=True, stdout=sys.stderr)


work, steps = Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "500"
write_manifest(work / "labelled.csv", manifest := work / "architectures.csv")
folders = {name.value: work / "architectures" / name.value for name in ArchitectureName}
for name, model in folders.items():
    if not model.exists():
        chosen = ("--architecture", name, "--steps", steps, *BUDGET)
        chosen += ("--width", "16") if name in NARROWED else ()
        pneumoct("train", "segmentation", manifest, "-o", model, *chosen)
    if not Path(f"{model}-test").exists():
        pneumoct("evaluate", model, manifest, "-o", f"{model}-test")
print("| Architecture | Lung IoU | Lung Dice | Lesion IoU | Lesion Dice | Parameters | A slice |")
print("|---" * 7 + "|")
for name, model in folders.items():
    metrics = json.loads(Path(f"{model}-test/metrics.json").read_bytes())
    print_row(f"`{name}`", metrics, ModelFolder.open(model, SegmentationCard))
