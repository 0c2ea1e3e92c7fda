"""report.html for a comparison of two scans, with the earlier scan laid over the later one."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from pneumoct.analysis.tables import number
from pneumoct.drawing import Colour, DisplayVolume, Layer, plane_picture, scan_layers, viewer_box
from pneumoct.followup import verdict
from pneumoct.followup.change_map import Fate
from pneumoct.followup.compare import Change
from pneumoct.followup.document import RegionChange
from pneumoct.followup.foci import VOLUME_NOISE_ML
from pneumoct.followup.verdict import interval
from pneumoct.measure.foci import index_of
from pneumoct.report import change_tables, diagram
from pneumoct.report.pages import render
from pneumoct.report.viewer import viewer_data
from pneumoct.segment.segmentation import Segmentation
from pneumoct.segment.upright import Upright
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import Lesion, Pleura
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU
from pneumoct.volume.resample import sampled_plane
from pneumoct.volume.structures import LESIONS, PLEURA, STRUCTURES

VERDICT_FILLS = {
    "worse": "#f6a58f",
    "better": "#a5d5f5",
    "mixed": "#d9c2ec",
    "unchanged": diagram.FILLS[0],
    "withheld": "#fff",
}
_LISTED_PIECES, _LEAST_LISTED_ML = 6, 1

# Warm for worse and cool for better, apart for colour-blind readers too.
_FATE_PARTS = {
    Fate.NEW: ("New", (255, 70, 40)),
    Fate.RESOLVED: ("Resolved", (30, 170, 255)),
    Fate.PERSISTENT: ("Persistent", (255, 215, 60)),
}
# The mapping is smooth, so it is worked out only this many pixels apart.
_STEP_PIXELS = 12

# Beside the map, the scans' masks are outlines, in colours that the map does not have.
_OUTLINE_COLOURS: dict[str, dict[int, Colour]] = {
    LESIONS.name: {Lesion.GROUND_GLASS: (255, 255, 255), Lesion.CONSOLIDATION: (0, 0, 0)},
    PLEURA.name: {Pleura.EFFUSION: (140, 230, 70)},
}
_PRINTED_PLACES, _PRINTED_PIXELS = 3, 380
_OPEN_FOCI, _MOST_FOCI = 10, 200


def change_page(change: Change, *, label: str | None = None, index: str | None = None) -> str:
    document, turn = change.document, change.after.segmentation.turn_degrees
    upright = Upright(change.after.ct.geometry, turn)
    pieces = change.tally.foci[:_LISTED_PIECES] if change.tally else []
    largest = {upright.place(p.voxel): p for p in pieces if p.volume_ml >= _LEAST_LISTED_ML}
    foci = (change.foci or [])[:_MOST_FOCI]
    places = [upright.place(index_of(focus.voxel, change.after.ct)) for focus in foci]
    changed = [place for place, focus in zip(places, foci, strict=True) if focus.has_changed]
    earlier, later, pictures = _views(change, [*largest, *changed])
    return render(
        "change.html",
        change=document,
        label=label or f"{document.before.heading} to {document.after.heading}",
        index=index,
        tables=change_tables,
        noise=verdict,
        focus_noise_ml=VOLUME_NOISE_ML,
        interval=interval(change.days),
        diagram=diagram,
        cells={key: _cell(lobe) for key, lobe in change.lobes.items()},
        fills=VERDICT_FILLS,
        parts=_FATE_PARTS,
        earlier=earlier,
        later=later,
        pictures=pictures,
        largest=largest,
        foci=foci,
        focus_places=places,
        open_foci=max(len(changed), _OPEN_FOCI),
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


def _views(
    change: Change, places: list[tuple[int, ...]]
) -> tuple[dict[str, Any], dict[str, Any], dict[int, list[Array]]]:
    """The data of the earlier pane and of the later one, on one grid, and the pictures for paper.

    Those are both scans by slice number, at the first `places` of the supine later scan.
    """
    scan = change.after
    ct, found = scan.segmentation.supine(scan.ct)
    upright = Upright(scan.ct.geometry, scan.segmentation.turn_degrees)
    layers = _layers(found, mapped=bool(change.tally))
    box = viewer_box(layers, ct.geometry.spacing_mm)
    if not places:
        volume = DisplayVolume.of(scan.ct, scan.segmentation)
        places = [tuple(np.add(volume.key_voxel, [side.start for side in volume.box]).tolist())]
    if change.tally:
        parts = {fate.value: part for fate, part in _FATE_PARTS.items()}
        layers.append(Layer("change", "Map of change", upright.voxels(change.tally.labels), parts))
    later = viewer_data(ct.hu, ct.geometry.spacing_mm, layers, box=box, start=places[0])
    # The earlier scan is sampled at just the voxels that the later pane shows.
    grid, shown = upright.in_scanner, later["scan"]
    steps_mm = grid.steps_mm * np.array(shown["steps"])[:, None]
    grid = Geometry.from_steps(later["shape"], steps_mm, grid.to_patient(np.array(shown["origin"])))
    hu, moved = _earlier_on(change, grid)
    whole = tuple(slice(0, size) for size in grid.shape)
    earlier = viewer_data(hu, later["spacing"], moved, box=whole, start=(0, 0, 0))
    if change.tally:
        # Only its outline, so that what was there before stays visible.
        earlier["layers"].append(later["layers"][-1] | {"outline": True})
    cropped = [replace(layer, labels=layer.labels[box]) for layer in layers]
    stride, pictures = int(shown["steps"][0]), {}
    indices = dict.fromkeys((place[0] - box[0].start) // stride for place in places)
    for index in np.clip([*indices][:_PRINTED_PLACES], 0, len(hu) - 1).tolist():
        pictures[len(ct.hu) - box[0].start - index * stride] = [
            plane_picture(hu, moved, later["spacing"], 0, index, pixels=_PRINTED_PIXELS),
            plane_picture(
                ct.hu[box],
                cropped,
                ct.geometry.spacing_mm,
                0,
                index * stride,
                pixels=_PRINTED_PIXELS,
            ),
        ]
    return earlier | {key: later[key] for key in ("scan", "start", "sides")}, later, pictures


def _layers(found: Segmentation, *, mapped: bool) -> list[Layer]:
    """A scan's masks. With a map, they are hidden at first, and never cover it."""
    layers = [layer for layer in scan_layers(found) if not STRUCTURES[layer.name].optional]
    if not mapped:
        return layers

    def outlined(layer: Layer) -> Layer:
        colours = _OUTLINE_COLOURS.get(layer.name, {})
        parts = {n: (title, colours.get(n, rgb)) for n, (title, rgb) in layer.parts.items()}
        return replace(layer, parts=parts, outline=True, shown=False)

    return [outlined(layer) for layer in layers]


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
        _layers(change.before.segmentation, mapped=bool(change.tally)),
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
