"""A mask model's training cases and card, from the start of its run to the saved folder."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.output import json_text, text_sha256
from pneumoct.models import folder as model_folder
from pneumoct.models.cards import MaskCard, MaskData, MaskTraining
from pneumoct.models.runtime import library_versions
from pneumoct.models.seen import Seen
from pneumoct.train.engine.export import export_onnx
from pneumoct.train.engine.loop import Trainer
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.cases import LabelledCase, read_cases, split
from pneumoct.train.masks.quantise import quantised
from pneumoct.volume.geometry import Array

_CURVE_POINTS = 50
_MOST_VALIDATION_CASES = 24


def training_cases(
    run: Run, manifest: Path, needs: str, hold_out: int | None
) -> tuple[list[LabelledCase], list[LabelledCase]]:
    """The cases to learn from, and some of the held-out ones to show a score on."""
    model_folder.destination(run.output, [model_folder.QUANTISED], overwrite=run.overwrite)
    cases = read_cases(manifest, needs=needs)
    cases, held_out = (cases, []) if hold_out is None else split(cases, hold_out)
    if not cases:
        raise InputError(f"Every patient is in fold {hold_out}, so none is left to train on.")
    return cases, held_out[:: len(held_out) // _MOST_VALIDATION_CASES + 1]


@dataclass(frozen=True)
class CardDraft:
    """What a card can say before training starts."""

    kind: type[MaskCard]
    settings: MaskTraining
    data: MaskData
    seen: Seen

    @classmethod
    def of(
        cls,
        kind: type[MaskCard],
        settings: MaskTraining,
        cases: list[LabelledCase],
        images: list[str],
        labels: list[str],
    ) -> CardDraft:
        """`images` and `labels` are the digests of the cases' voxels."""
        data = MaskData(
            cases=len(cases),
            patients=len({case.patient for case in cases}),
            sources=Counter(case.source for case in cases),
            fingerprint=text_sha256(json_text([images, labels, [case.weight for case in cases]])),
        )
        return cls(kind, settings, data, Seen.of((case.patient for case in cases), images))

    @property
    def identity(self) -> tuple[MaskTraining, MaskData]:
        """What a checkpoint must share with this run to be resumed."""
        return self.settings, self.data

    def save(
        self,
        run: Run,
        trainer: Trainer,
        samples: list[Array],
        free_axes: tuple[int, ...],
        quantise_on: Array | None = None,
    ) -> None:
        onnx, error = export_onnx(trainer.network, samples, free_axes)
        small = None if quantise_on is None else quantised(onnx, quantise_on)
        parts = np.array_split(trainer.losses, min(_CURVE_POINTS, len(trainer.losses)))
        card = self.kind(
            kind=self.kind.kind_name(),
            settings=self.settings,
            data=self.data,
            seen=self.seen,
            parameters=sum(parameter.numel() for parameter in trainer.network.parameters()),
            training_loss=[round(float(part.mean()), 4) for part in parts],
            export_probability_error=round(error, 5),
            libraries=library_versions("torch", "numpy"),
        )
        extras = {model_folder.QUANTISED: small} if small else {}
        model_folder.save(run.output, card, onnx, extras, overwrite=run.overwrite)
        run.clear()
