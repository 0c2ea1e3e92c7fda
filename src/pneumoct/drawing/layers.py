"""Masks as overlays, and the part of a scan that is worth showing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.geometry import Array, Box, bounding_box
from pneumoct.volume.structures import DRAWN, Structure

# The two ends of each array axis.
SUPINE_LETTERS = ("IS", "AP", "RL")
_MARGIN_MM = (8.0, 22.0, 22.0)

Parts = Mapping[int, tuple[str, tuple[int, int, int]]]


@dataclass(frozen=True, eq=False)
class Layer:
    """An overlay, voxel for voxel with the scan. `parts` has each label's title and colour."""

    name: str
    title: str
    labels: Array = field(repr=False)
    parts: Parts
    outline: bool = False
    shown: bool = True

    @classmethod
    def of(cls, structure: Structure, labels: Array) -> "Layer":
        parts = {int(part.label): (part.title, part.colour) for part in structure.parts}
        return cls(structure.name, structure.title, labels, parts, structure.drawn == "outline")

    def description(self) -> dict[str, Any]:
        """All but the voxels, as the scripts take it."""
        parts = {int(n): {"title": title, "colour": rgb} for n, (title, rgb) in self.parts.items()}
        about = {"name": self.name, "title": self.title, "outline": self.outline}
        return about | {"shown": self.shown, "parts": parts}


def scan_layers(found: Segmentation) -> list[Layer]:
    """Each drawn structure that is not empty."""
    layers = (Layer.of(structure, found.masks[structure.name].labels) for structure in DRAWN)
    return [layer for layer in layers if layer.labels.max()]


def viewer_box(layers: Sequence[Layer], spacing_mm: Sequence[float]) -> Box:
    margin = tuple(np.ceil(np.divide(_MARGIN_MM, spacing_mm)).astype(int))
    boxes = [bounding_box(layer.labels, margin=margin) for layer in layers if layer.labels.max()]
    return tuple(
        slice(min(side.start for side in sides), max(side.stop for side in sides))
        for sides in zip(*boxes, strict=True)
    )


def busiest_voxel(labels: Array) -> tuple[int, int, int]:
    """A labelled voxel in the fullest row of the fullest slice."""
    index = int(np.argmax([np.count_nonzero(plane) for plane in labels]))
    row = int(np.count_nonzero(labels[index], axis=1).argmax())
    columns = np.flatnonzero(labels[index, row])
    return index, row, int(columns[len(columns) // 2]) if len(columns) else 0
