"""Training the capsule network, and calibrating it on validation patients."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from scipy.special import expit
from torch import Tensor

from pneumoct.classify.cards import CapsuleCard, CapsuleTraining
from pneumoct.classify.outcome import Outcome, SeveralClasses
from pneumoct.classify.voting import Calibration, Pooling
from pneumoct.train.engine.backbones import Source
from pneumoct.train.engine.epochs import Fitted, cross_entropy, fit_epochs
from pneumoct.train.engine.loop import Schedule, choose_device, steps_per_pass
from pneumoct.train.engine.run import Run
from pneumoct.train.images.capsules import (
    CapsuleNetwork,
    ExportedCapsules,
    spread_loss,
    spread_margin,
)
from pneumoct.train.images.examples import (
    FeatureMaps,
    Images,
    embeddings_of,
    embeddings_of_maps,
    frozen_features,
)
from pneumoct.train.images.trained import TrainedNetwork, class_scores
from pneumoct.train.settings import CapsuleSettings
from pneumoct.volume.geometry import Array

# A smaller cohort is passed through more than once an epoch, or it would get too few steps.
FEWEST_IMAGES_AN_EPOCH = 128


def untrained_network(settings: CapsuleSettings, outcome: Outcome) -> CapsuleNetwork:
    """Built first, so that a missing backbone does not wait until every scan has been read."""
    torch.manual_seed(settings.seed)
    return CapsuleNetwork(
        settings.backbone,
        Source(settings.pretrained, settings.backbone_folder),
        size=settings.size,
        grid=settings.grid,
        classes=len(outcome.names),
        capsules=settings.capsules,
    )


def fit_mip_capsule(
    network: CapsuleNetwork,
    training: Images,
    validation: Images,
    outcome: Outcome,
    settings: CapsuleSettings,
    run: Run,
    cache: Path,
    identity: object,
) -> TrainedNetwork:
    fitted, embeddings = fit_network(network, training, validation, settings, run, cache, identity)
    scores = class_scores(fitted.outputs).numpy()[:, None]
    pooling = Pooling.TOP_QUARTER if settings.mip else Pooling.MAJORITY
    described = CapsuleTraining(**_described(settings, training), kept_epoch=fitted.kept_epoch)
    return TrainedNetwork(
        ExportedCapsules(network),
        [settings.backbone],
        pooling,
        _calibrated(outcome, validation.pooled(scores, pooling), validation.case_labels),
        _calibrated(outcome, scores, validation.labels),
        embeddings,
        partial(CapsuleCard, settings=described, training_curves=[fitted.curve]),
    )


def fit_network(
    network: CapsuleNetwork,
    training: Images,
    validation: Images,
    settings: CapsuleSettings,
    run: Run,
    cache: Path,
    identity: object,
) -> tuple[Fitted, Array]:
    """Trains the head, or the whole network. Also gives the training images' embeddings.

    A checkpoint is resumed only for the same `identity` of the data.
    """
    run = replace(run, schedule=_schedule(settings, training))
    learner = network if settings.trains_backbone else network.head
    trainer = run.trainer(lambda _: learner, [_described(settings, training), identity])
    loss = partial(_spread, settings.epochs) if settings.capsules else cross_entropy
    fit = partial(fit_epochs, trainer, loss=loss, epochs=settings.epochs, work=run.work)
    if settings.trains_backbone:
        fitted = fit(training, validation)
        return fitted, embeddings_of(network.backbone, training.images, trainer.device)

    def mapped(images: Images, copies: int) -> FeatureMaps:
        device = choose_device(run.device)
        maps = frozen_features(network.backbone, images.cases, copies, cache, device, run.progress)
        return FeatureMaps(maps, images.labels, images.patients)

    # Frozen features never drift, so their statistics are the plain mean of all batches so far.
    network.head.standardise.momentum = None
    learned = mapped(training, settings.copies)
    fitted = fit(learned, mapped(validation, 0))
    return fitted, embeddings_of_maps(network.backbone, learned.maps[0])


def _schedule(settings: CapsuleSettings, training: Images) -> Schedule:
    epoch = steps_per_pass(max(len(training.labels), FEWEST_IMAGES_AN_EPOCH), settings.batch_size)
    steps = settings.epochs * epoch
    return Schedule(steps, settings.batch_size, settings.learning_rate, settings.seed)


def _described(settings: CapsuleSettings, training: Images) -> dict[str, Any]:
    described = settings.model_dump(include=set(CapsuleTraining.model_fields))
    if settings.trains_backbone:
        described |= {"end_to_end": True, "copies": None}
    return described | asdict(_schedule(settings, training))


def _spread(epochs: int, lengths: Tensor, labels: Tensor, epochs_done: float) -> Tensor:
    return spread_loss(lengths, labels, spread_margin(epochs_done, epochs))


def _calibrated(outcome: Outcome, scores: Array, labels: Array) -> Calibration:
    """The call stays the paper's: the longest capsule, or the slices' majority.

    The validation patients are few, so their mix of classes must not move it.
    """
    if isinstance(outcome, SeveralClasses):
        line = outcome.calibration(scores[:, 0], labels, slope_only=True)
        return Calibration([line.slope], list(line.offsets), None)
    fitted = Calibration.fit(outcome, scores, labels)
    return replace(fitted, threshold=float(expit(fitted.offsets[0])))
