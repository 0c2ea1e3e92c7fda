"""Who the server lets in, and what it gives them."""

import json
from urllib.parse import urlsplit

import pytest
from reviews import IN_LESION, Tab, dab, fetch

from pneumoct import InputError
from pneumoct.review.server import LARGEST_REQUEST_BYTES, review_results


def test_every_request_needs_the_token_the_host_and_the_origin(server, tab):
    address = urlsplit(server.address)
    root, body = f"http://{address.netloc}", json.dumps(tab.state).encode()
    assert address.hostname == "127.0.0.1"
    for path in ("", "cases", "main.js", "cases/result/planes/0/0", "cases/result/report.html"):
        assert fetch(server.address + path)[0] == 200
        for wrong in (f"{root}/", f"{server.address[:-2]}/", f"{root}/%C3%A9/"):
            assert fetch(wrong + path)[0] == 403
        assert (
            fetch(server.address + path, headers={"Host": f"example.org:{address.port}"})[0] == 403
        )
    for origin, status in ((root, 200), ("null", 403), ("http://127.0.0.1:1", 403)):
        assert fetch(f"{tab.address}/undo", body, {"Origin": origin})[0] == status


def test_the_browser_is_started_with_an_address_that_works_once(server, monkeypatch):
    from queue import Queue

    monkeypatch.setattr("webbrowser.open", (opened := Queue()).put)
    server.open_browser()
    ticket = opened.get(timeout=10)
    assert urlsplit(server.address).path.strip("/") not in ticket
    assert [fetch(ticket)[0] for _ in range(2)] == [200, 403]


def test_nothing_is_served_but_the_folders_own_cases(server, out, tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    (out / "report.html").unlink()
    (out / "report.html").symlink_to(tmp_path / "secret.txt")
    paths = ("cases/other", "cases/%2E%2E/report.html", "%2E%2E/server.py", "scan.html")
    for path in (*paths, "cases/result/report.html", "cases/result/result.json"):
        assert fetch(server.address + path)[0] == 404


def test_bad_requests_are_refused_with_their_cause(server, tab):
    too_long = {"Content-Length": LARGEST_REQUEST_BYTES + 1}
    assert fetch(f"{tab.address}/edit", b"{}", too_long)[0] == 413
    assert fetch(f"{tab.address}/edit", b"", {"Transfer-Encoding": "chunked"})[0] == 411
    assert fetch(f"{tab.address}/edit", b"\xff not JSON")[0] == 422
    assert fetch(f"{tab.address}/planes/0/36")[0] == fetch(f"{tab.address}/planes/3/0")[0] == 422
    assert "radius_mm" in tab.edit(dab(IN_LESION, radius_mm=1e6), 422)
    assert "paint" in tab.edit(dab(IN_LESION, "bone"), 422)
    assert "points" in tab.edit(dab((0, float("nan"), 0)), 422)
    assert "one slice" in tab.edit(dab(IN_LESION) | {"points": [(0, 0, 0), (1, 0, 0)]}, 422)
    assert "rating" in tab.rate(6, 422)
    assert "remark" in tab.act("remark", 422, before="", remark="x" * 2001)
    assert not Tab(server.address).state["unsaved"]


def test_a_port_in_use_and_a_folder_without_results_are_named(server, out, tmp_path):
    with pytest.raises(InputError, match="another `port`"):
        review_results(out, port=urlsplit(server.address).port)
    with pytest.raises(InputError, match="neither a result"):
        review_results(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        review_results(tmp_path / "nothing")
