"""Train the networks: a teacher on the data's own labels, then the shipped ones with its help.

The full length needs a GPU. Run it again to resume. The models appear in WORK/networks, from where
ship_networks.py takes them.
"""

import argparse
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from prepare_data import LOBES_TEST_FOLD, write_manifests
from pseudo_labels import write_pseudo_labels
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.cli.terminal import progress
from pneumoct.models.cards import SegmentationTraining
from pneumoct.models.folder import ModelFolder
from pneumoct.models.runtime import Network
from pneumoct.segment.models import shipped_model
from pneumoct.segment.segmenter import Segmenter
from pneumoct.segment.slice_channels import INPUTS, OUTPUTS, SLICES
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.loop import Schedule, Trainer
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.architectures import Architecture
from pneumoct.train.masks.chest import fit_chest
from pneumoct.train.masks.fissures import fit_fissures
from pneumoct.train.masks.lobes import fit_lobes
from pneumoct.train.masks.segmentation import FULL_AUGMENTATION_SHARE, SliceData, fit_segmentation
from pneumoct.train.masks.slice_network import LESION_PRIOR_LOGIT, convolution_block, doubled


@dataclass(frozen=True)
class Length:
    schedules: dict[str, Schedule]
    backbone: str = "convnext_tiny.fb_in22k"
    teacher_width: int = 32
    pretrained: bool = True
    # Of the data's scans and pictures, one in so many is used.
    every: int = 1


# The teacher sees 600,000 crops and the student 10 million. The chest and pose networks go on from
# the shipped ones.
FULL = Length(
    {
        "teacher": Schedule(9400, 64, 6e-4, restart_share=FULL_AUGMENTATION_SHARE),
        "segmentation": Schedule(78_000, 128, 2e-3, seed=2),
        "chest": Schedule(10_700, 3, 3e-3, seed=1, restart_share=0.25),
        "pose": Schedule(3000, 16, 2.5e-3, seed=1),
        "lobes": Schedule(9000, 8, 3e-3),
        "fissures": Schedule(7500, 4, 4e-3),
    }
)
TRIAL = Length(
    {name: replace(full, steps=2, batch_size=4) for name, full in FULL.schedules.items()},
    backbone="test_convnext",
    teacher_width=4,
    pretrained=False,
    every=13,
)


class Teacher(nn.Module):
    """A U-Net on three stages of ConvNeXt, which sees the slices at twice their size."""

    def __init__(self, backbone: str, width: int, source: Source) -> None:
        super().__init__()
        self.encoder = source.features(backbone, (0, 1, 2))
        stem = self.encoder.stem_0
        stem.weight = nn.Parameter(functional.pad(stem.weight, (0, 0, 0, 0, 0, INPUTS - SLICES)))
        half, quarter, eighth = self.encoder.feature_info.channels()
        self.detail = nn.Sequential(nn.PixelUnshuffle(2), self._level(4 * INPUTS, width))
        self.levels = nn.ModuleList(
            self._level(*channels)
            for channels in (
                (eighth, 4 * width),
                (4 * width + quarter, 3 * width),
                (4 * width + half, 2 * width),
            )
        )
        self.head = nn.Conv2d(2 * width, 4 * OUTPUTS, 3, padding=1)
        nn.init.constant_(self.head.bias[4:], LESION_PRIOR_LOGIT)

    @staticmethod
    def _level(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            convolution_block(inputs, outputs), convolution_block(outputs, outputs)
        )

    def forward(self, slices: Tensor) -> Tensor:
        half, quarter, eighth = self.encoder(doubled(slices))
        features = self.levels[0](eighth)
        for level, skips in zip(
            self.levels[1:], ([quarter], [half, self.detail(slices)]), strict=True
        ):
            features = level(torch.cat([doubled(features), *skips], dim=1))
        return functional.pixel_shuffle(self.head(features), 2)


def train_teacher(manifest: Path, run: Run, length: Length, hold_out: int | None) -> Trainer:
    """It is never exported, and lives on in its checkpoint."""
    settings = SegmentationTraining(**asdict(run.schedule), hold_out=hold_out)
    data = SliceData(run, manifest, settings)
    trainer = data.trainer(
        lambda fresh: Teacher(
            length.backbone, length.teacher_width, Source(fresh and length.pretrained)
        )
    )
    data.train_afresh(trainer)
    return trainer


def main(data: Path, work: Path, length: Length, hold_out: int | None) -> None:
    write_manifests(data, work, length.every)
    for name, schedule in length.schedules.items():
        if (output := work / "networks" / name).exists():
            continue
        with progress(name) as advance:
            run = Run(output, schedule, "auto", advance)
            if name == "teacher":
                teacher = train_teacher(work / "labelled.csv", run, length, hold_out)
                if not (work / "student.csv").exists():
                    labeller = Segmenter(teacher.predict, teacher.predict, False, "", True)
                    write_pseudo_labels(data, work, labeller, length.every)
            elif name == "segmentation":
                design, source = Architecture(), Source(length.pretrained)
                manifest = work / "student.csv"
                fit_segmentation(manifest, run, design, source, hold_out=hold_out, teacher=teacher)
            elif name == "lobes":
                fit_lobes(work / "lobes.csv", run, hold_out=hold_out or LOBES_TEST_FOLD)
            elif name == "fissures":
                shape = Network(
                    ModelFolder.open(output.with_name("lobes")).network_bytes(), threads=1
                )
                fit_fissures(work / "lobes.csv", run, shape, hold_out=hold_out or LOBES_TEST_FOLD)
            else:
                # The shipped ones have seen every fold.
                start = shipped_model(name) if hold_out is None else None
                fit_chest(name, work / "chest.csv", run, hold_out=hold_out, start=start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--hold-out", type=int, help="Leave this fold out, and show its scores.")
    parser.add_argument("--trial", action="store_true", help="A few steps on a few scans.")
    given = parser.parse_args()
    main(given.data.resolve(), given.work.resolve(), TRIAL if given.trial else FULL, given.hold_out)
