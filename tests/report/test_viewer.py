"""The viewer that report.html and the change report embed."""

import numpy as np
import pytest
from browser import chromium, tab

from pneumoct.drawing import DisplayVolume, Layer, band_overlays, viewer_box
from pneumoct.measure.bands import STANDARD_BANDS, Band
from pneumoct.report.pages import environment
from pneumoct.report.viewer import viewer_data, volume_data
from pneumoct.volume.structures import LESIONS, LOBES

PAGE = """{% from "viewer.html" import viewer, viewer_script, viewer_style %}<!doctype html>
<meta charset="utf-8"><style>{{ viewer_style() }}</style>
<div style="display: grid; grid-template-columns: 1fr 1fr">
{{ viewer("one", one, group="both") }}{{ viewer("two", two, group="both") }}</div>
<a href="#one" data-voxel="{{ voxel }}">focus</a><p style="height: 2000px"></p>
{{ viewer_script() }}"""
# The commonest colours of a viewer's picture, as [red, green, blue, pixels].
COLOURS = """(id) => {
  const canvas = document.querySelector(`#${id} .image`);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const counts = new Map();
  for (const pixel of new Uint32Array(data.buffer)) counts.set(pixel, (counts.get(pixel) ?? 0) + 1);
  return [...counts].map(([p, n]) => [p & 255, (p >> 8) & 255, (p >> 16) & 255, n]);
}"""
REPEATS = 10
FOCUS = (101, 38, 17)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_page(browser, phantom, tmp_path_factory):
    """Two viewers of a scan that has more slices than they show. Only the first has opacities."""
    hu, lobes, lesions = (
        np.repeat(volume, REPEATS, axis=0)
        for volume in (phantom.hu, phantom.lobes, phantom.lesions)
    )
    spacing_mm = np.divide(phantom.geometry.spacing_mm, (REPEATS, 1, 1))
    layers = [Layer.of(LOBES, lobes), Layer.of(LESIONS, lesions)]
    box = viewer_box(layers, spacing_mm)
    template = environment().from_string(PAGE)
    path = tmp_path_factory.mktemp("viewer") / "page.html"
    one, two = (viewer_data(hu, spacing_mm, shown, box=box) for shown in (layers, layers[:1]))
    path.write_text(template.render(one=one, two=two, voxel=",".join(map(str, FOCUS))), "utf-8")
    with tab(browser, path.as_uri()) as page:
        yield page


@pytest.fixture
def page(shared_page):
    shared_page.goto(shared_page.url)
    shared_page.wait_for_selector("#two[data-ready]")
    return shared_page


def slice_number(page, viewer="one"):
    return int(page.inner_text(f"#{viewer} .caption").split()[1])


def tints(page, viewer="one"):
    """How many pixels are warm (opacities) and cool (outlines)."""
    red, green, blue, count = np.array(page.evaluate(COLOURS, viewer)).T
    return count[np.minimum(red, green) > blue + 30].sum(), count[red < blue].sum()


def test_the_wheel_scrolls_the_page_until_the_viewer_is_clicked(page):
    start = slice_number(page)
    page.hover("#one .viewer-stage")
    page.mouse.wheel(0, 40)
    page.wait_for_function("scrollY > 0")
    assert slice_number(page) == start
    page.click("#one .viewer-stage")
    page.mouse.wheel(0, 100)
    page.wait_for_selector(f"#two .caption:text('Axial {start + 3} of 360')")
    assert "skips slices: shows 1 in 3" in page.inner_text("#one .caption")
    page.keyboard.press("ArrowUp")
    assert slice_number(page) == slice_number(page, "two") == start


def test_after_a_click_on_a_control_the_wheel_pages_slices(page):
    page.click("button:text('Coronal')")
    page.wait_for_selector("#one .caption:text('Coronal')")
    start = slice_number(page)
    # First where the pointer is left, on the button.
    for number in (start + 1, start + 2):
        page.mouse.wheel(0, 100)
        page.wait_for_selector(f"#one .caption:text('Coronal {number} of')")
        page.hover("#one .viewer-stage")
    assert page.evaluate("scrollY") == 0


