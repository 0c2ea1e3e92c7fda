"""Does CT add anything to CRP and age? A batch's table, with a spreadsheet's columns."""

import json
import shutil

import numpy as np
import pytest
from cohorts import read_json, read_rows, write_rows

import pneumoct
from pneumoct.classify.classifier import open_classifier
from pneumoct.classify.signatures import signature_text
from pneumoct.errors import InputError
from pneumoct.io.cohort_columns import COLUMNS
from pneumoct.io.table import read_table
from pneumoct.radiomics import Settings
from pneumoct.studies.cohorts.cohort import load_cohort, read_labelled
from pneumoct.studies.cohorts.leakage import link_duplicates
from pneumoct.studies.cohorts.scans import each_input
from pneumoct.studies.cohorts.variables import outcome_of
from pneumoct.volume.resample import resize_planes

pytest.importorskip("optuna")

QUICK = {"folds": 2, "repeats": 1, "trials": 1}


def made_up_scan(seed):
    return resize_planes(np.random.default_rng(seed).normal(size=(10, 6, 6)).astype("f4"), (48, 48))


def batch_rows(patients=22, *, seed=0, features=0):
    """The score decides the outcomes, and CRP says little. Every fifth patient has two scans."""
    rng, rows = np.random.default_rng(seed), []
    settings = Settings(params={"imageType": {"Original": {}}}).to_dict() if features else None
    for n in range(patients):
        extent = 25 * n / patients
        crp = f"{rng.gamma(2, 30) + 6:.1f}".replace(".", ",")
        sheet = {
            "patient": f"secret-{seed}-{n}",
            "age": rng.integers(40, 80),
            "sex": rng.choice(["female", "male"]),
            "CRP": {3: "<5", 7: "", 12: "'-"}.get(n, crp),
            "Ward": ("A", "b", "ICU")[n % 3],
            "Stay": round(3 + extent + rng.normal()),
            "grade": int(3 * n / patients),
            "severe": "yes" if extent + rng.normal() > 15 else "no",
        }
        for _ in range(1 if n % 5 else 2):
            number = 1000 * seed + len(rows)
            row = dict.fromkeys(COLUMNS, "") | sheet
            row |= {"case": f"case-{number}", "status": "ok", "line": len(rows) + 5}
            row |= {
                "score": round(extent + rng.normal()),
                "opacity_percent": 2 * extent + rng.random(),
            }
            row["image_signature"] = signature_text(made_up_scan(number))
            if features:
                row |= {f"original_glcm_F{k}": rng.normal() for k in range(features)}
                row["settings"] = json.dumps(settings)
            rows.append(row)
    return rows


def trained(folder, rows, **settings):
    settings = pneumoct.RadiomicsSettings(**QUICK, **settings)
    pneumoct.train_radiomics(write_rows(folder / "cohort.csv", rows), folder / "model", settings)
    return folder / "model"


@pytest.fixture(scope="module")
def stay(tmp_path_factory):
    """Without radiomics."""
    folder = tmp_path_factory.mktemp("stay")
    return trained(
        folder,
        batch_rows(),
        outcome="stay",
        covariate=["crp", "ward"],
        ignore="severe",
        test_share=0,
    )


