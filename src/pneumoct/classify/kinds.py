"""Opening a classifier of whichever kind."""

import os
from pathlib import Path

from pneumoct.classify.cards import (
    CapsuleCard,
    ClassifierCard,
    EnsembleCard,
    ImageCard,
    RadiomicsCard,
)
from pneumoct.classify.feature_model import FeatureModel
from pneumoct.classify.image_model import ImageModel
from pneumoct.models.folder import ModelFolder

CLASSIFIER_CARDS: tuple[type[ClassifierCard], ...] = (RadiomicsCard, CapsuleCard, EnsembleCard)


def open_classifier(path: str | os.PathLike[str]) -> FeatureModel | ImageModel:
    folder = ModelFolder.open(Path(path), *CLASSIFIER_CARDS)
    if isinstance(folder.card, ImageCard):
        return ImageModel(ModelFolder(folder.path, folder.card))
    assert isinstance(folder.card, RadiomicsCard)
    return FeatureModel(ModelFolder(folder.path, folder.card))
