"""Training the lung and lesion network, afresh or from a trained one."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit

from pneumoct.errors import InputError, ModelError
from pneumoct.io.reading import read_ct
from pneumoct.models.cards import SegmentationCard, SegmentationTraining
from pneumoct.models.folder import ModelFolder
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.segmenter import DEFAULT, Segmenter, on_working_slices
from pneumoct.segment.slice_channels import EFFUSION, LESION, LUNG, OUTPUTS, PNEUMOTHORAX
from pneumoct.segment.slices import Predictor, main_pieces, predict_logits
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.loop import Trainer
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.architectures import Architecture
from pneumoct.train.masks.augment import Augmentation
from pneumoct.train.masks.cases import LabelledCase
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.restore import restore
from pneumoct.train.masks.slice_examples import FULL, Example, draw_batch
from pneumoct.train.masks.slice_network import SliceNetwork, partial_label_loss
from pneumoct.volume.geometry import Array

# After this share of the steps the network labels the lungs that the manifest leaves open.
# It has seen only its own training patients, so nothing leaks from a held-out fold.
SELF_LABEL_AT = 0.3
# The sickest lungs need a network that knows healthy ones, so they get a second cycle.
FULL_AUGMENTATION_SHARE = 1 / 3
_STATISTICS_CROPS = 64
_UNTRAINED = Source(pretrained=False)
_IN_LUNG, _IN_PLEURA = [LUNG, LESION], [EFFUSION, PNEUMOTHORAX]
_EXCLUDES = dict.fromkeys(_IN_LUNG, _IN_PLEURA) | dict.fromkeys(_IN_PLEURA, _IN_LUNG)


class _Data:
    """The training scans on the working grid, and the card's account of them."""

    def __init__(self, cases: list[LabelledCase], settings: SegmentationTraining) -> None:
        self.architecture, self.examples, self.images, labels = settings.architecture, [], [], []
        for case in cases:
            ct = read_ct(case.ct)
            example = Example.from_scan(ct.hu, ct.geometry, case.masks_on(ct), case.weight)
            self.examples.append(example)
            self.images.append(voxel_digest(ct.hu))
            labels += ["" if mask is None else voxel_digest(mask) for mask in example.labels]
        self.draft = CardDraft.of(SegmentationCard, settings, cases, self.images, labels)

    def seldom_labelled(self) -> set[int]:
        """The outputs for which most of the batches would have no label."""
        known = [[label is not None for label in own.labels] for own in self.examples]
        shares = np.average(known, axis=0, weights=[own.weight for own in self.examples])
        return set(np.flatnonzero(shares < 0.5).tolist())

    def fill_labels(self, predict: Predictor, work: Path, outputs: set[int]) -> None:
        """The network labels these outputs, wherever the manifest leaves them open."""
        for index, example in enumerate(self.examples):
            if open_outputs := {n for n in outputs if example.labels[n] is None}:
                found = _model_labels(predict, example, work / f"labels-{index}.npy")
                # What the user drew counts first: a lesion is lung, and lung is no pleura.
                if (lung := example.labels[LUNG]) is not None:
                    found[LESION] = np.minimum(found[LESION], lung)
                for drawn, excluded in _EXCLUDES.items():
                    if (label := example.labels[drawn]) is not None:
                        found[excluded] = np.minimum(found[excluded], FULL - label)
                labels = (
                    found[n] if n in open_outputs else example.labels[n] for n in range(OUTPUTS)
                )
                self.examples[index] = replace(example, labels=tuple(labels))

    def train(self, trainer: Trainer, until: int, augmentation: Augmentation) -> None:
        pool = [e for e in self.examples if any(label is not None for label in e.labels)]
        batches = partial(
            draw_batch, pool, trainer.schedule.batch_size, augmentation, self.architecture
        )
        trainer.run(until, batches, partial_label_loss)

    def crops(self, count: int) -> Array:
        rng = np.random.default_rng(0)
        return draw_batch(self.examples, count, Augmentation.FULL, self.architecture, rng)[0]

    def finish(self, run: Run, trainer: Trainer) -> None:
        crops = self.crops(_STATISTICS_CROPS)
        samples = [crops[:1], crops[1:4, :, :80]]
        quantise_on = crops if self.architecture == DEFAULT else None
        self.draft.save(run, trainer, samples, (0, 2, 3), quantise_on)


def fit_segmentation(
    manifest: Path, run: Run, architecture: Architecture, source: Source, *, hold_out: int | None
) -> None:
    run = replace(run, schedule=replace(run.schedule, restart_share=FULL_AUGMENTATION_SHARE))
    cases = training_cases(run, manifest, "path", hold_out)
    if not any(case.lung for case in cases) or not any(case.lesion for case in cases):
        raise InputError("Training needs at least one 'lungs' mask and one 'lesions' mask.")
    settings = SegmentationTraining(
        **asdict(run.schedule),
        hold_out=hold_out,
        architecture=architecture.name,
        width=architecture.width,
        pretrained=source.pretrained,
    )
    data = _Data(cases, settings)
    trainer = run.trainer(
        lambda fresh: architecture.build(source if fresh else _UNTRAINED), data.draft.identity
    )
    data.train(trainer, int(SELF_LABEL_AT * run.schedule.restart_at), Augmentation.BASIC)
    predict = on_working_slices(trainer.predict, architecture.name, data.crops(1).shape[1])
    data.fill_labels(predict, run.work, {LUNG})
    data.train(trainer, run.schedule.restart_at, Augmentation.BASIC)
    data.train(trainer, run.schedule.steps, Augmentation.FULL)
    data.finish(run, trainer)


def fine_tune_segmentation(
    manifest: Path, run: Run, start: ModelFolder[SegmentationCard], *, hold_out: int | None
) -> None:
    if (architecture := start.card.settings.architecture) != DEFAULT:
        raise ModelError(
            f"Fine-tuning takes a {DEFAULT} network, and {start.path} is {architecture}."
        )
    cases = training_cases(run, manifest, "path", hold_out)
    if not any(case.has_masks for case in cases):
        raise InputError("Fine-tuning needs at least one 'lungs', 'lesions' or 'pleura' mask.")
    exported = start.network_bytes()
    settings = SegmentationTraining(**asdict(run.schedule), hold_out=hold_out, start=start.sha256)
    data = _Data(cases, settings)
    # A patient whom the first network learnt from is no test of this one.
    seen = start.card.seen.joined((case.patient for case in cases), data.images)
    data.draft = replace(data.draft, seen=seen)

    def build(fresh: bool) -> SliceNetwork:
        network = SliceNetwork(_UNTRAINED)
        if fresh:
            restore(network, exported, data.crops(_STATISTICS_CROPS))
        return network

    trainer = run.trainer(build, data.draft.identity)
    # With few lesion masks, the painted lesions would teach that any lung may be one.
    data.fill_labels(Segmenter.of(start).predict, run.work, {LUNG} | data.seldom_labelled())
    data.train(trainer, run.schedule.steps, Augmentation.FULL)
    data.finish(run, trainer)


def _model_labels(predict: Predictor, example: Example, cache: Path) -> Array:
    """One for each output. Kept on disk, because a resumed run no longer has their network."""
    if not cache.exists():
        logits = predict_logits(predict, example.hu)
        found = logits.max(axis=0) > 0
        stray = found & ~main_pieces(found)
        labels = np.where(stray | (logits < -1.5), 0, expit(2 * logits))
        unfinished = cache.with_name(f"unfinished-{cache.name}")
        np.save(unfinished, np.rint(labels * FULL).astype(np.uint8))
        unfinished.replace(cache)
    return np.load(cache)