@pytest.fixture(scope="module")
def grade(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("grade"), batch_rows(features=1100)
    return trained(folder, rows, outcome="grade", covariate=["CRP", "score"], exclude="sex")


def test_score_adds_to_the_covariates_for_a_number(stay):
    metrics = read_json(stay / "metrics.json")
    assert "auc" not in metrics
    assert set(metrics["mae"]) == set(metrics["r2"]) == {"value", "low", "high"}
    covariates, with_score = metrics["nested"]["steps"]
    assert covariates["adds"] == ["age", "sex", "CRP", "Ward"]
    assert with_score["gain"]["value"] == pytest.approx(
        with_score["r2"]["value"] - max(covariates["r2"]["value"], 0)
    )
    assert with_score["gain"]["low"] > 0
    # The grade is another outcome, but nobody said so.
    assert "over age, sex, CRP and Ward, but that model" in metrics["verdict"]
    assert "does not clearly beat grade" in metrics["verdict"]
    audited = {row["name"] for row in metrics["audit"]["shortcuts"]}
    assert {"the covariates", "grade"} <= audited
    assert not {"CRP", "Stay", "severe"} & audited
    assert metrics["r2"]["value"] > 0.5


def test_three_grades_with_more_features_than_patients(grade):
    metrics, card = read_json(grade / "metrics.json"), read_json(grade / "card.json")
    assert {"CRP", "score"} <= set(card["selected"])
    assert "sex" not in card["inputs"]["names"]
    covariates, with_score, with_radiomics = metrics["nested"]["steps"]
    assert (covariates["adds"], with_score["adds"]) == (["age", "CRP"], ["score"])
    assert with_score["auc"]["value"] > 0.75
    assert with_radiomics["gain"]["low"] < 0
    assert metrics["auc"]["value"] == pytest.approx(
        np.mean([one["auc"]["value"] for one in metrics["by_class"].values()])
    )
    remarks = " ".join(metrics["remarks"])
    assert "read as 3 classes" in remarks
    assert "too small to set test patients aside" in remarks


def test_predictions_join_to_the_table_and_name_no_patient(stay):
    by_case = {row["case"]: row for row in read_rows(stay.parent / "cohort.csv")}
    predictions, folds = read_rows(stay / "predictions.csv"), {}
    assert len(predictions) == len(by_case)
    for row in predictions:
        theirs = by_case[row["case"]]
        assert (float(row["label"]), row["manifest_line"]) == (
            float(theirs["Stay"]),
            theirs["line"],
        )
        assert folds.setdefault(theirs["patient"], row["fold"]) == row["fold"]
    assert not any(b"secret-" in path.read_bytes() for path in stay.iterdir())


def test_material_for_a_paper(stay):
    figures = {path.stem for path in stay.glob("figure-*")}
    assert {"figure-cross-validation-nested", "figure-cross-validation-residuals"} <= figures
    for name in figures:
        assert b"<svg" in (stay / f"{name}.svg").read_bytes()
        assert (stay / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert read_rows(stay / f"{name}.csv")
    table = {(r["characteristic"], r["statistic"]): r for r in read_rows(stay / "table-cohort.csv")}
    assert (table["Patients", "n"]["all patients"], table["CRP", "mean (SD)"]["missing"]) == (
        "22",
        "2",
    )
    assert float(table["score", "mean (SD)"]["standardised_difference"]) > 2
    methods = (stay / "methods.txt").read_text()
    for fact in ("27 cases of 22 patients", "2-fold", "half that limit", "1. Pan F"):
        assert fact in methods
    assert "LASSO" not in methods


@pytest.mark.parametrize(("name", "figure"), [("stay", "r2"), ("grade", "auc")])
def test_evaluate_compare_and_predict(request, run, tmp_path, name, figure):
    model, out = request.getfixturevalue(name), tmp_path / "test"
    rows = batch_rows(12, seed=1, features=1100 * (name == "grade"))
    table = write_rows(tmp_path / "new.csv", rows)
    assert "With the score" in run("evaluate", model, table, "-o", out).out
    metrics = read_json(out / "metrics.json")
    assert metrics["nested"]["steps"][1][figure]["value"] > 0.7
    assert ("severe" in json.dumps(metrics["audit"])) == (name == "grade")
    (pair,) = pneumoct.compare_models([out, out], output=tmp_path / "both.html").tests
    assert (getattr(pair, figure).difference, pair.main.p) == (0, 1)

    run("predict", model, table, "-o", tmp_path / "answers.csv")
    tested = {row["case"]: row for row in read_rows(out / "predictions.csv")}
    answers = read_rows(tmp_path / "answers.csv")
    assert sum(not answer["abstained"] for answer in answers) > 8
    for row, answer in zip(rows, answers, strict=True):
        if not row["CRP"]:
            assert "it needs CRP" in answer["abstained"]
        elif not answer["abstained"]:
            assert answer["predicted"] == tested[answer["case"]]["predicted"]
    lacking = [{key: cell for key, cell in row.items() if key != "CRP"} for row in rows]
    assert "crp" in run("predict", model, write_rows(table, lacking), status=1).err.casefold()


def test_scan_is_answered_only_with_its_covariates(stay, phantom):
    scan = pneumoct.analyze(
        phantom.ct, lobes=phantom.mask(phantom.lobes), lesions=phantom.mask(phantom.lesions)
    )
    model = open_classifier(stay)
    assert (
        "it needs CRP; it needs Ward"
        in pneumoct.analysis.classify(scan, model).classification.abstained
    )
    unknown = model.given({"crp": "48,5", "ward": "C"})
    reason = pneumoct.analysis.classify(scan, unknown).classification.abstained
    assert "not as 'c'" in reason
    assert "CRP" not in reason
    assert "score" not in reason
    with pytest.raises(InputError, match="It takes: CRP, Ward"):
        pneumoct.predict(stay, "scan.nii", covariates={"CPR": 5})
    with pytest.raises(InputError, match="The model needs Ward"):
        pneumoct.predict(stay, "scan.nii", covariates={"CRP": 5})


def test_ids_are_recognised_only_by_the_user_who_trained(stay, run, tmp_path, monkeypatch):
    model = shutil.copytree(stay, tmp_path / "passed-on")
    seen = open_classifier(model).card.seen
    assert seen.among(["secret-0-1"])
    rows = batch_rows(3, seed=1)
    rows[0]["patient"] = "SECRET-0-1"
    command = ("evaluate", model, write_rows(tmp_path / "new.csv", rows), "-o", tmp_path / "test")
    assert "trained on 1 of these patients" in run(*command, status=1).err
    monkeypatch.setattr("pneumoct.io.secrets.secrets_folder", lambda: tmp_path / "none")
    assert not seen.among(["secret-0-1"])
    assert "cannot be recognised by their ids" in run(*command).out
    write_rows(command[2], batch_rows())
    assert "trained on the same image" in run(*command, status=1).err


def test_resized_duplicate_is_found_in_a_batchs_table(tmp_path):
    rows = batch_rows()
    rows[9]["image_signature"] = signature_text(resize_planes(made_up_scan(3), (32, 32)))
    table, _ = read_labelled(write_rows(tmp_path / "cohort.csv", rows), (), "severe")
    assert link_duplicates(load_cohort(table), outcome_of(table, "severe")[0]).duplicates == [
        (3, 9)
    ]


def test_two_lesions_of_one_scan_may_differ_in_their_outcome(tmp_path):
    rows = batch_rows(features=12)
    rows[1] |= {"image_signature": rows[0]["image_signature"], "severe": "yes"}
    assert (rows[0]["patient"], rows[0]["severe"]) == (rows[1]["patient"], "no")
    table, _ = read_labelled(write_rows(tmp_path / "cohort.csv", rows), (), "severe")
    cohort = link_duplicates(load_cohort(table), outcome_of(table, "severe")[0])
    assert len(cohort.table) == len(rows)


def test_absent_lesions_are_a_blank_mask(tmp_path):
    (tmp_path / "ct.nii").touch()
    rows = [{"path": "ct.nii", "lesions": cell} for cell in ("None", "")]
    table = read_table(write_rows(tmp_path / "scans.csv", rows), ["path"])
    assert each_input(table, lambda case: case.blank_masks, lambda *_: None) == [("lesions",), ()]


def test_a_spreadsheets_column_is_not_mistaken_for_the_batchs_own(tmp_path):
    theirs = {"manifest_score": "Stay", "manifest_status": "severe", "manifest_laterality": "Ward"}
    rows = [row | {name: row[ours] for name, ours in theirs.items()} for row in batch_rows()]
    remarks = read_labelled(write_rows(tmp_path / "cohort.csv", rows), (), "score")[1]
    assert "'manifest_score'" in remarks[0]
    with pytest.raises(InputError, match="'manifest_status'"):
        trained(tmp_path, rows, outcome="status")
    with pytest.raises(InputError, match="'manifest_laterality'"):
        trained(tmp_path, rows, outcome="severe", covariate="laterality")
