"""Training the two networks that see a whole chest. recipes/networks.py runs this."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.errors import InputError
from pneumoct.io.reading import read_mask
from pneumoct.models.cards import Card, ChestCard, MaskCard, MaskTraining, PoseCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.slice_channels import EFFUSION
from pneumoct.segment.user_masks.reconcile import numbered_by_nearest, with_unnumbered
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.cases import LabelledCase
from pneumoct.train.masks.chest_examples import ChestExample, draw_chests, draw_poses
from pneumoct.train.masks.chest_network import ChestNetwork, PoseNetwork, cavity_loss
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.restore import restore
from pneumoct.volume.geometry import Array

Draw = Callable[[list[ChestExample], int, np.random.Generator], tuple[Array, ...]]

_SAMPLE_CHESTS = 16
_DESIGNS: dict[str, tuple[type[MaskCard], type[nn.Module], Draw, Callable[..., Tensor]]] = {
    "chest": (ChestCard, ChestNetwork, draw_chests, cavity_loss),
    "pose": (PoseCard, PoseNetwork, draw_poses, functional.mse_loss),
}


def fit_chest(
    kind: str,
    manifest: Path,
    run: Run,
    *,
    hold_out: int | None = None,
    start: ModelFolder[Card] | None = None,
) -> None:
    """Each row needs `lungs`, with 1 for the right and 2 for the left, and may have `pleura`."""
    card, network, draw, loss = _DESIGNS[kind]
    cases, held_out = training_cases(run, manifest, "path", hold_out)
    examples, images, labels = map(list, zip(*map(_read, cases), strict=True))
    digest = start.sha256 if start else None
    settings = MaskTraining(**asdict(run.schedule), hold_out=hold_out, start=digest)
    draft = CardDraft.of(card, settings, cases, images, labels)
    chests = draw(examples, _SAMPLE_CHESTS, np.random.default_rng(0))[0]

    def build(fresh: bool) -> nn.Module:
        built = network()
        if start and fresh:
            restore(built, start.network_bytes(), chests)
        return built

    trainer = run.trainer(build, draft.identity)
    if held_out:
        batch = draw(
            [_read(case)[0] for case in held_out], _SAMPLE_CHESTS, np.random.default_rng(0)
        )
        trainer.validate = partial(trainer.held_out_loss, batch, loss)
    batches = partial(draw, examples, run.schedule.batch_size)
    trainer.run(run.schedule.steps, batches, loss, workers=run.workers)
    draft.save(run, trainer, [chests[:1], chests[1:3, :, :24]], (0, 2, 3, 4))


def _read(case: LabelledCase) -> tuple[ChestExample, str, str]:
    """With the digests of its scan and its cavities."""
    if case.lung is None:
        raise InputError(f"{case.name} has no 'lungs' mask.")
    ct = case.read_scan()
    fluid = case.masks_on(ct)[EFFUSION]
    fluid = np.zeros(ct.hu.shape, bool) if fluid is None else fluid
    filled = with_unnumbered(ct.aligned(read_mask(case.lung)), fluid)
    if (cavities := numbered_by_nearest(filled, ct.geometry.spacing_mm)) is None:
        raise InputError(f"{case.name}: the 'lungs' mask is not numbered by side.")
    example = ChestExample.from_scan(ct.hu, ct.geometry, cavities, fluid, case.weight)
    return example, voxel_digest(ct.hu), voxel_digest(cavities)
