"""Quality control: when two scans are refused, a map or verdict is withheld, or a note is due."""

from pneumoct.analysis.change import OVERRULE, TwoPatientsError
from pneumoct.analysis.result import Analysis
from pneumoct.followup.document import RegionChange
from pneumoct.followup.protocol import protocol_differences
from pneumoct.followup.registration.similarity import RegistrationQuality
from pneumoct.followup.verdict import covered_pleura, is_heavier
from pneumoct.notes import Code, Note
from pneumoct.volume.anatomy import Lobe, Side
from pneumoct.volume.structures import LESIONS, LUNGS, PLEURA

# Against headers that agree, only this much clear lung can show that there are two patients.
_AMPLE_CLEAR_SHARE = 0.35
_NOTED_OUTSIDE_ML = 5
_NOTED_BREATH_SHARE = 0.1


def header_notes(differing: list[str], *, overruled: bool) -> list[Note]:
    if not differing:
        return []
    found = f"The headers differ in the {' and '.join(differing)}"
    if not overruled:
        raise TwoPatientsError(f"{found}: these are two patients. {OVERRULE}")
    return [Note(Code.PATIENT_UNCONFIRMED, f"{found}, but the user states that it is one patient.")]


def obstacle_to_matching(
    before: Analysis, after: Analysis, *, registered: bool, cut: bool
) -> str | None:
    """What would keep even one patient's chests from matching."""
    for which, scan in (("earlier", before), ("later", after)):
        if not registered and any(note.code == Code.ORIENTATION_DOUBTFUL for note in scan.notes):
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


def refuse_other_chest(quality: RegistrationQuality, *, one_id: bool) -> None:
    if not one_id or quality.clear_share >= _AMPLE_CLEAR_SHARE:
        raise TwoPatientsError(
            f"{_mismatch(quality)} These are two patients, or one scan is mirrored. {OVERRULE}"
        )


def why_not_registered(quality: RegistrationQuality, obstacle: str | None) -> str:
    if obstacle:
        cause = obstacle
    elif quality.outlines_agree:
        cause = f"their vessels agree in only {quality.matched_share:.0%} of the lung"
    else:
        cause = "their outlines have too little in common"
    return f"The lungs could not be aligned: {cause}."


def why_no_verdict(before: Analysis, after: Analysis, obstacle: str | None) -> str | None:
    for which, scan in (("earlier", before), ("later", after)):
        if any(note.code == Code.RATED_UNUSABLE for note in scan.notes):
            return f"A reader rated the {which} scan's masks 1, Unusable."
    for which, scan in (("earlier", before), ("later", after)):
        if scan.severity.withheld:
            return f"The {which} scan's score is withheld."
    # With an obstacle, a lobe of one scan may not be the same lobe in the other.
    cause = obstacle or _missing_lobe(before, after)
    return cause and f"{cause.capitalize()}."


def unlike_readings(before: Analysis, after: Analysis) -> str | None:
    """A sentence, if a person's hand is in the masks of one scan and not in the other's."""
    first, second = (scan.document.provenance for scan in (before, after))
    if bool(first.edits) != bool(second.edits):
        return f"Only the {'earlier' if first.edits else 'later'} scan was corrected by a reader."
    for structure in (LESIONS, LUNGS, PLEURA):
        name, noun = structure.name, structure.noun
        if (name in first.edits) != (name in second.edits):
            which = "earlier" if name in first.edits else "later"
            return f"Only the {which} scan's {noun} mask was corrected by a reader."
        if first.masks[name] != second.masks[name]:
            which = "earlier" if first.masks[name] == "user" else "later"
            return f"Only the {which} scan's {noun} mask is the user's."
    return None


def reading_notes(unlike: str | None) -> list[Note]:
    """`unlike` is what `unlike_readings` gave."""
    advice = (
        "What a person added or removed there counts as a change, though it may have been in both "
        "scans. Treat both alike, and compare them again."
    )
    return [Note(Code.READINGS_DIFFER, f"{unlike} {advice}")] if unlike else []


def coverage_notes(lungs: RegionChange) -> list[Note]:
    notes = []
    for name, covered in covered_pleura(lungs).items():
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


def registration_notes(
    quality: RegistrationQuality, map_withheld: str | None, *, cut: bool
) -> list[Note]:
    notes = []
    if map_withheld:
        message = f"{map_withheld} Each lobe's figures are compared without a map."
        notes.append(Note(Code.MAP_WITHHELD, message))
    if doubt := _doubt_of_patient(quality):
        notes.append(Note(Code.PATIENT_UNCONFIRMED, doubt))
    if cut and not map_withheld:
        message = "Part of the lungs lies outside one scan or both, and is left out of the map."
        notes.append(Note(Code.PARTLY_COMPARED, message))
    return notes


def _doubt_of_patient(quality: RegistrationQuality) -> str | None:
    """Only vessels that match confirm that two scans are of one patient."""
    if quality.is_mismatch:
        return f"{_mismatch(quality)} These may be two patients."
    if not quality.is_acceptable:
        return "Nothing in the images confirms that this is one patient."
    if not quality.shows_vessels:
        return (
            "Too few vessels show to confirm that this is one patient. The lungs were aligned by "
            "their outlines, which is less exact."
        )
    return None


def _mismatch(quality: RegistrationQuality) -> str:
    return (
        f"The chests do not match: their vessels agree in only {quality.matched_share:.0%} of the "
        "lung that is clear in both."
    )


def comparison_notes(
    before: Analysis, after: Analysis, lungs: RegionChange, *, whole: bool
) -> list[Note]:
    """Weights and volumes say something only if both scans have the `whole` lungs."""
    notes = []
    if differences := protocol_differences(before, after):
        message = (
            f"The scans differ in {' and '.join(differences)}, which moves densities and the edges "
            "of opacities."
        )
        notes.append(Note(Code.PROTOCOL_DIFFERS, message))
    if not whole:
        return notes
    if is_heavier(lungs) and lungs.verdict != "worse":
        message = (
            f"The lungs are {lungs.mass_g.relative_percent:.0f}% heavier, which their opacity "
            "does not explain. Diffuse disease, fluid or contrast would."
        )
        notes.append(Note(Code.LUNGS_HEAVIER, message))
    if abs(percent := lungs.volume_ml.relative_percent or 0) > 100 * _NOTED_BREATH_SHARE:
        size, breath = ("larger", "deeper") if percent > 0 else ("smaller", "shallower")
        message = (
            f"The lungs are {abs(percent):.0f}% {size} in the later scan. A {breath} breath can do "
            "that, and moves the opaque share, the density and the score, but not the verdict."
        )
        notes.append(Note(Code.BREATH_DIFFERS, message))
    return notes
