"""Training the lung and lesion network."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from pneumoct.errors import InputError
from pneumoct.evaluate.seen import voxel_digest
from pneumoct.io.reading import read_ct
from pneumoct.segment.slices import main_pieces, predict_logits
from pneumoct.train.loop import Trainer
from pneumoct.train.run import Run, describe_cases
from pneumoct.train.slice_examples import FULL, Example, draw_batch
from pneumoct.train.slice_network import BACKBONE, SliceNetwork, partial_label_loss
from pneumoct.volume.geometry import Array

# After this share of the steps the network labels the lungs that the manifest leaves open.
# It has seen only its own training patients, so nothing leaks from a held-out fold.
SELF_LABEL_AT = 0.3
# A lobe without air has only its surroundings to go by, so these come last, in a cycle of their
# own.
AIRLESS_SHARE = 1 / 6


def train_segmentation(manifest: Path, run: Run, *, hold_out: int | None, pretrained: bool) -> None:
    run = replace(run, schedule=replace(run.schedule, restart_share=AIRLESS_SHARE))
    cases = run.training_cases(manifest, "ct", hold_out)
    if not any(case.lung for case in cases) or not any(case.lesion for case in cases):
        raise InputError("Training needs at least one 'lung' mask and one 'lesion' mask.")
    examples, images, labels = [], [], []
    for case in cases:
        ct = read_ct(case.ct)
        examples.append(
            example := Example.from_scan(ct.hu, ct.geometry, *case.masks_on(ct), case.weight)
        )
        images.append(voxel_digest(ct.hu))
        labels += [
            "" if mask is None else voxel_digest(mask) for mask in (example.lung, example.lesion)
        ]
    settings = {"hold_out": hold_out, "backbone": BACKBONE, "pretrained": pretrained}
    card = {"kind": "segmentation", "settings": settings} | describe_cases(cases, images, labels)
    trainer = run.trainer(lambda fresh: SliceNetwork(pretrained=pretrained and fresh), card)

    def train(until: int, pool: list[Example], *, airless: bool = False) -> None:
        trainer.run(
            until,
            partial(draw_batch, pool, run.schedule.batch_size, airless=airless),
            partial_label_loss,
        )

    labelled = [e for e in examples if e.lung is not None or e.lesion is not None]
    train(int(SELF_LABEL_AT * run.schedule.restart_at), labelled)
    for index, example in enumerate(examples):
        if example.lung is None:
            lung = _model_labelled_lung(trainer, example, run.work / f"lung-{index}.npy")
            examples[index] = example.with_lung(lung)
    train(run.schedule.restart_at, examples)
    train(run.schedule.steps, examples, airless=True)
    crops = draw_batch(examples, 4, np.random.default_rng(0))[0]
    run.finish(trainer, [crops[:1], crops[1:, :, :128]], (0, 2, 3), card)


def _model_labelled_lung(trainer: Trainer, example: Example, cache: Path) -> Array:
    """Kept on disk, because a resumed run no longer has the network that made it."""
    if not cache.exists():
        logits, _ = predict_logits(trainer.predict, example.hu)
        stray = (logits > 0) & ~main_pieces(logits > 0)
        lung = np.where(stray | (logits < -1.5), 0, expit(2 * logits))
        unfinished = cache.with_name(f"unfinished-{cache.name}")
        np.save(unfinished, np.rint(lung * FULL).astype(np.uint8))
        unfinished.replace(cache)
    return np.load(cache)
