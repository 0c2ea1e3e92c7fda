"""Training the lung and lesion network, afresh or from a trained one."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit
from torch import Tensor, nn

from pneumoct.errors import InputError, ModelError
from pneumoct.measure.overlap import dice
from pneumoct.models.cards import SegmentationCard, SegmentationTraining
from pneumoct.models.folder import ModelFolder
from pneumoct.models.seen import voxel_digest
from pneumoct.segment.segmenter import DEFAULT, Segmenter, on_working_slices
from pneumoct.segment.slice_channels import EFFUSION, LESION, LUNG, OUTPUTS, PNEUMOTHORAX
from pneumoct.segment.slices import Predictor, main_pieces, predict_logits
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.batches import BatchMaker
from pneumoct.train.engine.loop import Trainer
from pneumoct.train.engine.run import Run
from pneumoct.train.masks.architectures import Architecture
from pneumoct.train.masks.augment import Augmentation
from pneumoct.train.masks.cases import LabelledCase
from pneumoct.train.masks.draft import CardDraft, training_cases
from pneumoct.train.masks.restore import restore
from pneumoct.train.masks.slice_examples import FULL, Example, draw_batch
from pneumoct.train.masks.slice_network import SliceNetwork, distilled_loss, partial_label_loss
from pneumoct.volume.geometry import Array

# After this share of the steps the network labels the lungs that the manifest leaves open.
# It has seen only its own training patients, so nothing leaks from a held-out fold.
SELF_LABEL_AT = 0.3
# The sickest lungs need a network that knows healthy ones, so they get a second cycle.
FULL_AUGMENTATION_SHARE = 1 / 3
_STATISTICS_CROPS, _VALIDATION_SLICES = 64, 48
_UNTRAINED = Source(pretrained=False)
_IN_LUNG, _IN_PLEURA = [LUNG, LESION], [EFFUSION, PNEUMOTHORAX]
_EXCLUDES = dict.fromkeys(_IN_LUNG, _IN_PLEURA) | dict.fromkeys(_IN_PLEURA, _IN_LUNG)


class SliceData:
    """The training scans on the working grid, the card's account of them, and held-out slices."""

    def __init__(self, run: Run, manifest: Path, settings: SegmentationTraining) -> None:
        self.run, self.architecture = run, settings.architecture
        self.cases, held_out = training_cases(run, manifest, "path", settings.hold_out)
        self.examples, self.images = map(list, zip(*map(_read, self.cases), strict=True))
        masks = (mask for example in self.examples for mask in example.labels)
        labels = ["" if mask is None else voxel_digest(mask) for mask in masks]
        self.draft = CardDraft.of(SegmentationCard, settings, self.cases, self.images, labels)
        self.held_out = [_read(case)[0] for case in held_out if case.lung or case.lesion]

    def trainer(self, build: Callable[[bool], nn.Module]) -> Trainer:
        trainer = self.run.trainer(build, self.draft.identity)
        trainer.validate = partial(_held_out_dice, self.predictor(trainer), self.held_out)
        return trainer

    def predictor(self, trainer: Trainer) -> Predictor:
        return on_working_slices(trainer.predict, self.architecture, self.crops(1).shape[1])

    def seldom_labelled(self) -> set[int]:
        """The outputs for which most of the batches would have no label."""
        known = [[label is not None for label in e.labels] for e in self.examples]
        shares = np.average(known, axis=0, weights=[e.weight for e in self.examples])
        return set(np.flatnonzero(shares < 0.5).tolist())

    def fill_labels(self, predict: Predictor, outputs: set[int]) -> None:
        """Pseudo-label these outputs, wherever the manifest leaves them open."""
        for index, example in enumerate(self.examples):
            if open_outputs := {n for n in outputs if example.labels[n] is None}:
                found = _pseudo_labels(predict, example, self.run.work / f"labels-{index}.npy")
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

    def train(
        self,
        trainer: Trainer,
        until: int,
        augmentation: Augmentation,
        teacher: Trainer | None = None,
    ) -> None:
        pool = [e for e in self.examples if any(label is not None for label in e.labels)]
        size = trainer.schedule.batch_size
        batches = partial(draw_batch, pool, size, augmentation, self.architecture)
        loss: Callable[..., Tensor] = partial_label_loss
        if teacher:
            batches, loss = partial(_with_inputs, batches), partial(distilled_loss, teacher.network)
        trainer.run(until, batches, loss, workers=self.run.workers)

    def train_afresh(self, trainer: Trainer) -> None:
        schedule = trainer.schedule
        self.train(trainer, int(SELF_LABEL_AT * schedule.restart_at), Augmentation.BASIC)
        self.fill_labels(self.predictor(trainer), {LUNG})
        self.train(trainer, schedule.restart_at, Augmentation.BASIC)
        self.train(trainer, schedule.steps, Augmentation.FULL)

    def crops(self, count: int) -> Array:
        rng = np.random.default_rng(0)
        return draw_batch(self.examples, count, Augmentation.FULL, self.architecture, rng)[0]

    def finish(self, trainer: Trainer) -> None:
        crops = self.crops(_STATISTICS_CROPS)
        samples = [crops[:1], crops[1:4, :, :80]]
        quantise_on = crops if self.architecture == DEFAULT else None
        self.draft.save(self.run, trainer, samples, (0, 2, 3), quantise_on)


