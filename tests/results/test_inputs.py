"""A result is measured again with its own inputs, also if version 0.4 made it."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from batches import GEOMETRY, stored_bytes, write_cohort
from cohorts import read_json, read_rows, write_rows
from dicom_writer import save, slices_of
from phantom import save_nifti
from reviews import (
    IN_CLEAR_LEFT_LUNG,
    IN_LEFT_WALL,
    IN_LESION,
    Tab,
    assert_same_masks,
    dab,
    saved_masks,
)

import pneumoct
from pneumoct import CaseSettings, read_result, review_results, run_batch
from pneumoct.io.nifti import write_labels
from pneumoct.io.secrets import Secret
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Verdict, read_verdict, write_verdict
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.scans import find_scan
from pneumoct.segment.models import SHIPPED
from pneumoct.subprocesses import IsolatedProcess

PATIENTS = {
    "low": {"covariates": {"crp": 5}, "age_years": 30, "sex": "F"},
    "high": {"covariates": {"crp": 140}, "age_years": 85, "sex": "M"},
}
STROKE = dab(IN_CLEAR_LEFT_LUNG, radius_mm=10)


@pytest.fixture
def thin(phantom):
    return replace(phantom, geometry=GEOMETRY)


@pytest.fixture
def study(thin, tmp_path, monkeypatch):
    """What version 0.4 wrote in /tmp/study, with its state folder and its inputs made again.

    `low` and `high` are one scan with the values of `PATIENTS`. The batch's cases are approved,
    corrected and approved, and being edited. The model takes CRP, age, sex and the opacity.
    """
    study = shutil.copytree(Path(__file__).parents[1] / "stored/reviewed-2", tmp_path / "study")
    for hints in study.glob("state/pneumoct/scans/*"):
        hints.write_text(hints.read_text().replace("/tmp/study", study.as_posix()))
    monkeypatch.setenv("XDG_STATE_HOME", str(study / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(study / "data"))
    save_nifti(study / "shifted.nii", thin.hu + 1024, GEOMETRY)
    rows = read_rows(manifest := write_cohort(study / "input", 3))
    write_rows(manifest, [row | {"sex": "F", "crp": 20 + 50 * n} for n, row in enumerate(rows)])
    return study


def analysed(study, patient, output, masks):
    options = {"hu_offset": -1024, "model": study / "model"} | PATIENTS[patient] | masks
    return pneumoct.analyze_scan(study / "shifted.nii", study / output, **options)


def saved(folder, edit=STROKE, **options):
    with review_results(folder, **options) as server:
        (tab := Tab(server.address)).edit(edit)
        tab.act("save")
    return read_result(folder)


def assert_answers_for(patient, stored, study):
    fresh = analysed(study, patient, "fresh", stored.masks)
    assert stored.classification.probability == fresh.classification.probability
    assert (stored.classification.probability > 0.5) == (patient == "high")
    assert stored.document.provenance.inputs == fresh.document.provenance.inputs


@pytest.mark.parametrize("state", ["kept", "deleted"])
def test_a_save_uses_the_inputs_of_its_own_run(study, thin, state):
    for patient in PATIENTS:
        analysed(study, patient, f"new-{patient}", thin.masks)
    if state == "deleted":
        shutil.rmtree(study / "state")
    stored = saved(study / "new-low", scan=study / "shifted.nii" if state == "deleted" else None)
    assert_answers_for("low", stored, study)
    assert bytes(study) not in stored_bytes(study / "new-low")


def test_values_from_a_data_frame_are_stored_as_json(study, thin):
    ct = pneumoct.read_ct(study / "shifted.nii", hu_offset=np.int64(-1024), age_years=np.int64(30))
    result = pneumoct.analyze(ct, model=study / "model", covariates={"crp": np.nan}, **thin.masks)
    pneumoct.write_result(result, study / "out")
    inputs = read_json(study / "out/result.json")["provenance"]["inputs"]
    assert (inputs["covariates"], inputs["model"]) == ({"crp": None}, "../model")
    assert (inputs["read_options"]["hu_offset"], inputs["read_options"]["age_years"]) == (-1024, 30)


@pytest.mark.parametrize("patient", PATIENTS)
def test_a_result_of_version_0_4_gets_its_own_inputs_from_those_of_all_runs(study, patient):
    assert_answers_for(patient, saved(study / patient), study)
    shutil.rmtree(study / "state")
    again = saved(study / patient, dab(IN_LESION, "clear_lung", 6), scan=study / "shifted.nii")
    assert_answers_for(patient, again, study)


def test_a_result_of_version_0_4_takes_no_other_runs_inputs_when_its_own_are_gone(study, thin):
    for hints in study.glob("state/pneumoct/scans/*"):
        hints.write_text(hints.read_text().replace('"crp": 5}', '"crp": 90}'))
    answer = saved(study / "low").classification
    assert (answer.probability, "first command again" in answer.abstained) == (None, True)
    analysed(study, "low", "low", thin.masks)
    assert read_result(study / "low").document.provenance.edits
    assert_answers_for("low", read_result(study / "low"), study)


def test_a_reviewed_batch_of_version_0_4_opens_whole_and_outlasts_a_run(study, monkeypatch):
    monkeypatch.setattr(IsolatedProcess, "call", lambda self, function, seconds: function())
    batch, before = study / "batch", read_rows(study / "batch/cohort.csv")
    approved, corrected, edited = (row["case"] for row in before)
    masks = {row["case"]: saved_masks(batch / "cases" / row["case"]) for row in before}
    run_batch(study / "input/manifest.csv", batch, CaseSettings(model=study / "model"))
    same = ("case", "status", "opacity_ml", "corrected", "review_rating")
    for old, new in zip(before, read_rows(batch / "cohort.csv"), strict=True):
        assert all(old[name] == new[name] for name in (*same, "review_remark", "review_outdated"))
        assert float(new["probability"]) == pytest.approx(float(old["probability"]), rel=1e-12)
        assert_same_masks(saved_masks(batch / "cases" / old["case"]), masks[old["case"]])
    with review_results(batch) as server:
        tab = Tab(server.address, edited)
        assert (tab.state["unsaved"], tab.masks()["lesions"][IN_CLEAR_LEFT_LUNG]) == (True, 1)
        tab.act("redo")
        assert tab.masks()["pleura"][IN_LEFT_WALL] == 1
        (tab := Tab(server.address, corrected)).act("restore")
        assert tab.masks()["lesions"][IN_LESION] == 1
    exported = read_rows(pneumoct.export_approved(batch, study / "set"))
    assert [row["case"] for row in exported] == [approved]


def test_a_draft_that_version_0_4_left_under_another_scan_is_set_aside(study):
    (draft,) = {step.parent for step in study.glob("batch/cases/*/review/draft/*/*.npz")}
    folder, steps = draft.parents[2], stored_bytes(draft)
    draft.rename(draft.with_name("0" * 16))
    with review_results(folder) as server:
        assert not Tab(server.address).rate(5)["unsaved"]
    assert read_verdict(folder).approved
    assert stored_bytes(folder / f"review/draft-of-scan-{'0' * 16}") == steps


def test_the_secret_of_version_0_4_joins_the_others_and_is_not_that_of_the_patients(study):
    value = (study / "state/pneumoct/batch-secret").read_bytes()
    assert Secret.for_paths().value == value
    shutil.rmtree(study / "state")
    assert Secret.for_paths().value == value != Secret.for_patients().value


@pytest.mark.parametrize("release", ["result-1", "result-2"])
def test_an_approval_holds_when_a_released_result_is_written_anew(release, phantom, tmp_path):
    out = shutil.copytree(Path(__file__).parents[1] / "stored" / release, tmp_path / "out")
    write_verdict(out, Verdict(rating=5))
    first = saved_masks(out)
    pneumoct.analyze_scan(phantom.ct, out, overwrite=True)
    assert read_verdict(out).approved
    assert_same_masks({name: saved_masks(out)[name] for name in first}, first)


@pytest.mark.parametrize("work", ["approved", "edited elsewhere"])
def test_another_network_replaces_no_mask_of_a_readers(work, phantom, tmp_path):
    pneumoct.analyze_scan(phantom.ct, tmp_path, **phantom.masks)
    if work == "approved":
        write_verdict(tmp_path, Verdict(rating=4))
    else:
        write_labels(tmp_path / "lesions.nii.gz", phantom.mask(phantom.lobes == 1))
    masks = saved_masks(tmp_path)
    again = pneumoct.analyze_scan(
        phantom.ct, tmp_path, segmenter=SHIPPED / "segmentation", overwrite=True
    )
    assert_same_masks(saved_masks(tmp_path), masks)
    assert again.lobes["left_upper"].opacity_percent == (0 if work == "approved" else 100)
    assert read_verdict(tmp_path).approved == (work == "approved")


def test_one_pass_of_a_series_is_found_again_without_the_state_folder(thin, tmp_path, monkeypatch):
    passes = [
        slices_of(hu, GEOMETRY, AcquisitionNumber=number, SOPInstanceUID=None)
        for number, hu in enumerate((thin.hu, thin.hu + 30), 1)
    ]
    scan = save(tmp_path / "scan", [*passes[0], *passes[1]])
    for key in (series.key for series in pneumoct.inspect_scan(scan).series):
        first = pneumoct.analyze_scan(scan, tmp_path / key, series=key, **thin.masks)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / f"someone {key}"))
        assert "." in key
        np.testing.assert_array_equal(find_scan(read_result(tmp_path / key), scan).hu, first.ct.hu)


def test_a_readers_work_stays_with_its_series_when_the_rule_prefers_another(phantom, tmp_path):
    scan, out, grid = tmp_path / "study", tmp_path / "out", phantom.geometry
    save(scan / "a", slices_of(phantom.hu, grid, SeriesNumber=2, ConvolutionKernel="B70f"))
    sharp = pneumoct.analyze_scan(scan, out, **phantom.masks)
    save(scan / "b", slices_of(phantom.hu + 9, grid, SeriesNumber=3, ConvolutionKernel="B30f"))
    assert pneumoct.read_ct(scan).acquisition.kernel == "B30f"
    write_verdict(out, Verdict(rating=5))
    assert pneumoct.analyze_scan(scan, out).lungs == sharp.lungs
    assert read_verdict(out).approved
    with pytest.raises(pneumoct.InputError, match="another scan"):
        pneumoct.analyze_scan(scan, out, series=3)


def test_a_tree_is_added_to_a_corrected_result_and_outlasts_the_next_correction(thin, tmp_path):
    def vessels(row):
        labels = np.zeros_like(thin.lobes)
        labels[8:28, row : row + 2, 16:18] = 1
        return thin.mask(labels)

    def corrected(slices):
        masks = stored_masks(thin.ct, read_result(tmp_path))
        lesions = masks["lesions"].copy()
        lesions[:slices] = 0
        return ResultFolder(tmp_path).save(thin.ct, masks | {"lesions": lesions})

    pneumoct.analyze_scan(thin.ct, tmp_path, **thin.masks)
    first = corrected(12)
    for _ in range(2):
        added = pneumoct.analyze_scan(thin.ct, tmp_path, vessels=vessels(24), **thin.masks)
        assert (first.vessels, added.lungs) == (None, first.lungs)
    assert corrected(14).vessels.volume_ml == added.vessels.volume_ml > 0
    assert read_result(tmp_path).masks["vessels"].made_by == "user"
    with pytest.raises(pneumoct.InputError, match="never replaced"):
        pneumoct.analyze_scan(thin.ct, tmp_path, vessels=vessels(20))
