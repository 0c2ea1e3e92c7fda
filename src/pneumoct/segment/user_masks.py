"""Making sense of masks from other tools."""

import cv2
import numpy as np
from scipy import ndimage

from pneumoct.errors import InputError
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Lesion, Lobe, Side
from pneumoct.volume.geometry import Array, bounding_box

# The label of the left upper lobe; the other four follow in the same order in all three.
_FIRST_LOBE_LABELS = {"lungmask": 1, "TotalSegmentator 2": 10, "TotalSegmentator 1": 13}
_ABOVE = (
    (Lobe.LEFT_UPPER, Lobe.LEFT_LOWER),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_MIDDLE),
    (Lobe.RIGHT_UPPER, Lobe.RIGHT_LOWER),
)
# Two lungs' centres are half their joint width apart; two lobes' far less, even of one lung.
_SIDES_APART = 0.35
_NEAREST_LOBE_VOXELS = 4_000_000


def labels_present(labels: Array) -> list[int]:
    counts = np.zeros(int(labels.max()) + 1, np.int64)
    for plane in labels:
        counts += np.bincount(plane[plane > 0], minlength=len(counts))
    return np.flatnonzero(counts).tolist()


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


def as_lungs(labels: Array, name: str) -> tuple[Array, bool]:
    """The lungs, and whether they are numbered by side or are still one binary mask."""
    present = labels_present(labels)
    if len(present) > 2:
        return relabelled(as_lobes(labels, name), SIDE_OF_LOBE), True
    if len(present) < 2:
        return labels > 0, False
    # Tools disagree on which side is 1, so the position decides.
    centres = {label: _centre(labels == label) for label in present}
    right, left = sorted(present, key=lambda label: centres[label][2])
    if not _side_by_side(centres[right], centres[left], labels):
        # They are parts of the lungs, such as two lobes.
        return labels > 0, False
    table = np.zeros(max(present) + 1)
    table[[right, left]] = Side.RIGHT, Side.LEFT
    return relabelled(labels, table), True


def as_lesions(labels: Array, name: str) -> tuple[Array, bool]:
    """The lesions, and whether they are numbered by kind or are still one binary mask."""
    present = labels_present(labels)
    if Lesion.CONSOLIDATION in present and set(present) <= set(Lesion):
        return labels.astype(np.uint8), True
    if len(present) > 1:
        raise InputError(
            f"{name} has the labels {present[:12]}. Give a binary mask, or one with 1 for ground "
            "glass and 2 for consolidation."
        )
    return labels > 0, False


def complete_lobes(lobes: Array, lungs: Array, spacing_mm: tuple[float, ...]) -> int:
    """Trim lobes to their own lung and extend them to fill it, in place. Count what is filled."""
    lobes *= relabelled(lobes, SIDE_OF_LOBE) == lungs
    filled = 0
    for side in Side:
        lung = lungs == side.value
        if not (open_voxels := np.count_nonzero(lung & (lobes == 0))):
            continue
        box = bounding_box(lung)
        boxed, lung = lobes[box], lung[box]
        stride = int(np.ceil((lung.size / _NEAREST_LOBE_VOXELS) ** (1 / 3)))
        coarse = (boxed * lung)[::stride, ::stride, ::stride]
        if not coarse.any():
            raise InputError(f"The lobe mask has no lobe in the {side.name.lower()} lung.")
        nearest = ndimage.distance_transform_edt(coarse == 0, spacing_mm, False, True)
        coarse = coarse[tuple(nearest)]
        for index, plane in enumerate(boxed):
            rows, columns = np.nonzero(lung[index] & (plane == 0))
            plane[rows, columns] = coarse[index // stride, rows // stride, columns // stride]
        filled += int(open_voxels)
    return filled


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
