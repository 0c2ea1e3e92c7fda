"""The editor in Chromium, used as a reader would."""

import re

import numpy as np
import pytest
from browser import chromium
from browser import tab as browser_tab
from cohorts import read_rows
from playwright.sync_api import expect
from reviews import IN_CLEAR_LEFT_LUNG, IN_LESION, Tab, on_screen, saved_masks

from pneumoct import read_result
from pneumoct.results.reader_work import Verdict, read_verdict
from pneumoct.review.server import review_results

AXIAL, CORONAL, SAGITTAL = (f"#views > :nth-child({n})" for n in (1, 2, 3))
MARKUP = '<img src=x onerror="alert(1)"> =1+1'

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, server):
    with browser_tab(browser, server.address, refusals=True) as own:
        yield ready(own)


def ready(page):
    expect(page.locator("#cover")).to_be_hidden()
    return page


def go_to(page, scene, voxel):
    """Point at the voxel, on its axial slice."""
    page.mouse.move(*on_screen(page, scene, voxel))
    page.keyboard.press("End")
    for _ in range(voxel[0]):
        page.keyboard.press("ArrowUp")
    expect(page.locator(f"{AXIAL} .caption")).to_have_text(f"Axial {36 - voxel[0]} of 36")
    return on_screen(page, scene, voxel)


def test_looking_at_the_scan(page, tab, phantom):
    place = go_to(page, tab.scene, IN_LESION)
    hu = str(phantom.hu[IN_LESION]).replace("-", "\u2212")
    expect(page.locator("#pointed")).to_have_text(f"{hu} HU · Right lower lobe · Ground glass")
    assert place[0] < on_screen(page, tab.scene, IN_CLEAR_LEFT_LUNG)[0]
    assert page.inner_text(f"{AXIAL} .left") == page.inner_text(f"{CORONAL} .left") == "R"
    page.mouse.click(*place)
    expect(page.locator(f"{CORONAL} .caption")).to_have_text(f"Coronal {IN_LESION[1] + 1} of 52")
    expect(page.locator(f"{SAGITTAL} .caption")).to_have_text(f"Sagittal {IN_LESION[2] + 1} of 64")

    def picture():
        return page.locator(f"{AXIAL} .image").evaluate("canvas => canvas.toDataURL()")

    first = picture()
    for there, back in ("oo", "ll", "ww", "+0"):
        page.keyboard.press(there)
        assert picture() != first
        page.keyboard.press(back)
        assert picture() == first
    page.mouse.down(button="right")
    page.mouse.move(place[0] + 50, place[1] + 20)
    page.mouse.up(button="right")
    assert int(page.input_value("#width")) > 1500
    page.mouse.wheel(0, 100)
    expect(page.locator(f"{AXIAL} .caption")).to_have_text(f"Axial {37 - IN_LESION[0]} of 36")


def test_correcting_reloading_saving_and_restoring(page, tab, out, phantom):
    score, first_score = page.locator("#score"), str(tab.score)
    page.keyboard.press("r")
    page.mouse.click(*go_to(page, tab.scene, IN_LESION))
    expect(score).to_have_text("0")
    # The next slice was fetched ahead, when it still had the lesion.
    page.keyboard.press("ArrowUp")
    expect(page.locator(f"{AXIAL} .caption")).to_have_text(f"Axial {35 - IN_LESION[0]} of 36")
    assert phantom.lesions[IN_LESION[0] + 1, *IN_LESION[1:]]
    expect(page.locator("#pointed")).to_have_text(re.compile("Right lower lobe$"))
    for key, shown in (("z", first_score), ("Shift+Z", "0")):
        page.keyboard.press(key)
        expect(score).to_have_text(shown)
    page.keyboard.type("2]]]]")
    x, y = go_to(page, tab.scene, IN_CLEAR_LEFT_LUNG)
    page.mouse.down()
    page.mouse.move(x, y - 40, steps=4)
    page.mouse.up()
    expect(score).to_have_text("1")

    page.reload()
    expect(ready(page).locator("#status")).to_have_text("Edits not yet in the report")
    page.keyboard.press("Control+s")
    expect(page.locator("#status")).to_have_text("Corrected and saved")
    lesions = saved_masks(out)["lesions"]
    index, row, column = IN_CLEAR_LEFT_LUNG
    assert lesions[index - 1 : index + 2, row - 2 : row + 1, column].tolist() == [[2] * 3] * 3
    assert (lesions[IN_LESION], read_result(out).severity.score) == (0, 1)

    with page.expect_popup() as opening:
        page.click("#report")
    opening.value.wait_for_selector(".viewer[data-ready]")
    assert opening.value.inner_text("#score") == "1 / 25"
    opening.value.close()

    page.click("#restore")
    expect(score).to_have_text(first_score)
    page.keyboard.press("Shift+Digit5")
    expect(page.locator("#rating-text")).to_contain_text("approved for training")
    np.testing.assert_array_equal(saved_masks(out)["lesions"], phantom.lesions)


