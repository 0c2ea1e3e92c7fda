"""The paper's four models, from scans with a planted difference to `analyze --model`."""

import numpy as np
import pytest
from cohorts import QUICK, read_json, read_rows, skip_rendering, write_rows
from dicom_writer import save, slices_of
from phantom import make_phantom, save_nifti
from scipy import ndimage
from scipy.spatial.distance import cdist

from pneumoct import Geometry, read_ct
from pneumoct.classify.signatures import Signatures, image_signature
from pneumoct.cli.main import main
from pneumoct.demo.simulation import SAMPLE_CT
from pneumoct.io.table import read_table
from pneumoct.progress import silent
from pneumoct.studies.cohorts.scans import each_input, scan_features
from pneumoct.volume.resample import average_slices, resize_planes

pytest.importorskip("optuna")

# A third of life size, since the features' cost goes by volume.
GEOMETRY = Geometry.from_spacing((36, 52, 64), (2.5, 1.5, 1.9))


def planted_scan(covid, seed):
    """One class has smooth haze low and at the back; the other has speckle high and in front."""
    phantom, rng = make_phantom(seed), np.random.default_rng(seed)
    z, y, _ = np.indices(phantom.hu.shape)
    zone = (z < 18) & (y > 26) if covid else (z >= 18) & (y < 26)
    texture = ndimage.gaussian_filter(rng.normal(size=z.shape), 2.5 if covid else 0.5)
    disease = (
        zone
        * (texture / texture.std() > rng.uniform(-0.6, 0.2))
        * rng.uniform(0.8, 1.2)
        * (220 if covid else 480)
    )
    body = 150 * ndimage.gaussian_filter(rng.normal(size=z.shape), 2) * (phantom.hu > -200)
    return (phantom.hu + body + (phantom.lungs > 0) * (disease + rng.normal(0, 10))).astype(
        np.int16
    )


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("scans"), []
    # With every mask given no network runs, which would take most of the time.
    masks = {"lungs": "lungs.nii", "lobes": "lobes.nii", "lesions": "none", "pleura": "none"}
    for name in ("lungs", "lobes"):
        save_nifti(folder / masks[name], getattr(make_phantom(), name), GEOMETRY)
    for n in range(24):
        save_nifti(folder / f"{n}.nii", planted_scan(n % 2, n), GEOMETRY)
        about = {
            "patient": n,
            "label": ("flu", "covid")[n % 2],
            "age": 40 + n // 2,
            "sex": "FFMM"[n % 4],
        }
        rows.append(about | {"split": "train" if n < 20 else "test", "path": f"{n}.nii"} | masks)
    return write_rows(folder / "manifest.csv", rows)


@pytest.fixture(scope="module")
def models(manifest):
    with pytest.MonkeyPatch.context() as patch:
        skip_rendering(patch)
        for number in "1234":
            options = (
                "--model",
                number,
                "-o",
                manifest.parent / f"model-{number}",
                *QUICK,
                "--folds",
                2,
            )
            with pytest.raises(SystemExit, match="0"):
                main(["train", "radiomics", *map(str, (manifest, *options))])
    return {number: manifest.parent / f"model-{number}" for number in "1234"}


@pytest.mark.parametrize(("number", "inputs"), [("1", 21), ("2", 104), ("3", 141), ("4", 243)])
def test_each_model_finds_the_planted_difference(models, number, inputs):
    metrics = read_json(models[number] / "metrics.json")
    assert len(read_json(models[number] / "card.json")["inputs"]["names"]) == inputs
    assert min(metrics["auc"]["value"], metrics["test"]["auc"]["value"]) > 0.9
    assert {"age and sex", "trivial image statistics"} <= {
        row["name"] for row in metrics["audit"]["shortcuts"]
    }


def test_a_manifests_scans_take_a_parameter_file(manifest, run, tmp_path):
    params, model = tmp_path / "params.yaml", tmp_path / "model"
    params.write_text("featureClass: {firstorder: [Skewness, Variance]}\nsetting: {label: 1}")
    run("train", "radiomics", manifest, "--params", params, "-o", model, *QUICK)
    card = read_json(model / "card.json")
    assert card["inputs"]["names"] == [
        *("original_firstorder_Skewness", "original_firstorder_Variance", "age", "sex")
    ]
    assert "params.yaml" not in str(card)
    run("evaluate", model, manifest, "-o", tmp_path / "test")
    again, first = (read_rows(out / "predictions.csv")[-1] for out in (tmp_path / "test", model))
    assert float(again["probability"]) == pytest.approx(float(first["probability"]), abs=1e-5)


