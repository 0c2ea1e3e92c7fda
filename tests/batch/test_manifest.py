"""What a manifest's columns are taken for, and which of them reach the output."""

import json
import os

import pytest
from batches import GEOMETRY, stored_bytes, write_cohort
from cohorts import read_rows, write_rows
from phantom import make_phantom, save_nifti

from pneumoct import CaseSettings, InputError, NodeSettings, list_cases, read_result, run_batch
from pneumoct.batch.case import key_of
from pneumoct.batch.listing import Manifest
from pneumoct.batch.records import CaseRecord, CohortFolder
from pneumoct.results.scans import find_scan

pytestmark = pytest.mark.usefixtures("in_this_process")


def cases_of(folder, **columns):
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    path = write_rows(folder / "manifest.csv", [{"path": "ct.nii"} | row for row in rows])
    return Manifest(path, CaseSettings()).cases(CohortFolder(folder / "out"), timed=True)


@pytest.mark.parametrize("column", ["pleura", "lesions", "lobes", "lungs"])
@pytest.mark.parametrize("findings", [["none", "effusion"], ["0", "2"], ["yes", ""]])
def test_a_column_of_findings_is_copied_and_gives_no_masks(tmp_path, column, findings):
    cases = cases_of(tmp_path, **{column: findings})
    assert [case.columns[column] for case in cases] == findings
    assert not any(case.job.masks or case.job.blank_masks for case in cases)


def test_ids_that_differ_in_case_are_one_patient_with_dates_under_any_usual_heading(tmp_path):
    dates = {"Date of CT": ["2024-01-20", "2024-01-15"]}
    later, first = cases_of(tmp_path, patient=["P01", "p01"], **dates)
    assert later.patient == first.patient == first.columns["patient"] == "P01"
    assert (later.moment - first.moment).days == later.columns["days_from_earliest_date"] == 5
    with pytest.raises(InputError, match="could be 2015-01-24 or 2024-01-15"):
        cases_of(tmp_path, patient=["P01", "p01"], date=["24/01/15", "24/02/14"])
    with pytest.raises(InputError, match="Both 'Date of CT' and 'Study date'"):
        cases_of(tmp_path, patient="PP", **dates, **{"Study date": dates["Date of CT"]})


def test_dates_names_and_paths_stay_out_of_the_output_unless_asked_for(run, tmp_path):
    (row,) = read_rows(manifest := write_cohort(tmp_path, 1))
    (tmp_path / "0.nii").rename(tmp_path / "Zzyzx.nii")
    private = {"Date of CT": "2020-04-17", "Aufnahme": "16.04.2020", "DOB": "25967"}
    private |= {"Patient name": "Quorra", "report": "D:\\letters\\Zzyzx"}
    plain = {"modality": "PET/CT", "pressure": "120/80", "dose": "1.25", "update": "may"}
    write_rows(manifest, [row | {"path": "Zzyzx.nii"} | private | plain])
    command = ("batch", manifest, "-o", output := tmp_path / "out")
    shown = " ".join(run(*command).out.split())
    assert "Aufnahme, DOB, Patient name, report" in shown
    words = (b"Zzyzx", b"Quorra", b"2020-04", b"04.2020", b",25967", b'"25967')
    assert not any(word in stored_bytes(output) for word in words)
    assert key_of("Zzyzx.nii", "", 1).encode() not in stored_bytes(output)
    assert read_rows(output / "cohort.csv")[0].items() >= plain.items()

    run(*command, "--keep-paths", "--keep-columns", "date of ct")
    (row,) = read_rows(output / "cohort.csv")
    assert (row["input"], row["date_of_ct"]) == ("Zzyzx.nii", "2020-04-17")
    assert "no column 'when'" in run(*command, "--keep-columns", "when", status=1).err


def test_a_changed_file_is_known_by_the_digest_of_its_path_that_version_0_4_stored(tmp_path):
    (tmp_path / "ct.nii").write_text("changed")
    (tmp_path / "out/records").mkdir(parents=True)
    record = {"format_version": 2, "identity": {"content": "0", "place": key_of("ct.nii", "", 1)}}
    (tmp_path / "out/records/case-1.json").write_text(json.dumps(record))
    manifest = write_rows(tmp_path / "manifest.csv", [{"path": "ct.nii"}])
    assert list(list_cases(manifest, tmp_path / "out")) == ["case-1"]


def test_a_case_whose_record_is_that_of_another_spelling_is_not_missing(tmp_path):
    folder = CohortFolder(tmp_path)
    for case in ("a1", "b1"):
        folder.write(case, CaseRecord())
    # As on macOS and Windows, where both names are one file.
    if not (tmp_path / "records/A1.json").exists():
        os.link(tmp_path / "records/a1.json", tmp_path / "records/A1.json")
    assert folder.cases_besides({"A1"}) == ["b1"]


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (lambda hu: hu + 1024, ("--hu-offset", -1024, "--orientation", "LPS")),
        (lambda hu: ((hu + 1024) / 6).round().clip(0, 255), ("--window", -259, 1530)),
    ],
    ids=["offset", "window"],
)
def test_a_batch_reads_its_scans_as_stated(run, tmp_path, stored, options):
    manifest = write_cohort(tmp_path, 1)
    save_nifti(tmp_path / "0.nii", stored(hu := make_phantom().hu).astype("i2"), GEOMETRY)
    assert run_batch(manifest, tmp_path / "out").counts == {"refused": 1}
    run("batch", manifest, *options, "-o", tmp_path / "out")
    (case,) = tmp_path.glob("out/cases/*")
    assert find_scan(read_result(case)).hu.mean() == pytest.approx(hu.mean(), abs=0.5)


def test_a_node_passes_the_options_on_and_wrong_ones_are_refused_at_the_start():
    assert NodeSettings(window=(-600, 1500)).for_cases().read_options.window == (-600, 1500)
    for settings in (CaseSettings, NodeSettings):
        with pytest.raises(InputError, match="one letter each"):
            settings(orientation="LLS")
        with pytest.raises(InputError, match="not both"):
            settings(hu_offset=1, window=(0, 1))
