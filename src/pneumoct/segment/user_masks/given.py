"""A user's mask in this product's numbering: by what its segments are, or else by its numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.masks import merged
from pneumoct.io.segment_names import is_placeholder
from pneumoct.io.segments import MaskLayer, labels_present, listed_segments, segment_notes
from pneumoct.notes import Code, Note
from pneumoct.segment.user_masks import numbering, trees
from pneumoct.segment.user_masks.numbering import UNNUMBERED, renumbered
from pneumoct.volume.anatomy import Lobe
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume, LabelMap
from pneumoct.volume.structures import LESIONS, LOBES, LUNGS, PLEURA, STRUCTURES, Structure

_HOW_TO_NAME = "Name those that count after the mask's path, as in FILE#NAME,NAME or FILE#1,2."


@dataclass(frozen=True, eq=False)
class GivenMask:
    """Labels voxel for voxel with the scan, in memory of their own; some may be `UNNUMBERED`.

    `stated` is true where names or the user say what the labels mean, and not numbers alone.
    """

    labels: Array
    stated: bool
    notes: tuple[Note, ...] = ()


def given_mask(structure: Structure, masks: Sequence[LabelMap], ct: CTVolume) -> GivenMask:
    """One structure, from the layers of a file that may hold others too."""
    name = f"The {structure.noun} mask"
    layers = [MaskLayer.of(mask) for mask in masks]
    # Our own files' names say no more than their numbers, and programs pass such headers on.
    ours = [known for known in STRUCTURES.values() if [known.names] == [m.names for m in layers]]
    if layers[0].is_numbered and (ours or _has_only_numbers(layers)):
        given = _by_numbers(structure, layers, ct, name, stated=structure in ours)
    else:
        given = _by_names(structure, _with_lone_segment_chosen(layers), ct, name)
        if structure is PLEURA:
            return replace(given, labels=numbering.with_pleura_kinds(given.labels, ct.hu))
    if structure.optional:
        labels, notes = trees.checked(structure, given.labels, ct, name)
        return replace(given, labels=labels, notes=(*given.notes, *notes))
    return given


def structures_named(masks: Sequence[LabelMap]) -> set[str]:
    """Those that a mask's segments are known to be. Empty if the user has chosen segments."""
    layers = [MaskLayer.of(mask) for mask in masks]
    meanings = (layer.meaning(label) for layer in layers for label in layer.names)
    found = {meaning.structure.name for meaning in meanings if meaning and meaning.structure}
    return set() if any(layer.chosen for layer in layers) else found


def whole_mask(masks: Sequence[LabelMap], ct: CTVolume) -> GivenMask:
    """All of a mask that need be no structure of ours, if it is plain that all of it is meant."""
    layers = _with_lone_segment_chosen([MaskLayer.of(mask) for mask in masks])
    segments = [(layer, label) for layer in layers for label in layer.names]
    is_label_map = len(layers) == 1 and layers[0].is_numbered
    if not (is_label_map or any(layer.chosen for layer in layers)):
        raise InputError(
            f"The mask has several segments. Choose one with `label`: {listed_segments(segments)}. "
            "Or name some after the mask's path, as in FILE#NAME,NAME."
        )
    inside = ct.aligned(layers[0]) > 0
    for layer in layers[1:]:
        inside |= ct.aligned(layer) > 0
    return GivenMask(inside, True, segment_notes(segments))


def _has_only_numbers(layers: list[MaskLayer]) -> bool:
    names = (name for layer in layers for name in layer.names.values())
    return all(map(is_placeholder, names)) and not any(layer.chosen for layer in layers)


def _with_lone_segment_chosen(layers: list[MaskLayer]) -> list[MaskLayer]:
    """Whoever gives a file of one segment means that one, unless it is known as something else."""
    if len(layers) > 1 or len(layers[0].names) != 1:
        return layers
    layer, (label,) = layers[0], layers[0].names
    return layers if layer.meaning(label) else [replace(layer, chosen=frozenset({label}))]


def _by_numbers(
    structure: Structure, layers: list[MaskLayer], ct: CTVolume, name: str, *, stated: bool
) -> GivenMask:
    by_numbers = trees.by_numbers if structure.optional else numbering.by_numbers
    labels, notes = by_numbers(
        structure, ct.aligned(merged(layers), name), ct.hu, name, stated=stated
    )
    return GivenMask(labels, stated, tuple(notes))


