import csv
import json
import shutil

import cv2
import numpy as np
import pytest
from cohorts import skip_rendering
from phantom import make_phantom, save_nifti
from slice_pictures import picture, write_cohort

torch = pytest.importorskip("torch")

import onnx  # noqa: E402
import timm  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from sklearn.feature_selection import f_classif  # noqa: E402

from pneumoct.classify.classifier import open_classifier  # noqa: E402
from pneumoct.cli.main import main  # noqa: E402
from pneumoct.errors import ModelError  # noqa: E402
from pneumoct.train.engine import epochs  # noqa: E402
from pneumoct.train.engine.backbones import WEIGHTS, GreyBackbone, Source  # noqa: E402
from pneumoct.train.engine.export import export_onnx  # noqa: E402
from pneumoct.train.images import ensemble_network, examples  # noqa: E402
from pneumoct.train.images.ensemble_network import ExportedEnsemble, Member  # noqa: E402

TINY = "test_resnet"
CAPSULE = ("train", "mip-capsule", "--no-pretrained", "--backbone", TINY, "--size", 160)
CAPSULE += ("--batch-size", 4, "--test-share", 0.25)
ENSEMBLE = ("train", "slice-ensemble", "--no-pretrained", "--epochs", 20, "--test-share", 0.25)
THREE = ("--backbones", f"{TINY},test_convnext,test_efficientnet")


