import io
import re
from dataclasses import replace

import numpy as np
import pypdf
import pytest
from browser import chromium, tab

from pneumoct import CTVolume, Geometry, write_result
from pneumoct.analysis import analyze, measure
from pneumoct.analysis.document import Edit
from pneumoct.analysis.result import stored_notes
from pneumoct.drawing import DisplayVolume
from pneumoct.measure.foci import Foci
from pneumoct.notes import Code, Note
from pneumoct.report.pdf import scan_pdf
from pneumoct.report.scan_page import scan_page
from pneumoct.results.reader_work import Verdict, write_verdict
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.structures import LOBES

LABEL = 'Trial 7 "B" </style> \\ &'
WARNING = "Metal streaks the lungs. Give your own `region_mask`."
PROTOCOL = "The blood is enhanced."
# Where a colour that passes a test lies in a canvas: its pixels, and their mean share across.
PIXELS = """(canvas, test) => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const passes = (r, g, b) => (test === "warm" ? r > b + 100 : r > b + 8 && b > g + 8);
  let [count, across, down] = [0, 0, 0];
  for (let i = 0; i < data.length / 4; i++) {
    if (!passes(data[4 * i], data[4 * i + 1], data[4 * i + 2])) continue;
    count++;
    across += (i % canvas.width) / canvas.width;
    down += i / canvas.width / canvas.height;
  }
  return { count, across: across / count, down: down / count };
}"""


@pytest.fixture(scope="module")
def result(chest_result):
    edit = Edit(first_made_by="network", added_ml=3, removed_ml=0, relabelled_ml=0)
    added = {Code.METAL: WARNING, Code.CONTRAST: PROTOCOL}
    return chest_result.revised(
        label=LABEL,
        notes=stored_notes([*chest_result.notes, *map(Note, added, added.values())]),
        provenance=chest_result.document.provenance.model_copy(update={"edits": {"lesions": edit}}),
    )


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    write_result(result, folder := tmp_path_factory.mktemp("report"), pdf=True, index="../all.html")
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(browser, folder):
    with tab(browser, (folder / "report.html").as_uri(), has_touch=True) as page:
        page.wait_for_selector("#view-3d[data-ready]")
        yield page


@pytest.fixture(scope="module")
def small_result(phantom):
    return analyze(phantom.ct, **phantom.masks)


def page_of(result):
    return scan_page(result, DisplayVolume.of(result.ct, result.segmentation))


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


def test_tables_give_the_standard_figures_and_put_plain_words_first(page, result):
    density = result.lungs.density
    for section, title, figure in (
        ("density", "LAA-950 %", f"{density.laa_950_percent:.1f}"),
        ("density", "Emphysema, filtered %", f"{result.lungs.emphysema_percent:.1f}"),
        ("make-up", "Poorly aerated %", f"{density.poorly_aerated_percent:.1f}"),
    ):
        titles = [
            " ".join(t.split())
            for t in page.locator(f"#{section} > * > table thead th").all_inner_texts()
        ]
        cells = page.locator(f"#{section} > * > table tfoot tr > *").all_inner_texts()
        assert dict(zip(titles, cells, strict=True))[title] == figure
    largest = result.foci.largest[0]
    cells = page.locator("#foci tbody tr").first.locator("td").all_inner_texts()
    assert cells[:2] == [f"{largest.volume_ml:.1f}", f"{largest.longest_diameter_mm:.0f}"]
    text = " ".join(page.locator("section:not(#viewer)").all_text_contents())
    assert "(WAVE.f)" in text
    assert not re.search(r"(?<!\()WAVE|(?<!\(the )ill histogram", text)


def test_a_rating_of_unusable_comes_first(browser, small_result, tmp_path):
    write_result(small_result, tmp_path)
    write_verdict(tmp_path, Verdict(rating=1))
    write_result(small_result, tmp_path, pdf=True)
    with tab(browser, (tmp_path / "report.html").as_uri()) as page:
        assert "Unusable" in page.inner_text("main > .banner:first-child")
    first = sheets_of((tmp_path / "report.pdf").read_bytes())[0]
    assert first.index("Unusable") < first.index("Severity score")


def test_the_protocol_is_named_and_options_are_spelt_as_flags(page):
    assert page.inner_text("#protocol").endswith(PROTOCOL)
    assert "your own --region-mask." in page.inner_text("#notes")


def test_the_3d_view_turns_by_keys_mouse_and_touch(page):
    canvas = page.locator("#view-3d canvas")

    def middle_lobe_from(side):
        page.wait_for_selector(f"#view-3d output:text('From {side}')")
        return canvas.evaluate(PIXELS, "pink")["across"]

    canvas.scroll_into_view_if_needed()
    # The middle lobe lies on the right and in front.
    assert middle_lobe_from("the front") < 0.5
    for _ in range(6):
        canvas.press("ArrowRight")
    assert middle_lobe_from("the right") > 0.5
    box = canvas.bounding_box()
    x, y = box["x"] + 50, box["y"] + 50
    page.mouse.move(x + 150, y)
    page.mouse.down()
    page.mouse.move(x, y)
    page.mouse.up()
    assert middle_lobe_from("the front") < 0.5
    finger = page.context.new_cdp_session(page)
    for kind, points in (("Start", [x]), ("Move", [x + 50]), ("Move", [x + 300]), ("End", [])):
        touches = [{"x": across, "y": y} for across in points]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    page.wait_for_selector("#view-3d output:text('From behind')")
    canvas.press("0")
    page.wait_for_selector("#view-3d output:text('From the front')")


