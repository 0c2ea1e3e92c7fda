"""`pneumoct change`, from result folders to its page."""

import json
import re
import shutil
from dataclasses import replace
from itertools import pairwise

import follow_ups
import nibabel
import numpy as np
import pytest
from browser import chromium, tab
from dicom_writer import save, slices_of
from follow_ups import masks_of, measured

import pneumoct
from pneumoct import CTVolume, Geometry
from pneumoct.analysis.change import OVERRULE
from pneumoct.analysis.result import stored_notes
from pneumoct.batch.follow_up import CHANGE_COLUMNS
from pneumoct.io.nifti import write_labels
from pneumoct.notes import Code, Note
from pneumoct.report.change_page import _earlier_on
from pneumoct.report.changes_page import changes_page
from pneumoct.results.folder import ResultFolder
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import Side

SECRETS = ("Zzyzx", "Quorra", "4471902", "19710203", "20200405", "20200417", "2020-04", "visit")
RIGHTMOST = """Math.max(
  document.documentElement.scrollWidth,
  ...[...document.querySelectorAll("th, td, svg, img")].map(e => e.getBoundingClientRect().right),
)"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, output):
    with tab(browser, (output / "report.html").as_uri()) as opened:
        opened.wait_for_selector("#after[data-ready]")
        yield opened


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


def test_a_correction_counts_as_drawn_and_leaves_the_rest_to_the_density(tmp_path, browser):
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
    first = first.revised(notes=stored_notes([Note(Code.METAL, "There is metal.")]))
    change = pneumoct.measure_change(first, tmp_path, after_scan=ct)
    assert change.sides["right"].new_ml == 0
    assert change.sides["left"].new_ml == pytest.approx(15, rel=0.1)
    pneumoct.write_change(change, tmp_path / "change")
    with tab(browser, (tmp_path / "change/report.html").as_uri()) as page:
        assert page.inner_text("#readings").startswith("Only the later scan was corrected")
        tops = [page.locator(name).bounding_box()["y"] for name in ("#readings", "#sentence")]
        assert tops == sorted(tops)
        page.emulate_media(media="print")
        warnings = page.inner_text("#warnings")
        assert warnings.startswith("Only the later scan was corrected")
        assert "Earlier scan: There is metal." in warnings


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


def test_the_page_opens_with_the_sentence_and_its_panes_scroll_together(page, output):
    assert page.inner_text("#sentence") == pneumoct.read_change(output).summary
    assert page.inner_text("#foci-summary").startswith("Foci: 1 new")
    assert "worse" in page.text_content("[data-lobe=left_upper]")
    before, after = (page.locator(f"#{pane} .viewer-stage") for pane in ("before", "after"))
    assert before.bounding_box()["y"] == after.bounding_box()["y"] < 768
    at_focus = int(re.search(r"Axial (\d+)", after.inner_text())[1])

    def wait_for_slice(number):
        for pane in (before, after):
            pane.get_by_text(f"Axial {number} of").wait_for()

    before.press("PageDown")
    wait_for_slice(at_focus + 10)
    page.click("#largest a")
    wait_for_slice(at_focus)
    new = pneumoct.read_change(output)
    before.press("PageDown")
    page.click("#followed a")
    wait_for_slice(new.after.foci.all[new.foci[0].after[0] - 1].slice)


def test_the_opacities_leave_the_map_to_be_seen(page):
    canvas = page.locator("#after canvas").first
    count_new = """canvas => {
      const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
      return data.filter((red, n) => n % 4 === 0 && red > data[n + 1] + 50).length;
    }"""
    alone, picture = canvas.evaluate(count_new), canvas.evaluate("canvas => canvas.toDataURL()")
    page.click("button:text-is('Opacities')")
    page.wait_for_function(
        "([canvas, old]) => canvas.toDataURL() !== old", arg=[canvas.element_handle(), picture]
    )
    assert canvas.evaluate(count_new) > 0.75 * alone > 100
    for pane in ("before", "after"):
        *masks, change = json.loads(page.text_content(f"#{pane} script"))["layers"]
        assert all(layer["outline"] for layer in masks)
        colours = [part["colour"] for layer in masks[1:] for part in layer["parts"].values()]
        for part in change["parts"].values():
            assert np.abs(np.subtract(colours, part["colour"])).max(axis=1).min() > 100


def test_no_column_is_cut_off_on_any_screen_or_on_paper(page):
    page.evaluate("document.querySelector('details')?.setAttribute('open', '')")
    widest = [
        "1,888",
        "1,888",
        "1,888",
        "1,888",
        "25 to 25",
        "100.0 to 100.0",
        *["8,888 to 8,888"] * 2,
    ]
    page.locator("#regions tfoot td").evaluate_all(
        "(cells, texts) => texts.forEach((text, n) => { cells[n + 1].textContent = text; })", widest
    )
    # A4 within its margins is 688 pixels wide.
    for media, width in (*(("screen", px) for px in (1366, 1080, 830, 700, 360)), ("print", 688)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(RIGHTMOST) <= width, (media, width)


def test_the_print_names_its_scans_and_has_their_pictures(page, output):
    stored = pneumoct.read_change(output)
    for scan in (stored.before, stored.after):
        assert scan.provenance.scan_code in page.title()
        assert scan.provenance.scan_code in page.inner_text("h1")
    assert not page.locator("#pictures").is_visible()
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 688, "height": 1000})
    pictures = page.locator("#pictures img").all()
    assert len(pictures) >= 2
    assert all(one.is_visible() and one.evaluate("one => one.naturalWidth") for one in pictures)
    assert page.pdf().count(b"/Subtype /Image") == len(pictures)


def course_page(folder, days, **second_study):
    """changes.html of one patient. The last pair is refused."""
    studies = [
        {"case": f"case-0123456789a{n}", "patient": "P", "study_number": n + 1, "warnings": ""}
        | {"days_from_first": day, "score": 12, "opacity_percent": 23.4}
        | (second_study if n == 1 else {})
        for n, day in enumerate(days)
    ]
    changes = [
        dict.fromkeys(CHANGE_COLUMNS, 1234)
        | {"patient": "P", "before": first["case"], "after": second["case"], "status": "ok"}
        | {"summary": "Worse after 2 days: 39 ml of opacity is new.", "foci_summary": None}
        | {"warnings": "protocol_differs"}
        for first, second in pairwise(studies)
    ]
    changes[-1] |= {"status": "refused", "reason": f"These are two patients. {OVERRULE}"}
    (folder / "changes.html").write_text(changes_page(studies, changes), "utf-8")
    return (folder / "changes.html").as_uri()


def test_a_cohorts_changes_can_be_read_on_a_phone_and_name_options_as_typed(browser, tmp_path):
    address = course_page(tmp_path, (0, 2, 30, 400), score=None)
    with tab(browser, address, viewport={"width": 360, "height": 700}) as page:
        assert page.evaluate(RIGHTMOST) <= 360
        assert page.locator("td.text >> nth=1").bounding_box()["width"] > 300
        assert page.locator("svg .value").first.bounding_box()["height"] >= 11
        assert page.text_content("svg .missing") == "withheld"
        assert "pass --same-patient." in page.inner_text("main")
        assert "same_patient" not in page.content()


@pytest.mark.parametrize("days", [(0, 1, 3, 4, 365), (0, 0, 900, 901, 902), range(0, 2000, 130)])
def test_every_visit_keeps_its_labels_however_close_they_lie(browser, tmp_path, days):
    with tab(browser, course_page(tmp_path, days)) as page:
        curve = page.locator("svg").last
        assert curve.locator(".time").all_text_contents() == [str(day) for day in days]
        for kind in (".time", ".value"):
            boxes = curve.locator(kind).evaluate_all(
                "labels => labels.map(label => label.getBoundingClientRect().toJSON())"
            )
            assert len(boxes) == len(days)
            assert all(first["right"] < second["left"] for first, second in pairwise(boxes))
