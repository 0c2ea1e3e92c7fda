"""report.html for one scan."""

from typing import Any

import numpy as np

from pneumoct.analysis import Analysis
from pneumoct.measure.aeration import BANDS_HU, RegionAeration
from pneumoct.measure.histogram import CENTRES_HU
from pneumoct.notes import Code
from pneumoct.report import diagram, pictures
from pneumoct.report.pages import render


def scan_page(analysis: Analysis, document: dict[str, Any], volume: pictures.DisplayVolume) -> str:
    """`document` is what result.json holds, so the two cannot disagree."""
    return render(
        "scan.html",
        result=document,
        simulated=[note.message for note in analysis.notes if note.code == Code.SIMULATED],
        lobes=[
            {
                "key": lobe.key,
                "name": lobe.title_text,
                "colour": pictures.LOBE_COLOURS[lobe],
                "shape": shape,
            }
            | document["lobes"][lobe.key]
            for lobe, shape in diagram.SHAPES.items()
        ],
        diagram=diagram,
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
