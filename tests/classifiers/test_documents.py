"""Cards and metrics as typed documents."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from cohorts import read_json

from pneumoct.classify.classifier import CLASSIFIER_CARDS
from pneumoct.errors import ModelError
from pneumoct.evaluate.documents import ClassifierMetrics
from pneumoct.models.folder import ModelFolder
from pneumoct.segment.models import SHIPPED, SHIPPED_CARDS

STORED = Path(__file__).parents[1] / "stored"
CARDS = sorted([*STORED.glob("*/card.json"), *SHIPPED.glob("*/card.json")])


@pytest.mark.parametrize("file", CARDS, ids=lambda file: file.parent.name)
def test_stored_card_opens_whole_and_fits_its_schema(file):
    card = ModelFolder.open(file.parent, *SHIPPED_CARDS, *CLASSIFIER_CARDS).card
    assert card.model_dump(mode="json", by_alias=True, exclude_unset=True) == read_json(file)
    jsonschema.validate(read_json(file), card.model_json_schema())


@pytest.mark.parametrize(
    "model", ["classifier-1", "classifier-2", "classifier-3", "image-model-1-whole"]
)
def test_stored_metrics_open_whole_and_fit_their_schema(model):
    stored = read_json(STORED / model / "metrics.json")
    assert ClassifierMetrics(**stored).model_dump(mode="json", exclude_unset=True) == stored
    jsonschema.validate(stored, ClassifierMetrics.model_json_schema())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"threshold": "high"}, "threshold"),
        ({"selected": ["f99"]}, "not among the inputs"),
        ({"inputs": {"names": ["f0"], "median": [], "spread": []}}, "differ in length"),
        ({"files": {}}, "no model.onnx"),
        ({"kind": "lobes"}, "is a lobes model"),
        ({"format": "other"}, "not a model folder"),
    ],
)
def test_damaged_card_is_refused_with_the_cause(tmp_path, change, cause):
    model = shutil.copytree(STORED / "classifier-1", tmp_path / "model")
    (model / "card.json").write_text(json.dumps(read_json(model / "card.json") | change))
    with pytest.raises(ModelError, match=cause):
        ModelFolder.open(model, *CLASSIFIER_CARDS)
