"""What the slice viewer of a page embeds. Its scripts are also those of `pneumoct review`."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from pneumoct.drawing import SUPINE_LETTERS, Layer, busiest_voxel, encoded, viewer_box
from pneumoct.threads import in_threads
from pneumoct.volume.anatomy import SIDE_OF_LOBE, Side
from pneumoct.volume.geometry import Array, Box
from pneumoct.volume.structures import LOBES, WINDOWS, Window

# These bound a page's size, whatever the scan's.
_MOST_SLICES = 160
_MOST_PIXELS = 448
# A narrow window is mostly noise at full size, and noise is what costs bytes.
_NARROW_WINDOW_HU, _NARROW_WINDOW_SCALE = 600, 0.6
_JPEG_QUALITY = 70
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
    box = box or viewer_box(layers, spacing_mm)
    count, rows, columns = hu[box].shape
    stride = -(-count // _MOST_SLICES)
    scale = min(1, _MOST_PIXELS / max(rows, columns))
    size = (max(1, round(columns * scale)), max(1, round(rows * scale)))
    steps = np.array([stride, rows / size[1], columns / size[0]])
    # Where the viewer's first voxel has its centre, in the scan's indices.
    origin = np.array([side.start for side in box]) + (steps - 1) / 2 * (0, 1, 1)

    def reduced(layer: Layer) -> Array:
        planes = layer.labels[box][::stride]
        return np.stack([_resized(plane, size, cv2.INTER_NEAREST_EXACT) for plane in planes])

    labels = in_threads(reduced, layers)
    filled = [mask for mask, layer in zip(labels, layers, strict=True) if not layer.outline]
    if start is None:
        start = origin + steps * busiest_voxel(next(filter(np.any, filled), labels[0]))
    planes = hu[box][::stride]
    return {
        "shape": [len(planes), *size[::-1]],
        "spacing": (steps * spacing_mm).tolist(),
        "letters": SUPINE_LETTERS,
        "sides": _sides_by_column(dict(zip((layer.name for layer in layers), labels, strict=True))),
        "scan": {"shape": hu.shape, "origin": origin.tolist(), "steps": steps.tolist()},
        "start": [float(index) for index in start],
        "windows": [
            {"title": title} | _sheets(planes, window, size) for title, window in WINDOWS.items()
        ],
        "layers": [
            layer.description() | {"runs": runs}
            for layer, runs in zip(layers, in_threads(_runs, labels), strict=True)
        ],
    }


def _sides_by_column(labels: Mapping[str, Array]) -> str:
    """Which lung each sagittal plane mostly shows, since nothing else in it tells."""
    if LOBES.name not in labels:
        return ""
    sides = SIDE_OF_LOBE[labels[LOBES.name][::2, ::4]]
    right, left = (np.count_nonzero(sides == side, axis=(0, 1)) for side in (Side.RIGHT, Side.LEFT))
    return "".join(np.select([right > left, left > right], ["R", "L"], " "))


def _resized(plane: Array, size: tuple[int, int], method: int) -> Array:
    return plane if plane.shape == size[::-1] else cv2.resize(plane, size, interpolation=method)


def _sheets(planes: Array, window: Window, size: tuple[int, int]) -> dict[str, Any]:
    """The slices in one window, stacked into JPEG pictures."""
    scale = _NARROW_WINDOW_SCALE if window.width_hu < _NARROW_WINDOW_HU else 1
    # Whole blocks of JPEG, so that no slice bleeds into the next.
    width, height = (8 * max(1, round(side * scale / 8)) for side in size)
    gain = 255 / window.width_hu
    offset = 127.5 - gain * window.level_hu

    def grey(plane: Array) -> Array:
        if scale < 1:
            plane = cv2.blur(plane, (2, 2))
        plane = _resized(plane, (width, height), cv2.INTER_LINEAR)
        return cv2.addWeighted(plane, gain, plane, 0, offset, dtype=cv2.CV_8U)

    def sheet(first: int) -> str:
        stacked = np.vstack([grey(plane) for plane in planes[first : first + _SLICES_PER_SHEET]])
        return _text(encoded(stacked, quality=_JPEG_QUALITY))

    sheets = in_threads(sheet, range(0, len(planes), _SLICES_PER_SHEET))
    return {"width": width, "height": height, "sheets": sheets}


def _runs(labels: Array) -> str:
    """Each run of equal labels as 32 bits, its length above its label, deflated."""
    flat, longest = labels.ravel(), 2**23
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    breaks = np.arange(0, flat.size, longest)
    starts = np.insert(changes, np.searchsorted(changes, breaks), breaks)
    runs = np.diff(starts, append=flat.size) << 8 | flat[starts]
    return _text(zlib.compress(runs.astype("<u4").tobytes(), 1))


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
