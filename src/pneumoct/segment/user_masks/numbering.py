"""What the bare numbers of another tool's mask mean. Each guess is checked against the image."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.segments import label_counts, labels_present
from pneumoct.notes import Code, Note
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lesion, Lobe, Pleura, Side
from pneumoct.volume.geometry import Array, bounding_box, filled_slices
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import LOBES, LUNGS, PLEURA, Structure

# In a user's mask: belongs to the structure, but nothing says to which of its parts.
UNNUMBERED = 255


class _LobeNumbering(NamedTuple):
    """The left upper lobe's label, which the others follow in our order, and the organs with gas.

    `gas` is None for a tool that labels nothing but lobes.
    """

    first: int
    gas: Collection[int] | None


# lungmask, and TotalSegmentator 2 and 1 with their stomach, trachea and bowel.
_LOBE_NUMBERINGS = (
    _LobeNumbering(1, None),
    _LobeNumbering(10, (6, 16, 18, 19, 20)),
    _LobeNumbering(13, (6, 43, 55, 56, 57)),
)
# The axes along which the first lobe's centre may precede the second's: 0 above, 1 in front.
_PRECEDES = {
    (Lobe.LEFT_UPPER, Lobe.LEFT_LOWER): (0, 1),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER): (0, 1),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE): (0,),
    (Lobe.RIGHT_MIDDLE, Lobe.RIGHT_LOWER): (1,),
}
# Two lungs' centres are half their joint width apart; two lobes' far less, even of one lung.
_SIDES_APART = 0.35
# Of two lungs, at most this share of the smaller lies in columns where the larger has more.
_SIDES_OVERLAP = 0.2
# Unexpected labels that together hold less of a mask than this are slips of the brush.
_STRAY_SHARE = 0.01
# A label of this share of the lungs' volume is never left out on a guess.
_LARGE_SHARE = 0.03
# The trachea and main bronchi are far less than this of a mask that holds the lungs too.
_AIRWAY_SHARE = 0.1
# Columns between the lungs hold less lung than this share of each lung's fullest column.
_MEDIASTINUM_SHARE = 0.3
_SAMPLED_VOXELS = 2_000_000
# The lungs' 18 to 20 segments, and the airways.
_MOST_LUNG_PARTS = 24

# Under this, a voxel is more air than tissue.
_AERATED_HU = -500
_FREE_AIR_HU, _FLUID_HU = -920, -300
# A pleura mask holds both air and fluid if each is at least this much of it.
_MIXED_SHARE = 0.15
# Bounds on the median density of what readers draw as ground glass and as consolidation.
_DENSEST_GROUND_GLASS_HU, _LIGHTEST_CONSOLIDATION_HU = -150, -550
# A "lesion" that is this airy, and this large or this much of the lungs, is plain lung.
_PLAIN_LUNG_HU, _PLAIN_LUNG_ML, _PLAIN_LUNG_COVER = -650, 500, 0.85


def relabelled(labels: Array, table: Array) -> Array:
    """`table[labels]`, without the index array of eight bytes a voxel that NumPy would make."""
    padded = np.zeros(max(256, int(labels.max()) + 1), np.uint8)
    padded[: len(table)] = table[: len(padded)]
    result = np.empty(labels.shape, np.uint8)
    for index, plane in enumerate(labels):
        result[index] = (
            cv2.LUT(plane, padded)
            if plane.dtype == np.uint8 and len(padded) == 256
            else padded[plane]
        )
    return result


def renumbered(labels: Array, new_labels: Mapping[int, int]) -> Array:
    """A new mask, which is 0 for each label that has no new one."""
    table = np.zeros(max(new_labels, default=0) + 1, np.uint8)
    table[list(new_labels)] = list(new_labels.values())
    return relabelled(labels, table)


def by_numbers(
    structure: Structure, labels: Array, hu: Array, name: str, *, stated: bool
) -> tuple[Array, list[Note]]:
    """A new mask in this product's numbering, and a note on whatever was passed over.

    `stated` says that the numbers are known to be ours, so that no density overrules them.
    """
    counts, notes = label_counts(labels), []
    if strays := _strays(structure, counts):
        labels = _without_strays(labels, strays)
        counts = {label: count for label, count in counts.items() if label not in strays}
        message = f"{name} has a few voxels of the labels {strays[:12]}, taken for slips."
        notes.append(Note(Code.USER_MASK, message))
    if structure is LOBES:
        return as_lobes(labels, name, hu), notes
    if structure is LUNGS:
        lungs, airways = _as_lungs(labels, counts, hu, name)
        message = f"{name} has airways as the labels {airways}, which were left out."
        return lungs, [*notes, Note(Code.USER_MASK, message)] if airways else notes
    ours = set(counts) <= set(structure.names)
    if len(counts) > 1 and not ours:
        kinds = " and ".join(f"{n} for {kind.lower()}" for n, kind in structure.names.items())
        raise InputError(
            f"{name} has the labels {sorted(counts)[:12]}. Give a binary mask, or one with "
            f"{kinds}. Or name the labels that count after its path, as in FILE#1,3."
        )
    if structure is PLEURA and not (stated and ours):
        pleura, warnings = _as_pleura(labels, list(counts), hu, name)
        return pleura, notes + warnings
    return renumbered(labels, {n: n if ours else UNNUMBERED for n in counts}), notes


def checked_by_position(structure: Structure, labels: Array, name: str) -> tuple[Array, list[Note]]:
    """Named lungs and lobes, unless they lie where their names say they cannot."""
    if structure is LOBES and not _lie_as_lobes_do(labels):
        raise InputError(f"{name} has segments that do not lie as the lobes of their names do.")
    if structure is not LUNGS:
        return labels, []
    sides = _sides(labels, [side.value for side in Side if (labels == side.value).any()])
    message = (
        f"{name} has its left lung on the scan's right. The sides follow the scan, so check that "
        "it is not mirrored."
    )
    notes = [Note(Code.MASK_MISMATCH, message)] if sides and sides[Side.LEFT] != Side.LEFT else []
    numbers = sides or dict.fromkeys(Side, UNNUMBERED)
    return renumbered(labels, {**numbers, UNNUMBERED: UNNUMBERED}), notes


def as_lobes(labels: Array, name: str, hu: Array | None = None) -> Array:
    """The five lobes in this product's numbering, whichever known one the mask has."""
    present = labels_present(labels)
    # The two TotalSegmentator numberings overlap, so the one that finds more lobes goes first.
    for first, gas in sorted(
        _LOBE_NUMBERINGS, key=lambda known: -sum(0 <= n - known.first < len(Lobe) for n in present)
    ):
        if gas is None and max(present, default=0) > len(Lobe):
            continue
        lobes = relabelled(labels, np.concatenate([np.zeros(first), list(Lobe)]))
        if not _lie_as_lobes_do(lobes):
            continue
        if gas is None or hu is None:
            return lobes
        # Its labels next to the lobes' are of small organs, and only those with gas hold air.
        rest, neighbours = Remainder(labels, lobes, hu), (first - 1, first + len(Lobe))
        if not any(n in neighbours or (n not in gas and rest.is_aerated(n)) for n in rest.large()):
            return lobes
    raise InputError(
        f"{name} has the labels {present[:12]}, which do not lie as lobes do in a known numbering. "
        "Number them 1 left upper, 2 left lower, 3 right upper, 4 right middle, 5 right lower, or "
        "say what they are after its path, as in FILE#7=LUL,8=LLL,4=RUL,5=RML,6=RLL."
    )


