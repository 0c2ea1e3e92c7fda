"""A result is replaced only by a newer result."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import pytest
from batches import coarse_chest, stored_bytes, write_cohort
from cohorts import read_json, read_rows, write_rows
from dicom_writer import save
from markupsafe import escape

from pneumoct import analyze
from pneumoct.batch.case import case_name
from pneumoct.batch.records import CohortFolder, ResultKeys
from pneumoct.batch.run import list_cases, run_batch
from pneumoct.errors import OutputError
from pneumoct.io.output import OutputFolder

STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.usefixtures("in_this_process")


def figures(row):
    return {name: value for name, value in row.items() if name not in ("status", "reason")}


def test_results_outlast_a_missing_drive_and_a_half_copied_file(tmp_path):
    manifest = write_cohort(drive := tmp_path / "drive", 3)
    rows = [
        row | {k: drive / row[k] for k in ("path", "lobes", "lesions")}
        for row in read_rows(manifest)
    ]
    manifest, output = write_rows(tmp_path / "manifest.csv", rows), tmp_path / "out"
    first, results = run_batch(manifest, output).rows, stored_bytes(output / "cases")

    def check(statuses, remark):
        rows = run_batch(manifest, output).rows
        assert [row["status"] for row in rows] == statuses
        assert all(remark in row["reason"] for row in rows if row["status"] == "kept")
        assert list(map(figures, rows)) == list(map(figures, first))
        assert stored_bytes(output / "cases") == results

    drive.rename(tmp_path / "away")
    check(["kept"] * 3, "input is missing")
    (tmp_path / "away").rename(drive)
    whole = (drive / "1.nii").read_bytes()
    (drive / "1.nii").write_bytes(whole[: len(whole) // 2])
    check(["ok", "kept", "ok"], "input has changed")
    (drive / "1.nii").write_bytes(whole)
    check(["ok"] * 3, "")


def test_a_study_in_a_tree_stays_one_case_while_it_moves_shrinks_and_vanishes(chest, tmp_path):
    tree, output = tmp_path / "tree", tmp_path / "out"
    files = sorted(save(tree / "a", slices := coarse_chest(chest)).iterdir())
    (first,), results = run_batch(tree, output).rows, stored_bytes(output / "cases")

    def check(status, remark=""):
        (row,) = run_batch(tree, output).rows
        assert (row["status"], figures(row)) == (status, figures(first))
        assert remark in row["reason"]
        assert stored_bytes(output / "cases") == results

    for file in files[: len(files) // 3]:
        file.unlink()
    check("kept", "input has changed")
    shutil.rmtree(tree / "a")
    check("kept", "input is missing")
    save(tree / "renamed", slices)
    check("ok")


def test_a_folder_of_format_1_keeps_its_results_and_sheds_its_paths(tmp_path):
    """The released record, as if its case and a refused one had been found in a tree."""
    output, tree = shutil.copytree(STORED / "batch-1", tmp_path / "out"), tmp_path / "tree"
    (old,), name = read_rows(output / "cohort.csv"), case_name("Zzyzx.nii", "")
    (output / "cases" / old["case"]).rename(output / "cases" / name)
    record = (output / f"records/{old['case']}.json").rename(output / f"records/{name}.json")
    (output / "records/case-0.json").write_text(
        record.read_text().replace('"ok"', '"refused"').replace('""', '"Quorra.nii is damaged"')
    )
    shown = old | {"case": name, "input": "Zzyzx.nii", "line": "", "patient": "case-first"}
    OutputFolder(output, "batch.json", ()).publish(
        read_json(output / "batch.json"), lambda to: write_rows(to / "cohort.csv", [shown])
    )
    results = stored_bytes(output / "cases")

    tree.mkdir()
    for remark in ("input is missing", "not a readable NIfTI"):
        (row,) = read_rows(run_batch(tree, output).table)
        assert (row["case"], row["status"], row["patient"]) == (name, "kept", "case-first")
        assert remark in row["reason"]
        measured = read_json(STORED / f"batch-1/records/{old['case']}.json")["row"]
        assert {column: row[column] for column in measured} == {c: old[c] for c in measured}
        assert (row["high_opacity_percent"], row["left_effusion_ml"]) == ("0.0", "")
        assert stored_bytes(output / "cases") == results
        assert not any(word in stored_bytes(output) for word in (b"Zzyzx", b"Quorra"))
        (tree / "Zzyzx.nii").write_text("half copied")
    assert list(list_cases(tree, output)) == [name]


def test_a_manifests_batch_of_format_1_is_resumed_under_the_same_names(tmp_path):
    output = shutil.copytree(STORED / "batch-1", tmp_path / "out")
    (old,), manifest = read_rows(output / "cohort.csv"), write_cohort(tmp_path, 2)
    (row,) = read_rows(run_batch(write_rows(manifest, read_rows(manifest)[1:]), output).table)
    assert [row[column] for column in ("case", "status", "score")] == [old["case"], "ok", "3"]
    assert (output / "cases" / old["case"] / "report.html").exists()


def test_a_kept_result_of_format_1_sheds_the_file_names_in_its_notes(tmp_path):
    output = shutil.copytree(STORED / "batch-1", tmp_path / "out")
    (result,) = output.glob("cases/*")
    stored = read_json(result / "result.json")
    message = "Files in other folders could not be read: O'Zzyzx/1.dcm (it is cut short)."
    stored["notes"].append({"code": "unreadable_files", "level": "warning", "message": message})
    written = OutputFolder(result, "result.json", ("report.html",))
    written.publish_texts(stored, {"report.html": f"<li>{escape(message)}</li>"})
    (tmp_path / "tree").mkdir()
    (row,) = run_batch(tmp_path / "tree", output).rows
    assert (row["status"], row["score"]) == ("kept", 3)
    assert "unreadable_files" in row["warnings"]
    assert b"Zzyzx" not in stored_bytes(output)
    assert sorted(written.check()) == ["report.html", "result.json"]


def test_a_tree_of_format_2_is_known_again_after_a_move_and_after_a_change(tmp_path):
    """Its records are as released, but for the digest of a full path, which is made here."""
    output, tree = shutil.copytree(STORED / "batch-2-tree", tmp_path / "out"), tmp_path / "tree"
    tree.mkdir()
    (tree / "moved.nii").write_text("first")
    (tree / "second.nii").write_text("changed")
    moved, changed = (row["case"] for row in read_rows(output / "cohort.csv"))
    record = read_json(file := output / f"records/{changed}.json")
    place = f"{tree / 'second.nii'}\0".encode()
    digest = hashlib.scrypt(place, salt=b"pneumoct case", n=2**14, r=8, p=1, dklen=8).hex()
    file.write_text(file.read_text().replace(record["identity"]["place_key"], digest))
    assert [row["case"] for row in run_batch(tree, output).rows] == [moved, changed]
    kept = stored_bytes(output)
    assert not any(old.encode() in kept for old in (digest, record["identity"]["fingerprint"]))


def test_a_manifests_batch_of_format_2_is_kept_whole_and_then_resumed(tmp_path):
    output = shutil.copytree(STORED / "batch-2", tmp_path / "out")
    (old,), manifest = read_rows(output / "cohort.csv"), write_cohort(tmp_path, 2)
    listed = read_rows(manifest)[1] | {"case": "sample", "patient": ""}
    (row,) = read_rows(run_batch(write_rows(manifest, [listed | {"path": "away"}]), output).table)
    assert row["status"] == "kept"
    assert {name: row[name] for name in figures(old)} == figures(old)
    (row,) = run_batch(write_rows(manifest, [listed]), output).rows
    assert (row["status"], row["score"]) == ("ok", 3)


@pytest.mark.parametrize("keyless", [False, True], ids=["format 2", "without keys"])
def test_a_new_doubt_about_the_same_scan_replaces_its_score(tmp_path, monkeypatch, keyless):
    manifest, folder = write_cohort(tmp_path, 1), CohortFolder(tmp_path / "out")
    (row,) = run_batch(manifest, folder.path).rows
    if keyless:
        folder.write(
            row["case"], folder.read(row["case"]).model_copy(update={"keys": ResultKeys()})
        )

    def later_release(ct, **options):
        result = analyze(ct, **options)
        return result.revised(severity=replace(result.severity, score=None, withheld="A doubt."))

    monkeypatch.setattr("pneumoct.results.folder.analyze", later_release)
    monkeypatch.setattr("pneumoct.batch.settings.__version__", "later")
    (again,) = run_batch(manifest, folder.path).rows
    assert (row["score"], again["status"], again["score"]) == (0, "ok", None), again["reason"]


def test_a_later_format_is_refused(tmp_path):
    output = shutil.copytree(STORED / "batch-1", tmp_path / "out")
    (output / "records/case-0.json").write_text('{"format_version": 99}')
    with pytest.raises(OutputError, match="later version"):
        run_batch(tmp_path, output)


def test_a_series_that_was_cut_off_already_is_not_replaced_by_a_part_of_it(chest, tmp_path):
    tree, output = tmp_path / "tree", tmp_path / "out"
    files = sorted(save(tree, coarse_chest(chest)[10:]).iterdir())
    (first,) = run_batch(tree, output).rows
    assert {"lungs_clipped", "lungs_incomplete"} & set(first["notes"].split())
    for file in files[:2]:
        file.unlink()
    (row,) = run_batch(tree, output).rows
    assert (row["status"], figures(row)) == ("kept", figures(first))


def test_a_new_scan_with_the_same_header_is_not_taken_for_a_missing_one(tmp_path):
    def pair(name, value):
        nibabel.save(nibabel.Nifti1Pair(np.full((9, 9, 9), value, "i2"), np.eye(4)), tree / name)

    (tree := tmp_path / "tree").mkdir()
    pair("first.hdr", 1)
    (first,) = run_batch(tree, tmp_path / "out").rows
    for file in list(tree.iterdir()):
        file.unlink()
    pair("second.hdr", 2)
    assert list(list_cases(tree, tmp_path / "out")) != [first["case"]]


def test_a_result_outlasts_a_kill_between_two_renames_even_without_its_input(tmp_path, monkeypatch):
    manifest, output, rename = write_cohort(tmp_path, 1), tmp_path / "out", Path.rename
    (first,) = run_batch(manifest, output).rows

    def copying(source, target):
        if source.name == "new" and target.name == first["case"]:
            shutil.copytree(output, tmp_path / "killed")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", copying)
    monkeypatch.setattr("pneumoct.batch.settings.__version__", "later")
    run_batch(manifest, output)
    assert not (tmp_path / "killed/cases" / first["case"]).exists()
    (tmp_path / "0.nii").unlink()
    (row,) = run_batch(manifest, tmp_path / "killed").rows
    assert (row["status"], figures(row)) == ("kept", figures(first))
