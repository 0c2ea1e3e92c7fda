"""Training the two networks that see a whole chest. recipes/chest_networks.py runs this."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from pneumoct.errors import InputError
from pneumoct.io.reading import read_ct, read_mask
from pneumoct.models.cards import ChestCard, MaskCard, MaskTraining, PoseCard
from pneumoct.models.folder import ModelFolder
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.user_masks.reconcile import numbered_by_nearest, with_unnumbered
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.chest_examples import ChestExample, draw_chests, draw_poses
from pneumoct.train.masks.chest_network import ChestNetwork, PoseNetwork, cavity_loss
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.restore import restore
from pneumoct.volume.geometry import Array

Draw = Callable[[list[ChestExample], int, np.random.Generator], tuple[Array, ...]]

_STATISTICS_CHESTS = 16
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
    start: ModelFolder[MaskCard] | None = None,
) -> None:
    """Each row needs `lungs`, with 1 for the right and 2 for the left, and may have `pleura`."""
    card, network, draw, loss = _DESIGNS[kind]
    cases = training_cases(run, manifest, "path", hold_out)
    examples, images, labels = [], [], []
    for case in cases:
        if case.lung is None:
            raise InputError(f"{case.name} has no 'lungs' mask.")
        ct = read_ct(case.ct)
        fluid = case.masks_on(ct)[2]
        fluid = np.zeros(ct.hu.shape, bool) if fluid is None else fluid
        filled = with_unnumbered(ct.aligned(read_mask(case.lung)), fluid)
        if (cavities := numbered_by_nearest(filled, ct.geometry.spacing_mm)) is None:
            raise InputError(f"{case.name}: the 'lungs' mask is not numbered by side.")
        examples.append(ChestExample.from_scan(ct.hu, ct.geometry, cavities, fluid, case.weight))
        images.append(voxel_digest(ct.hu))
        labels.append(voxel_digest(cavities))
    settings = MaskTraining(**asdict(run.schedule), hold_out=hold_out, start=start and start.sha256)
    draft = CardDraft.of(card, settings, cases, images, labels)
    chests = draw(examples, _STATISTICS_CHESTS, np.random.default_rng(0))[0]

    def build(fresh: bool) -> nn.Module:
        built = network()
        if start and fresh:
            restore(built, start.network_bytes(), chests)
        return built

    trainer = run.trainer(build, draft.identity)
    trainer.run(run.schedule.steps, partial(draw, examples, run.schedule.batch_size), loss)
    draft.save(run, trainer, [chests[:1], chests[1:3, :, :24]], (0, 2, 3, 4))