def read(path):
    return json.loads(path.read_text())


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    skip_rendering(monkeypatch)
    monkeypatch.setattr("pneumoct.train.images.mip_capsule.FEWEST_IMAGES_AN_EPOCH", 1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Models are written here too, so that they share one cache."""
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="module")
def slices(home, chest):
    return write_cohort(home, chest, 32)


@pytest.fixture(scope="module")
def folders(home, chest):
    return write_cohort(home, chest, 20, slices=2, seed=1)


@pytest.fixture(scope="module")
def ensemble(home, slices):
    with pytest.raises(SystemExit) as stopped:
        main([str(word) for word in (*ENSEMBLE, *THREE, slices, "-o", home / "ensemble")])
    assert stopped.value.code == 0
    return home / "ensemble"


@pytest.fixture(scope="module")
def from_weights(home):
    """The capsule command with a backbone that counts as pretrained, and so stays frozen."""
    torch.manual_seed(0)
    save_file(timm.create_model(TINY).state_dict(), home / f"{TINY}.safetensors")
    return (
        *CAPSULE[:2],
        *CAPSULE[3:],
        "--backbone-folder",
        home,
        "--cache",
        home / "pneumoct-features",
    )


@pytest.fixture(scope="module")
def three_classes(home, chest):
    rng, lines = np.random.default_rng(3), ["path,patient,diagnosis"]
    for number in range(36):
        name = ("normal", "covid", "other")[number % 3]
        grey, lung = picture(chest, rng, ill=name == "covid")
        if name == "other":
            stripes = lung & (np.arange(len(grey)) % 6 < 2)
            grey[stripes] = np.percentile(grey, 75)
        cv2.imwrite(home / f"3-{number}.png", grey)
        lines.append(f"3-{number}.png,person-{number},{name}")
    (home / "three.csv").write_text("\n".join(lines))
    return home / "three.csv"


@pytest.mark.parametrize("kind", ["ensemble", "capsule"])
def test_three_classes_are_learned_and_answered(kind, three_classes, from_weights, home, run):
    capsule = (*from_weights, "--epochs", 6, "--validation-share", 0.15)
    command = capsule if kind == "capsule" else (*ENSEMBLE, "--backbones", f"{TINY},test_convnext")
    model = home / f"three-{kind}"
    run(*command, "--outcome", "diagnosis", "--heat-maps", three_classes, "-o", model)
    assert read(model / "metrics.json")["auc"]["value"] > 0.85
    assert "Heat map" in (model / "report.html").read_text()
    tested = next(csv.DictReader((model / "predictions.csv").read_text().splitlines()))
    run("predict", model, home / f"3-{int(tested['line']) - 2}.png", "-o", home / f"{kind}.csv")
    answer = next(csv.DictReader((home / f"{kind}.csv").read_text().splitlines()))
    columns = [f"probability_{name}" for name in ("covid", "normal", "other")]
    assert answer["predicted"] == tested["predicted"]
    assert [float(answer[c]) for c in columns] == pytest.approx([float(tested[c]) for c in columns])
    assert sum(float(answer[column]) for column in columns) == pytest.approx(1)


def test_ensemble_learns_a_planted_difference(ensemble):
    metrics, page = read(ensemble / "metrics.json"), (ensemble / "report.html").read_text()
    assert (metrics["patients"], len(metrics["members"])) == (8, 3)
    assert metrics["auc"]["value"] > 0.85
    assert "trivial image statistics" in [row["name"] for row in metrics["audit"]["shortcuts"]]
    assert [step["name"] for step in metrics["nested"]["steps"]] == [
        "Covariates",
        "With the images",
    ]
    assert page.count(metrics["verdict"]) == 1
    assert "Heat map" not in page
    assert "holds no image of a patient" in page
    assert not [file for file in ensemble.iterdir() if b"subject-" in file.read_bytes()]


def test_predict_repeats_the_test_answer(ensemble, home, run, tmp_path):
    tested = next(csv.DictReader((ensemble / "predictions.csv").read_text().splitlines()))
    file = home / f"0-{int(tested['line']) - 2}.png"
    assert "test_convnext" in run("predict", ensemble, file, "-o", tmp_path / "a.csv").out
    answer = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert float(answer["probability"]) == pytest.approx(float(tested["probability"]))


def test_pictures_without_lungs_get_no_answer(ensemble, run, tmp_path):
    cv2.imwrite(tmp_path / "blank.png", np.full((64, 64), 200, np.uint8))
    cv2.imwrite(tmp_path / "ball.png", cv2.circle(np.zeros((99, 99), "u1"), (50, 50), 35, 200, -1))
    for name in ("blank.png", "ball.png"):
        assert "No lungs found" in run("predict", ensemble, tmp_path / name, status=1).err


def test_evaluation_refuses_training_patients_and_pictures(ensemble, slices, chest, home, run):
    command = ("evaluate", ensemble, "-o", home / "test")
    assert "trained on 24 of these" in run(*command, slices, status=1).err
    (renamed := home / "renamed.csv").write_text(slices.read_text().replace("subject", "other"))
    assert "the same image" in run(*command, renamed, status=1).err
    run(*command, write_cohort(home, chest, 8, seed=2))
    assert read(home / "test/metrics.json")["auc"]["value"] > 0.8
    assert (home / "test/report.html").read_text().count('alt="Heat map') >= 4


def test_scan_gets_slice_votes_but_no_verdict(ensemble, chest, run, tmp_path):
    scan = save_nifti(tmp_path / "ct.nii", chest.hu, chest.geometry)
    shown = run("analyze", scan, "--model", ensemble, "--pdf", "-o", tmp_path / "out").out
    answer = read(tmp_path / "out/result.json")["classification"]
    assert (answer["label"], answer["probability"]) == (None, None)
    assert "tested on whole scans" in shown
    assert len([vote for vote in answer["slices"] if vote["label"]]) > 10
    assert 'id="slice-votes"' in (tmp_path / "out/report.html").read_text()


def test_rule_fitted_on_scans_gives_a_verdict(home, run, tmp_path):
    lines = ["path,lobes,lesions,pleura,patient,label"]
    for number in range(13):
        phantom, rng = make_phantom(number), np.random.default_rng(number)
        hu = np.where(phantom.lesions & (number % 2 == 0), phantom.hu - 360, phantom.hu)
        shift = rng.integers(-3, 4), rng.integers(-2, 3), number % 5 - 2
        for name, volume in (("ct", hu), ("lobes", phantom.lobes)):
            volume = np.roll(volume[::2], (shift[0] // 3, *shift[1:]), (0, 1, 2))
            geometry = type(phantom.geometry).from_spacing(volume.shape, (14, 4.2, 5.4))
            save_nifti(tmp_path / f"{name}{number}.nii", volume, geometry)
        label = ("no", "yes")[number % 2]
        lines.append(f"ct{number}.nii,lobes{number}.nii,none,none,{number},{label}")
    (tmp_path / "scans.csv").write_text("\n".join(lines[:1] + lines[1:2] + lines[3:]))
    quick = ("--backbones", TINY, "--copies", 0, "--epochs", 5, "--test-share", 0.1)
    run(*ENSEMBLE[:3], *quick, tmp_path / "scans.csv", "-o", model := tmp_path / "model")
    given = (tmp_path / "ct1.nii", "--lobes", tmp_path / "lobes1.nii")
    run("analyze", *given, "--model", model, "-o", tmp_path / "out")
    assert read(tmp_path / "out/result.json")["classification"]["label"] == "yes"


def test_second_run_takes_everything_from_the_cache(ensemble, slices, home, run, monkeypatch):
    monkeypatch.setattr(examples, "run_network", None)
    monkeypatch.setattr("pneumoct.studies.cohorts.scans._prepare", None)
    run(*ENSEMBLE, "--backbones", TINY, "--features", 30, slices, "-o", home / "again")
    assert read(home / "again/card.json")["selection"][TINY]["chosen"] == 30


def test_images_get_no_credit_for_the_site_and_another_outcome_is_ignored(slices, home, run):
    rows = [line.split(";") for line in slices.read_text().splitlines()[1:]]
    sheet = [f"{patient},{label},{label},{n % 3}" for n, (_, patient, label) in enumerate(rows)]
    (home / "sheet.csv").write_text("\n".join(["patient,hospital,died,ward", *sheet]))
    joined = ("--clinical", home / "sheet.csv", "--ignore", "died")
    run(*ENSEMBLE, "--backbones", TINY, *joined, slices, "-o", model := home / "joined")
    metrics = read(model / "metrics.json")
    assert metrics["verdict"].startswith("CT is not shown to add anything to hospital.")
    audited = {row["name"] for row in metrics["audit"]["shortcuts"]}
    assert {"hospital", "ward"} <= audited
    assert "died" not in audited
    assert open_classifier(model).ignored == ("died",)


def test_test_labels_have_no_part_in_training(slices, home, run):
    models = []
    for flipped in (False, True):
        lines = [f"{line};train" for line in slices.read_text().splitlines()[1:25]]
        for number, line in enumerate(slices.read_text().splitlines()[25:]):
            lines.append(
                f"{line.rpartition(';')[0]};{('other', 'covid')[number % 2 ^ flipped]};test"
            )
        (home / "split.csv").write_text("\n".join(["path;patient;label;split", *lines]))
        run(
            *ENSEMBLE[:-2], "--backbones", TINY, home / "split.csv", "-o", home / f"split-{flipped}"
        )
        card = read(home / f"split-{flipped}/card.json")
        models.append((card["files"]["model.onnx"], card["rule"], card["features"]))
    assert models[0] == models[1]


def test_fine_tuning_changes_the_backbone(slices, home, run):
    paper = ("--no-pool", "--last-stage", "--copies", 1)
    for name, more in (("tuned", ("--fine-tune", 2)), ("frozen", ())):
        run(*ENSEMBLE, "--backbones", TINY, *paper, *more, slices, "-o", home / name)
    tuned, frozen = (
        {
            tensor.raw_data
            for tensor in onnx.load(home / name / "model.onnx").graph.initializer
            if len(tensor.dims) == 4
        }
        for name in ("tuned", "frozen")
    )
    assert len(tuned - frozen) > 5
    assert len(read(home / "tuned/card.json")["training_curves"][0]) == 2
    assert not list(home.glob("*.checkpoint"))


def test_capsules_of_few_slices_abstain_on_a_whole_scan(folders, chest, home, run, tmp_path):
    run(*CAPSULE, "--epochs", 1, "--heat-maps", folders, "-o", model := home / "capsule")
    assert "Heat map" in (model / "report.html").read_text()
    scan = save_nifti(tmp_path / "ct.nii", chest.hu, chest.geometry)
    shown = run("predict", model, scan, home / "1-0").out
    assert shown.count("abstains: the lungs are in") == 1


@pytest.mark.parametrize("ablation", ["--no-lung-mask", "--no-mip", "--no-capsules"])
def test_ablations_train(folders, home, run, ablation):
    run(*CAPSULE, "--epochs", 1, ablation, folders, "-o", model := home / ablation.strip("-"))
    opened = open_classifier(model)
    parts = (opened.preparation.lung_mask, opened.preparation.project)
    assert (*parts, opened.card.settings.capsules).count(False) == 1


@pytest.mark.parametrize("more", [(), ("--end-to-end",)])
def test_interrupted_capsules_resume(folders, from_weights, run, monkeypatch, tmp_path, more):
    command = (*from_weights, "--no-capsules", "--epochs", 2, *more, folders, "-o")
    run(*command, tmp_path / "unbroken")
    assert read(tmp_path / "unbroken/card.json")["settings"]["end_to_end"] == bool(more)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(epochs, "save_whole", interrupt)
        run(*command, tmp_path / "resumed", status=130)
    run(*command, tmp_path / "resumed")
    assert (
        len({(tmp_path / name / "model.onnx").read_bytes() for name in ("unbroken", "resumed")})
        == 1
    )


def test_wrong_backbone_or_size_is_refused_before_any_work(folders, from_weights, run, tmp_path):
    command = (folders, "-o", tmp_path / "model")
    assert "need 5 x 5" in run(*CAPSULE[:5], "--size", 96, *command, status=1).err
    assert "is no backbone" in run(*ENSEMBLE, "--backbones", "vgg61", *command, status=1).err
    missing = run("train", "slice-ensemble", "--backbone-folder", tmp_path, *command, status=1)
    assert "has no densenet121.tv_in1k.safetensors" in missing.err
    some = (*from_weights[-4:], "--backbones", f"vgg19,{TINY}")
    missing = run("train", "slice-ensemble", *some, *command, status=1)
    assert f"set --backbones to {TINY}." in " ".join(missing.err.split())
    fixed_size = (*CAPSULE[:4], "vit_tiny_patch16_224", "--size", 512, *command)
    assert "no images of 512" in run(*fixed_size, status=1).err
    assert not list(tmp_path.iterdir())


def test_backbone_comes_from_a_folder_and_never_starts_at_random(tmp_path):
    stored = timm.create_model(TINY).state_dict()
    save_file(stored, tmp_path / f"{TINY}.safetensors")
    loaded = GreyBackbone(TINY, Source(folder=tmp_path))
    assert torch.equal(loaded.network.conv1[0].weight, stored["conv1.0.weight"])
    shutil.copy(tmp_path / f"{TINY}.safetensors", tmp_path / "inception_v3.safetensors")
    with pytest.raises(ModelError, match="inception_v3"):
        GreyBackbone("inception_v3", Source(folder=tmp_path))


@pytest.mark.parametrize(("name", "width"), [("vgg19", 1), ("xception", 3)])
@torch.no_grad()
def test_member_exports_with_its_head(name, width):
    assert timm.is_model(WEIGHTS[name])
    backbone, rng = (
        GreyBackbone(name, Source(pretrained=False), -2).eval(),
        np.random.default_rng(0),
    )
    images = rng.random((2, 1, 64, 64), np.float32)
    maps = backbone(torch.from_numpy(images)).numpy()
    chosen = rng.permutation(maps[0].size)[:70]
    heads = ensemble_network.Heads(
        chosen, rng.random(70), rng.normal(size=(70, 1, width)) / 9, np.ones((1, width))
    )
    network = ExportedEnsemble([Member(backbone, heads, 0, maps.shape[1:])], [1.0]).eval()
    expected = heads.scores(maps.reshape(2, -1), np.arange(2))[:, 0]
    np.testing.assert_allclose(network(torch.from_numpy(images))[0], expected, atol=1e-4)
    assert export_onnx(network, [images], (0,), ("scores", "evidence", "features"))[1] < 0.01


@pytest.mark.parametrize("edges", [[2.5], [1.5, 3]])
def test_anova_is_the_ordinary_f_test(edges):
    rng = np.random.default_rng(0)
    features, rows = rng.gamma(2, size=(400, 9)), rng.permutation(400)[:300]
    labels = np.digitize(features[rows, 0] + rng.normal(size=300), edges)
    expected = f_classif(features[rows], labels)[0]
    np.testing.assert_allclose(ensemble_network.anova(features, rows, labels)[0], expected)


def test_scan_without_a_score_gets_no_votes(ensemble, chest, run, tmp_path):
    scan = save_nifti(tmp_path / "ct.nii", chest.hu[16:], chest.geometry)
    shown = run("predict", ensemble, scan).out
    assert "abstains: the lungs are cut off" in shown
    assert "Votes" not in shown


def test_model_folder_never_holds_an_unmasked_image(slices, home, run):
    refused = run(*ENSEMBLE, "--no-lung-mask", "--heat-maps", slices, "-o", home / "x", status=2)
    assert "needs the lung mask" in refused.err
