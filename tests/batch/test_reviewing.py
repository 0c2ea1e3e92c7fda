"""A reader's corrections, ratings and remarks in a cohort's folder."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from batches import GEOMETRY, correct, stored_bytes, write_cohort
from cohorts import read_json, read_rows, write_rows
from phantom import make_phantom, save_nifti
from reviews import IN_LEFT_WALL, IN_LESION, Tab, removal, saved_masks

from pneumoct import CaseSettings, analysis, read_result, review_results, run_batch, write_result
from pneumoct.batch.records import CohortFolder
from pneumoct.batch.reviewing import ReviewedCohort
from pneumoct.io.output import OutputFolder
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import Verdict, write_verdict
from pneumoct.results.scans import find_scan
from pneumoct.volume.anatomy import Pleura

STORED = Path(__file__).parents[1] / "stored"
REMARK = "=Vessels, <b>not</b> opacity"

pytestmark = pytest.mark.usefixtures("in_this_process")


@pytest.fixture
def cohort(tmp_path):
    """A manifest of the cases `well` and `ill`, and their finished batch."""
    rows = read_rows(manifest := write_cohort(tmp_path / "input", 2))
    names = ({"case": "well", "rating": "own"}, {"case": "ill", "rating": ""})
    write_rows(manifest, [row | name for row, name in zip(rows, names, strict=True)])
    run_batch(manifest, tmp_path / "out")
    return manifest, tmp_path / "out"


def test_a_save_refreshes_its_row_without_the_input_and_beside_a_run(cohort):
    manifest, output = cohort
    well, ill = read_rows(output / "cohort.csv")
    thumbnail = (output / "records/ill.jpg").read_bytes()
    with (
        CohortFolder(output).locked(),
        review_results(output / "cases/ill", scan=manifest) as server,
    ):
        tab = Tab(server.address)
        shutil.rmtree(manifest.parent)
        tab.edit(removal(IN_LESION))
        tab.act("save")
        tab.rate(5)
        tab.act("remark", before="", remark=REMARK)
    unchanged, row = read_rows(output / "cohort.csv")
    assert unchanged == well
    assert (ill["score"], row["score"], row["corrected"]) == ("3", "0", "lesions")
    assert (row["review_rating"], row["review_remark"]) == ("5", f"'{REMARK}")
    assert all(row[own] == ill[own] for own in ("line", "patient", "age", "label", "site"))
    assert (output / "records/ill.jpg").read_bytes() != thumbnail
    page = (output / "index.html").read_text()
    assert "Corrected: lesions" in page
    assert "&lt;b&gt;not" in page


def test_a_save_that_was_never_announced_shows_all_the_same(cohort):
    manifest, output = cohort
    correct(output, "ill")
    assert [row["score"] for row in ReviewedCohort(output).work_list()] == [0, 0]
    assert [row["score"] for row in run_batch(manifest, output).rows] == [0, 0]


def test_a_table_that_was_edited_by_hand_is_not_replaced(cohort):
    (table := cohort[1] / "cohort.csv").write_text("mine")
    (reviewed := ReviewedCohort(cohort[1])).refresh("ill")
    assert "edited" in reviewed.problem
    assert table.read_text() == "mine"


def test_no_rerun_loses_a_readers_work(cohort, monkeypatch):
    manifest, output = cohort
    correct(output, "ill")
    for case in ("well", "ill"):
        write_verdict(output / "cases" / case, Verdict(rating=4, remark="Seen"))

    def rerun():
        rows = run_batch(manifest, output, CaseSettings(pdf=True, overwrite=True)).rows
        assert all((row["review_rating"], row["review_remark"]) == (4, "Seen") for row in rows)
        assert (rows[1]["score"], rows[1]["corrected"]) == (0, "lesions")
        return rows

    monkeypatch.setattr("pneumoct.batch.settings.__version__", "later")
    assert [(row["status"], row["review_outdated"]) for row in rerun()] == [("ok", False)] * 2
    assert (output / "cases/ill/report.pdf").exists()
    assert read_result(output / "cases/ill").document.label == "ill"

    # The two scans change places.
    saved, scans = stored_bytes(output / "cases/ill"), sorted(manifest.parent.glob("?.nii"))
    contents = [scan.read_bytes() for scan in scans]
    for scan, content in zip(scans, reversed(contents), strict=True):
        scan.write_bytes(content)
    well, ill = rerun()
    assert (well["status"], ill["status"]) == ("kept", "kept")
    assert all("work on another scan" in row["reason"] for row in (well, ill))

    scans[1].write_bytes(contents[1])
    save_nifti(manifest.parent / "lesions1.nii", make_phantom().lobes // 5, GEOMETRY)
    assert "never replaced by others" in rerun()[1]["reason"]
    assert stored_bytes(output / "cases/ill") == saved


@pytest.mark.parametrize("release", ["batch-1", "batch-2"])
def test_a_released_folder_is_refreshed_with_all_its_columns(tmp_path, release):
    output = shutil.copytree(STORED / release, tmp_path / "out")
    (old,) = read_rows(output / "cohort.csv")
    old |= {"corrected": "by me", "dose": "1,5"}
    OutputFolder(output, "batch.json", ()).publish(
        read_json(output / "batch.json"), lambda to: write_rows(to / "cohort.csv", [old])
    )
    assert [row["case"] for row in ReviewedCohort(output).work_list()] == [old["case"]]
    write_verdict(output / "cases" / old["case"], Verdict(rating=2))
    for _ in range(2):
        ReviewedCohort(output).refresh(old["case"])
        (row,) = read_rows(output / "cohort.csv")
        assert (row["review_rating"], row["manifest_corrected"]) == ("2", "by me")
        same = old.keys() - {"corrected", "format_version"}
        assert {name: row[name] for name in same} == {name: old[name] for name in same}


def test_free_air_is_suspected_until_its_masks_are_approved_or_drawn(cohort):
    output, folder = cohort[1], cohort[1] / "cases/ill"
    ct = find_scan(stored := read_result(folder))
    air = np.zeros(ct.hu.shape, np.uint8)
    air[IN_LEFT_WALL] = Pleura.PNEUMOTHORAX
    found = analysis.segment(ct, earlier=stored)
    masks = {**found.masks, "pleura": replace(found.masks["pleura"], labels=air, made_by="network")}
    write_result(analysis.measure(ct, replace(found, masks=masks)), folder)

    def first_listed(rating):
        write_verdict(folder, Verdict(rating=rating))
        rows = ReviewedCohort(output).work_list()
        ill = read_rows(output / "cohort.csv")[1]
        assert ("suspected" in ill["warnings"]) == ("suspected" in ill["findings"])
        return rows[0]["case"], "suspected" in ill["warnings"]

    assert first_listed(3) == ("ill", True)
    assert first_listed(4) == ("well", False)
    correct(output, "ill")
    assert first_listed(None) == ("ill", True)
    ResultFolder(folder).save(ct, saved_masks(folder) | {"pleura": air | np.roll(air, 1, 0)})
    assert first_listed(None) == ("well", False)
