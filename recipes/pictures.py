"""The manual's pictures, taken in Chromium from the demo's chest and a made-up table.

Usage: python recipes/pictures.py WORK [scan] [change] [cohort] [study] [editor]
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from null_cohorts import made_up_rows
from playwright.sync_api import Page

from pneumoct import (
    RadiomicsSettings,
    analyze,
    compare_scans,
    plot,
    read_ct,
    read_mask,
    review_results,
    run_batch,
    train_radiomics,
    write_result,
)
from pneumoct.demo.simulation import PAINTED, SAMPLE_CT, SAMPLE_LOBES, painted_sample
from pneumoct.demo.workflow import run_demo
from pneumoct.io.nifti import write_volume
from pneumoct.io.table_writer import csv_text
from pneumoct.volume.anatomy import Lobe

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from browser import opened  # noqa: E402
from reviews import Tab, on_screen  # noqa: E402


def batch(work: Path) -> Path:
    """The demo's chest with more or less opacity, and once with its bases cut off."""
    rows = ["case,path"]
    for number, scale in enumerate((1, 0.15, 0.5, 1.5, 0.7), 1):
        ct = painted_sample({lobe: scale * np.array(PAINTED[lobe]) for lobe in PAINTED})[0]
        box = (
            slice(len(ct.hu) // 3 if number == 5 else 0, len(ct.hu)),
            *(slice(0, n) for n in ct.hu.shape[1:]),
        )
        write_volume(work / f"{number}.nii.gz", ct.hu[box], ct.geometry.cropped(box))
        rows.append(f"case-{number},{number}.nii.gz")
    (work / "scans.csv").write_text("\n".join(rows))
    run_batch(work / "scans.csv", work / "batch", workers=1)
    return work / "batch"


def picture(page: Page, selector: str = "") -> np.ndarray:
    page.wait_for_timeout(2500)
    content = (page.locator(selector) if selector else page).screenshot()
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)


def keep(name: str, image: np.ndarray) -> None:
    cv2.imwrite(str(ROOT / f"docs/{name}.jpg"), image, [cv2.IMWRITE_JPEG_QUALITY, 72])


def horizontal_fissure() -> np.ndarray:
    """Three points in one sagittal slice, from the sample's model-labelled lobes."""
    lobes = read_ct(SAMPLE_CT).aligned(read_mask(SAMPLE_LOBES))
    points = np.argwhere((lobes[:-1] == Lobe.RIGHT_MIDDLE) & (lobes[1:] == Lobe.RIGHT_UPPER))
    points = points[points[:, 2] == int(np.median(points[:, 2]))]
    points = points[points[:, 1].argsort()]
    return points[(np.array([0.15, 0.5, 0.85]) * len(points)).astype(int)]


def keep_page(name: str, file: Path, height: int) -> None:
    with opened(file) as page:
        page.set_viewport_size({"width": 1080, "height": height})
        keep(name, picture(page))


def change(work: Path) -> None:
    run_demo(work / "demo", scans=work / "visits")
    compare_scans(*sorted((work / "visits").glob("*.nii.gz")), work / "change", days=7)
    keep_page("change", work / "change/report.html", 990)


def scan(work: Path) -> None:
    result = analyze(painted_sample()[0], airways=True)
    write_result(result, work / "scan", label="Demo")
    keep_page("report", work / "scan/report.html", 1254)
    drawn = Figure((11, 4.2), layout="constrained")
    axes = drawn.subplots(1, 3)
    plot(result, overlays=["lobes", "lesions"], ax=axes[0])
    plot(result, plane="coronal", overlays="aeration", ax=axes[1])
    plot(result, plane="3d", view=(-20, 10), ax=axes[2])
    drawn.savefig(work / "plot.png", dpi=110)
    keep("plot", cv2.imread(str(work / "plot.png")))


def cohort(work: Path) -> None:
    keep_page("cohort", batch(work) / "index.html", 785)


def study(work: Path) -> None:
    (work / "study.csv").write_text(csv_text(made_up_rows(150, "CRP and CT", 0)))
    settings = RadiomicsSettings(
        outcome="stay",
        covariate=["CRP"],
        ignore=["severe", "grade", "days", "died"],
        test_share=0,
        repeats=2,
        trials=1,
    )
    train_radiomics(work / "study.csv", work / "study", settings, overwrite=True)
    keep_page("study", work / "study/report.html", 795)


def editor(work: Path) -> None:
    with review_results(batch(work)) as server, opened(f"{server.address}#case-1") as page:
        page.wait_for_selector("#cover", state="hidden")
        scene, points = Tab(server.address, "case-1").scene, horizontal_fissure()
        page.keyboard.press("g")
        page.mouse.move(*on_screen(page, scene, np.add(scene["cursor"], (0, -25, 0))))
        keep("review-editor", picture(page))

        page.mouse.click(*on_screen(page, scene, points[1]), button="right")
        page.keyboard.type("ks")
        before = picture(page, "#views .large")
        for point in points:
            page.mouse.click(*on_screen(page, scene, point, axis=2))
        keep(
            "review-fissure",
            cv2.resize(
                np.hstack([before, picture(page, "#views .large")]),
                None,
                fx=0.7,
                fy=0.7,
                interpolation=cv2.INTER_AREA,
            ),
        )


if __name__ == "__main__":
    work, parts = Path(sys.argv[1]).absolute(), (scan, change, cohort, study, editor)
    work.mkdir(exist_ok=True)
    for part in parts:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(work)
