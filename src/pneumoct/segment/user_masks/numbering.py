"""Making sense of the numbers in masks from other tools."""

from collections.abc import Mapping

import cv2
import numpy as np

from pneumoct.errors import InputError
from pneumoct.segment.user_masks.segment_names import UNNUMBERED
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box
from pneumoct.volume.structures import LOBES, LUNGS, Structure

# The label of the left upper lobe; the other four follow in the same order in all three.
_FIRST_LOBE_LABELS = {"lungmask": 1, "TotalSegmentator 2": 10, "TotalSegmentator 1": 13}
_ABOVE = (
    (Lobe.LEFT_UPPER, Lobe.LEFT_LOWER),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER),
)
# Two lungs' centres are half their joint width apart; two lobes' far less, even of one lung.
_SIDES_APART = 0.35
# Of two lungs, at most this share of the smaller lies in columns where the larger has more.
_SIDES_OVERLAP = 0.2
# Unexpected labels that together hold less of a mask than this are slips of the brush.
_STRAY_SHARE = 0.01
# The trachea and main bronchi are far less than this of a mask that holds the lungs too.
_AIRWAY_SHARE = 0.1


def label_counts(labels: Array) -> dict[int, int]:
    """The voxels of each label that is present, the commonest first."""
    counts = np.zeros(int(labels.max()) + 1, np.int64)
    for plane in labels:
        counts += np.bincount(plane[plane > 0], minlength=len(counts))
    present = sorted(np.flatnonzero(counts).tolist(), key=lambda label: -counts[label])
    return {label: int(counts[label]) for label in present}


def labels_present(labels: Array) -> list[int]:
    return sorted(label_counts(labels))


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


def by_numbers(structure: Structure, labels: Array, name: str) -> tuple[Array, list[int]]:
    """A new mask in this product's numbering, and the stray labels that were passed over."""
    counts = label_counts(labels)
    if strays := _strays(structure, counts):
        labels = _without_strays(labels, strays)
        counts = {label: count for label, count in counts.items() if label not in strays}
    if structure is LUNGS:
        return _as_lungs(labels, counts, name), strays
    if structure is LOBES:
        return as_lobes(labels, name), strays
    return _as_findings(structure, labels, sorted(counts), name), strays


def checked_by_position(structure: Structure, labels: Array, name: str) -> Array:
    """Named lungs and lobes, unless they lie where their names say they cannot."""
    if structure is LUNGS:
        present = [side.value for side in Side if (labels == side.value).any()]
        sides = _sides(labels, present)
        if not sides:
            return renumbered(labels, dict.fromkeys((*Side, UNNUMBERED), UNNUMBERED))
        return renumbered(labels, sides | {UNNUMBERED: UNNUMBERED})
    if structure is LOBES and not _lie_as_lobes_do(labels):
        raise InputError(f"{name} has segments that do not lie as the lobes of their names do.")
    return labels


def as_lobes(labels: Array, name: str) -> Array:
    """The five lobes in this product's numbering, whichever known one the mask has."""
    present = labels_present(labels)
    # The two TotalSegmentator numberings overlap, so the one that finds more lobes goes first.
    for first in sorted(
        _FIRST_LOBE_LABELS.values(), key=lambda n: -sum(0 <= p - n < len(Lobe) for p in present)
    ):
        # TotalSegmentator's files hold other organs too; lungmask's do not.
        if first == 1 and max(present, default=0) > len(Lobe):
            continue
        lobes = relabelled(labels, np.concatenate([np.zeros(first), list(Lobe)]))
        if _lie_as_lobes_do(lobes):
            return lobes
    raise InputError(
        f"{name} has the labels {present[:12]}, which do not lie as lobes do in a known numbering. "
        "Number them 1 left upper, 2 left lower, 3 right upper, 4 right middle, 5 right lower "
        "(or 10 to 14, as TotalSegmentator does)."
    )


def _as_lungs(labels: Array, counts: dict[int, int], name: str) -> Array:
    largest = list(counts)[:2]
    rest = sum(list(counts.values())[2:]) / max(sum(counts.values()), 1)
    if len(counts) > 2:
        try:
            return relabelled(as_lobes(labels, name), SIDE_OF_LOBE)
        except InputError:
            if rest > _AIRWAY_SHARE or not _sides(labels, largest):
                raise
    # One label, or two that are parts of the lungs, such as two lobes, tell no sides.
    return renumbered(labels, _sides(labels, largest) or dict.fromkeys(counts, UNNUMBERED))


def _sides(labels: Array, pair: list[int]) -> dict[int, int] | None:
    """The side of each of two labels that lie as lungs do. Tools disagree on which is 1."""
    if len(pair) < 2:
        return None
    masks = {label: labels == label for label in pair}
    centres = {label: _centre(mask) for label, mask in masks.items()}
    right, left = sorted(pair, key=lambda label: centres[label][2])
    columns = [mask.sum(axis=0, dtype=np.int32).sum(axis=0) for mask in masks.values()]
    overlap = np.minimum(*columns).sum() / min(own.sum() for own in columns)
    if overlap > _SIDES_OVERLAP or not _side_by_side(centres[right], centres[left], labels):
        return None
    return {right: Side.RIGHT, left: Side.LEFT}


def _as_findings(structure: Structure, labels: Array, present: list[int], name: str) -> Array:
    if set(present) <= set(structure.names):
        return labels.astype(np.uint8)
    if len(present) > 1:
        numbering = " and ".join(f"{n} for {own.lower()}" for n, own in structure.names.items())
        raise InputError(
            f"{name} has the labels {present[:12]}. Give a binary mask, or one with {numbering}."
        )
    return renumbered(labels, {present[0]: UNNUMBERED})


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
    pairs = [(centres[high], centres[low]) for high, low in _ABOVE if {high, low} <= set(centres)]
    # A lobe is above or in front of the next, and not across the chest as the other lung is.
    stacked = all((high - low)[0] > 0 or (low - high)[1] > 0 for high, low in pairs)
    stacked &= not any(_side_by_side(high, low, lobes) for high, low in pairs)
    return len(centres) > 1 and sided and stacked


def _side_by_side(first: Array, second: Array, labels: Array) -> bool:
    width = bounding_box(labels)[2]
    return bool(abs(first[2] - second[2]) > _SIDES_APART * (width.stop - width.start))


def _centre(mask: Array) -> Array:
    plane = mask.sum(axis=0, dtype=np.int32)
    profiles = ([np.count_nonzero(each) for each in mask], plane.sum(axis=1), plane.sum(axis=0))
    return np.array([np.average(np.arange(len(p)), weights=p) for p in profiles])