def with_pleura_kinds(pleura: Array, hu: Array) -> Array:
    """Its unnumbered voxels become fluid or air: all alike, unless they plainly hold both."""
    if pleura.max() == UNNUMBERED:
        values = hu[unknown := pleura == UNNUMBERED]
        mixed = min(np.mean(values < _FREE_AIR_HU), np.mean(values > _FLUID_HU)) > _MIXED_SHARE
        is_air = (values if mixed else np.median(values)) < _AERATED_HU
        pleura[unknown] = np.where(is_air, Pleura.PNEUMOTHORAX, Pleura.EFFUSION)
    return pleura


def has_lesion_kinds(lesions: Array, lungs: Array, hu: Array) -> bool:
    """Whether a mask's 1 and 2 lie on ground glass and consolidation, and do not just count."""
    if lesions.max() != Lesion.CONSOLIDATION:
        return False
    first_hu, second_hu = (_median_hu(hu, lesions == kind.value) for kind in Lesion)
    fills_lungs = np.count_nonzero(lesions) >= _PLAIN_LUNG_COVER * np.count_nonzero(lungs)
    if fills_lungs and first_hu < _PLAIN_LUNG_HU:
        raise InputError(
            f"The lesion mask fills the lungs, and its label 1 lies on plain lung of "
            f"{first_hu:.0f} HU. If 1 is lung and 2 is lesion, give it as FILE#2. If 1 truly is "
            "ground glass, set `lesion_kinds` to drawn."
        )
    too_dense = first_hu > min(second_hu, _DENSEST_GROUND_GLASS_HU)
    return not too_dense and second_hu > _LIGHTEST_CONSOLIDATION_HU


