"""From two scans or results of one patient to what changed between them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pneumoct.analysis import change as patients
from pneumoct.analysis.result import Analysis, stored_notes
from pneumoct.errors import InputError
from pneumoct.followup import doubts, wording
from pneumoct.followup.chest import COARSEST, common_voxel_mm, working_chest
from pneumoct.followup.coverage import covered_pleura_ml
from pneumoct.followup.document import ChangeDocument
from pneumoct.followup.regions import compare_regions
from pneumoct.followup.registration import register
from pneumoct.followup.result import Change, Correspondence
from pneumoct.followup.sources import ComparedScan
from pneumoct.followup.spline import Spline
from pneumoct.followup.tally import tally
from pneumoct.followup.tissue import compare_tissue
from pneumoct.notes import Code, Note
from pneumoct.progress import Progress, silent
from pneumoct.threads import in_threads
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import Array, Geometry, bounding_box

STEPS = 4


def measure_change(
    before: Any,
    after: Any,
    *,
    before_scan: Any = None,
    after_scan: Any = None,
    days: float | None = None,
    same_patient: bool = False,
    progress: Progress = silent,
) -> Change:
    """Compare two chest CTs of one patient: what is new, resolved and persistent, and is it worse?

    Args:
        before, after: Each an `Analysis`, a stored result or its folder, or a scan, which is then
            analysed. Where the headers of both have dates, these decide which came first.
        before_scan, after_scan: The scan of a stored result, if it is no longer where it was.
        days: The time from `before` to `after`. It overrules the headers, also on the order.
        same_patient: Go on even if the headers or the chests speak for two patients.
        progress: Called before each of the four steps, and after the last.

    Raises `TwoPatientsError`, an `InputError`, for the scans of two patients.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> change = measure_change(result, result, days=7)
    >>> change.verdict, change.lungs.new_ml
    ('unchanged', 0.0)
    """
    if days is not None and not (math.isfinite(days) and days >= 0):
        raise InputError(f"`days` must be 0 or more, not {days}.")
    progress(0, STEPS, "Reading the scans")
    sources = [
        ComparedScan.open(before, before_scan, "before"),
        ComparedScan.open(after, after_scan, "after"),
    ]
    scans = [source.ct for source in sources]
    notes = doubts.header_notes(patients.differing_identities(*scans), overruled=same_patient)
    if days is None and (days := patients.days_between(*scans)) is not None and days < 0:
        days, sources = -days, sources[::-1]
        message = "The headers put the scans in the other order, which was followed."
        notes.append(Note(Code.ORDER_SWAPPED, message))
    analyses = []
    for step, (source, which) in enumerate(zip(sources, ("earlier", "later"), strict=True), 1):
        progress(step, STEPS, f"Measuring the {which} scan")
        analyses.append(source.analysis())
    progress(3, STEPS, "Aligning and comparing the lungs")
    drawn = [source.drawn(own) for source, own in zip(sources, analyses, strict=True)]
    change = _compared(analyses, drawn, days, notes, same_patient=same_patient)
    progress(STEPS, STEPS)
    return change


def _compared(
    scans: list[Analysis],
    drawn: list[Array | None],
    days: float | None,
    notes: list[Note],
    *,
    same_patient: bool,
) -> Change:
    before, after = scans
    voxel_mm = common_voxel_mm(*scans)
    thickness_mm = max(max(s.ct.slice_thickness_mm, s.ct.geometry.spacing_mm[0]) for s in scans)
    earlier, later = in_threads(
        lambda n: working_chest(scans[n], drawn[n], voxel_mm, thickness_mm), (0, 1)
    )
    registration = register(earlier, later)
    fit, cut = registration.fit, earlier.is_cut or later.is_cut
    obstacle = doubts.obstacle_to_matching(before, after, aligned=fit.is_aligned, cut=cut)
    if fit.is_mismatch and not (same_patient or obstacle):
        doubts.refuse_other_chest(fit, one_id=patients.have_one_id(before.ct, after.ct))
    map_withheld = (
        None if fit.is_aligned and not obstacle else doubts.why_not_aligned(fit, obstacle)
    )
    counted = None
    if not map_withheld:
        tissue = compare_tissue(earlier, later, registration.spline, thickness_mm)
        counted = tally(tissue, later.geometry, after)
    withheld = doubts.why_no_verdict(before, after, obstacle)
    spline = registration.spline if counted else registration.unbent
    if len(shared := _shared_sides(before, after)) == 1 and not counted:
        # The registration may have laid the one lung over the other scan's opposite one.
        spline = _shift_onto(shared[0], scans, (earlier.geometry, later.geometry))
    correspondence = Correspondence(spline, earlier.geometry, later.geometry)
    regions = compare_regions(
        before,
        after,
        counted.volumes_ml if counted else None,
        covered_pleura_ml(before, after, correspondence),
        withheld=bool(withheld),
    )
    notes = [
        *notes,
        *doubts.alignment_notes(fit, map_withheld, cut=cut),
        *doubts.coverage_notes(regions.lungs),
        *wording.comparison_notes(before, after, regions.lungs, whole=not (cut or obstacle)),
    ]
    # A label may be a patient's name or id.
    first, second = (s.document.model_copy(update={"label": None, "files": {}}) for s in scans)
    summary = wording.summary(regions, days, withheld)
    if first.provenance.scan_code == second.provenance.scan_code:
        # No error, since two readings of one scan may be compared on purpose.
        summary += " This is one and the same scan, given twice."
    document = ChangeDocument(
        summary=summary,
        verdict=regions.lungs.verdict,
        days=None if days is None else round(days, 2),
        verdict_withheld=withheld,
        map_withheld=map_withheld,
        lungs=regions.lungs,
        sides=regions.sides,
        lobes=regions.lobes,
        alignment=fit,
        notes=stored_notes(notes),
        before=first,
        after=second,
        version=__version__,
    )
    return Change(document, before, after, correspondence, counted)


def _shared_sides(before: Analysis, after: Analysis) -> list[Side]:
    return [side for side in Side if all(s.sides[side.key].volume_ml for s in (before, after))]


def _shift_onto(side: Side, scans: list[Analysis], grids: tuple[Geometry, Geometry]) -> Spline:
    """Takes the middle of one lung in the later grid to its middle in the earlier one."""
    middles = []
    for scan, grid in zip(scans, grids, strict=True):
        box = bounding_box(scan.segmentation.lungs == side)
        middle = [(own.start + own.stop - 1) / 2 for own in box]
        middles.append(scan.ct.geometry.index_map(grid)[:3] @ [*middle, 1])
    shift = np.column_stack([np.eye(3), middles[0] - middles[1]])
    return Spline.affine(shift, grids[1].shape, COARSEST)