def test_layers_go_off_and_on_in_every_viewer(page):
    warm, cool = tints(page)
    assert min(warm, cool) > 200
    assert tints(page, "two")[0] == 0
    page.click("button:text('Opacities')")
    assert tints(page)[0] == 0
    page.keyboard.press("l")
    assert tints(page) == tints(page, "two") == (0, 0)
    page.keyboard.type("lo")
    assert tints(page) == (warm, cool)


def test_each_window_gives_the_greys_of_its_hounsfield_units(page):
    page.click("button:text('Lobes')")
    for title, lung_grey in (("Lung", 83), ("Soft tissue", 0)):
        page.click(f"button:text('{title} window')")
        page.wait_for_timeout(200)
        stage = page.locator("#two .image")
        grey = stage.evaluate(
            "c => c.getContext('2d').getImageData(0.76 * c.width, c.height / 2, 1, 1).data[0]"
        )
        assert grey == pytest.approx(lung_grey, abs=12)


def test_sides_are_named_in_each_plane(page):
    box = page.locator("#one .viewer-stage").bounding_box()
    for plane in ("Axial", "Coronal"):
        page.click(f"button:text('{plane}')")
        for side, across in (("Right", 0.25), ("Left", 0.76)):
            point = {"x": across * box["width"], "y": 0.52 * box["height"]}
            page.hover("#one .viewer-stage", position=point)
            assert page.inner_text("#one .pointed").startswith(side)
        assert [page.inner_text(f"#one .{end}") for end in ("left", "right")] == ["R", "L"]
    page.click("button:text('Sagittal')")
    assert "right lung" in page.inner_text("#one .caption")
    ends = [page.inner_text(f"#one .{end}") for end in ("left", "right", "top", "bottom")]
    assert ends == ["A", "P", "S", "I"]
    page.hover("#one .viewer-stage", position={"x": box["width"] / 2, "y": 0.25 * box["height"]})
    assert page.inner_text("#one .pointed") == "Right upper lobe"


def test_a_link_jumps_to_its_voxel(page):
    page.click("button:text('Coronal')")
    page.click("text=focus")
    assert abs(slice_number(page) - (360 - FOCUS[0])) <= 1
    for key, index in (("c", FOCUS[1]), ("s", FOCUS[2])):
        page.keyboard.press(key)
        assert slice_number(page) == index + 1


@pytest.mark.parametrize("pixel_mm", [0.7, 1.4])
def test_a_band_is_shown_on_just_the_lung_voxels_within_it(browser, tmp_path, pixel_mm):
    """Blocks of 2 x 2 pixels, of which fine pixels keep one, lie on and beside each band's ends."""
    random = np.random.default_rng(0)
    bands = {"laa_950": STANDARD_BANDS["laa_950"], "mine": Band(-700, -300)}
    values = random.choice([-951, -950, -701, -700, -301, -300], (3, 10, 15)).astype(np.int16)
    lobes = random.integers(0, 3, values.shape, np.uint8)
    hu, lobes = (one.repeat(2, 1).repeat(2, 2)[:, :-1, :-1] for one in (values, lobes))
    volume = DisplayVolume.around(hu, (5, pixel_mm, pixel_mm), [Layer.of(LOBES, lobes)])
    data = volume_data(volume, (1, 0, 0), band_overlays(bands))
    text = environment().from_string(PAGE).render(one=data, two=data, voxel="")
    (path := tmp_path / "page.html").write_text(text, "utf-8")
    shown = """async (title) => {
      const { view } = (await import("viewer-page")).viewers.get("#one").group.panes[0];
      const pause = () => new Promise((go) => setTimeout(go));
      while (!view.scene.layers.at(-1).title.startsWith(title)) await pause();
      return [...view.picture.labels.at(-1)];
    }"""
    with tab(browser, path.as_uri()) as page:
        for number, (title, band) in enumerate(
            zip(("LAA-950", "mine"), bands.values(), strict=True), 2
        ):
            page.select_option("select", index=number)
            expected = band.holds(hu[1]) & (lobes[1] > 0)
            np.testing.assert_array_equal(page.evaluate(shown, title), expected.ravel())
