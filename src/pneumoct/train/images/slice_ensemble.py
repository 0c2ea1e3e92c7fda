"""The ensemble paper's protocol: a head for each backbone, chosen within folds, and a vote."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from pneumoct.classify.cards import EnsembleCard, EnsembleTraining, FeatureSweep, HeadTraining
from pneumoct.classify.outcome import Outcome
from pneumoct.classify.voting import Calibration, Pooling
from pneumoct.errors import ModelError
from pneumoct.train.engine.backbones import GreyBackbone, Source
from pneumoct.train.engine.epochs import cross_entropy, fit_epochs
from pneumoct.train.engine.loop import PlainAdam, choose_device, steps_per_pass
from pneumoct.train.engine.run import Run
from pneumoct.train.images.ensemble_network import ExportedEnsemble, Heads, Member, fit_heads
from pneumoct.train.images.examples import (
    Images,
    embeddings_of,
    embeddings_of_maps,
    frozen_features,
)
from pneumoct.train.images.trained import TrainedNetwork, class_scores
from pneumoct.train.settings import EnsembleSettings
from pneumoct.volume.geometry import Array

SIZE = 224
FOLDS = 4
_POOLING = Pooling.TOP_QUARTER
_FINE_TUNING_RATE = 1e-5


@dataclass(frozen=True, eq=False)
class _Fitted:
    """`scores` are of the images of `held_out`, from heads that had not seen those patients."""

    member: Member
    held_out: Images
    scores: Array
    embeddings: Array
    sweep: FeatureSweep
    curves: list[list[list[float]]]


def load_backbones(settings: EnsembleSettings) -> dict[str, GreyBackbone]:
    """Loaded first, so that a missing one does not wait until every scan has been read."""
    torch.manual_seed(settings.seed)
    source = Source(settings.pretrained, settings.backbone_folder)
    # The last stage knows ImageNet's objects, and the one before it textures.
    stage = -1 if settings.last_stage else -2
    backbones, failures = {}, []
    for name in settings.backbones:
        try:
            backbones[name] = GreyBackbone(name, source, stage)
        except ModelError as error:
            failures.append(str(error))
        else:
            backbones[name].grid_at(SIZE)
    # A smaller ensemble is another model, so that is left to the user to ask for.
    if failures and backbones:
        failures.append(
            f"To train with the others alone, set `backbones` to {','.join(backbones)}."
        )
    if failures:
        raise ModelError("\n".join(failures))
    return backbones


def fine_tuning_runs(run: Run, count: int) -> list[Run]:
    return [replace(run, part=f".{number + 1}") for number in range(count)]


class EnsembleTrainer:
    """Fits each member on the same images and folds.

    A checkpoint is resumed only for the same `identity` of the data.
    """

    def __init__(
        self,
        images: Images,
        folds: list[tuple[Array, Array]],
        outcome: Outcome,
        settings: EnsembleSettings,
        cache: Path,
        identity: object,
    ) -> None:
        self.images, self.folds, self.outcome = images, folds, outcome
        self.cache, self.identity = cache, identity
        self.case_of_image = np.repeat(np.arange(len(images.cases)), images.counts)
        self.settings = EnsembleTraining(
            **dict(settings),
            heads=HeadTraining(**dict(settings), counts=tuple(sorted(set(settings.features)))),
            fine_tune_epochs=settings.fine_tune,
            folds=len(folds),
        )

    def fit(self, backbones: dict[str, GreyBackbone], run: Run) -> TrainedNetwork:
        parts = zip(backbones.items(), fine_tuning_runs(run, len(backbones)), strict=True)
        fitted = [self._fit_member(name, backbone, part) for (name, backbone), part in parts]
        held_out, scores = fitted[0].held_out, np.stack([each.scores for each in fitted], axis=1)
        by_slice = Calibration.fit(self.outcome, scores, held_out.labels)
        return TrainedNetwork(
            ExportedEnsemble([each.member for each in fitted], by_slice.slopes),
            list(backbones),
            _POOLING,
            Calibration.fit(self.outcome, held_out.pooled(scores, _POOLING), held_out.case_labels),
            by_slice,
            np.column_stack([each.embeddings for each in fitted]),
            partial(
                EnsembleCard,
                settings=self.settings,
                selection={name: each.sweep for name, each in zip(backbones, fitted, strict=True)},
                training_curves=[curve for each in fitted for curve in each.curves],
            ),
        )

    def _fit_member(self, name: str, backbone: GreyBackbone, run: Run) -> _Fitted:
        settings, device = self.settings, choose_device(run.device)
        cases, copies = self.images.cases, settings.copies
        maps = frozen_features(
            backbone, cases, copies, self.cache, device, run.progress, pool=settings.pool
        )
        features, counts = maps.reshape(-1, maps[0, 0].size), settings.heads.counts
        scores, by_fold = np.zeros((len(self.case_of_image), len(counts), self.outcome.width)), []
        for train, test in self.folds:
            by_fold.append(self._heads(features, train))
            rows = np.flatnonzero(np.isin(self.case_of_image, test))
            scores[rows] = by_fold[-1].scores(features, rows)
            run.progress(len(by_fold), FOLDS, f"{name}: choosing features")
        aucs = [self._auc(scores[:, head]) for head in range(len(counts))]
        best = int(np.argmax(aucs))
        sweep = FeatureSweep(
            offered=features.shape[1],
            chosen=min(counts[best], features.shape[1]),
            auc_by_count={count: round(auc, 4) for count, auc in zip(counts, aucs, strict=True)},
        )
        if self.settings.fine_tune_epochs:
            member = Member(backbone, by_fold[0], best, maps.shape[2:])
            return self._fine_tuned(name, member, sweep, run)
        heads = self._heads(features, np.arange(len(self.images.counts)))
        embeddings = embeddings_of_maps(backbone, maps[0])
        member = Member(backbone, heads, best, maps.shape[2:])
        return _Fitted(member, self.images, scores[:, best], embeddings, sweep, [])

    def _auc(self, scores: Array) -> float:
        """Over the cases. With several classes, the mean of each against the rest."""
        predictions = self.outcome.expected(self.images.pooled(scores, _POOLING))
        return float(roc_auc_score(self.outcome.encoded(self.images.case_labels), predictions))

    def _heads(self, features: Array, cases: Array) -> Heads:
        rows = np.flatnonzero(np.isin(self.case_of_image, cases))
        copies = rows + len(self.case_of_image) * np.arange(self.settings.copies + 1)[:, None]
        labels, width = self.images.labels[rows], self.outcome.width
        return fit_heads(features, copies, labels, width, self.settings.heads)

    def _fine_tuned(self, name: str, member: Member, sweep: FeatureSweep, run: Run) -> _Fitted:
        """The first fold's head goes on learning with its backbone; that fold validates."""
        size, seed = self.settings.heads.batch_size, self.settings.heads.seed
        training, validation = map(self.images.where, self.folds[0])
        epochs = self.settings.fine_tune_epochs
        steps = epochs * steps_per_pass(len(training.labels), size)
        run = replace(run, schedule=PlainAdam(steps, size, _FINE_TUNING_RATE, seed))
        trainer = run.trainer(lambda _: member, [self.settings, name, self.identity])
        fitted = fit_epochs(trainer, training, validation, cross_entropy, epochs, run.work)
        embeddings = embeddings_of(member.backbone, training.images, trainer.device)
        scores = class_scores(fitted.outputs).numpy()
        return _Fitted(member.cpu(), validation, scores, embeddings, sweep, [fitted.curve])
