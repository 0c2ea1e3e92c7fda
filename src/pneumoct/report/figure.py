"""Matplotlib figures of a scan under its masks: slices, or the 3D view."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib import patheffects, pyplot
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from pneumoct.drawing import (
    PLANES,
    SUPINE_LETTERS,
    BandOverlay,
    DisplayVolume,
    Layer,
    section,
    side_letters,
)
from pneumoct.report.surfaces import PIXEL_MM, Viewpoint, surface_picture
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Side
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import Window

# One panel fills a column of a journal's page, and several its width.
_COLUMN_INCHES, _PAGE_INCHES, _DOTS_PER_INCH = 4.2, 7.2, 200
_LEGEND_ROW_INCHES, _TEXT_POINTS = 0.17, 7
_SCALE_BAR_MM = 50
_HALO = [patheffects.withStroke(linewidth=1.8, foreground="black")]


def slice_figure(
    volume: DisplayVolume,
    axis: int,
    indices: Sequence[int],
    window: Window,
    overlays: Sequence[Layer | BandOverlay],
    *,
    legend: bool,
    ax: Axes | None,
) -> Figure:
    """A panel for each of the volume's `indices` along an axis. Its coordinates are millimetres."""
    height_mm, width_mm = np.delete(np.multiply(volume.hu.shape, volume.spacing_mm), axis)
    extent = (0, width_mm, height_mm, 0)
    panels = [ax] if ax else _panels(len(indices), height_mm / width_mm)
    keys: dict[tuple[int, int], Artist] = {}
    for panel, index in zip(panels, indices, strict=True):
        hu, lungs = section(volume.hu, axis, index), section(volume.lungs, axis, index)
        low, high = (window.level_hu + half * window.width_hu for half in (-0.5, 0.5))
        panel.imshow(
            hu, "gray", vmin=low, vmax=high, extent=extent, aspect="equal", interpolation="bilinear"
        )
        for number, overlay in enumerate(overlays):
            if isinstance(overlay, BandOverlay):
                plane = overlay.layer(hu, lungs > 0)
            else:
                plane = replace(overlay, labels=section(overlay.labels, axis, index))
            (_outline if plane.outline else _fill)(panel, plane, extent)
            keys |= _keys(number, plane, lines=plane.outline)
        left, right = tuple(side_letters(axis))
        caption = f"{PLANES[axis]} {volume.slice_number(axis, index)}"
        if axis == 2 and lungs.any():
            caption += f", {Side(np.median(SIDE_OF_LOBE[lungs[lungs > 0]]).astype(int)).key} lung"
        _write(panel, left, 0, 0.5, bold=True)
        _write(panel, right, 1, 0.5, bold=True)
        _write(panel, caption, 0, 1)
        panel.set(xlim=extent[:2], ylim=extent[2:])
        panel.set_axis_off()
    _scale_bar(panels[-1], width_mm, height_mm)
    return _finished(panels[0], [keys[n] for n in sorted(keys) if legend], whole=ax is None)


def surface_figure(
    layers: Sequence[Layer],
    spacing_mm: Sequence[float],
    viewpoints: Sequence[Viewpoint],
    *,
    legend: bool,
    ax: Axes | None,
) -> Figure:
    """A panel for each viewpoint, all to one scale."""
    pictures = [surface_picture(layers, spacing_mm, viewpoint) for viewpoint in viewpoints]
    height_mm, width_mm = PIXEL_MM * np.max([one.shape[:2] for one in pictures], axis=0)
    panels = [ax] if ax else _panels(len(pictures), height_mm / width_mm)
    for panel, picture, viewpoint in zip(panels, pictures, viewpoints, strict=True):
        up_mm, right_mm = np.multiply(picture.shape[:2], PIXEL_MM / 2)
        panel.imshow(picture, extent=(-right_mm, right_mm, -up_mm, up_mm), aspect="equal")
        panel.set(xlim=(-width_mm / 2, width_mm / 2), ylim=(-height_mm / 2, height_mm / 2))
        panel.set_axis_off()
        for letters, way in zip(SUPINE_LETTERS, viewpoint.axes[:2].T, strict=True):
            # An axis that points at the viewer has no place in the picture.
            for letter, sign in (
                zip(letters, (-1, 1), strict=True) if math.hypot(*way) > 0.71 else ()
            ):
                x, y = 0.5 + sign * way / np.abs(way).max() / 2
                _write(panel, letter, x, y, bold=True, on_white=True)
    keys: dict[tuple[int, int], Artist] = {}
    for number, layer in enumerate(layers):
        keys |= _keys(number, layer, lines=False)
    return _finished(panels[0], [keys[n] for n in sorted(keys) if legend], whole=ax is None)


