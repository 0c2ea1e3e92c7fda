"""Whether a finished segmentation is whole and plausible."""

import numpy as np

from pneumoct.measure.severity import LobeOpacity
from pneumoct.notes import Code, Note
from pneumoct.segment.qc.signs import Signs
from pneumoct.volume.anatomy import Lobe, Pleura, Side
from pneumoct.volume.geometry import Array

# These make the score meaningless, so it is withheld.
WITHHOLDING = (
    Code.LUNGS_INCOMPLETE,
    Code.SEGMENTATION_IMPLAUSIBLE,
    Code.LUNG_NOT_FOUND,
    Code.DIFFUSE_DENSITY,
)

# The lungs' area in the scan's first or last slice, as a share of their largest. In the median
# chest, under 2% of the volume lies beyond a quarter, and 5% beyond a half (recipes/survey.py).
CLIPPED_EDGE, INCOMPLETE_EDGE = 0.25, 0.5
# The share of a lung's outline that runs along the edge of the field of view.
CLIPPED_OUTLINE, INCOMPLETE_OUTLINE = 0.05, 0.15
USUAL_ADULT_ML = (1500, 9000)
POSSIBLE_ADULT_ML = (500, 14000)
USUAL_RIGHT_SHARE = (0.40, 0.67)
# Of its own lung.
USUAL_LOBE_SHARES = {
    Lobe.LEFT_UPPER: (0.30, 0.80),
    Lobe.LEFT_LOWER: (0.20, 0.70),
    Lobe.RIGHT_UPPER: (0.18, 0.65),
    Lobe.RIGHT_MIDDLE: (0.04, 0.32),
    Lobe.RIGHT_LOWER: (0.20, 0.68),
}
MAXIMUM_MISSED_AIR = 0.2
# After a pneumonectomy this much of the other lung comes to lie past the body's midline.
ROOM_TAKEN_SHARE = 0.06
# With less body than this beside one lung, as a share of the chest's width, the scan is cropped.
ROOM_FOR_A_LUNG = 0.27
# A lung that has shrunk to this share of the other holds no air.
COLLAPSED_RATIO = 0.15
# Denser than this, what was called clear lung is not.
MAXIMUM_CLEAR_LUNG_HU = -500
SOLID_HU = -200
# Five of the six real tumours by the hilum have 2.2 or more, and the pneumonias 0.5 or less.
GUESSED_BORDER_CM2 = 2.0


def coverage_notes(hu: Array, lungs: Array, signs: Signs) -> list[Note]:
    areas = np.array([np.count_nonzero(plane) for plane in lungs])
    notes = []
    for end, area in (("base", _end_area(hu, areas)), ("apex", _end_area(hu[::-1], areas[::-1]))):
        share = area / areas.max()
        found = (
            f"The scan ends at the lungs' {end} where they still have {share:.0%} of their "
            "largest area"
        )
        if share > INCOMPLETE_EDGE:
            message = (
                f"{found} (the margin is {INCOMPLETE_EDGE:.0%}). Shares describe the scanned part "
                "only."
            )
            notes.append(Note(Code.LUNGS_INCOMPLETE, message))
        elif share > CLIPPED_EDGE:
            notes.append(
                Note(Code.LUNGS_CLIPPED, f"{found}. What lies beyond is missing from the volumes.")
            )
    if (share := signs.exposed_share) > CLIPPED_OUTLINE:
        message = (
            f"The field of view cuts a lung along {share:.0%} of its outline "
            f"(the margin is {INCOMPLETE_OUTLINE:.0%})."
        )
        notes.append(
            Note(
                Code.LUNGS_INCOMPLETE if share > INCOMPLETE_OUTLINE else Code.LUNGS_CLIPPED, message
            )
        )
    return notes


def shape_notes(lobes: dict[str, LobeOpacity], *, child: bool) -> list[Note]:
    sides = {s: sum(lobes[lobe.key].volume_ml for lobe in Lobe if lobe.side is s) for s in Side}
    total_ml, notes = sum(sides.values()), []
    if absent := [side.name.lower() for side in Side if not sides[side]]:
        message = f"The scan shows no {absent[0]} lung. The other is measured on its own lobes."
        notes.append(Note(Code.ONE_LUNG, message))
    elif not _within(share := sides[Side.RIGHT] / total_ml, USUAL_RIGHT_SHARE):
        message = (
            f"The right lung holds {share:.0%} of the volume. Look for collapse, surgery or a "
            "faulty mask."
        )
        notes.append(Note(Code.LUNGS_ASYMMETRIC, message))
    if not child and not _within(both_ml := total_ml * (1 + len(absent)), USUAL_ADULT_ML):
        message = (
            f"A lung volume of {total_ml:,.0f} ml is unusually "
            f"{'small' if both_ml < USUAL_ADULT_ML[0] else 'large'} for an adult."
        )
        notes.append(Note(Code.LUNG_VOLUME_UNUSUAL, message))
    for lobe in (lobe for lobe in Lobe if sides[lobe.side]):
        share = lobes[lobe.key].volume_ml / sides[lobe.side]
        if not share:
            message = f"There is no {lobe.title_text.lower()} lobe. The score counts the others."
            notes.append(Note(Code.LOBE_MISSING, message))
        elif not _within(share, USUAL_LOBE_SHARES[lobe]):
            message = (
                f"The {lobe.title_text.lower()} lobe is {share:.0%} of its lung, which is unusual."
            )
            notes.append(Note(Code.LOBE_SHARE_UNUSUAL, message))
    return notes


