"""Put trained networks into the package, with cards that any user can check patients against.

Usage: python recipes/ship_networks.py DATA WORK NETWORKS

NETWORKS holds model folders of networks.py, or the state dicts `slices.safetensors` and
`airways.safetensors` of the runs that the model card describes. WORK is that of networks.py.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from prepare_data import TRAINED_UNLABELLED, write_manifests
from safetensors.torch import load_file
from torch import nn

from pneumoct import read_ct
from pneumoct.io.output import json_text, text_sha256
from pneumoct.models import folder as model_folder
from pneumoct.models.cards import (
    DEFAULT_ARCHITECTURE,
    AirwaysCard,
    Card,
    MaskData,
    SegmentationCard,
    SegmentationTraining,
)
from pneumoct.models.folder import NETWORK, QUANTISED, ModelFolder
from pneumoct.models.runtime import library_versions
from pneumoct.models.seen import Seen, voxel_digest
from pneumoct.segment.airways import network_input
from pneumoct.segment.models import SHIPPED, SHIPPED_CARDS, shipped_model
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.export import export_onnx
from pneumoct.train.masks.airway_network import AirwayNetwork
from pneumoct.train.masks.augment import Augmentation
from pneumoct.train.masks.cases import read_cases
from pneumoct.train.masks.quantise import quantised
from pneumoct.train.masks.slice_examples import Example, draw_batch
from pneumoct.train.masks.slice_network import SliceNetwork

# The training patients of the two state dicts who are not in DATA's labelled sets.
RICORD = ("covid_ricord_000082", "covid_ricord_000361", "covid_ricord_000425")
AIRWAY_PATIENTS = (
    *(f"lidc_000{number}" for number in (4, 7, 9)),
    *("nlst_100026", "nlst_100035", "radiogenomics_r01-001", *RICORD),
)
FURTHER_PATIENTS = (
    *AIRWAY_PATIENTS,
    *(f"lidc_000{number}" for number in (5, 6, 8)),
    *(f"covid_radiopaedia_{case}" for case in (74560, 74867, 74880, 74887, 75249, 75330, 75345)),
    *("4d-lung_113", "nsclc_003"),
)


def ship(card: Card, files: dict[str, bytes]) -> None:
    onnx = files.pop(NETWORK)
    model_folder.save(SHIPPED / card.kind, card, onnx, files, overwrite=True)


def loaded(network: nn.Module, file: Path) -> tuple[nn.Module, dict[str, object]]:
    network.load_state_dict(load_file(file))
    facts = {
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "libraries": library_versions("torch", "numpy"),
    }
    return network, facts


def ship_slices(file: Path, data: Path, work: Path) -> None:
    network, facts = loaded(SliceNetwork(Source(pretrained=False)), file)
    examples = []
    for case in read_cases(work / "labelled.csv", needs="path"):
        if case.fold is not None and case.lung:
            ct = read_ct(case.ct)
            examples.append(Example.from_scan(ct.hu, ct.geometry, case.masks_on(ct), 1))
    rng = np.random.default_rng(0)
    crops = draw_batch(examples, 128, Augmentation.FULL, DEFAULT_ARCHITECTURE, rng)[0]
    onnx, error = export_onnx(network, [crops[:1], crops[1:4, :, :80]], (0, 2, 3))
    if not (small := quantised(onnx, crops)):
        raise SystemExit("The 8-bit network disagrees with the original.")
    names = (*TRAINED_UNLABELLED, "covid_ricord_000082", "lidc_0008", "nsclc_002")
    scans = [data / f"unlabelled/{name}.nii.gz" for name in names]
    scans += [data / "thin/lidc_0009/ct.nii.gz"]
    # It has seen all that its predecessor had.
    earlier = shipped_model("segmentation").card
    images = [voxel_digest(read_ct(scan).hu) for scan in scans]
    seen = earlier.seen.joined(FURTHER_PATIENTS, images, public=True)
    sources = Counter(earlier.data.sources) | Counter(further=len(FURTHER_PATIENTS))
    card = SegmentationCard(
        origin="Distilled from a teacher on a GPU, on about 10 million crops. See the model card.",
        settings=SegmentationTraining(
            steps=10_000_000 // 128, batch_size=128, learning_rate=2e-3, seed=2,
            hold_out=None, pretrained=True,
        ),
        data=MaskData(
            cases=sources.total(),
            patients=len(seen.patients),
            sources=sources,
            fingerprint=text_sha256(json_text(seen.images)),
        ),
        seen=seen,
        training_loss=[],
        export_probability_error=round(error, 5),
        **facts,
    )  # fmt: skip
    ship(card, {NETWORK: onnx, QUANTISED: small})


def ship_airways(file: Path, data: Path) -> None:
    network, facts = loaded(AirwayNetwork(), file)
    hu = read_ct(data / "thin/lidc_0009/ct.nii.gz").hu
    samples = [hu[128:176, 112:176, 224:288], hu[144:176, 112:192, 224:272]]
    onnx, error = export_onnx(network, [*map(network_input, samples)], (2, 3, 4))
    card = AirwaysCard(
        origin=(
            "Trained on a GPU, on nine airway trees that the baseline network of ATM'22 labelled. "
            "Tested against that network on four unseen patients, and not against people. See the "
            "model card."
        ),
        seen=Seen.of(AIRWAY_PATIENTS, [voxel_digest(hu)], public=True),
        export_probability_error=round(error, 5),
        **facts,
    )
    ship(card, {NETWORK: onnx})


def ship_folder(path: Path, work: Path) -> None:
    """Its patients are public, so their hashes need not rest on the trainer's secret."""
    folder = ModelFolder.open(path, *SHIPPED_CARDS)
    patients = {
        row["patient"]
        for manifest in work.glob("*.csv")
        for row in csv.DictReader(manifest.read_text().splitlines())
    }
    seen = Seen.of(folder.card.seen.among(patients), folder.card.seen.images, public=True)
    files = {name: folder.network_bytes(name) for name in folder.card.files}
    ship(folder.card.model_copy(update={"seen": seen, "files": {}}), files)


if __name__ == "__main__":
    data, work, networks = (Path(name).resolve() for name in sys.argv[1:])
    if not (work / "labelled.csv").exists():
        write_manifests(data, work)
    if (state := networks / "slices.safetensors").exists():
        ship_slices(state, data, work)
    if (state := networks / "airways.safetensors").exists():
        ship_airways(state, data)
    for card_file in networks.glob(f"*/{model_folder.CARD}"):
        ship_folder(card_file.parent, work)
