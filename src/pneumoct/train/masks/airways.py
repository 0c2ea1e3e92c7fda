"""Training the airway network on scans with a mask of the lumen."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.masks import read_mask_layers
from pneumoct.io.reading import read_ct
from pneumoct.models.cards import AirwaysCard, MaskCard, MaskTraining
from pneumoct.models.folder import ModelFolder
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.user_masks.given import given_mask
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.airway_examples import AirwayExample, draw_patches
from pneumoct.train.masks.airway_network import AirwayNetwork, airway_loss
from pneumoct.train.masks.cases import LabelledCase
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.volume.structures import AIRWAYS


class _TrainedCard(MaskCard):
    """An `AirwaysCard` with the record of its training."""

    kind: Literal["airways"] = "airways"


def fit_airways(
    manifest: Path,
    run: Run,
    *,
    patch_mm: int,
    hold_out: int | None,
    start: ModelFolder[AirwaysCard] | None,
) -> None:
    cases, held_out = training_cases(run, manifest, "path", hold_out)
    examples, images, labels = map(list, zip(*map(_read, cases), strict=True))
    digest = start.sha256 if start else None
    settings = MaskTraining(**asdict(run.schedule), hold_out=hold_out, start=digest)
    draft = CardDraft.of(_TrainedCard, settings, cases, images, labels)
    if start:
        patients = (case.patient for case in cases)
        draft = replace(draft, seen=start.card.seen.joined(patients, images))
    count = run.schedule.batch_size
    patches = draw_patches(examples, patch_mm, count, np.random.default_rng(0))[0]

    def build(fresh: bool) -> AirwayNetwork:
        network = AirwayNetwork()
        if start and fresh:
            network.load_exported(start.network_bytes(), patches)
        return network

    trainer = run.trainer(build, (draft.identity, patch_mm))
    if unseen := [_read(case)[0] for case in held_out]:
        batch = draw_patches(unseen, patch_mm, count, np.random.default_rng(0))
        trainer.validate = partial(trainer.held_out_loss, batch, airway_loss)
    draw = partial(draw_patches, examples, patch_mm, count)
    trainer.run(run.schedule.steps, draw, airway_loss, workers=run.workers)
    draft.save(run, trainer, [patches[:1], patches[1:2, :, :16]], (2, 3, 4))


def _read(case: LabelledCase) -> tuple[AirwayExample, str, str]:
    """With the digests of its scan and its mask."""
    if case.ct is None or case.airways is None:
        raise InputError(f"{case.name} has no 'airways' mask.")
    try:
        ct = read_ct(case.ct, masks=[case.airways])
        lumen = given_mask(AIRWAYS, read_mask_layers(case.airways, ct, trees=True), ct).labels
    except InputError as error:
        raise type(error)(f"{case.name}: {error}") from error
    if not lumen.any():
        raise InputError(f"{case.name}: the airway mask is empty.")
    example = AirwayExample.from_scan(ct.hu, lumen, ct.geometry, case.weight)
    return example, voxel_digest(ct.hu), voxel_digest(lumen)