def test_a_click_moves_a_fissure_and_a_stale_tab_says_so(page, server, tab):
    page.keyboard.press("Shift+L")
    page.mouse.click(*go_to(page, tab.scene, IN_LESION))
    expect(page.locator("#message")).to_contain_text("inside the left lung")
    page.mouse.click(*go_to(page, tab.scene, IN_CLEAR_LEFT_LUNG))
    expect(page.locator("#undo")).to_be_enabled()
    other, (index, row, column) = Tab(server.address), IN_CLEAR_LEFT_LUNG
    assert other.masks()["lobes"][index, [row - 2, row + 2], column].tolist() == [1, 2]
    other.act("undo")
    page.keyboard.press("Control+s")
    expect(page.locator("#message")).to_contain_text("changed elsewhere")
    expect(page.locator("#status")).to_have_text("Not edited")
    server.stop()
    page.keyboard.press("Shift+Z")
    expect(page.locator("#message")).to_contain_text("does not answer")


def test_a_double_click_or_a_held_key_does_not_take_the_rating_back(page, out):
    def stored_rating(remark):
        """Actions go out in turn, so the rating has arrived once a later remark has."""
        with page.expect_response("**/remark"):
            page.fill("#remark", remark)
        page.keyboard.press("Escape")
        return read_verdict(out).rating

    page.dblclick("#ratings [value='4']", delay=150)
    assert stored_rating("clicked") == 4
    page.keyboard.down("Shift")
    for _ in range(2):
        page.keyboard.down("Digit2")
        expect(page.locator("#ratings [aria-pressed=true]")).to_have_text("2")
    page.keyboard.up("Shift")
    assert stored_rating("held") == 2


def test_the_work_list_puts_each_verdict_on_its_own_case(browser, batch):
    given = {}
    with review_results(batch) as server, browser_tab(browser, server.address) as page:
        for rating in (2, 4):
            expect(page.locator("#show-list")).to_contain_text(f"Case {len(given) + 1} of 3")
            name = ready(page).inner_text("#heading")
            page.keyboard.press(f"Shift+Digit{rating}")
            page.keyboard.press("m")
            page.keyboard.insert_text(remark := f"{MARKUP} {name}")
            page.click("#next")
            given[name] = Verdict(rating=rating, remark=remark)
        expect(page.locator("#show-list")).to_contain_text("Case 3 of 3")
        page.go_back()
        expect(page.locator("#remark")).to_have_value(remark)
        ready(page).keyboard.press("j")
        expect(page.locator("#list-progress")).to_have_text("2 of 3 rated")
        assert page.inner_text("#list tbody tr:nth-child(2) td:last-child") == remark
        page.click("#list tbody tr:nth-child(1)")
        expect(page.locator("#ratings [aria-pressed=true]")).to_have_text("2")
    for row in read_rows(batch / "cohort.csv"):
        verdict = given.get(row["case"], Verdict())
        assert read_verdict(batch / "cases" / row["case"]) == verdict
        assert row["review_rating"] == str(verdict.rating or "")
