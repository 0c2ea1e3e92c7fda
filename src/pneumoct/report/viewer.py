"""What the slice viewer of a page embeds. Its scripts are also those of `pneumoct review`."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from isal import isal_zlib

from pneumoct.drawing import (
    SUPINE_LETTERS,
    BandOverlay,
    DisplayVolume,
    Layer,
    busiest_voxel,
    encoded,
)
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Side
from pneumoct.volume.geometry import Array, Box
from pneumoct.volume.structures import AIRWAYS, LOBES, VESSELS, WINDOWS, Window

# These bound a page's size, whatever the scan's.
_MOST_SLICES = 160
_MOST_PIXELS = 512
# In pixels finer than this, a narrow window and a band of density are mostly noise, and noise is
# what costs bytes. They take half as many each way.
_FINE_PIXEL_MM, _NARROW_WINDOW_HU = 0.8, 600
_JPEG_QUALITY, _JPEG_BLOCK = 65, 8
_SLICES_PER_SHEET = 16


def viewer_data(
    hu: Array,
    spacing_mm: Sequence[float],
    layers: Sequence[Layer],
    *,
    box: Box | None = None,
    start: Sequence[int] | None = None,
) -> dict[str, Any]:
    """A box of the scan, for the macro `viewer` of viewer.html. It opens at the voxel `start`."""
    volume = DisplayVolume.around(hu, spacing_mm, layers, box=box)
    if start is None:
        filled = (one.labels for one in volume.layers.values() if not one.outline and one.bounds)
        start = volume.in_scan(busiest_voxel(next(filled, layers[0].labels[volume.box])))
    return volume_data(volume, start)


def volume_data(
    volume: DisplayVolume, start: Sequence[int], bands: Sequence[BandOverlay] = ()
) -> dict[str, Any]:
    """As `viewer_data`, with a choice of bands of density to lay over the lungs."""
    count, rows, columns = volume.hu.shape
    stride = -(-count // _MOST_SLICES)
    scale = min(1, _MOST_PIXELS / max(rows, columns))
    size = (max(1, round(columns * scale)), max(1, round(rows * scale)))
    steps = np.array([stride, rows / size[1], columns / size[0]])
    spacing_mm = steps * volume.spacing_mm
    coarsening = 2 if spacing_mm[1:].max() < _FINE_PIXEL_MM else 1
    # Where the viewer's first voxel has its centre, in the scan's indices.
    origin = np.array([side.start for side in volume.box]) + (steps - 1) / 2 * (0, 1, 1)

    def reduced(planes: Array) -> Array:
        if scale == 1:
            return planes
        nearest = cv2.INTER_NEAREST_EXACT
        return np.stack([cv2.resize(one, size, interpolation=nearest) for one in planes])

    labels = {name: reduced(layer.labels[::stride]) for name, layer in volume.layers.items()}
    # A thin branch would break where slices are skipped, so the 3D view gets those merged in.
    unbroken = {
        name: _deflated(reduced(_merged(layer.labels, stride)))
        for name, layer in volume.layers.items()
        if stride > 1 and name in (AIRWAYS.name, VESSELS.name)
    }
    planes = volume.hu[::stride]
    return {
        "shape": [len(planes), *size[::-1]],
        "spacing": spacing_mm.tolist(),
        "letters": SUPINE_LETTERS,
        "sides": _sides_by_column(labels),
        "scan": {"shape": volume.scan_shape, "origin": origin.tolist(), "steps": steps.tolist()},
        "start": [float(index) for index in start],
        "windows": [
            {"title": title}
            | _sheets(planes, window, size, coarsening if window[1] < _NARROW_WINDOW_HU else 1)
            for title, window in WINDOWS.items()
        ],
        "layers": [
            layer.description() | {"labels": packed, "unbroken": unbroken.get(layer.name)}
            for layer, packed in zip(
                volume.layers.values(), in_threads(_deflated, labels.values()), strict=True
            )
        ],
        "bands": _bands(reduced(planes), labels[LOBES.name], coarsening, bands) if bands else None,
    }


def _merged(labels: Array, stride: int) -> Array:
    return np.stack([labels[n : n + stride].max(axis=0) for n in range(0, len(labels), stride)])


def _sides_by_column(labels: Mapping[str, Array]) -> str:
    """Which lung each sagittal plane mostly shows, since nothing else in it tells."""
    if LOBES.name not in labels:
        return ""
    sides = SIDE_OF_LOBE.take(labels[LOBES.name][::4, ::8])
    right, left = (np.count_nonzero(sides == side, axis=(0, 1)) for side in (Side.RIGHT, Side.LEFT))
    return "".join(np.select([right > left, left > right], ["R", "L"], " "))


def _sheets(
    planes: Array, window: Window, size: tuple[int, int], coarsening: int
) -> dict[str, Any]:
    """The slices in one window, stacked into JPEG pictures, one every `pitch` rows."""
    width, height = (max(1, side // coarsening) for side in size)
    # Whole blocks of JPEG, so that no slice bleeds into the next.
    pitch = -(-height // _JPEG_BLOCK) * _JPEG_BLOCK
    gain = 255 / window.width_hu
    offset = 127.5 - gain * window.level_hu

    def sheet(first: int) -> str:
        some = planes[first : first + _SLICES_PER_SHEET]
        greys = np.empty((len(some), pitch, width), np.uint8)
        for plane, grey in zip(some, greys, strict=True):
            if plane.shape != (height, width):
                plane = cv2.resize(plane, (width, height))
            cv2.addWeighted(plane, gain, plane, 0, offset, grey[:height], cv2.CV_8U)
        greys[:, height:] = greys[:, height - 1, None]
        return _text(encoded(greys.reshape(-1, width), quality=_JPEG_QUALITY))

    sheets = in_threads(sheet, range(0, len(planes), _SLICES_PER_SHEET))
    return {"width": width, "height": height, "pitch": pitch, "sheets": sheets}


def _bands(hu: Array, lungs: Array, step: int, overlays: Sequence[BandOverlay]) -> dict[str, Any]:
    """The greys are lossy, so the bands need the true values. For every `step`-th row and column
    of the lungs, `intervals` counts the ends of bands that the voxel's HU has reached."""
    ends = sorted({end for overlay in overlays for end in overlay.ends_hu})
    sampled = np.s_[:, ::step, ::step]
    values = hu[sampled][lungs[sampled] > 0]
    intervals = np.zeros(len(values), np.uint8)
    for end in ends:
        intervals += (values >= end).view(np.uint8)
    lowest_hu = np.array([-np.inf, *ends])
    layers = (overlay.layer(lowest_hu) for overlay in overlays)
    choices = [layer.description() | {"ofInterval": layer.labels.tolist()} for layer in layers]
    return {"step": step, "intervals": _deflated([intervals]), "choices": choices}


def _deflated(planes: Iterable[Array]) -> str:
    packer = isal_zlib.compressobj(1)
    pieces = [packer.compress(np.ascontiguousarray(plane, np.uint8)) for plane in planes]
    return _text(b"".join([*pieces, packer.flush()]))


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