def is_plain_lung(inside: Array, ct: CTVolume) -> bool:
    is_large = np.count_nonzero(inside) * ct.geometry.voxel_ml > _PLAIN_LUNG_ML
    return bool(is_large and _median_hu(ct.hu, inside) < _PLAIN_LUNG_HU)


class Remainder:
    """The labels that lie outside what was taken as lungs, judged on a sample of the voxels."""

    def __init__(self, labels: Array, lungs: Array, hu: Array) -> None:
        every = (np.s_[:: int(np.ceil((labels.size / _SAMPLED_VOXELS) ** (1 / 3)))],) * 3
        self._lungs, self._hu = lungs[every] > 0, hu[every]
        self._labels = labels[every] * ~self._lungs

    def large(self) -> list[int]:
        least = _LARGE_SHARE * np.count_nonzero(self._lungs)
        return [label for label, count in label_counts(self._labels).items() if count > least]

    def is_aerated(self, label: int) -> bool:
        return _median_hu(self._hu, self._labels == label) < _AERATED_HU

    def may_be_lung(self, label: int) -> bool:
        """Whether it holds air, or mostly fills a hole or a bite in a lung, as a lesion does."""
        return self.is_aerated(label) or bool(self._hulls[self._labels == label].mean() > 0.5)

    @cached_property
    def _hulls(self) -> Array:
        hulls = self._lungs.astype(np.uint8)
        for plane in hulls:
            for outline in cv2.findContours(plane, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
                cv2.fillConvexPoly(plane, cv2.convexHull(outline), 1)
        return hulls


def _median_hu(hu: Array, inside: Array) -> float:
    """NaN for an empty mask, so that no comparison holds."""
    return float(np.median(values)) if len(values := hu[inside]) else np.nan


def _as_pleura(labels: Array, present: list[int], hu: Array, name: str) -> tuple[Array, list[Note]]:
    """Tools disagree on which is 1, and some number the lungs or the pericardium too."""
    first_hu, second_hu = (_median_hu(hu, labels == kind.value) for kind in Pleura)
    first_is_airy = first_hu < _AERATED_HU
    first_is_air = first_is_airy and np.mean(hu[labels == 1] < _FREE_AIR_HU) > _MIXED_SHARE
    if len(present) < 2 and (first_is_air or not first_is_airy):
        return with_pleura_kinds(renumbered(labels, dict.fromkeys(present, UNNUMBERED)), hu), []
    if first_hu < _FREE_AIR_HU and second_hu > _FLUID_HU:
        return renumbered(labels, {1: Pleura.PNEUMOTHORAX, 2: Pleura.EFFUSION}), []
    if first_is_air or second_hu > _AERATED_HU:
        raise InputError(
            f"{name} has the label 1 on {first_hu:.0f} HU and 2 on {second_hu:.0f} HU, so they are "
            "not an effusion and a pneumothorax. Say what counts after its path, as in "
            "FILE#2=effusion."
        )
    # On lung, a label is neither fluid nor free air, and so nothing overrules its number.
    message = f"{name} has its effusion on {first_hu:.0f} HU, which is lung and no fluid."
    return labels.astype(np.uint8), [Note(Code.MASK_MISMATCH, message)] if first_is_airy else []


def _as_lungs(
    labels: Array, counts: dict[int, int], hu: Array, name: str
) -> tuple[Array, list[int]]:
    """The lungs, and the labels that were left out as airways."""
    if len(counts) > 2:
        with suppress(InputError):
            return relabelled(as_lobes(labels, name, hu), SIDE_OF_LOBE), []
    is_few = 1 < len(counts) <= _MOST_LUNG_PARTS
    sides = _sides(labels, list(counts)[:2]) if is_few else None
    if sides and len(counts) == 2:
        return renumbered(labels, sides), []
    central = _between_lungs(labels, list(counts)[1:]) if is_few else []
    slices = filled_slices(labels)
    airways = [
        label
        for label in central
        if counts[label] < _AIRWAY_SHARE * sum(counts.values())
        and (labels[round(np.percentile(slices, 75)) :] == label).any()
    ]
    parts = [label for label in counts if label not in airways]
    # Beside one label for both lungs, a second is their lesions. Any more must hold air.
    judged = parts if len(parts) > 2 else []
    if (
        len(counts) > _MOST_LUNG_PARTS
        or central != airways
        or any(_median_hu(hu, labels == label) > _AERATED_HU for label in judged)
    ):
        raise InputError(
            f"{name} has the labels {sorted(counts)[:12]}, which do not lie as lobes do, and not "
            "all as lung does. Name those that are lung after its path, as in FILE#1,2,3."
        )
    numbers = dict.fromkeys(parts, UNNUMBERED)
    return renumbered(labels, sides if sides and len(parts) == 2 else numbers), airways


def _between_lungs(labels: Array, candidates: list[int]) -> list[int]:
    """The labels that lie mostly in columns with little else, and with a lung on either side."""
    everything, central = _columns(labels > 0), []
    for label in candidates:
        rest = everything - (columns := _columns(labels == label))
        middle = int(np.searchsorted(columns.cumsum(), columns.sum() / 2))
        fullest = min(rest[: middle + 1].max(), rest[middle:].max())
        if rest[middle] < _MEDIASTINUM_SHARE * fullest:
            central.append(label)
    return central


def _columns(mask: Array) -> Array:
    return mask.sum(axis=0, dtype=np.int32).sum(axis=0)


def _sides(labels: Array, pair: list[int]) -> dict[int, int] | None:
    """The side of each of two labels that lie as lungs do. Tools disagree on which is 1."""
    if len(pair) < 2:
        return None
    masks = {label: labels == label for label in pair}
    centres = {label: _centre(mask) for label, mask in masks.items()}
    right, left = sorted(pair, key=lambda label: centres[label][2])
    columns = [_columns(mask) for mask in masks.values()]
    overlap = np.minimum(*columns).sum() / min(map(np.sum, columns))
    if overlap > _SIDES_OVERLAP or not _side_by_side(centres[right], centres[left], labels):
        return None
    return {right: Side.RIGHT, left: Side.LEFT}


def _strays(structure: Structure, counts: dict[int, int]) -> list[int]:
    allowed = _STRAY_SHARE * sum(counts.values())
    major = {label for label, count in counts.items() if count > allowed}
    ours = set((LOBES if structure is LUNGS and len(major) > 2 else structure).names)
    if structure is LOBES and not major <= ours:
        # Among other organs, other labels are left out in any case.
        return []
    strays = sorted(set(counts) - (ours if major <= ours else major))
    return strays if sum(counts[label] for label in strays) <= allowed else []


def _without_strays(labels: Array, strays: list[int]) -> Array:
    """A stray voxel takes the label around it, so that it leaves no hole."""
    cleaned = labels.copy()
    for plane in cleaned:
        if (stray := np.isin(plane, strays)).any():
            plane[stray] = 0
            plane[stray] = cv2.dilate(plane, np.ones((5, 5), np.uint8))[stray]
    return cleaned


def _lie_as_lobes_do(lobes: Array) -> bool:
    centres = {lobe: _centre(mask) for lobe in Lobe if (mask := lobes == lobe.value).any()}
    left, right = (
        [c[2] for lobe, c in centres.items() if lobe.side is s] for s in (Side.LEFT, Side.RIGHT)
    )
    sided = min(left, default=np.inf) > max(right, default=-np.inf)
    pairs = [
        (centres[a], centres[b], axes)
        for (a, b), axes in _PRECEDES.items()
        if {a, b} <= set(centres)
    ]
    # A lobe is above or in front of the next, and not across the chest as the other lung is.
    stacked = all(
        any(((first - second) * (1, -1, 0))[axis] > 0 for axis in axes)
        and not _side_by_side(first, second, lobes)
        for first, second, axes in pairs
    )
    return len(centres) > 1 and sided and stacked


def _side_by_side(first: Array, second: Array, labels: Array) -> bool:
    width = bounding_box(labels)[2]
    return bool(abs(first[2] - second[2]) > _SIDES_APART * (width.stop - width.start))


def _centre(mask: Array) -> Array:
    plane = mask.sum(axis=0, dtype=np.int32)
    profiles = ([np.count_nonzero(each) for each in mask], plane.sum(axis=1), plane.sum(axis=0))
    return np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
