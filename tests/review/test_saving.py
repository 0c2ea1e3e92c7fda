"""A save is measured as drawn, and nothing is lost."""

import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pydicom
import pytest
from batches import GEOMETRY, stored_bytes, write_cohort
from cohorts import read_rows, write_rows
from dicom_writer import save, slices_of
from phantom import codes, make_phantom, save_nifti
from programs import wait_for
from reviews import (
    IN_CLEAR_LEFT_LUNG,
    IN_LEFT_WALL,
    IN_LESION,
    Tab,
    analysed,
    assert_same_masks,
    dab,
    fetch,
    removal,
    saved_masks,
)

import pneumoct
from pneumoct import InputError, read_result
from pneumoct.classify.answer import Classification
from pneumoct.classify.classifier import FeatureModel, open_classifier
from pneumoct.errors import OutputError
from pneumoct.io.nifti import write_labels
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Verdict, read_verdict
from pneumoct.results.remeasure import remeasure, stored_masks
from pneumoct.results.scans import find_scan
from pneumoct.review.case import OpenCase
from pneumoct.review.server import review_results
from pneumoct.review.training_set import export_approved
from pneumoct.subprocesses import IsolatedProcess
from pneumoct.train.masks.cases import read_cases

STORED = Path(__file__).parents[1] / "stored"


def is_corrected(folder):
    return bool(read_result(folder).document.provenance.edits)


def corrected(folder, *edits, **options):
    with review_results(folder, **options) as server:
        tab = Tab(server.address)
        for edit in edits or [removal(IN_LESION)]:
            tab.edit(edit)
        tab.act("save")
        return tab.masks()


def test_a_save_gives_what_analyze_gives_for_the_same_masks(tab, out, phantom):
    tab.edit(dab(IN_CLEAR_LEFT_LUNG, "consolidation"))
    tab.edit(dab(IN_LEFT_WALL, "effusion", 12))
    assert tab.state["unsaved"]
    assert not is_corrected(out)
    assert not tab.act("save")["unsaved"]
    stored, drawn = read_result(out), tab.masks()
    assert_same_masks(saved_masks(out), drawn)
    fresh = pneumoct.analyze(
        find_scan(stored), lesion_kinds="drawn", **{n: phantom.mask(drawn[n]) for n in drawn}
    )
    assert (stored.lobes, stored.sides, stored.severity.score) == (
        fresh.lobes,
        fresh.sides,
        tab.score,
    )
    edits = stored.document.provenance.edits
    assert edits.keys() == {"lungs", "lesions", "pleura"}
    added = (drawn["lesions"] == 2).sum() * phantom.geometry.voxel_ml
    assert edits["lesions"].added_ml == pytest.approx(added)
    assert "A reader corrected the lesion mask" in (out / "report.html").read_text("utf-8")
    assert b"Jane" not in stored_bytes(out)


def test_restoring_after_two_saves_gives_the_first_result_back(tab, out, first_result):
    for edit in (removal(IN_LESION), dab(IN_CLEAR_LEFT_LUNG, "not_lung")):
        tab.edit(edit)
        tab.act("save")
    tab.act("restore")
    assert not tab.act("save")["corrected"]
    assert (out / "result.json").read_bytes() == (first_result / "result.json").read_bytes()


@pytest.mark.parametrize("release", ["result-1", "result-2"])
@pytest.mark.usefixtures("no_pictures")
def test_a_released_result_is_opened_corrected_and_restored(release, phantom, tmp_path):
    out, first = shutil.copytree(STORED / release, tmp_path / "out"), read_result(STORED / release)
    scan = save_nifti(tmp_path / "scan.nii", phantom.hu, phantom.geometry)
    with review_results(out, scan=scan) as server:
        tab = Tab(server.address)
        assert (tab.score, tab.state["unsaved"]) == (first.severity.score, False)
        assert (out / "result.json").read_bytes() == (first.folder / "result.json").read_bytes()
        tab.edit(removal(IN_LESION))
        assert tab.act("save")["saved_score"] == 0 < first.severity.score
    assert read_result(out).document.provenance.edits.keys() == {"lesions"}
    for file in first.folder.iterdir():
        assert (out / "review/original" / file.name).read_bytes() == file.read_bytes()
    with review_results(out) as server:
        (tab := Tab(server.address)).act("restore")
        assert not tab.act("save")["corrected"]
    masks = saved_masks(out)
    assert_same_masks({name: masks[name] for name in first.masks}, saved_masks(first.folder))
    assert read_result(out).lungs.opacity_percent == first.lungs.opacity_percent


