"""Feature models of formats 2 and 3, as released."""

from pathlib import Path

import pytest
from cohorts import read_rows

import pneumoct

STORED = Path(__file__).parents[1] / "stored"
MODEL, TABLE = STORED / "classifier-2", STORED / "classifier-1.csv"


def test_it_gives_the_same_answers():
    answers = {case.line: case.classification for case in pneumoct.predict(MODEL, TABLE)}
    tested = [row for row in read_rows(MODEL / "predictions.csv") if row["set"] == "test"]
    assert len(tested) == 8
    for row in tested:
        answer = answers[int(row["line"])]
        assert answer.probability == pytest.approx(float(row["probability"]), abs=1e-5)
        assert (answer.label, answer.title) == (row["predicted"], "covid against other")


def test_it_still_knows_its_patients_and_can_be_compared(tmp_path):
    with pytest.raises(pneumoct.InputError, match="trained on 32 of these patients"):
        pneumoct.evaluate_model(MODEL, TABLE, tmp_path / "test")
    comparison = pneumoct.compare_models([MODEL, STORED / "classifier-1"])
    assert comparison.tests[0].same_cases
    for each in comparison.evaluations:
        assert each.scored.main().value == pytest.approx(each.summary.auc.value)


def test_a_model_of_a_number_in_format_3_gives_the_same_answers():
    model = STORED / "classifier-3"
    answers = {
        c.line: c.classification for c in pneumoct.predict(model, STORED / "classifier-3.csv")
    }
    tested = [row for row in read_rows(model / "predictions.csv") if row["set"] == "test"]
    assert len(tested) == 10
    for row in tested:
        assert answers[int(row["line"])].value == pytest.approx(float(row["predicted"]), abs=1e-4)