def failure_notes(
    signs: Signs, volume_ml: float, clear_lung_hu: float, *, child: bool
) -> list[Note]:
    """Signs that the network's lung mask has failed."""
    faults = []
    if volume_ml > POSSIBLE_ADULT_ML[1] or (volume_ml < POSSIBLE_ADULT_ML[0] and not child):
        faults.append(f"it holds {volume_ml:,.0f} ml")
    if signs.missed_air_ratio > MAXIMUM_MISSED_AIR:
        faults.append("much air in the chest lies outside it")
    if clear_lung_hu > MAXIMUM_CLEAR_LUNG_HU:
        faults.append(f"what it calls clear lung is at {clear_lung_hu:.0f} HU")
    message = (
        f"The lung mask is not plausible: {'; '.join(faults)}. Check it, or give your own with "
        "`lungs`."
    )
    return [Note(Code.SEGMENTATION_IMPLAUSIBLE, message)] if faults else []


def missing_lung_notes(signs: Signs, lungs: Array, lesions: Array) -> list[Note]:
    """A lung that the networks did not find is absent only if the other has taken its room."""
    sample = np.s_[::2, ::4, ::4]
    opaque = {side: lesions[sample][lungs[sample] == side.value] > 0 for side in Side}
    smaller, larger = sorted(Side, key=lambda side: len(opaque[side]))
    collapsed = len(opaque[smaller]) < COLLAPSED_RATIO * len(opaque[larger])
    if collapsed and signs.room_beside_mm(larger) < ROOM_FOR_A_LUNG * signs.width_mm:
        message = f"The {smaller.key} lung lies outside the scan. Shares describe the rest only."
        return [Note(Code.LUNGS_INCOMPLETE, message)]
    if len(opaque[smaller]):
        explained = not collapsed or opaque[smaller].mean() > 0.5
    else:
        explained = signs.share_past_midline >= ROOM_TAKEN_SHARE
    message = (
        f"Little or no {smaller.key} lung was found. It may have collapsed in fluid or in air. If "
        f"it was removed, set `removed` to {smaller.key}_lung."
    )
    return [] if explained else [Note(Code.LUNG_NOT_FOUND, message)]


def free_air_notes(pleura: Array) -> list[Note]:
    """For a network's mask: it has seen free air in simulation only."""
    message = (
        "A pneumothorax is suspected, but a bulla can look the same. Check it in the images, and "
        "approve or correct it in the editor."
    )
    suspected = pleura.max() == Pleura.PNEUMOTHORAX
    return [Note(Code.PNEUMOTHORAX_SUSPECTED, message)] if suspected else []


def central_opacity_notes(signs: Signs, lesions: Array) -> list[Note]:
    """For a network's masks: between solid lung and the mediastinum there is no edge to see."""
    areas = {side.key: signs.border_with_mediastinum_cm2(lesions, side) for side in Side}
    sides = " and ".join(side for side, area in areas.items() if area >= GUESSED_BORDER_CM2)
    message = (
        f"Solid opacity joins the hilum or the mediastinum on the {sides}, as a mass or a collapse "
        "does. The border between them is estimated: check it in a soft-tissue window."
    )
    return [Note(Code.CENTRAL_OPACITY, message)] if sides else []


def misplaced_mask_notes(clear_lung_hu: float) -> list[Note]:
    """The sign that a user's lung mask belongs to another scan, or was flipped."""
    message = f"The lung mask lies on tissue of {clear_lung_hu:.0f} HU. Is it this scan's?"
    return [Note(Code.SEGMENTATION_IMPLAUSIBLE, message)] if clear_lung_hu > SOLID_HU else []


def _end_area(hu: Array, areas: Array) -> int:
    """The lungs' area where the scan begins, which is after any blank slices that pad it."""
    first = next((n for n, plane in enumerate(hu) if plane.max() > -500 and np.ptp(plane)), 0)
    # Beside the padding a mask fades out, so its next slice counts too.
    return int(areas[first : first + 1 + bool(first)].max())


def _within(value: float, bounds: tuple[float, float]) -> bool:
    return bounds[0] <= value <= bounds[1]
