"""index.html of a batch, from made-up rows."""

import threading
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser import chromium, tab
from markupsafe import Markup

from pneumoct.io.cohort_columns import COLUMNS
from pneumoct.report.pages import render
from pneumoct.results.reader_work import RATINGS

REFUSAL = "They differ in <sex>. If they are of one patient after all, pass `same_patient`."


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    measured = {"status": "ok", "score_maximum": 25, "reason": ""}
    rows = [
        dict.fromkeys(COLUMNS)
        | measured
        | {"case": f"c{n}", "patient": f"<i>p{n // 2}", "score": n * 7 % 26}
        | {"study_number": 1 + n % 2, "days_from_first": n % 2 * 14}
        for n in range(30)
    ]
    rows[0] |= {"status": "refused", "reason": REFUSAL}
    shared = {"answered": True, "has_visits": True}
    table = (render("cohort-row.html", row=r, revision="", ratings=RATINGS, **shared) for r in rows)
    (folder / "index.html").write_text(
        render(
            "cohort.html",
            table_rows=Markup("".join(table)),
            scores=Counter(row["score"] for row in rows),
            counts={"ok": len(rows)},
            protocol=["3 of 30 scans have contrast."],
            protocol_warning="The kernels differ.",
            **shared | dict.fromkeys(("cases", "followed", "rated", "corrected"), 0),
        ),
        "utf-8",
    )
    for row in rows:
        (case := folder / "cases" / row["case"]).mkdir(parents=True)
        (case / "report.html").write_text('<a href="../../index.html">All cases</a>')
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # There are no thumbnails.
        with tab(browser, f"http://127.0.0.1:{server.server_port}/", refusals=True) as page:
            yield page
        server.shutdown()


def cases(page):
    return page.locator("tbody tr").evaluate_all("rows => rows.map((row) => row.dataset.case)")


def test_a_served_page_keeps_its_order_and_place_after_all_cases(page):
    first = cases(page)
    page.click("thead >> text=Score")
    order = cases(page)
    assert order != first
    link = page.get_by_role("link", name=order[20], exact=True)
    link.scroll_into_view_if_needed()
    place = link.bounding_box()
    assert page.evaluate("scrollY") > 500
    link.click()
    page.click("text=All cases")
    page.wait_for_selector(f"tr.opened[data-case={order[20]}]")
    assert page.url.endswith("/index.html")
    assert cases(page) == order
    assert link.bounding_box() == pytest.approx(place, abs=1)


def test_it_names_patient_and_visit_and_what_holds_for_the_protocol(page):
    titles = page.locator("thead th").all_inner_texts()
    cells = dict(zip(titles, page.locator("[data-case=c3] td").all_inner_texts(), strict=True))
    assert cells["Patient"] == "<i>p1"
    assert cells["Visit"].split() == ["2", "day", "14"]
    assert any(title.startswith("Well aerated") and "WAVE.f" in title for title in titles)
    assert page.inner_text("#protocol-warning") == "The kernels differ."
    assert page.inner_text("#protocol") == "3 of 30 scans have contrast."


def test_every_column_is_printed(page):
    # A4, less its margins.
    page.set_viewport_size({"width": 687, "height": 1000})
    page.emulate_media(media="print")
    assert page.locator("#cases").bounding_box()["width"] <= 687
    page.emulate_media(media="screen")


def test_it_spells_an_option_as_the_command_does(page):
    expected = REFUSAL.replace("`same_patient`", "--same-patient")
    assert page.inner_text("[data-case=c0] .doubt.remarks").strip() == expected
