"""A patient's several studies."""

import shutil

import numpy as np
import pytest
from batches import GEOMETRY, coarse_chest, correct, stored_bytes, write_cohort
from browser import opened
from cohorts import read_rows, write_rows
from dicom_writer import save, slices_of

from pneumoct import InputError, read_ct, run_batch
from pneumoct.batch.reviewing import ReviewedCohort
from pneumoct.followup.document import read_change
from pneumoct.results.reader_work import Verdict, write_verdict
from pneumoct.subprocesses import IsolatedProcess, ProcessLostError

pytestmark = pytest.mark.usefixtures("in_this_process")


def test_a_trees_studies_are_compared_by_date_and_again_after_a_correction(chest, run, tmp_path):
    tree, output = tmp_path / "tree", tmp_path / "out"
    clear = type(chest)(np.where(chest.lesions, -850, chest.hu), *[None] * 3)
    for name, scan, date in (("a", chest, "20200419"), ("b", clear, "20200405")):
        save(tree / name, coarse_chest(scan, StudyDate=date, StudyInstanceUID=f"1.{date[-1]}"))
    assert "1 of 1 follow-ups compared" in run("batch", tree, "-o", output).out
    later, first = read_rows(output / "cohort.csv")
    (row,) = read_rows(output / "changes.csv")
    assert (later["study_number"], later["days_from_first"]) == ("2", "14")
    assert (row["before"], row["after"], row["days"]) == (first["case"], later["case"], "14")
    assert row["verdict"] == "worse"
    assert (int(row["foci_new"]) > 0, row["foci_gone"]) == (True, "0")
    assert float(row["haa_percent_change"]) > 0
    assert float(row["new_ml"]) == read_change(output / "changes" / later["case"]).lungs.new_ml
    assert not any(text in stored_bytes(output) for text in (b"20200405", b"2020-04", b"Zzyzx"))
    with opened(output / "index.html") as page:
        page.click("text=what changed over time")
        page.wait_for_selector("svg .line", state="attached")
        scores = page.locator("svg").first.locator(".value").all_text_contents()
        assert scores == [first["score"], later["score"]]
        page.click("text=both")
        page.wait_for_url("**/changes/*/report.html")
        assert page.inner_text("h1").startswith(f"{first['case']} to {later['case']}")
        page.click("nav a")
        page.wait_for_url("**/changes.html")

    assert "to compare" not in run("batch", tree, "-o", output).err
    tree.rename(tmp_path / "away")
    tree.mkdir()
    run("batch", tree, "-o", output, status=1)
    assert read_rows(output / "changes.csv") == [row]
    shutil.copytree(tmp_path / "away", tree, dirs_exist_ok=True)

    correct(output, later["case"])
    (cohort := ReviewedCohort(output)).refresh(later["case"])
    (pending,) = read_rows(output / "changes.csv")
    assert (pending["status"], pending["new_ml"]) == ("pending", "")
    cohort.compare_again(later["case"], {})
    (row,) = read_rows(output / "changes.csv")
    assert (row["status"], row["opacity_ml_after"]) == ("ok", "0.0")
    assert row["summary"].endswith("Only the later scan was corrected by a reader.")


