"""report.html for one scan."""

from typing import Any

import numpy as np

from pneumoct.analysis import Analysis
from pneumoct.measure.aeration import BANDS_HU, RegionAeration
from pneumoct.measure.histogram import CENTRES_HU
from pneumoct.notes import Code
from pneumoct.report import pictures
from pneumoct.report.pages import render
from pneumoct.volume.anatomy import Lobe

# As radiologists read: the patient's right first.
READING_ORDER = (
    Lobe.RIGHT_UPPER,
    Lobe.RIGHT_MIDDLE,
    Lobe.RIGHT_LOWER,
    Lobe.LEFT_UPPER,
    Lobe.LEFT_LOWER,
)


def scan_page(analysis: Analysis, document: dict[str, Any]) -> str:
    """`document` is what result.json holds, so the two cannot disagree."""
    volume = pictures.DisplayVolume.of(analysis)
    return render(
        "scan.html",
        result=document,
        simulated=[note.message for note in analysis.notes if note.code == Code.SIMULATED],
        lobes=[
            {"key": lobe.key, "name": lobe.title_text, "colour": pictures.LOBE_COLOURS[lobe]}
            | document["lobes"][lobe.key]
            for lobe in READING_ORDER
        ],
        viewer=volume.viewer_data(),
        key_images=volume.key_images(),
        projections=pictures.projections(analysis),
        curves={name: _curves(region) for name, region in analysis.aeration.regions.items()},
        bands=BANDS_HU,
    )


def _curves(region: RegionAeration) -> dict[str, str]:
    """SVG points, in HU across and thousandths of the tallest bin up."""
    tallest = max(region.counts.max(), region.aerated.max(), 1)
    series = {"all": region.counts, "aerated": region.aerated, "ill": region.ill}
    return {
        name: " ".join(
            f"{x:.0f},{-y}"
            for x, y in zip(CENTRES_HU, np.rint(1000 * counts / tallest).astype(int), strict=True)
        )
        for name, counts in series.items()
    }
