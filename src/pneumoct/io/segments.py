"""A mask's segments, which may overlap, stacked into layers of labels."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pneumoct.io.naming import shown
from pneumoct.io.segment_names import Meaning, meaning_of, tree_meaning_of
from pneumoct.io.stored import check_layers
from pneumoct.notes import Note
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import LabelMap

_LISTED = 20


@dataclass(frozen=True, eq=False)
class Segment:
    """One structure. `planes` holds a boolean image for each slice on which it is drawn.

    `types` are what its file's codes say it is, and `notes` are warnings for whoever measures it.
    """

    label: int
    name: str
    planes: dict[int, Array]
    types: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, eq=False)
class MaskLayer(LabelMap):
    """Segments that do not overlap, with their `types` and `notes` by label.

    `chosen` has the labels that the user asked for. `is_numbered` is false where the numbers only
    count the segments, as in a DICOM file or a folder, and so mean nothing.
    """

    types: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    notes: Mapping[int, tuple[Note, ...]] = field(default_factory=dict)
    chosen: frozenset[int] = frozenset()
    is_numbered: bool = True

    @classmethod
    def of(cls, mask: LabelMap) -> MaskLayer:
        return mask if isinstance(mask, MaskLayer) else cls(**vars(mask))

    def meaning(self, label: int) -> Meaning | None:
        return meaning_of(self.names.get(label, ""), self.types.get(label, ()))

    def tree_meaning(self, label: int) -> Meaning | None:
        return tree_meaning_of(self.names.get(label, ""), self.types.get(label, ()))


def in_layers(segments: Iterable[Segment], geometry: Geometry, source: str) -> list[MaskLayer]:
    """Each segment goes into the first layer in which it overlaps no other."""
    layers: list[tuple[Array, dict[int, str]]] = []
    types, notes = {}, {}
    for segment in segments:
        drawn = segment.planes.items()
        for labels, names in layers:
            free = segment.label not in names and segment.label <= np.iinfo(labels.dtype).max
            if free and not any(labels[index][inside].any() for index, inside in drawn):
                break
        else:
            check_layers(source, geometry.shape, len(layers) + 1)
            labels, names = np.zeros(geometry.shape, np.min_scalar_type(segment.label)), {}
            layers.append((labels, names))
        names[segment.label] = segment.name
        types[segment.label], notes[segment.label] = segment.types, segment.notes
        for index, inside in drawn:
            labels[index][inside] = segment.label
    return [
        MaskLayer(labels, geometry, names=names, types=types, notes=notes, is_numbered=False)
        for labels, names in layers
    ]


def planes_of(inside: Array) -> dict[int, Array]:
    return {index: plane for index, plane in enumerate(inside) if plane.any()}


def label_counts(labels: Array) -> dict[int, int]:
    """The voxels of each label that is present, the commonest first."""
    counts = np.zeros(int(labels.max()) + 1, np.int64)
    for plane in labels:
        counts += np.bincount(plane[plane > 0], minlength=len(counts))
    present = sorted(np.flatnonzero(counts).tolist(), key=lambda label: -counts[label])
    return {label: int(counts[label]) for label in present}


def labels_present(labels: Array) -> list[int]:
    return sorted(label_counts(labels))


def listed_segments(segments: Sequence[tuple[LabelMap, int]]) -> str:
    """For an error. A name may be the patient's, so it is withheld where paths are."""
    entries = [
        shown(f"{label} '{layer.names[label]}'", str(label)) if label in layer.names else str(label)
        for layer, label in sorted(segments, key=lambda segment: segment[1])
    ]
    more = f" and {len(entries) - _LISTED} more" if len(entries) > _LISTED else ""
    return ", ".join(entries[:_LISTED]) + more or "none"


def segment_notes(segments: Iterable[tuple[LabelMap, int]]) -> tuple[Note, ...]:
    layers = ((layer, label) for layer, label in segments if isinstance(layer, MaskLayer))
    notes = (note for layer, label in layers for note in layer.notes.get(label, ()))
    return tuple(dict.fromkeys(notes))