def test_the_draft_and_the_rating_of_version_0_5_are_taken_up(phantom, tmp_path, no_pictures):
    out = shutil.copytree(STORED / "reviewed-0.5.0", tmp_path / "out")
    scan = save_nifti(tmp_path / "scan.nii", phantom.hu, phantom.geometry)
    with review_results(out, scan=scan) as server:
        tab = Tab(server.address)
        with np.load(out / "shown.npz") as shown:
            assert_same_masks(tab.masks(), dict(shown))
        assert (tab.state["undoable"], tab.state["redoable"]) == (4, 1)
        tab.act("discard")
    assert read_verdict(out) == Verdict(rating=4, remark="Seen")


@pytest.mark.parametrize("seed", range(2))
def test_the_folder_holds_all_that_is_shown_however_saves_and_edits_interleave(
    seed, out, tmp_path, phantom, monkeypatch, no_pictures
):
    random, turns, save = np.random.default_rng(seed), threading.Semaphore(0), ResultFolder.save

    def in_turn(*arguments, **options):
        assert turns.acquire(timeout=60)
        return save(*arguments, **options)

    monkeypatch.setattr(ResultFolder, "save", in_turn)
    monkeypatch.setattr("os.fsync", lambda _: None)
    with review_results(out) as server:
        tab, case, waiting = Tab(server.address), server._workspace.case("result"), 0
        others = random.choice(["edit", "edit", "undo", "redo", "discard", "save", "end"], 8)
        try:
            for number, action in enumerate(
                ("edit", "save", "save", "end", "edit", "end", *others)
            ):
                if action == "end" and waiting:
                    stored, waiting = case.stored, waiting - 1
                    turns.release()
                    wait_for(lambda stored=stored: tab.refresh() and case.stored is not stored)
                elif action != "end":
                    voxel = random.choice(np.argwhere(phantom.lobes)).tolist()
                    assert tab.send(action, edit=dab(voxel, "consolidation"))[0] == 200
                    waiting += action == "save"
                # As a kill would leave it.
                with case.current():
                    copy = shutil.copytree(out, tmp_path / str(number))
                assert OpenCase(copy, lambda _: case.ct).version == case.version
        finally:
            turns.release(20)


@pytest.mark.usefixtures("no_pictures")
def test_a_tree_is_corrected_where_the_result_has_one(tab, phantom, tmp_path):
    assert "has no vessels" in tab.edit(dab(IN_LESION, "vessel"), 422)
    vessels = np.zeros_like(phantom.lobes)
    vessels[16:22, 22, 47] = 1
    (tmp_path / "with").mkdir()
    out = analysed(phantom, tmp_path / "with", vessels=phantom.mask(vessels))
    drawn = corrected(out, dab(IN_LESION, "vessel", 8))
    assert_same_masks(saved_masks(out), drawn)
    stored = read_result(out).document
    assert stored.provenance.edits.keys() == {"vessels"}
    drawn_ml = drawn["vessels"].sum() * phantom.geometry.voxel_ml
    assert stored.vessels.volume_ml == pytest.approx(drawn_ml)


@pytest.mark.usefixtures("no_pictures")
def test_a_corrected_result_stays_corrected_without_its_first_masks(out):
    corrected(out)
    removed_ml = read_result(out).document.provenance.edits["lesions"].removed_ml
    shutil.rmtree(out / "review")
    assert not pneumoct.analyze_scan(find_scan(read_result(out)), out).segmentation.lesions.any()
    corrected(out, dab(IN_CLEAR_LEFT_LUNG))
    edit = read_result(out).document.provenance.edits["lesions"]
    assert (edit.removed_ml, edit.added_ml > 0) == (removed_ml, True)


