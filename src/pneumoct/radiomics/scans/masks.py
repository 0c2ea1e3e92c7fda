"""Which voxels of a user's mask to take features from, and what that region is called."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.segments import labels_present, listed_segments
from pneumoct.notes import Note
from pneumoct.segment.user_masks.given import given_mask, structures_named, whole_mask
from pneumoct.volume.geometry import Array, Box, blank_labels, bounds_of
from pneumoct.volume.images import CTVolume, LabelMap
from pneumoct.volume.structures import LOBES, LUNGS, STRUCTURES, Structure

_SMALL_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class MaskRegion:
    """`inside` is voxel for voxel with the scan, and `box` is the smallest around it."""

    inside: Array
    box: Box
    name: str
    notes: tuple[Note, ...]


def mask_region(
    ct: CTVolume, layers: Sequence[LabelMap], label: int | str | None, region: str | None
) -> MaskRegion:
    name = unnamed_region(label)
    if label is not None:
        layer, number = one_segment(layers, label)
        inside, box = _only(ct.aligned(layer), number)
        if box is None:
            raise no_label(layers, label)
        return MaskRegion(inside, box, name, ())
    if structure := _named_structure(layers, region):
        given = given_mask(structure, layers, ct)
        name = name if structure is LUNGS else structure.name
    else:
        given = whole_mask(layers, ct)
    if (box := bounds_of(inside := given.labels.astype(bool, copy=False))) is None:
        raise InputError("The mask is empty.")
    return MaskRegion(inside, box, name, given.notes)


def unnamed_region(label: int | str | None) -> str:
    return "mask" if label is None else f"label {label}".casefold()


def _named_structure(layers: Sequence[LabelMap], region: str | None) -> Structure | None:
    """The one that is asked for, or else the lungs, or else the only one that the names show."""
    found = structures_named(layers)
    if found and region in STRUCTURES:
        return STRUCTURES[region]
    if region is None and found & {LUNGS.name, LOBES.name}:
        return LUNGS
    if len(found) > 1 or found & {LUNGS.name, LOBES.name}:
        raise InputError(
            f"The mask holds {' and '.join(sorted(found))}. Choose one with `region`, or a "
            f"segment with `label`: {_listed(layers)}."
        )
    return STRUCTURES[found.pop()] if found else None


def one_segment(layers: Sequence[LabelMap], label: int | str) -> tuple[LabelMap, int]:
    """The layer that has this number or name, and the number."""
    if isinstance(label, str):
        matches = [
            (layer, number)
            for layer in layers
            for number, name in layer.names.items()
            if name.casefold() == label.casefold()
        ]
    else:
        # Whether a single layer has the label shows when its voxels are taken.
        holding = (one for one in layers if len(layers) == 1 or (one.labels == label).any())
        matches = [(layer, label) for layer in holding if label]
    if not matches:
        raise no_label(layers, label)
    if len(matches) > 1:
        raise InputError(f"Several segments match label {label}. The mask has {_listed(layers)}.")
    return matches[0]


def _only(labels: Array, number: int) -> tuple[Array, Box | None]:
    """One label and its bounds, with one pass over the whole of a scan's mask."""
    if (outer := bounds_of(labels)) is None:
        return np.zeros(labels.shape, bool), None
    if number == 1 and labels.itemsize == 1 and labels[outer].max() == 1:
        return labels.view(bool), outer
    # For a nodule, clearing a whole scan's worth of memory would take longer than its features.
    is_small = labels[outer].size < _SMALL_SHARE * labels.size
    inside = blank_labels(labels.shape, mostly_blank=is_small).view(bool)
    inner = bounds_of(np.equal(labels[outer], number, out=inside[outer]))
    if inner is None:
        return inside, None
    sides = zip(outer, inner, strict=True)
    return inside, tuple(slice(a.start + b.start, a.start + b.stop) for a, b in sides)


def no_label(layers: Sequence[LabelMap], label: int | str) -> InputError:
    return InputError(f"The mask has no label {label}; it has {_listed(layers)}.")


def _listed(layers: Sequence[LabelMap]) -> str:
    return listed_segments([(layer, n) for layer in layers for n in labels_present(layer.labels)])
