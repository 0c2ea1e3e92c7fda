"""A result as a notebook shows it."""

import re

from pneumoct.analysis import Analysis, Result
from pneumoct.analysis.tables import lobe_table, side_table
from pneumoct.io.result_files import REPORT
from pneumoct.report.pages import data_url, render
from pneumoct.report.pictures import DisplayVolume
from pneumoct.results.stored import StoredResult

_WIDTH_PIXELS = 256
_KEY_IMAGES = re.compile(r'<section id="key-images">.*?</section>', re.DOTALL)
_IMAGE = re.compile(r'<img src="(data:image/jpeg;base64,[\w+/=]*)" alt="([^"]*)"')


def result_html(result: Result) -> str:
    return render(
        "notebook.html",
        result=result,
        lobe_table=lobe_table(result),
        side_table=side_table(result),
        images=_key_images(result),
    )


def _key_images(result: Result) -> dict[str, str]:
    """Data URLs by caption. A stored result has no scan, so they come from its report."""
    if isinstance(result, Analysis):
        images = DisplayVolume.of(result, _WIDTH_PIXELS).key_images
        return {caption: data_url(picture) for caption, picture in images.items()}
    if not isinstance(result, StoredResult) or not (result.folder / REPORT).is_file():
        return {}
    section = _KEY_IMAGES.search((result.folder / REPORT).read_text("utf-8", "replace"))
    return {caption: url for url, caption in _IMAGE.findall(section[0] if section else "")}
