"""When two scans are refused, and when their map or their verdict is withheld."""

from pneumoct.analysis import change as patients
from pneumoct.analysis.result import Analysis
from pneumoct.followup.document import RegionChange
from pneumoct.followup.fit import Fit
from pneumoct.followup.verdict import judged_pleura
from pneumoct.notes import Code, Note
from pneumoct.volume.anatomy import Lobe, Side

# Against headers that agree, only this much clear lung can show that there are two patients.
_AMPLE_CLEAR_SHARE = 0.35
_NOTED_OUTSIDE_ML = 5


def header_notes(differing: list[str], *, overruled: bool) -> list[Note]:
    if not differing:
        return []
    found = f"The headers differ in the {' and '.join(differing)}"
    if not overruled:
        raise patients.TwoPatientsError(f"{found}: these are two patients. {patients.OVERRULE}")
    return [Note(Code.PATIENT_UNCONFIRMED, f"{found}, but the user states that it is one patient.")]


def obstacle_to_matching(
    before: Analysis, after: Analysis, *, aligned: bool, cut: bool
) -> str | None:
    """What would keep even one patient's chests from matching."""
    for which, scan in (("earlier", before), ("later", after)):
        if not aligned and any(note.code == Code.ORIENTATION_DOUBTFUL for note in scan.notes):
            return f"the {which} scan's orientation is in doubt"
    for side in Side:
        if bool(before.sides[side.key].volume_ml) != bool(after.sides[side.key].volume_ml):
            return f"only one scan has a {side.key} lung"
    # The other lobes would be stretched into its place, unless it merely lies outside the scan.
    return None if cut else _missing_lobe(before, after)


def _missing_lobe(before: Analysis, after: Analysis) -> str | None:
    for lobe in Lobe:
        if bool(before.lobes[lobe.key].volume_ml) != bool(after.lobes[lobe.key].volume_ml):
            return f"only one scan has a {lobe.title_text.lower()} lobe"
    return None


def refuse_other_chest(fit: Fit, *, one_id: bool) -> None:
    if not one_id or fit.clear_share >= _AMPLE_CLEAR_SHARE:
        raise patients.TwoPatientsError(
            f"The chests do not match: their vessels agree in only {fit.matched_share:.0%} of the "
            "lung that is clear in both. These are two patients, or one scan is mirrored. "
            f"{patients.OVERRULE}"
        )


def why_not_aligned(fit: Fit, obstacle: str | None) -> str:
    if obstacle:
        cause = obstacle
    elif fit.outlines_agree:
        cause = f"their vessels agree in only {fit.matched_share:.0%} of the lung"
    else:
        cause = "their outlines have too little in common"
    return f"The lungs could not be aligned: {cause}."


def why_no_verdict(before: Analysis, after: Analysis, obstacle: str | None) -> str | None:
    for which, scan in (("earlier", before), ("later", after)):
        if scan.severity.withheld:
            return f"The {which} scan's score is withheld."
    # With an obstacle, a lobe of one scan may not be the same lobe in the other.
    cause = obstacle or _missing_lobe(before, after)
    return cause and f"{cause.capitalize()}."


def coverage_notes(lungs: RegionChange) -> list[Note]:
    notes = []
    for name, covered in judged_pleura(lungs).items():
        whole = getattr(lungs, f"{name}_ml")
        for which, moment in (("earlier", "before"), ("later", "after")):
            outside_ml = getattr(whole, moment) - getattr(covered, moment)
            if outside_ml >= _NOTED_OUTSIDE_ML:
                message = (
                    f"{outside_ml:,.0f} ml of the {which} {name} lies outside the other scan, and "
                    "does not count for the verdict."
                )
                notes.append(Note(Code.PARTLY_COMPARED, message))
    return notes


def alignment_notes(fit: Fit, map_withheld: str | None, *, cut: bool) -> list[Note]:
    if map_withheld:
        message = (
            f"{map_withheld} Each lobe's figures are compared without a map, and nothing in the "
            "images confirms that this is one patient."
        )
        return [Note(Code.MAP_WITHHELD, message)]
    notes = []
    if not fit.shows_vessels:
        message = (
            "Too few vessels show to confirm that this is one patient. The lungs were aligned by "
            "their outlines, so the map is less exact."
        )
        notes.append(Note(Code.PATIENT_UNCONFIRMED, message))
    if cut:
        message = "Part of the lungs lies outside one scan or both, and is left out of the map."
        notes.append(Note(Code.PARTLY_COMPARED, message))
    return notes