def _panels(count: int, aspect: float) -> list[Axes]:
    """A new figure's grid of panels, each `aspect` times as high as it is wide."""
    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows, inches = math.ceil(count / columns), _PAGE_INCHES if count > 1 else _COLUMN_INCHES
    figure = pyplot.figure(figsize=(inches, inches / columns * aspect * rows), dpi=_DOTS_PER_INCH)
    grid = figure.add_gridspec(rows, columns, wspace=0.01, hspace=0.01)
    figure.subplots_adjust(left=0, right=1, bottom=0, top=1)
    return [figure.add_subplot(grid[number]) for number in range(count)]


def _finished(panel: Axes, keys: Sequence[Artist], *, whole: bool) -> Figure:
    """With the legend below the `whole` figure, or else below its one panel."""
    figure = panel.figure.figure
    assert isinstance(figure, Figure)
    style = {"frameon": False, "fontsize": _TEXT_POINTS, "handlelength": 1.2, "columnspacing": 1.2}
    inches = figure.get_figwidth() * (1 if whole else panel.get_position().width)
    # A letter is about 0.54 of the font's size wide, and a key with its gaps five letters.
    entry_inches = (
        (max((len(str(key.get_label())) for key in keys), default=0) + 5) * 0.54 * _TEXT_POINTS / 72
    )
    columns = max(1, int(inches / entry_inches))
    if keys and whole:
        room = _LEGEND_ROW_INCHES * (math.ceil(len(keys) / columns) + 0.5)
        figure.set_figheight(height := figure.get_figheight() + room)
        figure.subplots_adjust(bottom=room / height)
        figure.legend(handles=keys, loc="lower center", ncols=columns, borderaxespad=0, **style)
    elif keys:
        panel.legend(
            handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns, **style
        )
    return figure


def _keys(number: int, layer: Layer, *, lines: bool) -> dict[tuple[int, int], Artist]:
    """For the parts that the layer holds, by its number and their labels."""
    colours = layer.palette / 255
    return {
        (number, label): (partial(Line2D, [], []) if lines else Patch)(
            color=colours[label], label=title
        )
        for label, (title, _) in layer.parts.items()
        if (layer.labels == label).any()
    }


def _fill(panel: Axes, plane: Layer, extent: tuple[float, float, float, float]) -> None:
    colours = np.dstack([plane.palette[plane.labels] / 255, plane.opacity * (plane.labels > 0)])
    panel.imshow(colours, extent=extent, aspect="equal", interpolation="nearest")


def _outline(panel: Axes, plane: Layer, extent: tuple[float, float, float, float]) -> None:
    """A little inside each label, so that both sides of a fissure show."""
    padded: Array = np.pad(plane.labels, 1)
    y, x = (
        (np.arange(size + 2) - 0.5) * mm / size
        for size, mm in zip(plane.labels.shape, (extent[2], extent[1]), strict=True)
    )
    for label in plane.parts:
        if (inside := padded == label).any():
            colour = [plane.palette[label] / 255]
            panel.contour(x, y, inside.astype(float), [0.8], colors=colour, linewidths=0.8)


def _write(
    panel: Axes, words: str, x: float, y: float, *, bold: bool = False, on_white: bool = False
) -> None:
    """At a share of the panel's width and height, and inside its edges."""
    panel.annotate(
        words,
        (x, y),
        (3 * (1 - 2 * x), 3 * (1 - 2 * y)),
        xycoords="axes fraction",
        textcoords="offset points",
        annotation_clip=False,
        ha=("left", "center", "right")[round(2 * x)],
        va=("bottom", "center", "top")[round(2 * y)],
        fontsize=_TEXT_POINTS + 2 * bold,
        fontweight="bold" if bold else "normal",
        color="black" if on_white else "white",
        path_effects=[] if on_white else _HALO,
    )


def _scale_bar(panel: Axes, width_mm: float, height_mm: float) -> None:
    end_mm, y_mm = 0.97 * width_mm, height_mm - 0.03 * min(width_mm, height_mm)
    edged = [patheffects.withStroke(linewidth=2.6, foreground="black")]
    ends_mm = [end_mm - _SCALE_BAR_MM, end_mm]
    panel.plot(ends_mm, [y_mm] * 2, "w", linewidth=1.4, solid_capstyle="butt", path_effects=edged)
    panel.annotate(
        f"{_SCALE_BAR_MM} mm",
        (end_mm - _SCALE_BAR_MM / 2, y_mm),
        (0, 3),
        textcoords="offset points",
        ha="center",
        fontsize=_TEXT_POINTS,
        color="white",
        path_effects=_HALO,
    )