def _by_names(structure: Structure, layers: list[MaskLayer], ct: CTVolume, name: str) -> GivenMask:
    tables = {layer: _our_labels(structure, layer) for layer in layers}
    counted = [(layer, label) for layer, table in tables.items() for label in table]
    if not counted:
        segments = listed_segments([(layer, label) for layer in layers for label in layer.names])
        raise InputError(
            f"{name} has segments, but none as {structure.name} by its name or type: {segments}. "
            f"{_HOW_TO_NAME}"
        )
    notes = segment_notes(counted)
    if structure is LOBES and all(tables[layer][n] == UNNUMBERED for layer, n in counted):
        # The user has chosen segments whose names do not say which lobe each is.
        return replace(_by_numbers(structure, layers, ct, name, stated=False), notes=notes)
    labels = np.zeros(ct.hu.shape, np.uint8)
    for layer, table in tables.items():
        if table:
            _add(labels, renumbered(_checked(structure, layer, table, ct, name), table))
    doubtful = [
        (layer, label)
        for layer, table in tables.items()
        for label in _doubtful(structure, layer, table, labels, ct, name)
    ]
    if doubtful:
        raise InputError(
            f"{name} has segments that may be {structure.name} too, though no name or type says "
            f"so: {listed_segments(doubtful)}. Known as {structure.name} are: "
            f"{listed_segments(counted)}. {_HOW_TO_NAME}"
        )
    meanings = (m.meaning(n) for m, table in tables.items() for n in m.names if n not in table)
    if left_out := sum(not (meaning and meaning.structure) for meaning in meanings):
        message = f"{name} has {left_out} segment(s) of other things, which were left out."
        notes += (Note(Code.USER_MASK, message),)
    labels, warnings = numbering.checked_by_position(structure, labels, name)
    return GivenMask(labels, True, (*notes, *warnings))


def _our_labels(structure: Structure, layer: MaskLayer) -> dict[int, int]:
    """Our label for each of a layer's that belongs to the structure."""
    table = dict.fromkeys(layer.chosen, UNNUMBERED)
    meaning_of = layer.tree_meaning if structure.optional else layer.meaning
    meanings = {label: meaning for label in layer.names if (meaning := meaning_of(label))}
    for label, meaning in meanings.items():
        if meaning.structure is structure:
            table[label] = meaning.part or UNNUMBERED
        elif meaning.structure is LOBES and structure is LUNGS and meaning.part:
            table[label] = Lobe(meaning.part).side
    if table and structure in (LUNGS, LOBES):
        # Within one layer a lesion takes its voxels from the lung in which it lies.
        table |= {n: UNNUMBERED for n, meaning in meanings.items() if meaning.structure is LESIONS}
    return table


def _checked(
    structure: Structure, layer: MaskLayer, table: dict[int, int], ct: CTVolume, name: str
) -> Array:
    """The layer on the scan's grid. "Lung_GTV" may also be the lungs without the tumour."""
    labels = ct.aligned(layer, name)
    named = (n for n in table.keys() - layer.chosen if "lung" in layer.names[n].casefold())
    for label in named if structure is LESIONS else ():
        if table[label] == UNNUMBERED and numbering.is_plain_lung(labels == label, ct):
            raise InputError(
                f"{name} has the segment {listed_segments([(layer, label)])}, which is named as a "
                f"lesion but lies on plain lung. {_HOW_TO_NAME}"
            )
    return labels


def _doubtful(
    structure: Structure,
    layer: MaskLayer,
    table: dict[int, int],
    counted: Array,
    ct: CTVolume,
    name: str,
) -> list[int]:
    """The unknown segments of a layer whose absence might make the chest look better than it is."""
    if not layer.is_numbered and all(n in table or layer.meaning(n) for n in layer.names):
        return []
    unknown = [n for n in labels_present(layer.labels) if n not in table and not layer.meaning(n)]
    if not unknown or structure not in (LUNGS, LOBES):
        return unknown
    rest = numbering.Remainder(ct.aligned(layer, name), counted, ct.hu)
    return [label for label in rest.large() if label in unknown and rest.may_be_lung(label)]


def _add(labels: Array, layer: Array) -> None:
    """Where layers overlap, a part counts before no part, and consolidation before ground glass."""
    for plane, new in zip(labels, layer, strict=True):
        if new.any():
            stronger = (plane == UNNUMBERED) | ((new > plane) & (new != UNNUMBERED))
            np.copyto(plane, new, where=(new > 0) & ((plane == 0) | stronger))
