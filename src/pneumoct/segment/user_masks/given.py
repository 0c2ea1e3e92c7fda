"""A user's mask in this product's numbering: by its segments' names, or else by its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.masks import merged
from pneumoct.notes import Code, Note
from pneumoct.segment.user_masks import numbering as user_masks
from pneumoct.segment.user_masks.segment_names import UNNUMBERED, may_be_lesion, meaning_of
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Pleura
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap
from pneumoct.volume.structures import LESIONS, LOBES, LUNGS, STRUCTURES, Structure

_PLEURAL_AIR_HU = -500

_Meanings = dict[int, tuple[Structure, int] | None]


@dataclass(frozen=True, eq=False)
class GivenMask:
    """Labels voxel for voxel with the scan, in memory of their own; some may be `UNNUMBERED`.

    `stated` is true where names or the user say what the labels mean, and not numbers alone.
    """

    labels: Array
    stated: bool
    notes: tuple[Note, ...] = ()


def given_mask(structure: Structure, layers: Sequence[LabelMap], ct: CTVolume) -> GivenMask:
    """One structure, from the layers of a file that may hold others too."""
    name = f"The {structure.noun} mask"
    meanings = [{n: meaning_of(own) for n, own in layer.names.items()} for layer in layers]
    found = {meaning[0].name for own in meanings for meaning in own.values() if meaning}
    # Our own files' names say no more than their numbers, and programs pass such headers on.
    ours = [own for own in STRUCTURES.values() if [own.names] == [layer.names for layer in layers]]
    if ours or not found:
        labels, strays = user_masks.by_numbers(structure, _merged(layers, ct, name), name)
        message = (
            f"{name} has a few voxels of the labels {strays[:12]}, which were taken for slips."
        )
        notes = (Note(Code.USER_MASK, message),) if strays else ()
        return GivenMask(labels, structure in ours, notes)
    if structure.name not in found and not (structure is LUNGS and LOBES.name in found):
        examples = " or ".join(repr(part.title) for part in structure.parts[:2])
        raise InputError(
            f"{name} has segments named as {' and '.join(sorted(found))}, but none as "
            f"{structure.name}. Give them names such as {examples}."
        )
    labels, left_out = np.zeros(ct.hu.shape, np.uint8), 0
    for layer, own in zip(layers, meanings, strict=True):
        if table := _numbering(structure, layer, own, alone=found == {structure.name}):
            _add(labels, user_masks.renumbered(ct.aligned(layer, name), table))
        left_out += sum(label not in table and not meaning for label, meaning in own.items())
    message = f"{name} has {left_out} segment(s) with other names, which were left out."
    notes = (Note(Code.USER_MASK, message),) if left_out else ()
    return GivenMask(user_masks.checked_by_position(structure, labels, name), True, notes)


def pleura_kinds(pleura: Array, hu: Array) -> Array:
    """A pleura mask whose unnumbered voxels are fluid or air, by their density."""
    if pleura.max() < UNNUMBERED:
        return pleura
    unknown, pleura = pleura == UNNUMBERED, pleura.copy()
    pleura[unknown] = np.where(hu[unknown] < _PLEURAL_AIR_HU, Pleura.PNEUMOTHORAX, Pleura.EFFUSION)
    return pleura


def _numbering(
    structure: Structure, layer: LabelMap, meanings: _Meanings, *, alone: bool
) -> dict[int, int]:
    """Our label for each of a layer's that belongs to the structure."""
    table = {}
    for label, meaning in meanings.items():
        if meaning and meaning[0] is structure:
            table[label] = meaning[1]
        elif meaning and meaning[0] is LOBES and structure is LUNGS:
            table[label] = UNNUMBERED if meaning[1] == UNNUMBERED else SIDE_OF_LOBE[meaning[1]]
    if table and structure in (LUNGS, LOBES):
        # Within one layer a lesion takes its voxels from the lung in which it lies.
        table |= {n: UNNUMBERED for n, own in meanings.items() if own and own[0] is LESIONS}
    if alone and structure is LESIONS:
        # Beside nothing but lesions, leaving out a segment of unknown name would lower the score.
        unknown = (n for n in user_masks.labels_present(layer.labels) if n not in table)
        table |= {n: UNNUMBERED for n in unknown if may_be_lesion(layer.names.get(n, ""))}
    return table


def _add(labels: Array, layer: Array) -> None:
    """Where layers overlap, a part counts before no part, and consolidation before ground glass."""
    for plane, new in zip(labels, layer, strict=True):
        if new.any():
            stronger = (plane == UNNUMBERED) | ((new > plane) & (new != UNNUMBERED))
            np.copyto(plane, new, where=(new > 0) & ((plane == 0) | stronger))


def _merged(layers: Sequence[LabelMap], ct: CTVolume, name: str) -> Array:
    try:
        mask = merged(list(layers))
    except InputError as error:
        raise InputError(
            f"{name} has segments that overlap, and their names do not say which are meant. Name "
            "them, such as 'Left lung', 'Right lower lobe', 'Lesion' or 'Effusion'."
        ) from error
    return ct.aligned(mask, name)
