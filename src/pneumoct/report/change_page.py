"""report.html for a comparison of two scans, with the earlier scan laid over the later one.

The terminal shows the same tables.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from pneumoct.analysis.tables import READING_ORDER, number
from pneumoct.drawing import Layer, scan_layers, viewer_box
from pneumoct.followup import verdict
from pneumoct.followup.change_map import Fate
from pneumoct.followup.compare import Change
from pneumoct.followup.document import ChangeDocument, Difference, RegionChange
from pneumoct.followup.verdict import interval
from pneumoct.report import diagram
from pneumoct.report.pages import render
from pneumoct.report.viewer import viewer_data
from pneumoct.segment.upright import Upright
from pneumoct.threads import in_threads
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import sampled_plane

VERDICT_FILLS = {
    "worse": "#f6a58f",
    "better": "#a5d5f5",
    "mixed": "#d9c2ec",
    "unchanged": diagram.FILLS[0],
    "withheld": "#fff",
}
_LISTED_FOCI, _LEAST_LISTED_ML = 6, 1

# Warm for worse and cool for better, apart for colour-blind readers too.
_FATE_PARTS = {
    Fate.NEW: ("New", (255, 70, 40)),
    Fate.RESOLVED: ("Resolved", (30, 170, 255)),
    Fate.PERSISTENT: ("Persistent", (255, 215, 60)),
}
# The mapping is smooth, so it is worked out only this many pixels apart.
_STEP_PIXELS = 12

_MAPPED = {
    "new_ml": "New ml",
    "resolved_ml": "Resolved ml",
    "persistent_ml": "Persistent ml",
    "consolidated_ml": "Became consolidation ml",
}
# Each with its title and decimals.
_OF_LOBES = {
    "score": ("Points", 0),
    "opacity_percent": ("Opacity %", 1),
    "volume_ml": ("Volume ml", 0),
    "mass_g": ("Mass g", 0),
}
_OF_LUNGS = {
    "score": ("Severity score", 0),
    "opacity_ml": ("Opacity, ml", 0),
    "opacity_percent": ("Opacity, % of the volume", 1),
    "opacity_mass_percent": ("Opacity, % of the weight", 1),
    "ground_glass_percent": ("Ground glass, %", 1),
    "consolidation_percent": ("Consolidation, %", 1),
    "volume_ml": ("Lung volume, ml", 0),
    "mean_hu": ("Mean density, HU", 0),
    "mass_g": ("Lung mass, g", 0),
    "effusion_ml": ("Effusion, ml", 0),
    "pneumothorax_ml": ("Pneumothorax, ml", 0),
}


def change_page(change: Change, *, label: str | None = None, index: str | None = None) -> str:
    earlier, later = _viewers(change)
    foci = change.tally.foci[:_LISTED_FOCI] if change.tally else []
    upright = Upright(change.after.ct.geometry, change.after.segmentation.turn_degrees)
    return render(
        "change.html",
        change=change.document,
        label=label or f"{change.document.before.heading} to {change.document.after.heading}",
        index=index,
        region_table=region_table(change.document),
        lung_table=lung_table(change.document),
        noise=verdict,
        interval=interval(change.days),
        diagram=diagram,
        cells={key: _cell(lobe) for key, lobe in change.lobes.items()},
        fills=VERDICT_FILLS,
        parts=_FATE_PARTS,
        earlier=earlier,
        later=later,
        foci=[
            (focus, upright.place(focus.voxel))
            for focus in foci
            if focus.volume_ml >= _LEAST_LISTED_ML
        ],
    )


def _cell(lobe: RegionChange) -> diagram.Cell:
    """The net volume of new opacity or, without a map, the change in the opaque share."""
    if lobe.opacity_percent.change is None:
        figure = number(None)
    elif lobe.new_ml is None or lobe.resolved_ml is None:
        figure = f"{number(lobe.opacity_percent.change, 1, signed=True)}%"
    else:
        figure = f"{number(lobe.new_ml - lobe.resolved_ml, 0, signed=True)} ml"
    absent = not lobe.volume_ml.after
    word = (
        "absent"
        if absent
        else {"unchanged": "same", "withheld": ""}.get(lobe.verdict, lobe.verdict)
    )
    return diagram.Cell(figure, word, VERDICT_FILLS[lobe.verdict], absent=absent)


def _viewers(change: Change) -> tuple[dict[str, Any], dict[str, Any]]:
    """The data of the earlier pane and of the later one, on one grid."""
    scan = change.after
    ct, found = scan.segmentation.supine(scan.ct)
    upright = Upright(scan.ct.geometry, scan.segmentation.turn_degrees)
    layers, start = scan_layers(found), None
    box = viewer_box(layers, ct.geometry.spacing_mm)
    if change.tally:
        labels = upright.voxels(change.tally.labels)
        parts = {fate.value: part for fate, part in _FATE_PARTS.items()}
        layers = [Layer("change", "Map of change", labels, parts), *_hidden(layers)]
        if change.tally.foci:
            start = upright.place(change.tally.foci[0].voxel)
    later = viewer_data(ct.hu, ct.geometry.spacing_mm, layers, box=box, start=start)
    # The earlier scan is sampled at just the voxels that the later pane shows.
    grid, shown = upright.in_scanner, later["scan"]
    steps_mm = grid.steps_mm * np.array(shown["steps"])[:, None]
    grid = Geometry.from_steps(later["shape"], steps_mm, grid.to_patient(np.array(shown["origin"])))
    hu, layers = _earlier_on(change, grid)
    whole = tuple(slice(0, size) for size in grid.shape)
    earlier = viewer_data(
        hu,
        later["spacing"],
        _hidden(layers) if change.tally else layers,
        box=whole,
        start=(0, 0, 0),
    )
    if change.tally:
        # Only its outline, so that what was there before stays visible.
        earlier["layers"].insert(0, later["layers"][0] | {"outline": True})
    return earlier | {key: later[key] for key in ("scan", "start", "sides")}, later


def _hidden(layers: list[Layer]) -> list[Layer]:
    return [replace(layer, shown=False) for layer in layers]


def _earlier_on(change: Change, grid: Geometry) -> tuple[Array, list[Layer]]:
    """The earlier scan and its masks, at the places that match the voxels of a later grid."""
    source, (count, rows, columns) = change.before.ct.geometry, grid.shape
    # A cell further on each side than the picture, since enlarging repeats the outermost values.
    axes = [
        (np.arange(-1, size // _STEP_PIXELS + 2) + 0.5) * _STEP_PIXELS - 0.5
        for size in (rows, columns)
    ]
    indices = np.stack(np.meshgrid(np.arange(count), *axes, indexing="ij"), axis=-1)
    places_mm = change.correspondence(grid.to_patient(indices))
    coarse = source.to_index(places_mm).astype(np.float32)
    picture = np.s_[_STEP_PIXELS : _STEP_PIXELS + rows, _STEP_PIXELS : _STEP_PIXELS + columns]
    voxels, layers = (
        np.ascontiguousarray(change.before.ct.hu),
        scan_layers(change.before.segmentation),
    )
    masks = [np.ascontiguousarray(layer.labels) for layer in layers]
    hu, moved = np.empty(grid.shape, np.int16), [np.empty(grid.shape, np.uint8) for _ in layers]

    def fill(index: int) -> None:
        places = [
            cv2.resize(along, None, fx=_STEP_PIXELS, fy=_STEP_PIXELS)[picture]
            for along in cv2.split(coarse[index])
        ]
        inside, offsets = np.ones((rows, columns), bool), np.zeros((rows, columns), np.int32)
        for along, size in zip(places, source.shape, strict=True):
            inside &= (along > -0.5) & (along < size - 0.5)
            offsets = offsets * size + (along + 0.5).astype(np.int32)
        hu[index] = np.where(inside, sampled_plane(voxels, *places), AIR_HU)
        for mask, target in zip(masks, moved, strict=True):
            target[index] = mask.take(offsets, mode="clip") * inside

    in_threads(fill, range(count))
    return hu, [replace(layer, labels=labels) for layer, labels in zip(layers, moved, strict=True)]


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def shown(value: float | None, digits: int = 0, *, signed: bool = False) -> str:
    """With a plain minus sign, which every terminal has."""
    return number(value, digits, signed=signed).replace("\u2212", "-")


def from_to(figure: Difference, digits: int = 0) -> str:
    return f"{shown(figure.before, digits)} to {shown(figure.after, digits)}"


def region_table(document: ChangeDocument, *, brief: bool = False) -> TextTable:
    """Each lobe, each lung and both. A `brief` one fits a terminal."""
    mapped = {} if document.map_withheld else dict(list(_MAPPED.items())[: 3 if brief else None])
    measured = {"score": _OF_LOBES["score"]} if brief and mapped else _OF_LOBES
    return TextTable(
        ["Region", "Verdict", *mapped.values(), *(title for title, _ in measured.values())],
        [
            [
                title,
                region.verdict,
                *(shown(getattr(region, name)) for name in mapped),
                *(from_to(getattr(region, name), column[1]) for name, column in measured.items()),
            ]
            for title, region in _regions(document)
        ],
    )


def lung_table(document: ChangeDocument) -> TextTable:
    rows = []
    for name, (title, digits) in _OF_LUNGS.items():
        figure = getattr(document.lungs, name)
        values = (shown(value, digits) for value in (figure.before, figure.after))
        rows.append([title, *values, shown(figure.change, digits, signed=True)])
    return TextTable(["Both lungs", "Before", "After", "Change"], rows)


def _regions(document: ChangeDocument) -> Iterator[tuple[str, RegionChange]]:
    yield from ((lobe.title_text, document.lobes[lobe.key]) for lobe in READING_ORDER)
    yield from ((f"{key.capitalize()} lung", side) for key, side in document.sides.items())
    yield "Both lungs", document.lungs
