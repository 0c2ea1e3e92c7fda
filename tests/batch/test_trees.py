"""Finding cases in a folder tree, and keeping its names out of the output."""

import gzip
import random
import re
import shutil
import tarfile
import unicodedata

import pytest
import SimpleITK
from batches import coarse_chest, stored_bytes
from cohorts import read_rows, write_rows
from dicom_writer import save, slices_of
from phantom import save_nifti

from pneumoct import InputError, limits, read_ct
from pneumoct.batch.case import Job, run_case
from pneumoct.batch.discovery import find_studies
from pneumoct.batch.listing import tree_cases
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.run import list_cases, run_batch
from pneumoct.batch.settings import CaseSettings
from pneumoct.results.scans import ScanLocation

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_studies_are_found_in_any_tree(phantom, tmp_path):
    def study(patient, uid, **more):
        return slices_of(
            phantom.hu[:8], phantom.geometry, PatientID=patient, StudyInstanceUID=uid, **more
        )

    tree, copied = tmp_path / "tree", study("MRN-1001", "1.1")
    save(tree / "Zzyzx_MRN-1001/first/soft", copied)
    save(tree / "Zzyzx_MRN-1001/first/sharp", study("MRN-1001", "1.1", SeriesNumber=3))
    save(tree / "Zzyzx_MRN-1001/later", study("MRN-1001", "1.2"))
    save(tree / "copy", copied)
    save(tree / "mixed", study("MRN-2002", "2.1") + study("MRN-3003", "3.1"))
    for name in ("blank 1", "blank 2"):
        save(tree / name, study("", "", PatientName=""))
    save_nifti(tree / "Zzyzx_MRN-1001/volume.nii.gz", phantom.hu * 0, phantom.geometry)
    (tree / "mixed/notes.txt").write_text("stray")
    save(tree / "out", copied)
    cases = tree_cases(tree, find_studies(tree, skip=tree / "out"), CohortFolder(tree / "out"))
    assert [len(case.job.scan_files()) for case in cases] == [16, 8, 1, 8, 8, 8, 8, 8]
    assert len({case.job.case for case in cases}) == 8
    assert len({case.columns["patient"] for case in cases}) == 6


def test_no_path_enters_the_output_or_the_log_unless_asked(chest, phantom, run, tmp_path):
    tree, output = tmp_path / "Ward of Dr Xanthos", tmp_path / "out"
    measured = save(tree / "Prüfling_Jörg/ct", coarse_chest(chest, PatientName="PRUEFLING^JOERG"))
    (measured.parent / "other").mkdir()
    save(
        measured.parent / "other",
        slices_of(phantom.hu[:1], phantom.geometry, PatientName="PRUEFLING^JOERG"),
    )
    few = slices_of(phantom.hu[:8], phantom.geometry, StudyInstanceUID="1.2")
    damaged = save(tree / unicodedata.normalize("NFD", "Modèle Zoé"), few, "Wobbly  {}.dcm")
    (damaged / "Wobbly  3.dcm").write_bytes((damaged / "Wobbly  3.dcm").read_bytes()[:-999])
    shutil.make_archive(tree / "9988776", "zip", damaged.parent, damaged.name)
    (tree / "O'Quill, Ysolde.nii.gz").write_text("damaged")
    (tree / "Vanished.nii").symlink_to(tmp_path / "Gudrun.nii")
    (tree / "Header.mhd").write_text(
        "ObjectType = Image\nNDims = 3\nDimSize = 9 9 9\nElementSpacing = 1 1 1\n"
        "TransformMatrix = 1 0 0 0 1 0 0 0 1\nElementType = MET_SHORT\n"
        "ElementDataFile = Kazimir Vell.raw\n"
    )
    words = "Xanthos Prüfling Jörg Wobbly Zoe\u0301 9988776 Quill Ysolde Vanished Gudrun Kazimir"

    def leaks(*options):
        shown = run("batch", tree, "-o", output, *options, status=1)
        seen = stored_bytes(output) + (shown.out + shown.err).encode()
        return [word for word in words.split() if word.encode() in seen]

    assert leaks() == []
    rows = read_rows(output / "cohort.csv")
    assert sorted(row["status"] for row in rows) == ["ok"] + ["refused"] * 5
    assert any(row["reason"].startswith("The file is not a readable NIfTI") for row in rows)
    key = run("batch", tree, "-o", output, "--list").out
    (case,) = (row["case"] for row in rows if row["status"] == "ok")
    assert any(case in line and "Prüfling_Jörg/ct" in line for line in key.splitlines())
    assert {"Prüfling", "Wobbly", "9988776"} <= set(leaks("--keep-paths"))
    assert leaks() == []


def test_a_folder_that_stops_the_search_is_named_on_request_only(run, tmp_path):
    (tmp_path / "Zzyzx").mkdir()
    for name in "abc":
        (tmp_path / "Zzyzx" / name).touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAXIMUM_FILES", 2)
        command = ("batch", tmp_path, "-o", tmp_path / "out")
        assert "Zzyzx" not in run(*command, status=1).err
        assert "Zzyzx" in run(*command, "--list", status=1).err


