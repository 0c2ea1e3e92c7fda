"""Training, testing, comparing and predicting on feature tables."""

import subprocess
import sys

import numpy as np
import pytest
from browser import opened
from cohorts import QUICK, feature_rows, read_json, read_rows, write_rows

from pneumoct.cli.main import main

pytest.importorskip("optuna")

QUICKEST = ("--folds", 2, "--repeats", 1, "--trials", 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    rows = [
        row | {"No.": n, "site": row["site"].replace("north", "<b>$\\x$")}
        for n, row in enumerate(feature_rows(prefix="secret-"))
    ]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "train",
                "radiomics",
                str(write_rows(folder / "table.csv", rows)),
                "-o",
                str(folder / "model"),
                "--repeats",
                "2",
                "--trials",
                "2",
            ]
        )
    return folder / "model"


@pytest.fixture
def train(run, tmp_path):
    def trained(rows, *options, name="model", protocol=QUICKEST, status=0):
        table = write_rows(tmp_path / "table.csv", rows)
        outcome = run(
            "train", "radiomics", table, "-o", tmp_path / name, *protocol, *options, status=status
        )
        return outcome.err if status else read_json(tmp_path / name / "metrics.json")

    return trained


def test_planted_features_are_found_and_beat_the_shortcuts(model):
    metrics, card = read_json(model / "metrics.json"), read_json(model / "card.json")
    assert min(metrics["auc"]["value"], metrics["logistic"]["auc"]["value"]) > 0.8
    # On these 24 patients even the true rule reaches only 0.87.
    assert metrics["test"]["auc"]["low"] > 0.5
    assert (metrics["patients"], metrics["test"]["patients"], card["classes"]["positive"]) == (
        96,
        24,
        "covid",
    )
    assert card["selection"]["shares"]["f0"] == card["selection"]["shares"]["f1"] == 1
    assert card["inputs"]["names"] == [*(f"f{n}" for n in range(12)), "age", "sex"]
    assert all(row["beaten"] for row in metrics["audit"]["shortcuts"])


def test_model_folder_names_no_patient(model):
    assert not any(b"secret-" in path.read_bytes() for path in model.iterdir())


def test_report_in_a_browser(model):
    with opened(model / "report.html") as page:
        captions = " ".join(page.locator("figcaption").all_inner_texts())
        for chart in (
            "ROC",
            "Calibration",
            "Decision curve",
            "t-SNE",
            "Confusion matrix",
            "Training curves",
        ):
            assert chart in captions
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert "<b>$\\x$" in page.inner_text(".sites >> nth=0")
        assert page.locator(".worst tbody tr").count() > 0
        assert "age and sex" in page.inner_text(".audit >> nth=0")


def test_shuffled_labels_with_many_features_give_chance(train):
    # Selecting these features before cross-validating would give an AUC above 0.9.
    protocol = ("--repeats", 3, "--trials", 2, "--test-share", 0)
    metrics = train(feature_rows(100, features=1500, signal=0), protocol=protocol)
    assert 0.35 < metrics["auc"]["value"] < 0.65
    assert metrics["test"] is None
    assert "does not clearly beat" in metrics["audit"]["verdict"]


def test_scans_of_one_patient_cannot_be_memorised(train):
    rng = np.random.default_rng(1)
    rows = [
        row | {f"f{n}": row[f"f{n}"] * rng.normal(1, 0.05) for n in range(60)}
        for row in feature_rows(50, features=60, signal=0)
        for _ in range(5)
    ]
    assert train(rows, "--test-share", 0, protocol=QUICK)["auc"]["value"] < 0.72


def test_planted_site_shortcut_is_reported(train):
    rows = feature_rows(160, signal=0)
    for index, row in enumerate(rows):
        is_south = (row["label"] == "COVID") != (index % 7 == 0)
        row |= {
            "site": 1 + is_south,
            "f3": row["f3"] + 4000 * is_south,
            "width": 512 + 100 * is_south,
        }
    metrics = train(rows, "--exclude", "width")
    shortcuts = {row["name"]: row for row in metrics["audit"]["shortcuts"]}
    assert metrics["auc"]["value"] > 0.75
    assert min(shortcuts[name]["auc"]["value"] for name in ("site", "width")) > 0.75
    assert "does not clearly beat" in metrics["audit"]["verdict"]
    assert metrics["verdict"].startswith("CT is not shown to add anything to age, sex and site.")
    assert max(site["auc"]["low"] for site in metrics["by_site"].values()) < 0.55


def rounded_copy(row, **changes):
    return (
        {k: float(f"{v:.4g}") if k.startswith("f") else v for k, v in row.items()}
        | {"patient": "copy", "age": 55}
        | changes
    )


def test_patient_or_duplicate_on_both_sides_of_a_split_is_refused(train):
    rows = [row | {"split": "train" if n < 100 else "Test"} for n, row in enumerate(feature_rows())]
    assert "line 122: this duplicates line 7" in train(
        [*rows, rounded_copy(rows[5], split="test")], status=1
    )
    assert "in both train and test" in train([*rows, rows[110] | {"patient": "P003"}], status=1)


def test_duplicates_are_kept_together_where_the_splits_are_ours(train):
    rows = feature_rows()
    metrics = train([*rows, rounded_copy(rows[5])], "--test-share", 0)
    assert (metrics["cases"], metrics["patients"], metrics["duplicate_lines"]) == (
        121,
        120,
        [[7, 122]],
    )