def test_a_mask_from_another_editor_outlasts_a_rerun_once_it_is_saved(server, out, phantom):
    write_labels(out / "lesions.nii.gz", phantom.mask(2 * phantom.lesions))
    assert Tab(server.address).act("save")["corrected"]
    assert pneumoct.analyze_scan(phantom.ct, out).segmentation.lesions[IN_LESION] == 2
    assert "edited in another program" in (out / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("no_pictures")
def test_a_draft_opens_with_an_undo_of_nothing_and_beside_a_stray_copy(out):
    with review_results(out) as server:
        tab = Tab(server.address)
        tab.edit(dab(IN_CLEAR_LEFT_LUNG))
        tab.edit(removal(IN_LESION))
        tab.act("save")
        tab.act("undo")
    step = next(out.glob("review/draft/*/000001.npz"))
    shutil.copy(step, step.with_name("000009 (copy).npz"))
    lesions = corrected(out, dab(IN_LEFT_WALL, "effusion"))["lesions"]
    assert lesions[IN_CLEAR_LEFT_LUNG] == lesions[IN_LESION] == 1


def test_a_folder_that_cannot_be_written_is_shown_and_says_why_an_edit_fails(out):
    (out / "review").touch()
    with review_results(out) as server:
        tab = Tab(server.address)
        assert "Work on a copy" in tab.edit(removal(IN_LESION), 422)


def test_the_command_ends_by_naming_the_cases_with_unsaved_edits(run, batch, monkeypatch):
    def edit_and_stop(server):
        Tab(server.address, "größe 50%").edit(dab(IN_CLEAR_LEFT_LUNG))
        raise KeyboardInterrupt

    monkeypatch.setattr(pneumoct.ReviewServer, "wait", edit_and_stop)
    assert "tables: größe 50%. They" in " ".join(run("review", batch, "--no-browser").err.split())


def test_a_result_does_not_hide_a_batch_in_the_same_folder(batch, first_result):
    shutil.copytree(first_result, batch, dirs_exist_ok=True)
    for path, count in ((batch, 3), (batch / "result.json", 1)):
        with review_results(path) as server:
            assert len(json.loads(fetch(f"{server.address}cases")[1])["cases"]) == count


def test_one_damaged_rating_does_not_close_the_work_list(batch):
    (folder := batch / "cases/c'/review").mkdir()
    (folder / "verdict.json").write_text("{")
    with review_results(batch) as server:
        assert len(json.loads(fetch(f"{server.address}cases")[1])["cases"]) == 3
        status, content = fetch(f"{server.address}cases/c'")
    assert (status, b"damaged" in content) == (422, True)


@pytest.mark.usefixtures("no_pictures")
def test_a_save_compares_the_case_anew_with_the_patients_other_study(tmp_path, monkeypatch):
    monkeypatch.setattr(IsolatedProcess, "call", lambda self, function, seconds: function())
    well, ill = read_rows(manifest := write_cohort(tmp_path, 2))
    rows = [
        well | {"case": "other", "patient": "Q", "order": 1},
        well | {"case": "well", "patient": "P", "order": 1, "path": "earlier.nii"},
        ill | {"case": "ill", "patient": "P", "order": 2},
    ]
    save_nifti(tmp_path / "earlier.nii", make_phantom(2).hu, GEOMETRY)
    write_rows(manifest, rows)
    (before,) = pneumoct.run_batch(manifest, batch := tmp_path / "batch", workers=1).changes
    assert before["opacity_ml_after"] > 0
    # Someone else reviews, to whom the earlier scan is known only through the manifest.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    with review_results(batch, scan=manifest) as server:
        tab = Tab(server.address, "ill")
        tab.edit(removal(IN_LESION))
        tab.act("save")
    (row,) = read_rows(batch / "changes.csv")
    assert (row["status"], row["opacity_ml_after"]) == ("ok", "0.0")
    assert pneumoct.read_change(batch / "changes/ill").lungs.opacity_ml.after == 0


def test_the_networks_doubts_outlast_a_stroke(chest_result, tmp_path):
    ct, found = chest_result.ct, chest_result.segmentation
    pneumoct.write_result(chest_result, tmp_path)
    stored = read_result(tmp_path)
    assert remeasure(ct, stored).to_dict() == chest_result.to_dict()
    right = found.lungs == 1
    one_lung = remeasure(
        ct, stored, {n: own * right for n, own in stored_masks(ct, stored).items()}
    )
    assert one_lung.severity.withheld
    fewer = stored_masks(ct, stored) | {"lesions": found.lesions * right}
    severity = remeasure(ct, stored, fewer).severity
    assert severity.score_range[0] <= severity.score <= severity.score_range[1]
    assert one_lung.document.provenance.masks["lungs"] == "user"
    assert one_lung.document.provenance.edits["lungs"].first_made_by == "network"


def test_a_save_renews_the_features_the_pdf_and_the_dicom_objects(phantom, tmp_path):
    scan = save(tmp_path / "scan", slices_of(phantom.hu, phantom.geometry))
    out, options = tmp_path / "out", {"radiomics": True, "pdf": True, "dicom": True}
    pneumoct.analyze_scan(scan, out, label="Study 7", age_years=61, **phantom.masks, **options)
    before, first_uid = read_result(out), pydicom.dcmread(out / "segmentation.dcm").SOPInstanceUID
    mean_hu = before.radiomics["firstorder_Mean_5"]
    drawn = corrected(out, removal(IN_LESION, paint="effusion"))
    after = read_result(out)
    assert after.document.files.keys() == before.document.files.keys()
    assert not set(after.document.files.items()) & set(before.document.files.items())
    assert after.radiomics["firstorder_Mean_5"] < mean_hu - 10
    assert (after.document.label, after.radiomics["age"]) == ("Study 7", 61)
    assert pydicom.dcmread(out / "segmentation.dcm").SOPInstanceUID != first_uid
    from_seg = pneumoct.analyze(scan, **phantom.masks | {"pleura": out / "segmentation.dcm"})
    np.testing.assert_array_equal(from_seg.segmentation.pleura, drawn["pleura"])


@pytest.mark.usefixtures("no_pictures")
def test_a_save_asks_the_classifier_again_and_without_it_gives_no_answer(
    phantom, tmp_path, monkeypatch
):
    model = shutil.copytree(STORED / "classifier-1", tmp_path / "model")
    asked = []

    def classify_scan(classifier, ct, lungs, **_):
        asked.append(np.count_nonzero(lungs))
        return answer.model_copy(update={"probability": asked[-1] / lungs.size})

    answer = Classification(
        probability=0,
        label="flu",
        abstained=None,
        model_sha256=open_classifier(model).folder.sha256,
        positive="covid",
        negative="flu",
        threshold=0.5,
        results={},
    )
    for name in ("require_scans", "scan_settings"):
        monkeypatch.setattr(FeatureModel, name, lambda _: None)
    monkeypatch.setattr(FeatureModel, "classify_scan", classify_scan)
    first = read_result(out := analysed(phantom, tmp_path, model=model)).classification
    lungs = corrected(out, removal(IN_LESION, paint="not_lung"))["lungs"]
    assert read_result(out).classification.probability == (lungs > 0).mean() < first.probability
    moved = model.rename(tmp_path / "moved")
    corrected(out, dab(IN_CLEAR_LEFT_LUNG))
    assert read_result(out).classification.probability is None
    assert "not at hand" in read_result(out).classification.abstained
    corrected(out, dab(IN_LEFT_WALL, "effusion"), model=moved)
    assert read_result(out).classification.abstained is None


@pytest.mark.usefixtures("no_pictures")
def test_a_second_tab_or_server_overwrites_nothing(server, tab, out):
    with review_results(out) as other_server:
        late = [Tab(server.address), Tab(other_server.address)]
        tab.edit(removal(IN_LESION))
        tab.act("save")
        tab.rate(5)
        tab.act("remark", before="", remark="first")
        for other in late:
            assert "changed elsewhere" in other.edit(dab(IN_CLEAR_LEFT_LUNG), 409)
            other.act("save", 409)
            other.state["version"] = tab.state["version"]
            assert "rated the case 5" in other.rate(1, 409)
            other.act("remark", 409, before="", remark="second")
            assert not other.masks()["lesions"].any()
    assert read_verdict(out) == Verdict(rating=5, remark="first")


def test_unsaved_edits_and_their_undo_outlast_a_killed_server(out, phantom):
    command = [sys.executable, "-m", "pneumoct", "review", out, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            tab = Tab(process.stdout.readline().strip())
            tab.edit(removal(IN_LESION))
            tab.edit(dab(IN_CLEAR_LEFT_LUNG))
            tab.edit(dab(IN_LEFT_WALL, "effusion"))
            tab.act("undo")
            drawn = tab.masks()
        finally:
            process.kill()
    with review_results(out) as server:
        tab = Tab(server.address)
        assert_same_masks(tab.masks(), drawn)
        assert tab.act("redo")["figures"]["pleura_ml"]["effusion"] > 0
        assert not tab.act("discard")["unsaved"]
        np.testing.assert_array_equal(tab.masks()["lesions"], phantom.lesions)


@pytest.mark.parametrize("moves", [1, 7, 11])
@pytest.mark.usefixtures("no_pictures")
def test_a_kill_or_a_failure_while_files_are_exchanged_loses_nothing(
    out, tmp_path, monkeypatch, moves
):
    saved, rename, done = corrected(out), Path.rename, []

    def failing(source, target):
        done.append(source)
        if len(done) == moves + 1:
            shutil.copytree(out, tmp_path / "killed")
            raise PermissionError(13, "It is open in another program")
        return rename(source, target)

    with review_results(out) as server, monkeypatch.context() as patch:
        tab = Tab(server.address)
        tab.edit(dab(IN_CLEAR_LEFT_LUNG))
        patch.setattr(Path, "rename", failing)
        assert "open in another program" in tab.act("save", 422)
        drawn = tab.masks()
    assert_same_masks(saved_masks(out), saved)
    assert is_corrected(tmp_path / "killed")
    for folder in (out, tmp_path / "killed"):
        with review_results(folder) as server:
            Tab(server.address).act("save")
        assert_same_masks(saved_masks(folder), drawn)


def test_analysing_again_keeps_the_corrections_and_the_rating(phantom, tmp_path):
    drawn = corrected(out := analysed(phantom, tmp_path))
    with review_results(out) as server:
        Tab(server.address).rate(4)
    analysed(phantom, tmp_path, pdf=True, overwrite=True)
    assert (out / "report.pdf").exists()
    assert read_verdict(out).approved
    assert "corrected" in codes(read_result(out))
    other_masks = phantom.masks | {"lesions": phantom.mask(phantom.lobes == 1)}
    with pytest.raises(OutputError, match="never replaced"):
        pneumoct.analyze_scan(phantom.ct, out, overwrite=True, **other_masks)
    with pytest.raises(OutputError, match="never replaced"):
        pneumoct.write_result(pneumoct.analyze(phantom.ct, **phantom.masks), out, overwrite=True)
    with pytest.raises(InputError, match="another scan"):
        pneumoct.analyze_scan(make_phantom(1).ct, out, overwrite=True, **phantom.masks)
    assert_same_masks(saved_masks(out), drawn)


def test_a_run_that_a_save_overtakes_gives_way(out, phantom, monkeypatch):
    page = pneumoct.results.folder.scan_page

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        corrected(out)
        return page(*arguments, **options)

    monkeypatch.setattr("pneumoct.results.folder.scan_page", overtaken)
    with pytest.raises(OutputError):
        pneumoct.analyze_scan(phantom.ct, out, **phantom.masks)
    assert not saved_masks(out)["lesions"].any()


@pytest.mark.usefixtures("no_pictures")
def test_a_new_run_leaves_unsaved_strokes_their_masks_and_their_scan(server, tab, out, phantom):
    tab.rate(2)
    assert tab.edit(dab(IN_CLEAR_LEFT_LUNG))["verdict"]["outdated"]
    drawn = tab.masks()
    with pytest.raises(InputError, match="never replaced by others"):
        pneumoct.analyze_scan(phantom.ct, out, removed="right_middle")
    with pytest.raises(InputError, match="another scan"):
        pneumoct.analyze_scan(make_phantom(1).ct, out, overwrite=True, **phantom.masks)
    pneumoct.analyze_scan(phantom.ct, out, label="Again")
    assert_same_masks(Tab(server.address).masks(), drawn)
    tab.act("save")
    assert_same_masks(saved_masks(out), drawn)
    assert read_result(out).document.label == "Again"
    assert read_verdict(out) == Verdict(rating=2, outdated=True)


def test_a_mask_from_another_editor_is_taken_up_but_an_edited_report_is_kept(out, phantom):
    write_labels(out / "lesions.nii.gz", phantom.mask(2 * phantom.lesions))
    assert corrected(out, dab(IN_CLEAR_LEFT_LUNG))["lesions"][IN_LESION] == 2
    assert not read_result(out).edited
    (out / "report.html").write_text("my notes")
    with review_results(out) as server:
        assert "report.html" in Tab(server.address).act("save", 422)
    corrected(out, overwrite=True)


@pytest.mark.usefixtures("no_pictures")
def test_the_scan_is_asked_for_and_checked_and_then_remembered(phantom, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "me"))
    shifted = save_nifti(tmp_path / "shifted.nii", phantom.hu + 1024, phantom.geometry)
    pneumoct.analyze_scan(shifted, out := tmp_path / "out", hu_offset=-1024, **phantom.masks)
    moved = shifted.rename(tmp_path / "moved.nii")
    with pytest.raises(InputError, match="has moved"):
        review_results(out)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    with pytest.raises(InputError, match="not known where"):
        review_results(out)
    other = save_nifti(tmp_path / "other.nii", make_phantom(1).hu + 1024, phantom.geometry)
    with pytest.raises(InputError, match="not the scan"):
        review_results(out, scan=other)
    corrected(out, scan=moved)
    review_results(out.rename(tmp_path / "renamed")).stop()
    assert (tmp_path / "someone else/pneumoct").stat().st_mode & 0o077 == 0


@pytest.mark.usefixtures("no_pictures")
def test_a_scan_is_still_found_when_a_later_copy_of_it_has_gone(out, phantom, tmp_path):
    (tmp_path / "copy").mkdir()
    analysed(phantom, tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")
    np.testing.assert_array_equal(find_scan(read_result(out)).hu, phantom.hu)


def test_a_batch_is_corrected_rated_and_made_a_training_set(
    manifest, batch, tmp_path, monkeypatch, run
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    assert "--scan" in run("review", batch, "--no-browser", status=1).err
    assert "No case" in run("approved", batch, "-o", tmp_path / "set", status=1).err
    first, ill, last = (row["case"] for row in read_rows(batch / "cohort.csv"))
    with review_results(batch, scan=manifest) as server:
        tab = Tab(server.address, ill)
        tab.edit(removal(IN_LESION, paint="consolidation"))
        tab.act("save")
        tab.rate(5)
        Tab(server.address, first).rate(4)
        Tab(server.address, last).rate(3)
        listed = json.loads(fetch(f"{server.address}cases")[1])["cases"]
        assert [row["case"] for row in listed if row["corrected"]] == [ill]
        drawn = tab.masks()
    rows = read_rows(batch / "cohort.csv")
    assert [row["review_rating"] for row in rows] == ["4", "5", "3"]
    assert (
        float(rows[1]["consolidation_percent"])
        == read_result(batch / "cases" / ill).lungs.opacity_percent
    )
    assert "../../index.html" in (batch / "cases" / ill / "report.html").read_text("utf-8")

    cases = {c.name: c for c in read_cases(export_approved(batch, tmp_path / "set"), needs="path")}
    assert {name: case.patient for name, case in cases.items()} == {first: "000", ill: "001"}
    ct = pneumoct.read_ct(cases[ill].ct)
    np.testing.assert_array_equal(ct.hu, pneumoct.read_ct(manifest.with_name("1.nii")).hu)
    np.testing.assert_array_equal(cases[ill].masks_on(ct)[1], drawn["lesions"] > 0)
    assert bytes(manifest.parent) not in stored_bytes(tmp_path / "set")