@pytest.mark.parametrize("suffix", [".zip", ".nii", ".nii.gz", ".hdr", ".nrrd", ".mha", ".mhd"])
def test_no_damage_to_a_file_brings_its_name_out(phantom, tmp_path, suffix):
    """The libraries that read these quote paths in their own errors."""
    (tree := tmp_path / "Zzyzx").mkdir()
    file, generator = tree / f"Zzyzx Quorra{suffix}", random.Random(0)
    if suffix == ".zip":
        scan = save(
            tmp_path / "scan", slices_of(0 * phantom.hu[:12], phantom.geometry), "Zzyzx{}.dcm"
        )
        shutil.make_archive(file.with_suffix(""), "zip", scan)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(0 * phantom.hu[:12]), file)
    intact = {path: path.read_bytes() for path in sorted(tree.iterdir())}
    for _ in range(30):
        for path, content in intact.items():
            end = generator.choice([min(400, len(content)), len(content)])
            place = generator.randrange(end)
            rest = generator.choice([b"", b"\xff" * 4 + content[place + 4 :]])
            path.write_bytes(generator.choice([content[:place] + rest] * 3 + [content]))
        record = run_case(
            Job("case", ScanLocation(file)), CaseSettings(), CohortFolder(tmp_path / "out")
        )
        assert record.reason
        assert not re.search("Zzyzx|Quorra", record.reason), record.reason


@pytest.mark.parametrize("listed", [False, True], ids=["tree", "manifest"])
def test_a_name_owes_nothing_to_the_path_yet_outlasts_a_change_and_a_move(tmp_path, listed):
    def source(name, content):
        shutil.rmtree(tree := tmp_path / "tree", ignore_errors=True)
        tree.mkdir()
        (tree / name).write_text(content)
        return write_rows(tree / "list.csv", [{"path": name}]) if listed else tree

    def name(*file, output="out"):
        return run_batch(source(*file), tmp_path / output).rows[0]["case"]

    first = name("Zzyzx.nii", "one scan")
    assert name("Quorra.nii", "one scan", output="other path") == first
    assert name("Zzyzx.nii", "another", output="other scan") != first
    assert name("Zzyzx.nii", "another") == first
    assert name("Quorra.nii", "another") == first


def test_the_records_confirm_no_path_to_anyone_else(tmp_path, monkeypatch):
    (tree := tmp_path / "tree").mkdir()
    (tree / "Zzyzx.nii").write_text("a scan")

    def record(output):
        (row,) = run_batch(tree, tmp_path / output).rows
        return CohortFolder(tmp_path / output).read(row["case"])

    own, again = record("own"), record("again")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "another user"))
    guessed = record("guessed")
    assert own == again
    assert guessed.identity.place != own.identity.place
    assert guessed.quick_key != own.quick_key


def test_copies_of_a_scan_keep_their_own_names(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    for name in ("b.nii", "c.nii"):
        (tree / name).write_text("a scan")
    run_batch(tree, tmp_path / "out")
    key = list_cases(tree, tmp_path / "out")
    (tree / "b.nii").rename(tree / "d.nii")
    (tree / "a.nii").write_text("another")
    later = {path.name: case for case, path in list_cases(tree, tmp_path / "out").items()}
    assert [later["d.nii"], later["c.nii"]] == list(key)


def test_a_patient_is_known_by_the_id_with_the_name_or_the_birth_date(phantom, tmp_path):
    people = [
        ("7", "Doe^Jane", ""),
        ("7", "DOE^JANE^^", "19700101"),
        ("7", "Roe^Jane", "19700101"),
        ("7", "Poe^Joe", "19600101"),
        ("8", "Doe^Jane", "19700101"),
    ]
    for n, (number, name, born) in enumerate(people):
        person = {"PatientID": number, "PatientName": name, "PatientBirthDate": born}
        slices = slices_of(phantom.hu[:2], phantom.geometry, StudyInstanceUID=f"1.{n}", **person)
        save(tmp_path / str(n), slices)
    cases = tree_cases(tmp_path, find_studies(tmp_path, skip=tmp_path), CohortFolder(tmp_path))
    patients = [case.patient for case in cases]
    assert [patients.index(patient) for patient in patients] == [0, 0, 0, 3, 4]


def test_each_archive_that_is_not_read_is_a_refused_case(phantom, tmp_path):
    scan = save(tmp_path / "scan", slices_of(phantom.hu[:8], phantom.geometry))
    (tree := tmp_path / "tree").mkdir()
    for name, mode in {
        "a.tar.gz": "w:gz",
        "b.TGZ": "w:gz",
        "c.tar": "w",
        "old.bak": "w:xz",
    }.items():
        with tarfile.open(tree / name, mode) as archive:
            archive.add(scan, "scan")
    for name in ("d.7z.001", "e.raw.rar", "labels.csv.gz", "README"):
        (tree / name).write_text("text")
    for file in scan.iterdir():
        (tree / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    rows = run_batch(tree, tmp_path / "out").rows
    assert len(rows) == 7
    assert all(row["status"] == "refused" and "is an archive" in row["reason"] for row in rows)


def test_img_files_are_slices_or_half_a_pair_and_a_drives_own_folders_no_cases(phantom, tmp_path):
    slices = slices_of(phantom.hu[:8], phantom.geometry)
    save(tmp_path / "a", slices, "{}.img")
    (tmp_path / "b.img").write_bytes(bytes(999))
    save(tmp_path / "$RECYCLE.BIN/deleted", slices)
    studies = find_studies(tmp_path, skip=tmp_path / "out")
    assert [(study.parts, study.is_file) for study in studies] == [
        (["a"], False),
        (["b.img"], True),
    ]
    assert len(read_ct(tmp_path / "a/3.img").hu) == 8
    with pytest.raises(InputError, match=r"its \.hdr file is missing"):
        read_ct(tmp_path / "b.img")
