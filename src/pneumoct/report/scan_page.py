"""report.html for one scan."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pneumoct.analysis import Analysis, tables
from pneumoct.drawing import DisplayVolume, band_overlays
from pneumoct.measure.aeration import RegionAeration
from pneumoct.measure.histogram import CENTRES_HU
from pneumoct.report import diagram, sections
from pneumoct.report.facts import corrected_masks, protocol_facts, scan_facts
from pneumoct.report.pages import render
from pneumoct.report.surfaces import STYLES
from pneumoct.report.viewer import volume_data
from pneumoct.segment.upright import Upright
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.structures import LESIONS, LOBES


def scan_page(analysis: Analysis, volume: DisplayVolume, *, index: str | None = None) -> str:
    """`index` is a relative link to the page that lists this case among others."""
    document = analysis.document
    upright = Upright(analysis.ct.geometry, analysis.segmentation.turn_degrees)
    start = volume.in_scan(volume.key_voxel)
    with ThreadPoolExecutor(1) as beside:
        slices = beside.submit(volume_data, volume, start, band_overlays(analysis.bands))
        key_images, projections = volume.key_images, volume.projections
    return render(
        "scan.html",
        result=document,
        index=index,
        corrected=corrected_masks(document.provenance),
        protocol=protocol_facts(document),
        diagram=diagram,
        slices=slices.result(),
        styles={name: style._asdict() for name, style in STYLES.items()},
        opacity=sections.opacity_section(analysis),
        lobe_colours={Lobe(part.label).title_text: part.colour for part in LOBES.parts},
        kinds=LESIONS.parts,
        foci=sections.foci_section(analysis),
        # The viewer shows the scan supine.
        voxel_of=lambda piece: upright.place(piece.index_in(analysis.ct)),
        zones=tables.zone_shares(analysis),
        zones_explained=sections.ZONES_EXPLAINED,
        key_images=key_images,
        legend=volume.legend,
        projections=projections,
        densities=sections.density_sections(analysis),
        band_amounts=[tables.aeration_band_table(analysis, unit) for unit in ("ml", "g")],
        trees=sections.tree_sections(analysis),
        wave=sections.wave_section(analysis),
        curves={name: _curves(region) for name, region in analysis.aeration.regions.items()},
        facts=scan_facts(document.provenance),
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
