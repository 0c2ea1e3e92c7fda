"""The viewer that report.html and the change report embed."""

import numpy as np
import pytest
from browser import opened

from pneumoct.drawing import Layer, viewer_box
from pneumoct.report.pages import environment
from pneumoct.report.viewer import viewer_data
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
def shared_page(phantom, tmp_path_factory):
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
    with opened(path) as page:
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
