"""A user's airway or vessel mask. Tools often put both into one file, and the image tells which
label is which: a lumen holds air, and a vessel blood."""

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.segments import labels_present
from pneumoct.notes import Code, Note
from pneumoct.segment.user_masks.numbering import UNNUMBERED, renumbered
from pneumoct.volume.anatomy import VESSEL, Airway
from pneumoct.volume.geometry import Array, filled_slices
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import AIRWAYS, Structure

# The median of a thin bronchus or vessel is far from that of air or blood, but on its side of this.
_BETWEEN_HU = -650
# Several times the largest real tree. Such a mask is of a lung or a lobe.
_MOST_ML = {"airways": 400, "vessels": 1500}
_PLAINLY_AIR_HU, _PLAINLY_TISSUE_HU = -750, -300


def by_numbers(
    structure: Structure, labels: Array, hu: Array, name: str, *, stated: bool
) -> tuple[Array, list[Note]]:
    """As `numbering.by_numbers`. Labels of one density are branches, or arteries and veins."""
    present = labels_present(labels)
    if stated:
        return renumbered(
            labels, {n: n if n in structure.names else UNNUMBERED for n in present}
        ), []
    marked = labels > 0
    numbers, values = labels[marked], hu[marked]
    fitting = [
        label
        for label in present
        if len(present) == 1
        or (np.median(values[numbers == label]) < _BETWEEN_HU) == (structure is AIRWAYS)
    ]
    if fitting == present:
        is_ours = structure is AIRWAYS and present == list(Airway) and _first_is_higher(labels)
        return renumbered(labels, {n: n if is_ours else UNNUMBERED for n in present}), []
    # Among more, a dense label may be the airways' wall, and an airy one a lung.
    if len(present) > 2 or not fitting:
        raise InputError(
            f"{name} has the labels {present[:12]}, which do not all lie on "
            f"{'air' if structure is AIRWAYS else 'blood'}. Name those that count after its path, "
            "as in FILE#3,4."
        )
    message = f"{name} has two labels. By their density, only {fitting[0]} is {structure.name}."
    return renumbered(labels, {fitting[0]: UNNUMBERED}), [Note(Code.USER_MASK, message)]


def _first_is_higher(labels: Array) -> bool:
    first, second = (filled_slices(labels == part.value)[-1] for part in Airway)
    return bool(first > second)


def checked(
    structure: Structure, labels: Array, ct: CTVolume, name: str
) -> tuple[Array, list[Note]]:
    """The mask as it is to be measured, and a warning if it does not lie on what it should."""
    values = ct.hu[labels > 0]
    if (volume_ml := len(values) * ct.geometry.voxel_ml) > _MOST_ML[structure.name]:
        raise InputError(
            f"{name} holds {volume_ml:,.0f} ml, and no {structure.noun} tree holds more than "
            f"{_MOST_ML[structure.name]:,} ml. Is it the right file?"
        )
    median_hu = np.median(values) if len(values) else np.nan
    message = f"{name} lies on {median_hu:.0f} HU, which is not that of {structure.name}."
    if structure is AIRWAYS:
        is_misplaced = median_hu > _PLAINLY_TISSUE_HU
    else:
        is_misplaced, labels = median_hu < _PLAINLY_AIR_HU, np.minimum(labels, VESSEL)
    return labels, [Note(Code.MASK_MISMATCH, message)] if is_misplaced else []