def test_a_pair_that_is_refused_or_crashes_costs_only_its_row(tmp_path, monkeypatch):
    masks = read_rows(manifest := write_cohort(tmp_path, 2))[1] | {"patient": "P"}
    hu = read_ct(tmp_path / "1.nii").hu
    for name in ("own", "stranger"):
        save(tmp_path / name, slices_of(hu, GEOMETRY, PatientID=name, PatientName=name))
    studies = [
        ("third", "own", "25/01/2021"),
        ("first", "1.nii", "01/01/2021"),
        ("fourth", "stranger", "02/02/2021"),
        ("unread", "absent.nii", "02/01/2021"),
        ("second", "1.nii", "03/01/2021"),
        ("undated", "1.nii", ""),
    ]
    rows = [masks | {"case": case, "path": path, "date": date} for case, path, date in studies]

    def call(self, task, seconds):
        if getattr(task.args[0], "after", "") == "second":
            raise ProcessLostError("Its process crashed.", "", had_begun=True)
        return task()

    with monkeypatch.context() as patch:
        patch.setattr(IsolatedProcess, "call", call)
        changes = run_batch(write_rows(manifest, rows), tmp_path / "out").changes
    assert [(row["before"], row["after"], row["days"], row["status"]) for row in changes] == [
        ("first", "second", 2, "failed"),
        ("second", "third", 22, "ok"),
        ("third", "fourth", 8, "refused"),
        ("", "undated", None, "refused"),
    ]
    assert "two patients" in changes[2]["reason"]
    days = [row["days_from_earliest_date"] for row in read_rows(tmp_path / "out/cohort.csv")]
    assert days == ["24", "0", "32", "1", "2", ""]
    assert b"/2021" not in stored_bytes(tmp_path / "out")

    remarks = []
    again = run_batch(manifest, tmp_path / "out", progress=lambda *told: remarks.append(told[2]))
    assert remarks[-2:] == ["1 pair(s) of studies to compare", "the change to second: ok"]
    assert again.changes[1:] == changes[1:]
    assert not run_batch(manifest, tmp_path / "out", changes=False).changes
    assert not (tmp_path / "out/changes.csv").exists()


def test_a_visit_rated_unusable_says_so_on_its_comparisons_and_is_then_passed_over(tmp_path):
    masks = read_rows(manifest := write_cohort(tmp_path, 2))[1] | {"patient": "P"}
    rows = [masks | {"case": case, "order": n} for n, case in enumerate("abc")]
    run_batch(write_rows(manifest, rows), output := tmp_path / "out")
    write_verdict(output / "cases/b", Verdict(rating=1))
    (cohort := ReviewedCohort(output)).refresh("b")
    cohort.compare_again("b", {})
    first, second = read_rows(output / "changes.csv")
    assert first["summary"].startswith("No verdict: a reader rated the later scan's masks 1")
    assert second["summary"].startswith("No verdict: a reader rated the earlier scan's masks 1")
    assert "1, Unusable" in (output / "changes/c/report.html").read_text("utf-8")
    changes = run_batch(manifest, output).changes
    assert [(row["before"], row["after"], row["verdict"]) for row in changes] == [
        ("a", "b", "withheld"),
        ("a", "c", "unchanged"),
    ]


def test_dates_must_be_clear_only_if_a_patient_comes_twice(tmp_path):
    def listed(*patients):
        rows = [{"path": "absent", "patient": one, "Study Date": "01/02/2021"} for one in patients]
        return run_batch(write_rows(tmp_path / "manifest.csv", rows), tmp_path / "out")

    assert listed("P", "Q", "unknown", "unknown").counts == {"refused": 4}
    with pytest.raises(InputError, match=r"line 2: .* could be 2021-01-02 or 2021-02-01"):
        listed("P", "P")


@pytest.mark.parametrize(
    ("first_date", "second_header", "expected"),
    [
        # The headers were shifted back by a year.
        ("2021-04-05", ("20200419", "090000"), [("", "second", None)]),
        ("2020-04-05", ("20200419", "090000"), [("first", "second", 14)]),
        # A date without an hour is not midnight.
        ("2020-04-05", ("20200405", "090000"), [("second", "first", 0)]),
    ],
)
def test_headers_fill_a_manifests_gaps_only_if_they_agree_with_its_dates(
    tmp_path, monkeypatch, first_date, second_header, expected
):
    monkeypatch.setattr("pneumoct.batch.run.compare_pairs", lambda *_, **__: None)
    masks = read_rows(manifest := write_cohort(tmp_path, 2))[1] | {"patient": "P"}
    hu = read_ct(tmp_path / "1.nii").hu
    for case, (date, time) in {"first": ("20200405", "150000"), "second": second_header}.items():
        save(tmp_path / case, slices_of(hu, GEOMETRY, StudyDate=date, StudyTime=time))

    def pairs(**dates):
        rows = [masks | {"case": case, "path": case, "date": on} for case, on in dates.items()]
        changes = run_batch(write_rows(manifest, rows), tmp_path / "out").changes
        return [(row["before"], row["after"], row["days"]) for row in changes]

    # An order that an earlier manifest gave must not outlast it.
    assert pairs(first="2019-02-01", second="2019-01-01") == [("second", "first", 31)]
    assert pairs(first=first_date, second="") == expected
