import io
from dataclasses import replace

import numpy as np
import pypdf
import pytest
from browser import opened

from pneumoct import CTVolume, Geometry, write_result
from pneumoct.analysis import measure
from pneumoct.analysis.document import Edit
from pneumoct.analysis.result import stored_notes
from pneumoct.drawing import DisplayVolume
from pneumoct.notes import Code, Note
from pneumoct.report.pdf import scan_pdf
from pneumoct.report.scan_page import scan_page
from pneumoct.volume.structures import LOBES

LABEL = 'Trial 7 "B" </style> \\ &'
WARNING = "The blood is enhanced. Contrast makes lung denser."


@pytest.fixture(scope="module")
def result(chest_result):
    edit = Edit(first_made_by="network", added_ml=3, removed_ml=0, relabelled_ml=0)
    return chest_result.revised(
        label=LABEL,
        notes=stored_notes([*chest_result.notes, Note(Code.METAL, WARNING)]),
        provenance=chest_result.document.provenance.model_copy(update={"edits": {"lesions": edit}}),
    )


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    write_result(result, folder := tmp_path_factory.mktemp("report"), pdf=True, index="../all.html")
    return folder


@pytest.fixture(scope="module")
def page(folder):
    with opened(folder / "report.html") as page:
        page.wait_for_selector(".viewer[data-ready]")
        yield page


def sheets_of(pdf):
    return [
        " ".join(sheet.extract_text().split()) for sheet in pypdf.PdfReader(io.BytesIO(pdf)).pages
    ]


def test_score_diagram_and_table_show_the_result(page, result):
    assert page.inner_text("#score") == f"{result.severity.score} / 25"
    for key, lobe in result.lobes.items():
        assert page.text_content(f"[data-lobe={key}] .points") == str(lobe.score)
    assert f"{result.lungs.opacity_percent:.1f}" in page.inner_text("#lobes tfoot")
    assert f"{result.lungs.gas_ml:,.0f}" in page.inner_text("#make-up tfoot")
    assert page.inner_text("#sentences") == " ".join(result.findings)
    assert "research use only" in page.inner_text("header").lower()
    assert "own Gaussian fit" in page.text_content("[data-region=both_lungs]")
    assert page.locator(".histograms polyline").count() == 15


def test_page_says_which_case_it_is_and_what_was_edited(page):
    assert page.title().startswith(LABEL)
    assert page.inner_text("h1").startswith(LABEL)
    assert page.get_attribute("nav a", "href") == "../all.html"
    assert page.inner_text("#corrected").startswith("Corrected by a reader (opacities")


def test_each_focus_is_a_link_to_its_slice(page, result):
    for rank, focus in enumerate(result.foci.largest, 1):
        page.click(f"#foci a:text-matches('^{rank}[.] ')")
        page.wait_for_selector(f"#slices :text('Axial {focus.slice} of')")


def test_findings_are_copied(page):
    page.click("#copy")
    assert page.inner_text("#copy") == "Copied"
    assert page.evaluate("getSelection().toString()").strip() == page.inner_text("#sentences")


def test_every_printed_sheet_names_the_case_and_the_first_has_the_warnings(page, folder):
    for pdf in (page.pdf(format="A4"), (folder / "report.pdf").read_bytes()):
        sheets = sheets_of(pdf)
        assert len(sheets) in (2, 3)
        assert WARNING in sheets[0]
        assert "Corrected by a reader" in sheets[0]
        for number, sheet in enumerate(sheets, 1):
            assert LABEL in sheet
            assert f"Page {number} of {len(sheets)}" in sheet


def test_printing_swaps_the_viewer_for_key_images_and_cuts_no_column_off(page):
    page.emulate_media(media="print")
    # The printable width of A4.
    page.set_viewport_size({"width": 687, "height": 1000})
    assert not page.is_visible("#viewer")
    assert page.is_visible("#key-images img >> nth=0")
    cut = "tables => tables.filter((own) => own.scrollWidth > own.clientWidth).length"
    assert page.eval_on_selector_all(".scroll", cut) == 0
    page.emulate_media(media="screen")


def test_a_long_label_and_many_warnings_lose_nothing(result):
    notes = [Note(Code.METAL, f"Warning {number}. " + "More words. " * 20) for number in range(9)]
    crowded = result.revised(label="long " * 39 + "end-7", notes=stored_notes(notes))
    sheets = sheets_of(scan_pdf(crowded, DisplayVolume.of(crowded.ct, crowded.segmentation)))
    assert all(f"Warning {number}." in sheets[0] for number in range(9))
    assert all("end-7" in sheet for sheet in sheets)


def test_scans_without_a_label_are_told_apart(chest_result):
    ct = chest_result.ct
    other = measure(CTVolume.from_array(ct.hu + 1, ct.geometry), chest_result.segmentation)
    assert chest_result.document.heading != other.document.heading
    assert f"<title>{other.document.heading} " in scan_page(
        other, DisplayVolume.of(other.ct, other.segmentation)
    )


def test_pictures_have_the_patients_right_on_the_left_and_say_so(chest_result):
    volume = DisplayVolume.of(chest_result.ct, chest_result.segmentation)
    for picture in (*volume.key_images.values(), *volume.projections.values()):
        corners = picture[:28, :28], picture[:28, -28:]
        right_ink, left_ink = (np.mean(corner > 128) for corner in corners)
        # An R takes more ink than an L.
        assert 0.3 > right_ink > left_ink > 0.03
    middle_lobe = (volume.axial(len(volume.hu) // 2) == LOBES.parts[3].colour).all(axis=2)
    assert 0 < np.nonzero(middle_lobe)[1].max() < middle_lobe.shape[1] * 0.6


def test_foci_of_a_patient_on_one_side_are_linked_where_the_viewer_shows_them(chest_result):
    ct, found = chest_result.ct, chest_result.segmentation
    step_mm, row_mm, column_mm = ct.geometry.spacing_mm
    hu = np.rot90(ct.hu, axes=(1, 2))
    grid = Geometry.from_spacing(hu.shape, (step_mm, column_mm, row_mm))
    masks = {
        name: replace(mask, labels=np.rot90(mask.labels, axes=(1, 2)).copy(), geometry=grid)
        for name, mask in found.masks.items()
    }
    turned = measure(CTVolume.from_array(hu, grid), replace(found, masks=masks, turn_degrees=90.0))
    assert turned.findings == chest_result.findings
    links = scan_page(turned, DisplayVolume.of(turned.ct, turned.segmentation)).split(
        'data-voxel="'
    )[1:6]
    voxels = [tuple(map(int, link.split('"')[0].split(","))) for link in links]
    assert all(found.lesions[voxel] for voxel in voxels)
