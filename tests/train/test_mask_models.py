import csv
import json
import re

import numpy as np
import pytest
from phantom import make_phantom, save_nifti
from sick_chests import SickChest

torch = pytest.importorskip("torch")

from pneumoct import Geometry, analyze  # noqa: E402
from pneumoct.errors import InputError  # noqa: E402
from pneumoct.models.folder import ModelFolder  # noqa: E402
from pneumoct.models.runtime import Network  # noqa: E402
from pneumoct.progress import silent  # noqa: E402
from pneumoct.segment.models import SHIPPED, shipped_model  # noqa: E402
from pneumoct.segment.segmenter import Segmenter  # noqa: E402
from pneumoct.segment.slice_channels import INPUTS, network_inputs  # noqa: E402
from pneumoct.train.choices import ArchitectureName  # noqa: E402
from pneumoct.train.engine import export  # noqa: E402
from pneumoct.train.engine.backbones import Source  # noqa: E402
from pneumoct.train.engine.loop import Schedule, Trainer  # noqa: E402
from pneumoct.train.engine.run import Run  # noqa: E402
from pneumoct.train.masks import draft, quantise  # noqa: E402
from pneumoct.train.masks.chest import fit_chest  # noqa: E402
from pneumoct.train.masks.restore import restore  # noqa: E402
from pneumoct.train.masks.slice_network import (  # noqa: E402
    SliceNetwork,
    distilled_loss,
    partial_label_loss,
)
from pneumoct.train.masks.workflow import SegmentationSettings  # noqa: E402

QUICK = ("--steps", 4, "--batch-size", 2)


