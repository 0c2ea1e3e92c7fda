"""The editor in a browser, used as a reader would. Tests that take `reader` also run in Firefox."""

import shutil
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import LAPTOP, chromium, firefox
from browser import tab as browser_tab
from cohorts import read_rows
from programs import wait_for
from reviews import (
    AXIAL,
    CORONAL,
    IN_CLEAR_LEFT_LUNG,
    IN_LESION,
    SAGITTAL,
    Reader,
    Tab,
    assert_same_masks,
    on_screen,
    saved_masks,
)

import pneumoct
from pneumoct import read_result
from pneumoct.analysis import measure, segment
from pneumoct.measure.overlap import dice
from pneumoct.results.reader_work import Verdict, read_verdict
from pneumoct.results.scans import find_scan
from pneumoct.review.server import review_results
from pneumoct.review.workspace import Workspace

MARKUP = '<img src=x onerror="alert(1)"> =1+1'
PRESSED, SAVING, SAVED = "#ratings [aria-pressed=true]", "Measuring", "Corrected and saved"
ON_LEFT_FISSURE = [(14, 27, 46), (18, 33, 47), (10, 21, 48), (21, 37, 45), (14, 27, 51)]


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def firefox_page(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as page:
        yield page


@pytest.fixture
def window(browser):
    """Opens a new window of Chromium."""

    @contextmanager
    def opened(address, case="result"):
        with browser_tab(browser, address, refusals=True) as page:
            yield Reader(page, address, case)

    return opened


@pytest.fixture
def in_chromium(window, server):
    with window(server.address) as reader:
        yield reader


@pytest.fixture(params=["chromium", "firefox"])
def reader(request, server):
    if request.param == "chromium":
        return request.getfixturevalue("in_chromium")
    (page := request.getfixturevalue("firefox_page")).goto(server.address)
    return Reader(page, server.address)


def remove_the_lesion(reader):
    reader.keys.press("r")
    reader.draw(IN_LESION)
    assert reader.read("#score") == "0"


def paint_a_spot(reader, voxel=IN_CLEAR_LEFT_LUNG):
    reader.keys.type("b2")
    reader.draw(voxel)


def wait_for_saves(server, case="result"):
    tab = Tab(server.address, case)
    wait_for(lambda: not tab.refresh()["saving"])
    return tab


def test_looking_at_the_scan_and_finding_it_so_after_a_reload(reader, phantom):
    place = reader.go_to(IN_LESION)
    hu = str(phantom.hu[IN_LESION]).replace("-", "\u2212")
    reader.sees("#pointed", f"{hu} HU  ·  Right lower lobe  ·  Ground glass")
    assert place[0] < on_screen(reader.page, reader.scene, IN_CLEAR_LEFT_LUNG)[0]
    assert reader.read(f"{AXIAL} .left") == reader.read(f"{CORONAL} .left") == "R"
    reader.draw(IN_LESION)
    reader.sees(f"{CORONAL} .caption", f"Coronal {IN_LESION[1] + 1} of 52")
    reader.sees(f"{SAGITTAL} .caption", f"Sagittal {IN_LESION[2] + 1} of 64")

    def picture():
        return reader.read(f"{AXIAL} .image", "toDataURL()")

    first = picture()
    for there, back in ("oo", "ll", "ww", "-0"):
        reader.keys.press(there)
        assert picture() != first
        reader.keys.press(back)
        assert picture() == first

    def shown():
        pressed = "[...document.querySelectorAll('[aria-pressed=true]')].map((b) => b.value)"
        return reader.page.evaluate(pressed), reader.read("#size-text"), picture()

    reader.keys.type("-wl3]s")
    reader.idle()
    wait_for(lambda: reader.read(f"{AXIAL} .image", "width") < 400)
    before = shown()
    reader.reload()
    wait_for(lambda: shown() == before, 20)


def test_the_mouse_changes_window_and_slice_and_all_fits_in_800_pixels(in_chromium):
    page, (x, y) = in_chromium.page, in_chromium.go_to(IN_LESION)
    page.mouse.down(button="right")
    page.mouse.move(x + 50, y + 20)
    page.mouse.up(button="right")
    assert int(page.input_value("#width")) > 1500
    page.mouse.wheel(0, 100)
    in_chromium.sees(f"{AXIAL} .caption", f"Axial {37 - IN_LESION[0]} of 36")
    paint_a_spot(in_chromium)
    page.set_viewport_size({"width": 800, "height": 600})
    assert page.evaluate("document.documentElement.scrollWidth") == 800
    for selector in ("#save", "#score", AXIAL):
        box = page.locator(selector).bounding_box()
        assert box["x"] + box["width"] <= 800
        assert box["y"] + box["height"] <= 600


@pytest.mark.usefixtures("no_pictures")
def test_correcting_reloading_saving_and_restoring(reader, tab, out, phantom):
    first_score = str(tab.score)
    remove_the_lesion(reader)
    # The next slice was fetched ahead, when it still had the lesion.
    assert phantom.lesions[IN_LESION[0] + 1, *IN_LESION[1:]]
    reader.go_to(np.add(IN_LESION, (1, 0, 0)))
    reader.sees("#pointed", "Right lower lobe")
    assert "Ground glass" not in reader.read("#pointed")
    for key, shown in (("z", first_score), ("Shift+Z", "0")):
        reader.keys.press(key)
        reader.sees("#score", shown)
    reader.keys.type("2]]]]")
    reader.draw(IN_CLEAR_LEFT_LUNG, np.add(IN_CLEAR_LEFT_LUNG, (0, -4, 0)))
    reader.sees("#score", "1")

    reader.reload()
    reader.sees("#status", "Edits not yet in the report")
    reader.keys.press("Control+s")
    reader.sees("#status", SAVED)
    lesions = saved_masks(out)["lesions"]
    index, row, column = IN_CLEAR_LEFT_LUNG
    assert lesions[index - 1 : index + 2, row - 2 : row + 1, column].tolist() == [[2] * 3] * 3
    assert (lesions[IN_LESION], read_result(out).severity.score) == (0, 1)

    reader.click("#restore")
    reader.sees("#score", first_score)
    reader.keys.press("Shift+Digit5")
    reader.sees("#rating-text", "approved for training")
    reader.sees("#status", "Not edited")
    np.testing.assert_array_equal(saved_masks(out)["lesions"], phantom.lesions)


def test_growing_outlining_and_filling(reader, tab, phantom):
    remove_the_lesion(reader)
    reader.keys.press("g")
    reader.draw(IN_LESION)
    grown = tab.masks()["lesions"] > 0
    assert dice(grown, phantom.lesions > 0) > 0.85
    reader.keys.type("[" * 6)
    reader.idle()
    assert 0 < (tab.masks()["lesions"] > 0).sum() < grown.sum()
    reader.keys.press("Escape")
    reader.idle()
    assert not tab.masks()["lesions"].any()

    reader.keys.type("u2")
    for index in (16, 20):
        reader.draw(
            *[(index, *at) for at in ((19.5, 44.5), (19.5, 48.5), (24.5, 48.5), (24.5, 44.5))]
        )
    reader.sees("#fill", "between 2 slices")
    reader.keys.press("Shift+F")
    reader.idle()
    lesions = tab.masks()["lesions"]
    assert (lesions[16:21, 20:25, 45:49] == 2).sum() == np.count_nonzero(lesions) == 100


def test_ratings_strokes_and_remarks_during_a_save_outlast_a_reload(
    reader, server, out, saves_may_end
):
    remove_the_lesion(reader)
    reader.keys.press("Shift+Digit2")
    reader.sees("#status", SAVING)
    paint_a_spot(reader)
    for rating in "34":
        reader.keys.press(f"Shift+Digit{rating}")
    reader.sees(PRESSED, "4")
    assert reader.shown_text("#message") is None
    reader.keys.type("mSeen")
    reader.reload()
    reader.sees(PRESSED, "4")
    reader.sees("#status", SAVING)
    saves_may_end.set()
    reader.sees("#status", SAVED)
    assert read_verdict(out) == Verdict(rating=4, remark="Seen")
    assert saved_masks(out)["lesions"][IN_CLEAR_LEFT_LUNG] == 2


def test_closing_the_window_during_a_save_loses_nothing(window, server, out, saves_may_end):
    with window(server.address) as reader:
        remove_the_lesion(reader)
        reader.keys.press("Shift+Digit5")
        reader.idle()
    saves_may_end.set()
    server.stop()
    assert read_verdict(out).approved
    assert not saved_masks(out)["lesions"].any()


def test_leaving_asks_first_while_an_action_has_not_gone_out(in_chromium):
    page, held = in_chromium.page, []
    asks = "!dispatchEvent(new Event('beforeunload', { cancelable: true }))"
    page.route("**/rating", lambda route: held.append(route))
    page.keyboard.press("Shift+Digit3")
    wait_for(lambda: not page.evaluate(asks) and held)
    page.keyboard.press("Shift+Digit4")
    assert page.evaluate(asks)
    page.unroute("**/rating")
    in_chromium.sees(PRESSED, "4")
    assert not page.evaluate(asks)


def go_to_case(reader, number):
    reader.keys.press("j")
    reader.page.click(f"#list tbody tr:nth-child({number})")
    reader.sees("#show-list", f"Case {number} of")
    reader.ready()
    return reader.read("#heading")


def test_strokes_during_a_save_and_a_discard_outlast_leaving_the_case(
    window, batch, saves_may_end, monkeypatch
):
    monkeypatch.setattr("pneumoct.review.workspace._KEPT_OPEN", 1)
    with review_results(batch) as server, window(server.address, "c'") as reader:
        name = reader.read("#heading")
        paint_a_spot(reader)
        reader.keys.press("Control+s")
        reader.sees("#status", SAVING)
        paint_a_spot(reader, (12, 22, 47))
        drawn = Tab(server.address, name).masks()
        go_to_case(reader, 3)
        reader.reload()
        saves_may_end.set()
        assert_same_masks(wait_for_saves(server, name).masks(), drawn)
        assert saved_masks(batch / "cases" / name)["lesions"][[20, 12], 22, 47].tolist() == [2, 0]

        go_to_case(reader, 1)
        reader.click("#discard")
        reader.sees("#status", SAVED)
        assert not server.unsaved_cases()
        go_to_case(reader, 3)
        go_to_case(reader, 1)
        reader.click("#undo")
        reader.sees("#status", "Edits not yet")
        assert_same_masks(Tab(server.address, name).masks(), drawn)


def test_a_save_that_fails_is_said_in_whichever_case_the_reader_is(window, batch, saves_may_end):
    with review_results(batch) as server, window(server.address, "c'") as reader:
        (report := batch / "cases" / (name := reader.read("#heading")) / "report.html").write_text(
            ""
        )
        paint_a_spot(reader)
        reader.keys.press("Shift+Digit4")
        go_to_case(reader, 2)
        saves_may_end.set()
        reader.sees("#warnings", f"{name}Not saved")
        reader.sees("#warnings", "report.html was edited outside")
        report.unlink()
        reader.click("#warnings a")
        reader.sees("#status", "Edits not yet")
        reader.keys.press("Shift+Digit4")
        reader.sees("#status", SAVED)
        assert not reader.read("#warnings")
    assert read_verdict(report.parent).approved


def test_clicks_on_a_fissure_go_with_its_masks(reader, server, tab, out, no_pictures):
    def lobes_after(*voxels):
        for voxel in voxels:
            reader.draw(voxel)
        reader.idle()
        return tab.masks()["lobes"]

    def clicks():
        return reader.read("#clicks", "childElementCount")

    reader.keys.press("Shift+L")
    first, one_click = lobes_after(), lobes_after(ON_LEFT_FISSURE[0])
    assert (one_click != first).any()
    for way_back in ("#discard", "#restore"):
        reader.click("#undo")
        assert (lobes_after(IN_CLEAR_LEFT_LUNG) != one_click).any()
        reader.click(way_back)
        np.testing.assert_array_equal(lobes_after(ON_LEFT_FISSURE[0]), one_click)
    five_clicks = lobes_after(*ON_LEFT_FISSURE[1:])
    reader.keys.press("Control+s")
    reader.sees("#status", SAVED)
    server.stop()
    with review_results(out, port=urlsplit(server.address).port) as later:
        reader.page.goto(later.address)
        reader.ready()
        tab = Tab(later.address)
        reader.keys.press("Shift+L")
        lobes = lobes_after((7, 20, 47))
        assert clicks() == 6
        for index, row, column in (*ON_LEFT_FISSURE, (7, 20, 47)):
            assert lobes[index, [row - 1, row + 1], column].tolist() == [1, 2]
        reader.click("#clicks .row:last-child :last-child")
        np.testing.assert_array_equal(lobes_after(), five_clicks)
        for voxel, cause in ((IN_LESION, "inside the left lung"), ((19, 21, 46), "cannot pass")):
            np.testing.assert_array_equal(lobes_after(voxel), five_clicks)
            reader.sees("#message", cause)


def test_no_tool_changes_what_is_hidden(in_chromium, tab):
    reader, before = in_chromium, tab.masks()
    reader.keys.press("o")
    for keys in ("r", "f2", "b5", "b2", "e", "g"):
        reader.keys.type(keys)
        reader.draw(IN_LESION if keys != "g" else IN_CLEAR_LEFT_LUNG)
        reader.sees("#message", "hidden opacities")
    assert_same_masks(tab.masks(), before)


def test_two_windows_neither_undo_nor_overwrite_each_other(in_chromium, window, server, out):
    first = in_chromium
    with window(server.address) as second:
        for reader in (first, second, first):
            reader.page.dblclick("#ratings [value='5']")
            reader.idle()
            assert reader.shown_text("#message") is None
        first.keys.type("mMine")
        first.keys.press("Escape")
        first.idle()
        for text in ("mOth", "er"):
            second.keys.type(text)
            second.sees("#their-remark", "Mine")
        second.page.on("dialog", lambda dialog: dialog.accept())
        second.reload()
        second.sees("#warnings", "remark is not saved")
        assert read_verdict(out) == Verdict(rating=5, remark="Mine")
        second.click("#keep-both")
        second.click("#unrate")
        second.idle()
        assert read_verdict(out) == Verdict(remark="Mine\nOther")
        assert not second.read("#warnings")

        remove_the_lesion(second)
        paint_a_spot(first)
        first.sees("#message", "changed elsewhere")
        first.sees("#score", "0")
    server.stop()
    first.keys.press("z")
    first.sees("#message", "does not answer")


@pytest.mark.usefixtures("no_pictures")
def test_free_air_and_a_withheld_score_are_the_readers_to_decide(window, out, phantom):
    ct = find_scan(stored := read_result(out))
    found = segment(ct, earlier=stored)
    air = (found.lungs == 2) & (np.indices(found.lungs.shape)[1] < 14)
    labels = {name: mask.labels * (found.lungs == 1) for name, mask in found.masks.items()}
    labels["pleura"] = 2 * air.view(np.uint8)
    masks = {
        n: replace(mask, labels=labels[n], made_by="network") for n, mask in found.masks.items()
    }
    pneumoct.write_result(measure(ct, replace(found, masks=masks)), out)

    def codes_after(selector, then_shown):
        reader.click(selector)
        reader.sees(then_shown, " ")
        wait_for_saves(server)
        return {note.code for note in read_result(out).notes}

    with review_results(out) as server, window(server.address) as reader:
        reader.sees("#score", "Withheld")
        assert "score_overruled" in codes_after("#overrule button", "#overruled")
        reader.sees("#score", str(read_result(out).severity.score))
        codes = codes_after("#air-suspected [value=settle]", "#air-confirmed")
        assert {"pneumothorax_confirmed", "score_overruled"} <= codes
        assert "pneumothorax_suspected" not in codes
        assert pneumoct.analyze_scan(ct, out).severity.score is not None
        assert "pneumothorax_suspected" in codes_after("#air-confirmed button", "#air-suspected")
        assert "pneumothorax_confirmed" in codes_after("#ratings [value='4']", "#air-confirmed")
        assert "pneumothorax_suspected" in codes_after("#unrate", "#air-suspected")
        assert "score_overruled" not in codes_after("#overruled button", "#overrule")
        assert read_result(out).severity.withheld
        reader.click("#dismiss-air")
        reader.sees("#status", SAVED)
    assert not saved_masks(out)["pleura"].any()
    assert saved_masks(out)["lungs"][air].all()


def test_the_work_list_puts_each_verdict_on_its_own_case(window, batch):
    given = {}
    with review_results(batch) as server, window(server.address, "c'") as reader:
        page = reader.page
        for rating in (4, 1):
            reader.sees("#show-list", f"Case {len(given) + 1} of 3")
            reader.ready()
            name = reader.read("#heading")
            page.keyboard.press(f"Shift+Digit{rating}")
            page.keyboard.press("m")
            page.keyboard.insert_text(remark := f"{MARKUP} {name} {'long' * 450}")
            page.click("#next")
            given[name] = Verdict(rating=rating, remark=remark)
        reader.sees("#show-list", "Case 3 of 3")
        page.go_back()
        wait_for(lambda: page.input_value("#remark") == remark and reader.read("#cover", "hidden"))
        wait_for_saves(server, name)
        with page.expect_popup() as opening:
            page.click("#report")
        opening.value.wait_for_selector(".viewer[data-ready]")
        assert "Unusable" in opening.value.inner_text("body")
        opening.value.close()

        page.keyboard.press("j")
        reader.sees("#list-progress", "2 of 3 rated")
        assert reader.read("#list tbody tr:nth-child(2) td:last-child") == remark
        size = page.locator("#list table").bounding_box()
        assert size["width"] < LAPTOP["width"]
        assert size["height"] < 200
        page.click("#list tbody tr:nth-child(1)")
        reader.sees(PRESSED, "4")
    for row in read_rows(batch / "cohort.csv"):
        verdict = given.get(row["case"], Verdict())
        assert read_verdict(batch / "cases" / row["case"]) == verdict
        assert row["review_rating"] == str(verdict.rating or "")
        assert ("rated_unusable" in row["warnings"]) == verdict.unusable
    assert Workspace(batch).names[0] == name


def test_the_advice_on_a_table_that_was_changed_by_hand_works(window, batch):
    (table := batch / "cohort.csv").write_text("mine")
    with review_results(batch) as server, window(server.address, "c'") as reader:
        reader.keys.press("Shift+Digit3")
        reader.sees("#warnings", "cohort.csv was edited outside pneumoct")
        assert table.read_text() == "mine"
        mine = table.rename(batch / "mine.csv")
        reader.keys.press("Shift+Digit4")
        reader.idle()
        assert not reader.read("#warnings")
    assert "4" in {row["review_rating"] for row in read_rows(table)}
    shutil.copy(mine, table)
    with review_results(batch, overwrite=True) as server:
        assert Tab(server.address, "c'").rate(5)["problem"] is None
    assert "5" in {row["review_rating"] for row in read_rows(table)}
