"""`pneumoct change`, from result folders to its page."""

import json
import re
import shutil
from dataclasses import replace

import follow_ups
import nibabel
import numpy as np
import pytest
from browser import opened
from dicom_writer import save, slices_of
from follow_ups import masks_of, measured

import pneumoct
from pneumoct import CTVolume, Geometry
from pneumoct.io.nifti import write_labels
from pneumoct.report.change_page import _earlier_on
from pneumoct.results.folder import ResultFolder
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import Side

SECRETS = ("Zzyzx", "Quorra", "4471902", "19710203", "20200405", "20200417", "2020-04", "visit")


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Two DICOM studies 12 days apart with their results. The later has a new focus of 15 ml."""
    folder, first = tmp_path_factory.mktemp("visits"), follow_ups.small_chest()
    ct, masks = follow_ups.breathed(first, follow_ups.Breath.of(first, push_mm=15, squeeze=0.05))
    focus = follow_ups.ball(ct.geometry, follow_ups.clear_place(ct.geometry, masks, Side.LEFT), 15)
    scans = (first.ct, masks_of(first)), follow_ups.painted(ct, masks, focus)
    for number, ((ct, masks), date) in enumerate(zip(scans, ("20200405", "20200417"), strict=True)):
        path = save(folder / f"visit{number}", slices_of(ct.hu, ct.geometry, StudyDate=date))
        given = {name: pneumoct.LabelMap(labels, ct.geometry) for name, labels in masks.items()}
        pneumoct.analyze_scan(path, folder / f"result{number}", label="Zzyzx", **given)
    return folder


@pytest.fixture(scope="module")
def output(visits):
    pneumoct.compare_scans(
        visits / "result0",
        visits / "result1",
        visits / "out",
        before_scan=visits / "visit0",
        after_scan=visits / "visit1",
    )
    return visits / "out"


def test_the_command_follows_the_dates_and_names_nobody(run, visits, output, tmp_path):
    scans = ("--before-scan", visits / "visit1", "--after-scan", visits / "visit0")
    outcome = run("change", visits / "result1", visits / "result0", "-o", tmp_path, *scans)
    stored = pneumoct.read_change(tmp_path)
    assert outcome.out.startswith(stored.summary)
    assert re.fullmatch(r"Worse after 12 days: 1\d ml .* left upper lobe\)\.", stored.summary)
    assert stored.lungs == pneumoct.read_change(output).lungs
    assert (tmp_path / "change.nii.gz").read_bytes() == (output / "change.nii.gz").read_bytes()
    assert stored.after.severity == pneumoct.read_result(visits / "result1").severity
    written = (tmp_path / "change.json").read_text() + (tmp_path / "report.html").read_text("utf-8")
    # The pictures are random letters, in which any short word can turn up.
    assert not [word for word in SECRETS if word in re.sub(r"[\w+/=]{200,}", "", written)]


def test_the_map_lies_on_the_later_scans_masks(visits, output):
    image, lesions = (
        nibabel.load(p) for p in (output / "change.nii.gz", visits / "result1/lesions.nii.gz")
    )
    np.testing.assert_allclose(image.affine, lesions.affine)
    np.testing.assert_array_equal(np.isin(image.get_fdata(), (1, 3)), lesions.get_fdata() > 0)
    assert {"new_ml", "resolved_ml", "persistent_ml"} < json.loads(
        (output / "change.json").read_text()
    )["lungs"].keys()


def test_a_mask_edited_in_the_result_folder_is_compared_as_drawn(visits, tmp_path):
    folder = shutil.copytree(visits / "result1", tmp_path / "edited")
    lesions = pneumoct.read_result(folder).masks["lesions"]
    write_labels(folder / "lesions.nii.gz", replace(lesions, labels=0 * lesions.labels))
    change = pneumoct.measure_change(
        visits / "result0", folder, before_scan=visits / "visit0", after_scan=visits / "visit1"
    )
    assert (change.lungs.score.after, change.lungs.persistent_ml) == (0, 0)
    assert change.lungs.resolved_ml > 0.6 * change.lungs.opacity_ml.before


def test_a_correction_counts_as_drawn_and_leaves_the_rest_to_the_density(tmp_path):
    """The network has marked plain lung on the right. The reader marks as much on the left."""
    first = follow_ups.small_chest()
    ct, masks = first.ct, masks_of(first)
    right, left = (
        follow_ups.ball(ct.geometry, follow_ups.clear_place(ct.geometry, masks, side), 15)
        for side in Side
    )
    masks["lesions"] = np.maximum(masks["lesions"], right)
    pneumoct.write_result(measured(ct, masks), tmp_path)
    masks["lesions"] = np.maximum(masks["lesions"], left)
    ResultFolder(tmp_path).save(ct, masks)
    change = pneumoct.measure_change(first, tmp_path, after_scan=ct)
    assert change.sides["right"].new_ml == 0
    assert change.sides["left"].new_ml == pytest.approx(15, rel=0.1)


def test_refusals_name_the_cause_and_write_nothing(run, visits, phantom, tmp_path):
    other = slices_of(phantom.hu, phantom.geometry, PatientID="9", PatientName="Doe^Ann")
    first, out = visits / "visit0", tmp_path / "out"
    for arguments, cause in (
        ((first, save(tmp_path / "other", other)), "two patients. If they are"),
        ((first, tmp_path / "absent.nii.gz"), "AFTER: "),
        ((first, first, "--before-scan", first), "--before-scan has no effect"),
        ((visits / "result0", first, "--before-scan", visits / "visit1"), "not the scan"),
    ):
        assert cause in run("change", *arguments, "-o", out, status=1).err
        assert not out.exists()
    refusal = run("change", first, first, "-o", visits / "result0", "--overwrite", status=1)
    assert "holds the result of a scan" in refusal.err


def test_a_withheld_map_leaves_no_earlier_one_behind(output, tmp_path):
    folder, first = shutil.copytree(output, tmp_path / "out"), follow_ups.small_chest()
    pneumoct.compare_scans(first, follow_ups.with_other_vessels(first), folder, same_patient=True)
    assert sorted(path.name for path in folder.iterdir()) == ["change.json", "report.html"]
    assert "The map of change is withheld" in (folder / "report.html").read_text("utf-8")


def test_after_a_pneumonectomy_the_page_shows_the_same_lung_twice_and_both_maxima(tmp_path):
    first = follow_ups.small_chest()
    right = first.segmentation.lungs == Side.RIGHT
    masks = {name: mask * right for name, mask in masks_of(first).items()}
    change = pneumoct.compare_scans(first, measured(first.ct, masks, made_by="user"), tmp_path)
    middle_mm = first.ct.geometry.to_patient(np.argwhere(right).mean(axis=0))
    assert change.correspondence(middle_mm) == pytest.approx(middle_mm, abs=2)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.search(r"\d / 25 → \d / 15", page)
    assert "\u2013%" not in page


def test_the_earlier_pane_matches_a_patient_who_lay_on_one_side():
    first = follow_ups.small_chest()
    hu, *labels = (
        np.rot90(volume, axes=(1, 2)).copy() for volume in (first.ct.hu, *masks_of(first).values())
    )
    ct = CTVolume.from_array(hu, Geometry.from_spacing(hu.shape, first.ct.geometry.spacing_mm))
    turned = measured(ct, dict(zip(masks_of(first), labels, strict=True)), turn_degrees=90)
    shown, _ = _earlier_on(
        pneumoct.measure_change(first, turned),
        Upright(turned.ct.geometry, turned.segmentation.turn_degrees).in_scanner,
    )
    lungs = first.segmentation.lungs > 0
    assert np.abs(shown - turned.segmentation.supine(ct)[0].hu)[lungs].mean() < 10


def test_the_page_opens_with_the_sentence_and_its_panes_scroll_together(output):
    with opened(output / "report.html") as page:
        page.wait_for_selector("#after[data-ready]")
        assert page.inner_text("#sentence") == pneumoct.read_change(output).summary
        assert "worse" in page.text_content("[data-lobe=left_upper]")
        before, after = (page.locator(f"#{pane} .viewer-stage") for pane in ("before", "after"))
        assert before.bounding_box()["y"] == after.bounding_box()["y"] < 768
        at_focus = int(re.search(r"Axial (\d+)", after.inner_text())[1])

        def wait_for_slice(number):
            for pane in (before, after):
                pane.get_by_text(f"Axial {number} of").wait_for()

        before.press("PageDown")
        wait_for_slice(at_focus + 10)
        page.click("#foci a")
        wait_for_slice(at_focus)


def test_the_page_names_its_scans_and_prints_its_warnings_and_every_column(output):
    stored = pneumoct.read_change(output)
    with opened(output / "report.html") as page:
        for scan in (stored.before, stored.after):
            assert scan.provenance.scan_code in page.title()
            assert scan.provenance.scan_code in page.inner_text("h1")
        page.emulate_media(media="print")
        # A4 within its margins.
        page.set_viewport_size({"width": 688, "height": 1000})
        assert "Later scan: Slices are 5 mm" in page.inner_text("#warnings")
        assert page.locator("#regions .scroll").evaluate(
            "box => box.scrollWidth <= box.clientWidth"
        )