def fit_segmentation(
    manifest: Path,
    run: Run,
    architecture: Architecture,
    source: Source,
    *,
    hold_out: int | None,
    teacher: Trainer | None = None,
) -> None:
    """With a `teacher`, the network learns the mean of its answers and the labels."""
    restart_share = 0 if teacher else FULL_AUGMENTATION_SHARE
    run = replace(run, schedule=replace(run.schedule, restart_share=restart_share))
    settings = SegmentationTraining(
        **asdict(run.schedule),
        hold_out=hold_out,
        architecture=architecture.name,
        width=architecture.width,
        pretrained=source.pretrained,
    )
    data = SliceData(run, manifest, settings)
    if not any(case.lung for case in data.cases) or not any(case.lesion for case in data.cases):
        raise InputError("Training needs at least one 'lungs' mask and one 'lesions' mask.")
    trainer = data.trainer(lambda fresh: architecture.build(source if fresh else _UNTRAINED))
    if teacher:
        data.fill_labels(teacher.predict, {LUNG})
        data.train(trainer, run.schedule.steps, Augmentation.FULL, teacher)
    else:
        data.train_afresh(trainer)
    data.finish(trainer)


def fine_tune_segmentation(
    manifest: Path, run: Run, start: ModelFolder[SegmentationCard], *, hold_out: int | None
) -> None:
    if (architecture := start.card.settings.architecture) != DEFAULT:
        raise ModelError(
            f"Fine-tuning takes a {DEFAULT} network, and {start.path} is {architecture}."
        )
    exported = start.network_bytes()
    settings = SegmentationTraining(**asdict(run.schedule), hold_out=hold_out, start=start.sha256)
    data = SliceData(run, manifest, settings)
    if not any(case.has_masks for case in data.cases):
        raise InputError("Fine-tuning needs at least one 'lungs', 'lesions' or 'pleura' mask.")
    # A patient whom the first network learnt from is no test of this one.
    seen = start.card.seen.joined((case.patient for case in data.cases), data.images)
    data.draft = replace(data.draft, seen=seen)

    def build(fresh: bool) -> SliceNetwork:
        network = SliceNetwork(_UNTRAINED)
        if fresh:
            restore(network, exported, data.crops(_STATISTICS_CROPS))
        return network

    trainer = data.trainer(build)
    # With few lesion masks, the painted lesions would teach that any lung may be one.
    data.fill_labels(Segmenter.of(start).predict, {LUNG} | data.seldom_labelled())
    data.train(trainer, run.schedule.steps, Augmentation.FULL)
    data.finish(trainer)


def _read(case: LabelledCase) -> tuple[Example, str]:
    ct = case.read_scan()
    example = Example.from_scan(ct.hu, ct.geometry, case.masks_on(ct), case.weight)
    return example, voxel_digest(ct.hu)


def _with_inputs(make_batch: BatchMaker, rng: np.random.Generator) -> tuple[Array, ...]:
    """The inputs once more among the targets, for the teacher."""
    batch = make_batch(rng)
    return *batch, batch[0]


def _held_out_dice(predict: Predictor, examples: list[Example]) -> str:
    """Of the bare network, pooled over evenly spaced slices as they are."""
    pairs: dict[str, list[Array]] = {}
    for example in examples:
        count = min(len(example.hu), _VALIDATION_SLICES // len(examples))
        slices = ((np.arange(count) + 0.5) * len(example.hu) / count).astype(int)
        logits = predict_logits(predict, example.hu, slices=slices)
        for name, output in (("lungs", LUNG), ("lesions", LESION)):
            if (label := example.labels[output]) is not None:
                masks = np.stack([logits[output] > 0, label[slices] > FULL // 2])
                pairs.setdefault(name, []).append(masks.reshape(2, -1))
    scores = [f"{name} {dice(*np.hstack(masks)):.3f}" for name, masks in pairs.items()]
    return f"held-out Dice: {', '.join(scores)}" if scores else ""


def _pseudo_labels(predict: Predictor, example: Example, cache: Path) -> Array:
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
