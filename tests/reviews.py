"""Results to review, and a client that asks what the editor's page asks."""

import json
import urllib.error
import urllib.request
from urllib.parse import quote

import numpy as np
from phantom import save_nifti
from programs import wait_for

import pneumoct
from pneumoct.review.codes import unpacked

# Voxels of the phantom.
IN_LESION, IN_CLEAR_LEFT_LUNG, IN_LEFT_WALL = (14, 36, 17), (20, 22, 47), (18, 26, 58)
AXIAL, CORONAL, SAGITTAL = (f"#views > :nth-child({n})" for n in (1, 2, 3))


def analysed(phantom, folder, **options):
    """The phantom's result, made with its own masks, and so without a network."""
    scan = save_nifti(folder / "Jane Doe.nii", phantom.hu, phantom.geometry)
    pneumoct.analyze_scan(scan, folder / "out", **phantom.masks, **options)
    return folder / "out"


def dab(voxel, paint="ground_glass", radius_mm=20, **options):
    stroke = {"axis": 0, "points": [voxel], "radius_mm": radius_mm}
    return {"tool": "brush", "paint": paint} | stroke | options


def removal(voxel, **options):
    return {"tool": "piece", "point": voxel} | options


def fetch(address, body=None, headers=()):
    """The status and the content, from the server that a test has started."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(address, body, dict(headers))) as response:
            return response.status, response.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


class Tab:
    """One case, as one tab has seen it."""

    def __init__(self, address, case="result"):
        self.address = f"{address}cases/{quote(case)}"
        status, content = fetch(self.address)
        assert status == 200, content
        self.scene, self.state = json.loads(content)["scene"], json.loads(content)["state"]

    def act(self, action, status=200, **body):
        """Waits for a save that it starts. One that fails counts as the status 422."""
        found, answer = self.send(action, **body)
        if found == 200 and action in ("save", "rating", "settle"):
            wait_for(lambda: not self.refresh()["saving"])
            answer = self.state | {"error": self.state["failure"]}
            found = 422 if answer["error"] else 200
        assert found == status, answer
        return self.state if status == 200 else answer["error"]

    def send(self, action, **body):
        text = json.dumps({"version": self.state["version"]} | body)
        status, content = fetch(f"{self.address}/{action}", text.encode())
        if status == 200:
            self.state = json.loads(content)
        return status, json.loads(content)

    def refresh(self):
        self.state = json.loads(fetch(f"{self.address}/state")[1])
        return self.state

    def edit(self, edit, status=200, hidden=()):
        return self.act("edit", status, edit=edit, hidden=hidden)

    def rate(self, rating, status=200):
        return self.act("rating", status, before=self.state["verdict"]["rating"], rating=rating)

    @property
    def score(self):
        return self.state["figures"]["lungs"]["score"]

    def masks(self):
        slices, rows, columns = self.scene["shape"]
        planes = (
            fetch(f"{self.address}/planes/0/{n}")[1][2 * rows * columns :] for n in range(slices)
        )
        codes = np.frombuffer(b"".join(planes), np.uint8).reshape(slices, rows, columns)
        return unpacked(codes, self.scene["structures"])


def saved_masks(folder):
    return {name: mask.labels for name, mask in pneumoct.read_result(folder).masks.items()}


def assert_same_masks(found, wanted):
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_array_equal(found[name], wanted[name], name)


def on_screen(page, scene, voxel, axis=0):
    """Where the view of one axis, fitted to the scene's box, shows a voxel."""
    element = f"document.querySelector('#views').children[{axis}]"
    view = page.evaluate(f"{element}.getBoundingClientRect().toJSON()")
    shown = [other for other in (2, 1, 0) if other != axis]
    box, spacing, point = (np.array(of)[shown] for of in (scene["box"], scene["spacing"], voxel))
    size = np.array([view["width"], view["height"]])
    scale = (size / (np.diff(box)[:, 0] * spacing)).min()
    offset = (point - (box.sum(axis=1) - 1) / 2) * spacing * scale * (1, -1 if axis else 1)
    return (np.array([view["x"], view["y"]]) + size / 2 + offset).tolist()


class Reader:
    """The editor's page in either browser, used as a reader would."""

    def __init__(self, page, address, case="result"):
        self.page, self.scene = page, Tab(address, case).scene
        self.keys, self.click = page.keyboard, page.click
        self.ready()

    def read(self, selector, attribute="textContent"):
        return self.page.evaluate(f"document.querySelector({json.dumps(selector)})?.{attribute}")

    def sees(self, selector, text):
        """Waits until the element is shown, with this in its text."""
        try:
            wait_for(lambda: text in (self.shown_text(selector) or ""), 60)
        except AssertionError:
            found = {each: self.shown_text(each) for each in (selector, "#message", "#warnings")}
            raise AssertionError(f"{text!r} is not shown: {found}") from None

    def shown_text(self, selector):
        return self.read(selector) if self.read(selector, "checkVisibility()") else None

    def ready(self):
        wait_for(lambda: self.read("#cover", "hidden"), 60)

    def reload(self):
        self.page.reload()
        self.ready()

    def idle(self):
        """Until every action so far is answered."""
        wait_for(lambda: self.read("body", "ariaBusy") != "true", 60)

    def go_to(self, voxel):
        """Point at the voxel, on its axial slice."""
        x, y = place = on_screen(self.page, self.scene, voxel)
        # Firefox reports no move to where the pointer is already.
        self.page.mouse.move(x + 1, y)
        count = self.scene["shape"][0]
        steps = count - voxel[0] - int(self.read(f"{AXIAL} .caption").split()[1])
        for _ in range(abs(steps)):
            self.keys.press("ArrowDown" if steps > 0 else "ArrowUp")
        self.sees(f"{AXIAL} .caption", f"Axial {count - voxel[0]} of")
        self.page.mouse.move(x, y)
        return place

    def draw(self, first, *others):
        """A click, or a drag through some voxels of one slice."""
        self.go_to(first)
        self.page.mouse.down()
        for voxel in others:
            self.page.mouse.move(*on_screen(self.page, self.scene, voxel))
        self.page.mouse.up()
        self.idle()
