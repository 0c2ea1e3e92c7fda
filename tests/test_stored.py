"""What a released version wrote must go on opening. The files in `stored` are never regenerated."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
from cohorts import feature_rows, read_json, read_rows, write_rows

from pneumoct import read_result
from pneumoct.analysis.document import schema
from pneumoct.batch.records import CohortFolder

STORED = Path(__file__).with_name("stored")


def part_like(content, stored):
    """The content without the keys that later releases added."""
    if isinstance(stored, list):
        return [part_like(*pair) for pair in zip(content, stored, strict=True)]
    if not isinstance(stored, dict):
        return content
    return {key: part_like(content[key], value) for key, value in stored.items()}


def test_classifier_of_format_1_gives_the_same_answers(run, tmp_path):
    model, table = STORED / "classifier-1", STORED / "classifier-1.csv"
    run("predict", model, table, "-o", tmp_path / "answers.csv")
    answers = {row["line"]: row["probability"] for row in read_rows(tmp_path / "answers.csv")}
    tested = [row for row in read_rows(model / "predictions.csv") if row["set"] == "test"]
    assert [float(answers[row["line"]]) for row in tested] == pytest.approx(
        [float(row["probability"]) for row in tested], abs=1e-5
    )
    assert (
        "trained on 32 of these patients"
        in run("evaluate", model, table, "-o", tmp_path / "a", status=1).err
    )
    run(
        "evaluate",
        model,
        write_rows(tmp_path / "new.csv", feature_rows(6, seed=5, prefix="new")),
        "-o",
        tmp_path / "b",
    )
    assert "DeLong" in run("compare", model, tmp_path / "b").out


def test_batch_of_format_1_opens():
    folder = CohortFolder(STORED / "batch-1")
    (case,) = (path.name for path in (folder.path / "cases").iterdir())
    result = read_json(folder.result(case) / "result.json")
    assert folder.read(case).row["score"] == result["severity"]["score"] == 3


def test_batch_and_result_of_format_2_open_whole():
    folder = CohortFolder(STORED / "batch-2")
    stored = read_json(folder.result("sample") / "result.json")
    opened = read_result(folder.result("sample"))
    assert part_like(opened.document.model_dump(mode="json"), stored) == stored
    assert (opened.foci, opened.findings, opened.lobes["left_upper"].gas_ml) == (None, None, None)
    jsonschema.validate(stored, schema())
    assert "/ 20" in opened._repr_html_()
    assert folder.read("sample").row["score"] == stored["severity"]["score"]
    assert stored["provenance"]["removed"] == ["right_middle"]


def test_result_of_version_0_5_opens_whole():
    output = STORED / "batch-2-v0.5"
    stored, opened = (
        read_json(output / "cases/opaque/result.json"),
        read_result(output / "cases/opaque"),
    )
    assert part_like(opened.document.model_dump(mode="json"), stored) == stored
    assert (opened.lungs.density, opened.thirds, opened.rows()[0]["haa_percent"]) == (None,) * 3
    jsonschema.validate(stored, schema())


def test_a_later_format_is_refused_by_name(run, tmp_path):
    model = shutil.copytree(STORED / "classifier-1", tmp_path / "model")
    (model / "card.json").write_text(
        json.dumps(read_json(model / "card.json") | {"format_version": 99})
    )
    assert "later version" in run("predict", model, STORED / "classifier-1.csv", status=1).err
