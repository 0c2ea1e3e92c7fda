"""Taking every measurement of a segmented scan, each within the lungs' box."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from pneumoct.analysis.document import LobeFigures
from pneumoct.analysis.quality_control import QualityControl
from pneumoct.measure import severity
from pneumoct.measure.aeration import Aeration, measure_aeration
from pneumoct.measure.bands import Band
from pneumoct.measure.density import DensityCounts, LungFigures
from pneumoct.measure.distribution import Distribution, Periphery, measure_distribution
from pneumoct.measure.emphysema import FilteredCounts
from pneumoct.measure.foci import Foci, measure_foci
from pneumoct.measure.noise import NoiseFilter
from pneumoct.measure.regions import BOTH, OF_LOBE, OF_SIDE, OF_THIRD, Region
from pneumoct.measure.severity import LobeOpacity, OpacityCounts, Severity
from pneumoct.measure.sides import SideFigures, pleural_volumes_ml
from pneumoct.measure.trees.figures import AirwayFigures, VesselFigures
from pneumoct.segment.lobes.uncertainty import shifted_counts
from pneumoct.segment.segmentation import Segmentation
from pneumoct.threads import thread_count
from pneumoct.volume.anatomy import Pleura, Side
from pneumoct.volume.geometry import Box, bounding_box
from pneumoct.volume.images import CTVolume


@dataclass(frozen=True, eq=False)
class ScanFigures:
    severity: Severity
    lungs: LungFigures
    sides: dict[str, SideFigures]
    lobes: dict[str, LobeFigures]
    thirds: dict[str, LungFigures]
    aeration: Aeration
    distribution: Distribution
    foci: Foci
    airways: AirwayFigures | None
    vessels: VesselFigures | None
    noise_filter: NoiseFilter

    @classmethod
    def of(
        cls,
        ct: CTVolume,
        found: Segmentation,
        bands: Mapping[str, Band],
        checks: Callable[[], QualityControl],
    ) -> ScanFigures:
        """Voxels are counted on the scan's own grid, and what needs a direction supine.

        `checks` waits for the quality control, which may run meanwhile.
        """
        supine_ct, supine = found.supine(ct)
        box = bounding_box(found.lungs)
        supine_box = box if supine is found else bounding_box(supine.lungs)
        hu, lobes, grid = supine_ct.hu, supine.lobes, supine_ct.geometry
        periphery = Periphery(supine.lungs[supine_box], grid.spacing_mm)
        with ThreadPoolExecutor(thread_count()) as pool:
            scored = pool.submit(_scored_opacity, ct, found, box, checks)
            airways, vessels = pool.submit(_airways, ct, found), pool.submit(_vessels, ct, found)
            filtered = pool.submit(
                FilteredCounts.of, hu[supine_box], lobes[supine_box], periphery, grid.spacing_mm
            )
            aerated = pool.submit(measure_aeration, hu, supine.lungs, lobes, grid)
            plain = pool.submit(
                DensityCounts.of, ct.hu[box], found.lobes[box], ct.geometry.voxel_ml
            )
            foci = pool.submit(measure_foci, ct, found.lobes, found.lesions, box)
            total, opacities, by_lobe = scored.result()
            distribution = pool.submit(
                measure_distribution,
                supine.lungs[supine_box],
                supine.lesions[supine_box],
                periphery,
                by_lobe,
            )
        aeration = aerated.result()
        whole = checks().whole and all(
            opacities.opacity(side).volume_ml for side in OF_SIDE.values()
        )
        pleura_ml = pleural_volumes_ml(supine.pleura, supine.lungs, grid)

        def figures(region: Region) -> dict[str, Any]:
            return {
                **vars(opacities.opacity(region)),
                **plain.result().make_up(region, opacities),
                **filtered.result().figures(region),
                "density": plain.result().density(region, bands, whole=whole),
            }

        def of_side(side: Side) -> SideFigures:
            region = OF_SIDE[side.key]
            points = [n for lobe in region.lobes if (n := by_lobe[lobe.key].score) is not None]
            return SideFigures(
                **figures(region),
                effusion_ml=float(pleura_ml[side, Pleura.EFFUSION]),
                pneumothorax_ml=float(pleura_ml[side, Pleura.PNEUMOTHORAX]),
                score=sum(points) if points else None,
            )

        def of_lobe(key: str) -> LobeFigures:
            return LobeFigures(
                **figures(OF_LOBE[key]) | vars(by_lobe[key]),
                wave_th_percent=aeration.lobes[key].wave_th_percent,
                wave_f_percent=aeration.lobes[key].wave_f_percent,
                wave_method=aeration.lobes[key].method,
            )

        return cls(
            total,
            LungFigures(**figures(BOTH)),
            {side.key: of_side(side) for side in Side},
            {key: of_lobe(key) for key in OF_LOBE},
            {name: LungFigures(**figures(third)) for name, third in OF_THIRD.items()},
            aeration,
            distribution.result(),
            foci.result(),
            airways.result(),
            vessels.result(),
            filtered.result().noise_filter,
        )


def _airways(ct: CTVolume, found: Segmentation) -> AirwayFigures | None:
    if found.airways is None:
        return None
    # The trees need SciPy, which an analysis without them does not import.
    from pneumoct.measure.trees.airways import measure_airways

    return measure_airways(ct, found.masks["airways"], found.lobes)


def _vessels(ct: CTVolume, found: Segmentation) -> VesselFigures | None:
    if found.vessels is None:
        return None
    from pneumoct.measure.trees.vessels import measure_vessels

    return measure_vessels(ct, found.masks["vessels"], found.lobes, found.lesions)


def _scored_opacity(
    ct: CTVolume, found: Segmentation, box: Box, checks: Callable[[], QualityControl]
) -> tuple[Severity, OpacityCounts, dict[str, LobeOpacity]]:
    counts = OpacityCounts.of(ct.hu[box], found.lobes[box], found.lesions[box], ct.geometry)
    withheld = checks().withheld
    by_lobe = counts.lobes(scored=not withheld)
    total = severity.total_severity(by_lobe, withheld)
    if (seen := found.fissures_seen_percent) is not None and not withheld:
        shifts = shifted_counts(found.lobes[box], found.lesions[box], ct.geometry.spacing_mm, seen)
        shifts_ml = [voxels * ct.geometry.voxel_ml for voxels in shifts]
        total, by_lobe = severity.with_ranges(total, by_lobe, shifts_ml)
    return total, counts, by_lobe
