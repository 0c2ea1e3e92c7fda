"""From the analyses of two scans of one patient to what changed between them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pneumoct.analysis.change import have_one_id
from pneumoct.analysis.result import Analysis, stored_notes
from pneumoct.errors import InputError
from pneumoct.followup import qc
from pneumoct.followup.change_map import Fate, Tally, compare_tissue, tally
from pneumoct.followup.chest import COARSEST, common_voxel_mm, working_chest
from pneumoct.followup.document import ChangeDocument, Course, FocusChange, RegionChange
from pneumoct.followup.foci import foci_summary, follow_foci
from pneumoct.followup.protocol import why_not_compared, with_protocol_figures
from pneumoct.followup.regions import compare_regions, covered_pleura_ml
from pneumoct.followup.registration.register import Correspondence, register
from pneumoct.followup.registration.transform import Spline
from pneumoct.followup.verdict import summary
from pneumoct.notes import Code, Note
from pneumoct.threads import in_threads
from pneumoct.version import __version__
from pneumoct.volume.anatomy import Side
from pneumoct.volume.geometry import Array, Geometry, bounding_box, read_only
from pneumoct.volume.images import LabelMap


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What `measure_change` returns. `document` is change.json as a typed model.

    `before` and `after` are the two analyses, in the order of time.

    >>> import pneumoct
    >>> from pneumoct.demo.simulation import small_sample
    >>> result = pneumoct.analyze(small_sample())
    >>> pneumoct.measure_change(result, result).lobes["left_lower"].score.change
    0.0
    """

    document: ChangeDocument
    before: Analysis
    after: Analysis
    correspondence: Correspondence
    tally: Tally | None

    @property
    def verdict(self) -> Course:
        return self.document.verdict

    @property
    def summary(self) -> str:
        return self.document.summary

    @property
    def days(self) -> float | None:
        return self.document.days

    @property
    def lungs(self) -> RegionChange:
        return self.document.lungs

    @property
    def sides(self) -> dict[str, RegionChange]:
        return dict(self.document.sides)

    @property
    def lobes(self) -> dict[str, RegionChange]:
        return dict(self.document.lobes)

    @property
    def foci(self) -> list[FocusChange] | None:
        """What became of each focus, those that changed first. None if the map is withheld."""
        return None if self.document.foci is None else list(self.document.foci)

    @property
    def notes(self) -> tuple[Note, ...]:
        return tuple(Note(Code(note.code), note.message) for note in self.document.notes)

    @property
    def map(self) -> LabelMap | None:
        """1 new, 2 resolved and 3 persistent, on the later input's own grid. None if withheld."""
        if self.tally is None:
            return None
        labels = self.after.ct.to_input_grid(read_only(self.tally.labels))
        names = {fate.value: fate.name.capitalize() for fate in Fate}
        return replace(labels, names=names, made_by="network")

    def earlier_positions(self, points_mm: ArrayLike) -> Array:
        """Where points in the later scan's lungs lay in the earlier scan, both in LPS mm."""
        if self.document.map_withheld:
            raise InputError(self.document.map_withheld)
        return self.correspondence(np.asarray(points_mm, float))

    def to_dict(self) -> dict[str, Any]:
        """The content of change.json, without its list of files."""
        no_files: Any = {"files": True, "before": {"files"}, "after": {"files"}}
        return self.document.model_dump(mode="json", exclude=no_files)

    def __repr__(self) -> str:
        return f"<Change: {self.summary}>"


def compare_analyses(
    scans: list[Analysis],
    drawn: list[Array | None],
    days: float | None,
    notes: list[Note],
    *,
    same_patient: bool,
) -> Change:
    """`scans` are in the order of time. `drawn` marks where a user drew each one's opacity."""
    before, after = scans
    voxel_mm = common_voxel_mm(*scans)
    thickness_mm = max(max(s.ct.slice_thickness_mm, s.ct.geometry.spacing_mm[0]) for s in scans)
    earlier, later = in_threads(
        lambda n: working_chest(scans[n], drawn[n], voxel_mm, thickness_mm), (0, 1)
    )
    registration = register(earlier, later)
    quality, cut = registration.quality, earlier.is_cut or later.is_cut
    obstacle = qc.obstacle_to_matching(before, after, registered=quality.is_acceptable, cut=cut)
    if quality.is_mismatch and not (same_patient or obstacle):
        qc.refuse_other_chest(quality, one_id=have_one_id(before.ct, after.ct))
    map_withheld = (
        None if quality.is_acceptable and not obstacle else qc.why_not_registered(quality, obstacle)
    )
    spline = registration.translation if map_withheld else registration.spline
    if map_withheld and len(shared := _shared_sides(before, after)) == 1:
        # The registration may have laid the one lung over the other scan's opposite one.
        spline = _shift_onto(shared[0], scans, (earlier.geometry, later.geometry))
    correspondence = Correspondence(spline, earlier.geometry, later.geometry)
    counted = foci = None
    if not map_withheld:
        tissue = compare_tissue(earlier, later, registration.spline, thickness_mm)
        counted = tally(tissue, later.geometry, after)
        foci = follow_foci(before, after, tissue, correspondence)
    withheld = qc.why_no_verdict(before, after, obstacle)
    regions = compare_regions(
        before,
        after,
        counted.volumes_ml if counted else None,
        covered_pleura_ml(before, after, correspondence),
        foci or (),
        withheld=bool(withheld),
    )
    whole, unlike = not (cut or obstacle), qc.unlike_readings(before, after)
    not_compared = why_not_compared(before, after, whole=whole)
    regions = with_protocol_figures(regions, before, after, not_compared)
    notes = [
        *qc.reading_notes(unlike),
        *notes,
        *qc.registration_notes(quality, map_withheld, cut=cut),
        *qc.coverage_notes(regions.lungs),
        *qc.comparison_notes(before, after, regions.lungs, whole=whole),
    ]
    # A label may be a patient's name or id.
    first, second = (s.document.model_copy(update={"label": None, "files": {}}) for s in scans)
    sentence = summary(regions, foci or (), days, withheld)
    if any(note.code == Code.PNEUMOTHORAX_SUSPECTED for note in (*before.notes, *after.notes)):
        sentence = sentence.replace("pneumothorax", "suspected pneumothorax")
    if unlike:
        sentence += f" {unlike}"
    if first.provenance.scan_code == second.provenance.scan_code:
        # No error, since two readings of one scan may be compared on purpose.
        sentence += " This is one and the same scan, given twice."
    document = ChangeDocument(
        summary=sentence,
        verdict=regions.lungs.verdict,
        days=None if days is None else round(days, 2),
        verdict_withheld=withheld,
        map_withheld=map_withheld,
        lungs=regions.lungs,
        sides=regions.sides,
        lobes=regions.lobes,
        foci=foci,
        foci_summary=foci_summary(foci or ()),
        density_withheld=not_compared["density"],
        airways_withheld=not_compared.get("airways"),
        vessels_withheld=not_compared.get("vessels"),
        alignment=quality,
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
        middle = [(span.start + span.stop - 1) / 2 for span in box]
        middles.append(scan.ct.geometry.index_map(grid)[:3] @ [*middle, 1])
    shift = np.column_stack([np.eye(3), middles[0] - middles[1]])
    return Spline.affine(shift, grids[1].shape, COARSEST)
