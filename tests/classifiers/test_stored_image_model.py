"""An ensemble of one tiny network as format 1 saved it, with the images that it was tested on."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from cohorts import read_rows

from pneumoct.classify.classifier import open_classifier
from pneumoct.classify.views import Views
from pneumoct.studies.comparison import compare_models

STORED = Path(__file__).parents[1] / "stored"
MODEL = STORED / "image-model-1-whole"


def test_network_of_format_1_repeats_its_test_answers():
    model, tested = open_classifier(MODEL), read_rows(MODEL / "predictions.csv")
    for row in tested:
        image = cv2.imread(STORED / f"image-model-1-views/{row['line']}.png", cv2.IMREAD_GRAYSCALE)
        answer = model.classify_views(Views(image[None], [1], 1, False), np.nan, None)
        assert answer.probability == pytest.approx(float(row["probability"]), abs=1e-3)
        assert answer.label == row["predicted"]
    assert {row["predicted"] for row in tested} == {"covid", "other"}


def test_its_evaluation_can_be_compared():
    first, _ = compare_models([MODEL, STORED / "classifier-1"]).evaluations
    assert first.scored.main().value == first.summary.auc.value == 1
