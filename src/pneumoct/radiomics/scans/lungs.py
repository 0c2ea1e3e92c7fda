"""Whether a user's mask is of both lungs; their aeration, and their quality control."""

import numpy as np

from pneumoct.measure.aeration import Aeration, measure_aeration
from pneumoct.notes import Code, Note
from pneumoct.segment.qc.acquisition import acquisition_notes
from pneumoct.segment.qc.orientation import heart_notes, outline_notes
from pneumoct.segment.qc.segmentation import coverage_notes
from pneumoct.segment.qc.signs import Signs
from pneumoct.segment.user_masks.sides import label_sides
from pneumoct.segment.working_grid import WorkingGrid
from pneumoct.volume.components import labelled
from pneumoct.volume.filters import grown
from pneumoct.volume.geometry import Array, bounding_box, thinning
from pneumoct.volume.images import CTVolume

_AERATED_BELOW_HU = -700
_LEAST_AERATED_SHARE = 0.1
# The airways and the stomach hold some air too. Of the mask's volume.
_MOST_AIR_LEFT_OUT = 0.15
_MOST_AIR_AROUND = 0.3
_SAMPLE_MM = 3.0
_ABOVE_AND_BELOW_MM = 50.0


def is_whole_lungs(ct: CTVolume, inside: Array) -> bool:
    """Whole lungs are aerated, lie in tissue, and leave little of the chest's air out."""
    spacing_mm = np.array(ct.geometry.spacing_mm)
    slices, rows, _ = bounding_box(inside)
    margin = round(_ABOVE_AND_BELOW_MM / spacing_mm[0])
    near = slice(max(slices.start - margin, 0), slices.stop + margin)
    thinned, (_, step, _) = thinning(_SAMPLE_MM, spacing_mm)
    hu, mask = ct.hu[near][thinned], inside[near][thinned]
    if not _is_aerated(hu[mask]):
        return False
    other_air = (hu < _AERATED_BELOW_HU) & ~mask
    inner, outer = (grown(mask, n, in_plane=True) for n in (1, 3))
    around = outer & ~inner
    if np.count_nonzero(other_air & around) > _MOST_AIR_AROUND * np.count_nonzero(around):
        return False
    # The air around the patient is what joins a rim that is laid round each slice.
    rimmed = np.pad(other_air, ((0, 0), (1, 1), (1, 1)), constant_values=True)
    pockets, _ = labelled(rimmed, in_plane=True)
    enclosed = other_air & (pockets != pockets[:, :1, :1])[:, 1:-1, 1:-1]
    # The hollow of the table lies behind the rows of the mask.
    beside = enclosed[:, rows.start // step : rows.stop // step + 1]
    return bool(np.count_nonzero(beside) <= _MOST_AIR_LEFT_OUT * np.count_nonzero(mask))


def measured_lungs(ct: CTVolume, mask: Array) -> tuple[Aeration | None, list[Note]]:
    """No aeration if the mask holds hardly any air."""
    if not _is_aerated(ct.hu[::2, ::2][mask[::2, ::2]]):
        return None, []
    grid = WorkingGrid.around_body(ct.hu, ct.geometry)
    lungs = label_sides(mask, grid, grid.from_source(ct.hu))
    notes = _notes(ct, lungs)
    return measure_aeration(ct.hu, lungs, mask.view(np.uint8), ct.geometry), notes


def _is_aerated(hu: Array) -> bool:
    return bool(hu.size and np.mean(hu < _AERATED_BELOW_HU) >= _LEAST_AERATED_SHARE)


def _notes(ct: CTVolume, lungs: Array) -> list[Note]:
    """The checks of `analyze`. A crop shows too little anatomy for all but the first."""
    signs = Signs.of(ct.hu, lungs, ct.geometry.spacing_mm)
    notes = coverage_notes(ct.hu, lungs, signs)
    if any(note.code == Code.LUNGS_INCOMPLETE for note in notes):
        return notes
    # Without a lesion mask, clear lung cannot be told from diseased.
    notes += outline_notes(ct, signs, whole=True) + heart_notes(signs)
    return notes + acquisition_notes(ct, lungs, signs, -np.inf)
