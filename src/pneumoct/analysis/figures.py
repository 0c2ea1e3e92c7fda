"""Taking every measurement of a segmented scan, each within the lungs' box."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pneumoct.analysis.document import LobeFigures
from pneumoct.measure import severity
from pneumoct.measure.aeration import Aeration, measure_aeration
from pneumoct.measure.density import DensityCounts, LungFigures, NoiseFilter
from pneumoct.measure.distribution import Distribution, Periphery, measure_distribution
from pneumoct.measure.foci import Foci, measure_foci
from pneumoct.measure.severity import LobeOpacity, Opacity, Severity
from pneumoct.measure.sides import SideFigures, pleural_volumes_ml
from pneumoct.segment.segmentation import Segmentation
from pneumoct.threads import thread_count
from pneumoct.volume.anatomy import Lobe, Pleura, Side
from pneumoct.volume.geometry import Box, bounding_box
from pneumoct.volume.images import CTVolume


@dataclass(frozen=True, eq=False)
class ScanFigures:
    severity: Severity
    lungs: LungFigures
    sides: dict[str, SideFigures]
    lobes: dict[str, LobeFigures]
    aeration: Aeration
    distribution: Distribution
    foci: Foci
    noise_filter: NoiseFilter

    @classmethod
    def of(cls, ct: CTVolume, found: Segmentation, withheld: str | None) -> ScanFigures:
        """Volumes are counted on the scan's own grid, and what needs a direction supine."""
        supine_ct, supine = found.supine(ct)
        box = bounding_box(found.lungs)
        supine_box = box if supine is found else bounding_box(supine.lungs)
        hu, lobes, grid = supine_ct.hu, supine.lobes, supine_ct.geometry
        periphery = Periphery(supine.lungs[supine_box], grid.spacing_mm)
        with ThreadPoolExecutor(thread_count()) as pool:
            density = pool.submit(
                DensityCounts.of, hu[supine_box], lobes[supine_box], periphery, grid
            )
            aeration = pool.submit(measure_aeration, hu, supine.lungs, lobes, grid)
            scored = pool.submit(_scored_opacity, ct, found, box, withheld)
            foci = pool.submit(measure_foci, ct, found.lobes, found.lesions, box)
            total, both, by_lobe = scored.result()
            distribution = pool.submit(
                measure_distribution,
                supine.lungs[supine_box],
                supine.lesions[supine_box],
                periphery,
                by_lobe,
            )
        counts = density.result()
        return cls(
            total,
            LungFigures(**vars(both), **vars(counts.density(both, Lobe))),
            _sides(supine_ct, supine, by_lobe, counts),
            _lobes(by_lobe, aeration.result(), counts),
            aeration.result(),
            distribution.result(),
            foci.result(),
            counts.noise_filter,
        )


def _scored_opacity(
    ct: CTVolume, found: Segmentation, box: Box, withheld: str | None
) -> tuple[Severity, Opacity, dict[str, LobeOpacity]]:
    both, by_lobe = severity.measure_opacity(
        ct.hu[box], found.lobes[box], found.lesions[box], ct.geometry, scored=not withheld
    )
    total = severity.total_severity(by_lobe, withheld)
    if found.estimated_lobes and not withheld:
        shifts = found.estimated_lobes.shifted_counts(found.supine(ct)[1].lesions)
        shifts_ml = [voxels * ct.geometry.voxel_ml for voxels in shifts]
        total, by_lobe = severity.with_ranges(total, by_lobe, shifts_ml)
    return total, both, by_lobe


def _sides(
    ct: CTVolume, found: Segmentation, lobes: dict[str, LobeOpacity], counts: DensityCounts
) -> dict[str, SideFigures]:
    pleura_ml, sides = pleural_volumes_ml(found.pleura, found.lungs, ct.geometry), {}
    for side in Side:
        of_side = [lobe for lobe in Lobe if lobe.side is side]
        lung = severity.combined(lobes[lobe.key] for lobe in of_side)
        points = [score for lobe in of_side if (score := lobes[lobe.key].score) is not None]
        sides[side.key] = SideFigures(
            **vars(lung),
            **vars(counts.density(lung, of_side)),
            effusion_ml=float(pleura_ml[side, Pleura.EFFUSION]),
            pneumothorax_ml=float(pleura_ml[side, Pleura.PNEUMOTHORAX]),
            score=sum(points) if points else None,
        )
    return sides


def _lobes(
    lobes: dict[str, LobeOpacity], aeration: Aeration, counts: DensityCounts
) -> dict[str, LobeFigures]:
    return {
        lobe.key: LobeFigures(
            **vars(lobes[lobe.key]),
            **vars(counts.density(lobes[lobe.key], [lobe])),
            wave_th_percent=aeration.lobes[lobe.key].wave_th_percent,
            wave_f_percent=aeration.lobes[lobe.key].wave_f_percent,
            wave_method=aeration.lobes[lobe.key].method,
        )
        for lobe in Lobe
    }