@pytest.fixture
def manifest(tmp_path):
    """Four patients: fully labelled, lung only, lesion only, and the test patient."""
    lines = ["Patient;Fold;CT;Lung;Lesion;Lobes"]
    for index, (lung, lesion) in enumerate(((1, 1), (1, 0), (0, 1), (1, 1))):
        phantom, part = make_phantom(index), np.s_[12:18]
        lobes = np.roll(phantom.lobes, index, 1)
        for name, volume in (
            ("ct", phantom.hu[part]),
            ("lung", phantom.lungs[part]),
            ("lesion", phantom.lesions[part]),
            ("lobes", lobes),
        ):
            save_nifti(tmp_path / f"{name}{index}.nii", volume, phantom.geometry)
        masks = f"{f'lung{index}.nii' * lung};{f'lesion{index}.nii' * lesion};lobes{index}.nii"
        lines.append(f"subject-{index};{index // 3};ct{index}.nii;{masks}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))
    return tmp_path / "manifest.csv"


def test_segmentation_trains_on_partial_labels_and_is_tested_on_the_rest(manifest, run, tmp_path):
    model, output = tmp_path / "model", tmp_path / "test"
    command = ("train", "segmentation", manifest, "--hold-out", 1, "--no-pretrained", *QUICK)
    assert re.search(r"4/4.*held-out Dice: lungs 0\.\d+, lesions", run(*command, "-o", model).err)
    written = {path.name for path in tmp_path.glob("model*/*")}
    assert written - {"model-int8.onnx"} == {"card.json", "model.onnx"}
    assert "subject" not in (model / "card.json").read_text()
    run("evaluate", model, manifest, "-o", output)
    metrics = json.loads((output / "metrics.json").read_text())
    assert (metrics["patients"], metrics["lung_dice"]["n"], metrics["lesion_dice"]["n"]) == (
        1,
        1,
        1,
    )
    assert "subject-3" in (output / "predictions.csv").read_text()
    assert (
        "trained on 3 of these"
        in run("evaluate", model, manifest, "--fold", 0, "-o", output, status=1).err
    )
    manifest.write_text(manifest.read_text().replace("subject", "renamed"))
    assert "this very image" in run("evaluate", model, manifest, "-o", output, status=1).err
    assert (
        "already holds a model" in run("train", "segmentation", manifest, "-o", model, status=1).err
    )


def test_lungs_in_a_lesion_mask_are_not_learnt_as_lesions(chest, run, tmp_path):
    save_nifti(tmp_path / "ct.nii", chest.hu, chest.geometry)
    both = np.where(chest.lesions > 0, 2, chest.lungs > 0).astype(np.uint8)
    save_nifti(tmp_path / "both.nii", both, chest.geometry)
    (manifest := tmp_path / "manifest.csv").write_text("patient,ct,lesions\na,ct.nii,both.nii")
    command = ("train", "segmentation", manifest, "--from", "shipped", "-o", tmp_path / "model")
    assert "label 1 lies on plain lung" in run(*command, *QUICK, status=1).err


def test_lobe_network_learns(manifest, run, tmp_path):
    run(
        "train",
        "lobes",
        manifest,
        "-o",
        tmp_path / "model",
        "--hold-out",
        1,
        "--steps",
        60,
        "--batch-size",
        2,
    )
    run("evaluate", tmp_path / "model", manifest, "-o", tmp_path / "test")
    assert json.loads((tmp_path / "test/metrics.json").read_text())["lobe_dice"]["value"] > 0.7


@pytest.mark.parametrize(
    ("kind", "workers"),
    [(("lobes",), ()), (("segmentation", "--no-pretrained"), ("--workers", 2))],
    ids=["lobes", "segmentation in workers"],
)
def test_interrupted_run_resumes_to_the_same_network(
    manifest, run, tmp_path, monkeypatch, kind, workers
):
    run("train", *kind, manifest, *QUICK, "-o", tmp_path / "unbroken")
    command = ("train", *kind, manifest, *QUICK, *workers, "-o")
    save = Trainer._save

    def save_and_stop(trainer):
        save(trainer)
        if len(trainer.losses) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pneumoct.train.engine.loop.CHECKPOINT_SECONDS", -1)
        patch.setattr(Trainer, "_save", save_and_stop)
        run(*command, tmp_path / "resumed", status=130)
    assert (
        "other data or settings" in run(*command, tmp_path / "resumed", "--seed", 1, status=1).err
    )
    progress = run(*command, tmp_path / "resumed").err
    assert "3/4" in progress
    assert "2/4" not in progress
    assert (tmp_path / "resumed/model.onnx").read_bytes() == (
        tmp_path / "unbroken/model.onnx"
    ).read_bytes()


def test_unknown_labels_teach_nothing():
    logits = torch.zeros(2, 2, 8, 8, requires_grad=True)
    known = torch.ones(2, 2, 8, 8)
    known[0, 1] = known[1, 0, :4] = 0
    partial_label_loss(logits, torch.ones(2, 2, 8, 8), known).backward()
    assert torch.equal(logits.grad != 0, known > 0)


def test_student_learns_the_mean_of_label_and_teacher():
    sure_of_nothing = torch.nn.Conv2d(1, 4, 1, bias=False)
    torch.nn.init.zeros_(sure_of_nothing.weight)
    logits, known = torch.randn(2, 4, 8, 8), torch.ones(2, 4, 8, 8)
    known[0] = 0
    found = distilled_loss(sure_of_nothing, logits, known, known, torch.ones(2, 1, 8, 8))
    counted = known.clone()
    counted[0, :2] = 1
    assert found == partial_label_loss(logits, 0.5 + 0.25 * known, counted)


def test_export_that_differs_from_pytorch_is_refused(monkeypatch):
    from pneumoct.errors import ModelError

    monkeypatch.setattr(export, "Network", lambda _: lambda batch: np.full_like(batch, 9))
    with pytest.raises(ModelError, match="differs from PyTorch"):
        export.export_onnx(torch.nn.Conv2d(1, 1, 1), [np.zeros((1, 1, 4, 4), np.float32)], (0,))


def test_altered_network_is_not_loaded(manifest, run, tmp_path):
    run("train", "lobes", manifest, "-o", model := tmp_path / "model", "--hold-out", 1, *QUICK)
    (model / "model.onnx").write_bytes(b"other")
    assert (
        "not the network" in run("evaluate", model, manifest, "-o", tmp_path / "test", status=1).err
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_training_on_cuda(manifest, run, tmp_path):
    run(
        "train",
        "segmentation",
        manifest,
        "-o",
        tmp_path / "model",
        "--device",
        "cuda",
        "--no-pretrained",
        *QUICK,
    )
    assert (tmp_path / "model/model.onnx").exists()


@pytest.mark.parametrize("name", [name.value for name in ArchitectureName][1:])
def test_architecture_trains_exports_and_segments_any_size(
    manifest, run, tmp_path, monkeypatch, name
):
    trained = []

    def keep_and_export(network, *arguments):
        trained.append(network)
        return export.export_onnx(network, *arguments)

    monkeypatch.setattr(draft, "export_onnx", keep_and_export)
    narrow = name in ("r2u-net", "attention-unet", "clahe-unets")
    start = ("--width", 4) if narrow else ("--no-pretrained",)
    chosen = ("--architecture", name, *start, "--steps", 1)
    manifest.write_text(manifest.read_text().replace(";;lesion2", ";lung2.nii;lesion2"))
    run(
        "train", "segmentation", manifest, "-o", model := tmp_path / "m", *chosen, "--batch-size", 2
    )
    card = json.loads((model / "card.json").read_text())
    assert card["settings"]["architecture"] == name
    # A size that the export never saw, and that is no multiple of the network's stride.
    channels = 1 if name == "clahe-unets" else 3
    slices = np.random.default_rng(0).uniform(-2, 2, (2, channels, 52, 70)).astype(np.float32)
    expected = trained[0].cpu().eval()(torch.from_numpy(slices)).detach().numpy()
    saved = Network((model / "model.onnx").read_bytes())
    np.testing.assert_allclose(saved(slices), expected, atol=0.02 * expected.std((2, 3)).max())
    logits = Segmenter.open(model).predict(np.zeros((2, INPUTS, 48, 112), np.float32))
    assert logits.shape == (2, 2, 48, 112)
    assert np.isfinite(logits).all()


@pytest.mark.parametrize(
    ("given", "idle"),
    [
        ({"width": 16}, "width"),
        ({"start": "shipped", "pretrained": False}, "pretrained"),
        ({"start": "shipped", "architecture": "unet"}, "architecture"),
        ({"architecture": "r2u-net", "backbone_folder": "weights"}, "backbone_folder"),
        ({"pretrained": False, "backbone_folder": "weights"}, "backbone_folder"),
    ],
)
def test_setting_without_effect_is_refused(given, idle):
    with pytest.raises(InputError, match=f"`{idle}` has no effect"):
        SegmentationSettings(**given)


def test_command_names_the_option_without_effect(run):
    assert (
        "no effect" in run("train", "segmentation", "m.csv", "-o", "m", "--width", 64, status=2).err
    )


def inputs_of(chest, box):
    return network_inputs(chest.hu[box].reshape(-1, 3, 160, 160), chest.lungs[box][1::3] > 0)


def test_stored_network_without_cavities_and_pleura_is_fine_tuned_as_it_was(chest):
    torch.manual_seed(0)
    stored = SliceNetwork(Source(pretrained=False))
    stored.encoder.conv1 = torch.nn.Conv2d(3, 64, 7, 2, 3, bias=False)
    stored.head = torch.nn.Conv2d(16, 8, 3, padding=1)
    for norm in (own for own in stored.modules() if isinstance(own, torch.nn.BatchNorm2d)):
        # As after training: the exporter would merge weights that are equal.
        torch.nn.init.uniform_(norm.weight, 0.5, 1), torch.nn.init.uniform_(norm.bias, 0, 0.1)
    slices = inputs_of(chest, np.s_[12:24, :160, :160])
    exported, _ = export.export_onnx(stored, [slices[:1, :3]], (0, 2, 3))
    restore(network := SliceNetwork(Source(pretrained=False)), exported, slices[:2])
    found = network(torch.from_numpy(slices[2:])).detach()
    np.testing.assert_allclose(found[:, :2], Network(exported)(slices[2:, :3]), atol=0.01)
    assert (found[:, 2:] < -3).all()


@pytest.mark.parametrize("kind", ["chest", "pose"])
def test_whole_chest_networks_train_and_export(chest, tmp_path, kind):
    part = np.s_[:, ::2, ::2]
    geometry = Geometry.from_spacing(
        chest.hu[part].shape, np.multiply(chest.geometry.spacing_mm, (1, 2, 2))
    )
    for name in ("hu", "lungs"):
        save_nifti(tmp_path / f"{name}.nii", getattr(chest, name)[part], geometry)
    (manifest := tmp_path / "chests.csv").write_text("patient,path,lungs\na,hu.nii,lungs.nii")
    run = Run(tmp_path / "model", Schedule(2, 4, 1e-3), "cpu", silent)
    fit_chest(kind, manifest, run, hold_out=None)
    folder = ModelFolder.open(run.output)
    found = Network(folder.network_bytes())(np.zeros((1, 3, 40, 24, 48)))
    assert (folder.card.kind, found.shape) == (
        kind,
        (1, 6) if kind == "pose" else (1, 4, 40, 24, 48),
    )


def test_effusion_is_tested_through_analyze(chest, chest_result, run, tmp_path):
    ct, fluid = SickChest.of(chest_result).effusion(1)
    save_nifti(tmp_path / "ct.nii", ct.hu, ct.geometry)
    save_nifti(tmp_path / "fluid.nii", fluid.astype(np.uint8), ct.geometry)
    (manifest := tmp_path / "test.csv").write_text("patient,path,pleura\na,ct.nii,fluid.nii")
    run("evaluate", SHIPPED / "segmentation", manifest, "-o", tmp_path / "test")
    (row,) = csv.DictReader((tmp_path / "test/predictions.csv").read_text().splitlines())
    result = analyze(ct)
    assert float(row["predicted_effusion_ml"]) == pytest.approx(
        result.sides["right"].effusion_ml, rel=0.01
    )
    assert float(row["predicted_percent"]) == pytest.approx(result.lungs.opacity_percent)
    assert float(row["effusion_dice"]) > 0.8


def test_restored_network_computes_what_was_exported(chest):
    exported = shipped_model("segmentation").network_bytes()
    slices = inputs_of(chest, np.s_[12:24, :160, :160])
    restore(network := SliceNetwork(Source(pretrained=False)), exported, slices[:2])
    found = network(torch.from_numpy(slices[2:])).detach()
    np.testing.assert_allclose(found, Network(exported)(slices[2:]), atol=0.01)


def test_fine_tuned_network_is_used_by_analyze(manifest, chest, chest_result, run, tmp_path):
    model, output = tmp_path / "model", tmp_path / "out"
    run(
        "train", "segmentation", manifest, "-o", model, "--from", "shipped", "--hold-out", 1, *QUICK
    )
    card = json.loads((model / "card.json").read_text())
    assert ModelFolder.open(model).card.seen.among(["lctsc_101", "subject-0", "subject-3"]) == [
        "lctsc_101",
        "subject-0",
    ]
    scan = save_nifti(tmp_path / "chest.nii", chest.hu, chest.geometry)
    run("analyze", scan, "--segmenter", model, "-o", output)
    result = json.loads((output / "result.json").read_text())
    assert result["provenance"]["models"]["segmentation"] in card["files"].values()
    assert result["lungs"]["volume_ml"] == pytest.approx(chest_result.lungs.volume_ml, rel=0.1)
    wrong = run("analyze", scan, "--segmenter", SHIPPED / "lobes", "-o", output, status=1)
    assert "not a segmentation model" in wrong.err


def test_integer_form_is_kept_only_if_its_masks_agree(chest, monkeypatch):
    exported = shipped_model("segmentation").network_bytes()
    crops = inputs_of(chest, np.s_[8:32, 40:200, :160])
    monkeypatch.setattr(quantise, "LEAST_AGREEMENT", (0.99, 0.9))
    assert len(quantise.quantised(exported, crops)) < 0.6 * len(exported)
    monkeypatch.setattr(quantise, "LEAST_AGREEMENT", (1, 1))
    assert quantise.quantised(exported, crops) is None


def test_fine_tuning_on_lungs_alone_still_shows_clear_lung(manifest, run, tmp_path, monkeypatch):
    shown = []

    def loss(logits, targets, known):
        clear = known[:, 1] * targets[:, 0] * (1 - targets[:, 1])
        shown.append((clear.sum() / targets[:, 0].sum()).item())
        return partial_label_loss(logits, targets, known)

    monkeypatch.setattr("pneumoct.train.masks.segmentation.partial_label_loss", loss)
    manifest.write_text("patient,ct,lung\na,ct0.nii,lung0.nii\nb,ct1.nii,lung1.nii")
    run("train", "segmentation", manifest, "-o", tmp_path / "model", "--from", "shipped", *QUICK)
    assert np.nanmean(shown) > 0.4


def test_leftovers_from_before_a_first_checkpoint_are_not_reused(manifest, run, tmp_path):
    (work := tmp_path / "model.checkpoint").mkdir()
    (work / "run.json").write_text("of other data")
    np.save(work / "labels-2.npy", np.zeros((2, 1, 1, 1), np.uint8))
    run("train", "segmentation", manifest, "-o", tmp_path / "model", "--no-pretrained", *QUICK)
    assert not work.exists()