def test_features_are_cached_until_the_scan_changes(models, manifest, run, monkeypatch):
    from pneumoct.studies.cohorts import scans

    extracted, extract = [], scans._extract
    monkeypatch.setattr(
        scans,
        "_extract",
        lambda case, *rest: extracted.append(case.path.name) or extract(case, *rest),
    )
    (manifest.parent / "21.nii").touch()
    run("evaluate", models["4"], manifest, "-o", manifest.parent / "test")
    assert extracted == ["21.nii"]
    assert read_json(manifest.parent / "test/metrics.json")["cases"] == 4


def test_analyze_and_feature_rows_give_the_training_runs_probability(
    models, manifest, run, tmp_path
):
    folder = manifest.parent
    expected = next(
        row for row in read_rows(models["3"] / "predictions.csv") if row["line"] == "23"
    )
    scan = (folder / "21.nii", "--age", 50, "--sex", "F")
    shown = run(
        "analyze",
        *scan,
        "--lungs",
        folder / "lungs.nii",
        "--model",
        models["3"],
        "-o",
        tmp_path / "out",
    ).out
    answer = read_json(tmp_path / "out/result.json")["classification"]
    assert (answer["label"], answer["probability"]) == (
        "covid",
        pytest.approx(float(expected["probability"]), abs=1e-5),
    )
    assert "Cross-validation" in shown
    assert "own results" in (tmp_path / "out/report.html").read_text()
    for name, options, status in (("same.csv", (), 0), ("other.csv", ("--no-resample",), 1)):
        run("features", *scan, "--mask", folder / "lungs.nii", *options, "-o", tmp_path / name)
        outcome = run("predict", models["3"], tmp_path / name, status=status)
        assert (
            "voxel size and range" in outcome.err
            if status
            else f"{answer['probability']:.3f}" in outcome.out
        )


def test_abstains_outside_the_training_protocol(models, manifest, run, tmp_path):
    scan = save(
        tmp_path / "scan", slices_of(planted_scan(1, 99), GEOMETRY, ContrastBolusAgent="Iohexol")
    )
    run(
        "analyze",
        scan,
        "--lungs",
        manifest.parent / "lungs.nii",
        "--model",
        models["1"],
        "-o",
        tmp_path / "out",
    )
    answer = read_json(tmp_path / "out/result.json")["classification"]
    assert answer["probability"] is None
    assert "contrast" in answer["abstained"]


def test_training_scan_saved_again_is_refused_as_a_test(models, manifest, run, tmp_path):
    save(tmp_path / "again", slices_of(planted_scan(1, 3), GEOMETRY))
    rows = [
        {
            "patient": "new",
            "label": "covid",
            "path": "again",
            "lungs": manifest.parent / "lungs.nii",
        }
    ]
    said = run(
        "evaluate",
        models["2"],
        write_rows(tmp_path / "test.csv", rows),
        "-o",
        tmp_path / "out",
        status=1,
    ).err
    assert "trained on the same image" in said


def test_failing_scans_are_all_named(models, manifest, run):
    (manifest.parent / "broken.nii").write_text("no")
    rows = [{"patient": f"x{n}", "label": "flu", "path": "broken.nii"} for n in range(2)]
    said = run(
        "evaluate",
        models["1"],
        write_rows(manifest.parent / "bad.csv", rows),
        "-o",
        manifest.parent / "bad",
        status=1,
    ).err
    assert "line 2" in said
    assert "line 3" in said


def test_manifest_brings_the_mask_of_every_structure(tmp_path):
    names = ("lungs", "lobes", "lesions", "pleura")
    row = {name: f"{name}.nii" for name in ("path", *names)}
    for file in row.values():
        (tmp_path / file).touch()
    table = read_table(write_rows(tmp_path / "scans.csv", [row]), ["path"])
    (masks,) = each_input(table, lambda case: case.masks, silent)
    assert masks == {name: tmp_path / row[name] for name in names}


def test_resized_real_scan_is_recognised_among_others(data):
    scans = [
        read_ct(path).hu
        for path in (SAMPLE_CT, *sorted(data.glob("labelled/coronacases_00[1-6]/ct.nii.gz")))
    ]
    signatures = np.array([image_signature(hu) for hu in scans])
    known = Signatures.of(signatures, "image")
    resized = [average_slices(resize_planes(hu, (128, 128)), len(hu) // 2) for hu in scans]
    near = cdist([image_signature(hu) for hu in resized], signatures) <= known.radius
    assert (near == np.eye(len(scans))).all()


def test_a_removed_lobe_is_measured_as_in_a_batch(manifest, tmp_path):
    row = {"path": manifest.parent / "0.nii", "lungs": manifest.parent / "lungs.nii"}
    rows = [row | {"removed": cell} for cell in ("", "right_upper")]
    table = read_table(write_rows(tmp_path / "scans.csv", rows), ["path"])
    whole, operated = each_input(table, lambda case: scan_features(case, None, None), silent)
    assert whole.measurements["right_upper_volume_ml"] > 0
    assert not operated.measurements["right_upper_volume_ml"]
