"""A result as a notebook shows it."""

import re
from pathlib import Path

from pneumoct.analysis import Analysis, Result
from pneumoct.analysis.tables import lobe_table, side_table
from pneumoct.report.pages import data_url, render
from pneumoct.report.pictures import DisplayVolume

_WIDTH_PIXELS = 256
_KEY_IMAGES = re.compile(r'<section id="key-images">.*?</section>', re.DOTALL)
_IMAGE = re.compile(r'<img src="(data:image/jpeg;base64,[\w+/=]*)" alt="([^"]*)"')


def result_html(result: Result, report: Path | None = None) -> str:
    return render(
        "notebook.html",
        result=result,
        lobe_table=lobe_table(result),
        side_table=side_table(result),
        images=_key_images(result, report),
    )


def _key_images(result: Result, report: Path | None) -> dict[str, str]:
    """Data URLs by caption. A stored result has no scan, so they come from its `report`."""
    if isinstance(result, Analysis):
        images = DisplayVolume.of(result, _WIDTH_PIXELS).key_images
        return {caption: data_url(picture) for caption, picture in images.items()}
    if report is None or not report.is_file():
        return {}
    section = _KEY_IMAGES.search(report.read_text("utf-8", "replace"))
    return {caption: url for url, caption in _IMAGE.findall(section[0] if section else "")}
