"""report.html for one scan."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pneumoct.analysis import Analysis, tables
from pneumoct.drawing import DisplayVolume, scan_layers
from pneumoct.measure.aeration import BANDS_HU, RegionAeration
from pneumoct.measure.histogram import CENTRES_HU
from pneumoct.report import diagram
from pneumoct.report.facts import corrected_masks, scan_facts
from pneumoct.report.pages import compile_templates, render
from pneumoct.report.viewer import viewer_data
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.structures import LESIONS, LOBES

_TEMPLATES = ("scan.html", "base.html", "viewer.html", "aeration.html", "opacity_places.html")


def scan_page(analysis: Analysis, volume: DisplayVolume, *, index: str | None = None) -> str:
    """`index` is a relative link to the page that lists this case among others."""
    ct, found = analysis.segmentation.supine(analysis.ct)
    source, foci = analysis.document.provenance, tables.focus_table(analysis)
    start = np.add(volume.key_voxel, [side.start for side in volume.box]).tolist()
    with ThreadPoolExecutor(1) as pool:
        slices = pool.submit(
            viewer_data, ct.hu, volume.spacing_mm, scan_layers(found), box=volume.box, start=start
        )
        compile_templates(*_TEMPLATES)
        key_images, projections = volume.key_images, volume.projections
    return render(
        "scan.html",
        result=analysis.document,
        index=index,
        corrected=corrected_masks(source),
        lobe_table=tables.lobe_table(analysis, wide=True),
        side_table=tables.side_table(analysis, wide=True),
        make_up_table=tables.make_up_table(analysis),
        zones=tables.zone_shares(analysis),
        foci=foci,
        focus_voxels=dict(zip(foci.rows, _focus_voxels(analysis), strict=True)),
        lobe_colours={Lobe(part.label).title_text: part.colour for part in LOBES.parts},
        kinds=LESIONS.parts,
        diagram=diagram,
        slices=slices.result(),
        key_images=key_images,
        legend=volume.legend,
        projections=projections,
        curves={name: _curves(region) for name, region in analysis.aeration.regions.items()},
        bands=BANDS_HU,
        facts=scan_facts(source),
    )


def _focus_voxels(analysis: Analysis) -> list[tuple[int, ...]]:
    """Each listed focus as an index into the supine scan, which the viewer shows."""
    upright = Upright(analysis.ct.geometry, analysis.segmentation.turn_degrees)
    listed = analysis.foci.largest if analysis.foci else ()
    return [upright.place(focus.index_in(analysis.ct)) for focus in listed]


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