def test_evaluation_refuses_what_the_model_was_trained_on(model, run, tmp_path):
    command = ("evaluate", model, tmp_path / "table.csv", "-o", tmp_path / "test")
    write_rows(command[2], feature_rows(seed=9, prefix="SECRET-"))
    assert "trained on 96 of these patients" in run(*command, status=1).err
    write_rows(command[2], [*feature_rows(seed=9), *map(rounded_copy, feature_rows(6))])
    assert "trained on the same features" in run(*command, status=1).err


def test_external_test_of_one_class(model, run, tmp_path):
    table = write_rows(tmp_path / "table.csv", feature_rows(seed=9))
    run("evaluate", model, table, "--subset", "Label=covid", "-o", tmp_path / "test")
    metrics = read_json(tmp_path / "test/metrics.json")
    assert metrics["auc"] == metrics["specificity"] == {"value": None, "low": None, "high": None}
    assert metrics["sensitivity"]["value"] > 0.7


def test_saved_model_predicts_the_same_in_a_fresh_process_without_torch(model, tmp_path):
    script = (
        "import atexit, sys; from pneumoct.cli.main import main; "
        "atexit.register(lambda: print({'torch', 'optuna', 'onnx'} & set(sys.modules))); main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "predict",
        model,
        model.parent / "table.csv",
        "-o",
        tmp_path / "answers.csv",
    ]
    shown = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "Cross-validation" in shown
    assert shown.endswith("set()\n")
    fresh = {row["line"]: row for row in read_rows(tmp_path / "answers.csv")}
    tested = [
        row
        for row in read_rows(model / "predictions.csv")
        if row["set"] == "test" and not fresh[row["line"]]["abstained"]
    ]
    assert len(tested) > 20
    for row in tested:
        assert float(fresh[row["line"]]["probability"]) == pytest.approx(
            float(row["probability"]), abs=1e-5
        )
        assert fresh[row["line"]]["label"] == row["predicted"]


def test_abstains_with_the_reason(model, run, tmp_path):
    rows = feature_rows(5, seed=9)
    rows[1]["f0"], rows[2]["age"], rows[3]["f1"] = 300, 6, ""
    rows[4] |= {f"f{n}": 3.5 * 10.0 ** (n % 5) for n in range(12)}
    run("predict", model, write_rows(tmp_path / "new.csv", rows), "-o", tmp_path / "answers.csv")
    answers = read_rows(tmp_path / "answers.csv")
    assert [bool(row["probability"]) for row in answers] == [True, False, False, False, False]
    for row, reason in zip(
        answers[1:],
        ("f0 is far outside", "years old", "needs f1", "as a whole are far"),
        strict=True,
    ):
        assert reason in row["abstained"]


def test_model_from_a_foreign_table_is_not_applied_to_scans(model, phantom_files, run, tmp_path):
    assert (
        "cannot be applied to scans"
        in run("analyze", *phantom_files, "--model", model, "-o", tmp_path / "out", status=1).err
    )


def test_compare_pairs_models_on_the_same_cases(train, run, tmp_path):
    train(feature_rows(), name="features")
    assert (
        train(feature_rows()[::-1], "--model", "demographic", name="people")["auc"]["value"] < 0.68
    )
    train(feature_rows(), "--subset", "site=north", name="north")
    folders = [tmp_path / name for name in ("features", "people", "north")]
    shown = run("compare", *folders, "-o", tmp_path / "comparison.html").out
    pair = next(line for line in shown.splitlines() if "features" in line and "people" in line)
    assert float(pair.split()[-1]) < 1e-3
    assert (tmp_path / "comparison.html").read_text().count("not tested on the same cases") == 2
    run("compare", *folders[:2], "--test")


def test_any_two_class_names_and_a_chosen_positive(train):
    rows = [
        row | {"label": {"COVID": "=flu", "other": "RSV"}[row["label"]]} for row in feature_rows(40)
    ]
    assert train(rows, "--positive", "=Flu")["classes"] == {
        "column": "label",
        "negative": "rsv",
        "positive": "=flu",
    }


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda rows: rows[:14], (), "needs 16 patients"),
        (lambda rows: [*rows[1:], rows[0] | {"label": "flu"}], (), "1 'flu'"),
        (lambda rows: [*rows[1:], rows[0] | {"f2": "#DIV/0!"}], (), "'#DIV/0!' in column 'f2'"),
        (lambda rows: rows, ("--model", 3), "Model 3 needs columns named firstorder"),
        (lambda rows: rows, ("--subset", "site=east"), "north, south"),
    ],
)
def test_unusable_tables_name_the_cause(train, change, options, cause):
    assert cause in train(change(feature_rows()), *options, status=1)


def test_short_protocol_on_the_real_cohort(data, run, tmp_path):
    run(
        "train",
        "radiomics",
        data / "cohorts/ictcf/features.csv",
        "-o",
        tmp_path,
        *QUICK,
        "--test-share",
        0,
    )
    metrics = read_json(tmp_path / "metrics.json")
    site = next(row for row in metrics["audit"]["shortcuts"] if row["name"] == "site")
    assert metrics["auc"]["value"] == pytest.approx(0.71, abs=0.04)
    assert site["auc"]["value"] == pytest.approx(0.65, abs=0.03)