def test_the_3d_view_follows_the_layers_and_leads_to_the_slices(page, result):
    canvas = page.locator("#view-3d canvas")
    page.click("button:text('Opacities')")
    page.wait_for_function(
        f"({PIXELS})(document.querySelector('#view-3d canvas'), 'warm').count < 50"
    )
    assert "Ground glass" not in page.inner_text("#slices-legend")
    lobe, box = canvas.evaluate(PIXELS, "pink"), canvas.bounding_box()
    canvas.click(position={"x": lobe["across"] * box["width"], "y": lobe["down"] * box["height"]})
    cursor = """async () => {
      const { cursor, data } = (await import("viewer-page")).viewers.get("#slices").group;
      return cursor.map((index, n) => Math.round(data.scan.origin[n] + index * data.scan.steps[n]));
    }"""
    assert result.segmentation.lobes[tuple(page.evaluate(cursor))] == Lobe.RIGHT_MIDDLE
    page.click("button:text('Opacities')")
    page.wait_for_function(
        f"({PIXELS})(document.querySelector('#view-3d canvas'), 'warm').count > 5000"
    )
    assert "Ground glass" in page.inner_text("#slices-legend")


def test_findings_are_copied(page):
    page.click("#copy")
    assert page.inner_text("#copy") == "Copied"
    assert page.evaluate("getSelection().toString()").strip() == page.inner_text("#sentences")


def test_every_printed_sheet_names_the_case_and_the_first_has_the_warnings(page, folder):
    for pdf in (page.pdf(format="A4"), (folder / "report.pdf").read_bytes()):
        sheets = sheets_of(pdf)
        assert len(sheets) in (2, 3)
        for words in ("Metal streaks the lungs.", "--region-mask", PROTOCOL):
            assert words in sheets[0]
        assert "LAA-910" in " ".join(sheets)
        assert "Corrected by a reader" in sheets[0]
        for number, sheet in enumerate(sheets, 1):
            assert LABEL in sheet
            assert len(sheet) > 300, "It holds more than its footer"
            assert f"Page {number} of {len(sheets)}" in sheet


def test_printing_swaps_the_viewer_for_key_images_and_cuts_no_column_off(page):
    page.emulate_media(media="print")
    # The printable width of A4.
    page.set_viewport_size({"width": 687, "height": 1000})
    assert not page.is_visible("#viewer")
    assert page.is_visible("#key-images img >> nth=0")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("#printed-3d output").all_inner_texts()[2] == "From behind"
    assert page.locator("#printed-3d canvas").last.evaluate(PIXELS, "warm")["count"] > 5000
    cut = "tables => tables.filter((one) => one.scrollWidth > one.clientWidth).length"
    assert page.eval_on_selector_all(".scroll", cut) == 0
    page.emulate_media(media="screen")


def test_a_long_label_and_many_warnings_lose_nothing(result):
    notes = [Note(Code.METAL, f"Warning {number}. " + "More words. " * 20) for number in range(9)]
    crowded = result.revised(label="long " * 39 + "end-7", notes=stored_notes(notes))
    sheets = sheets_of(scan_pdf(crowded, DisplayVolume.of(crowded.ct, crowded.segmentation)))
    assert all(f"Warning {number}." in sheets[0] for number in range(9))
    assert all("end-7" in sheet for sheet in sheets)


def test_scans_without_a_label_are_told_apart(small_result):
    ct = small_result.ct
    other = measure(CTVolume.from_array(ct.hu + 1, ct.geometry), small_result.segmentation)
    assert small_result.document.heading != other.document.heading
    assert f"<title>{other.document.heading} " in page_of(other)


def test_many_bands_and_many_foci_lose_nothing_and_keep_a_rounded_focus_in_sight(small_result):
    bands = {f"band_{n}": (-900 + n, 0) for n in range(32)}
    result = measure(small_result.ct, small_result.segmentation, bands=bands)
    plain = replace(result.foci.largest[0], rounded_solid=False, rounded_parts=())
    foci = (plain,) * 499 + (replace(plain, rounded_solid=True),)
    result = result.revised(foci=Foci(500, foci[:5], foci[5:]))
    rows = re.findall(r'<tr( class="more")?><th><a [^>]*>(\d+)\. (\w+)', page_of(result))
    assert len(rows) == 101
    assert [row[1:] for row in rows if not row[0]][4:] == [("5", "In"), ("500", "Rounded")]
    text = " ".join(sheets_of(scan_pdf(result, DisplayVolume.of(result.ct, result.segmentation))))
    assert "500. Rounded solid" in text
    assert all(f"{name} %" in text for name in bands)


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
    links = page_of(turned).split('data-voxel="')[1:6]
    voxels = [tuple(map(int, link.split('"')[0].split(","))) for link in links]
    assert all(found.lesions[voxel] for voxel in voxels)
