"""`pneumoct.plot`: what the user asks for, checked and turned into a figure."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral, Real
from typing import TypeGuard, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pneumoct.analysis.result import Analysis, Result
from pneumoct.drawing import PLANES, BandOverlay, DisplayVolume, Layer, band_overlays, scan_layers
from pneumoct.errors import InputError, LimitError
from pneumoct.report.figure import slice_figure, surface_figure
from pneumoct.report.surfaces import STYLES, Viewpoint
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.scans import as_scan_of, find_scan
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.segment.segmentation import Segmentation
from pneumoct.volume.images import CTVolume, LabelMap
from pneumoct.volume.structures import LESIONS, LOBES, LUNGS, REQUIRED, STRUCTURES, WINDOWS, Window

MOST_PANELS = 64

_3D = "3d"
_VIEWS = {
    "front": Viewpoint(0),
    "left": Viewpoint(90),
    "back": Viewpoint(180),
    "right": Viewpoint(270),
    "above": Viewpoint(0, 90),
    "below": Viewpoint(0, -90),
}

View = str | tuple[float, float]


def plot(
    result: Result | str | os.PathLike[str],
    *,
    plane: str = "axial",
    slice: int | Iterable[int] | None = None,
    montage: int | None = None,
    window: str | tuple[float, float] | None = None,
    overlays: str | Iterable[str] | None = None,
    view: View | Iterable[View] | None = None,
    legend: bool = True,
    scan: CTVolume | str | os.PathLike[str] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """A Matplotlib figure of a slice, a montage or the 3D view, cut to the lungs.

    Proportions are true, and the patient's sides are marked. Nothing in it names the case.

    Args:
        result: What `analyze` or `read_result` returned, or a result's folder.
        plane: "axial", "coronal", "sagittal" or "3d".
        slice: One number or several, from 1, as the report counts them: from the head, the front
            or the patient's right. The default shows most disease.
        montage: This many slices, evenly spaced through the lungs.
        window: "lung", which is the default, "soft tissue", or a (level, width) in HU.
        overlays: Any of "lungs", "lobes", "lesions", "pleura", "airways" and "vessels", a band of
            density such as "laa_950" or one of yours, and "aeration" for its four bands. The
            default is what the report shows, and `[]` gives the bare scan.
        view: In 3D, one or a list of "front", "back", "left", "right", "above", "below", or
            (azimuth, elevation) in degrees from the front towards the left and the head.
        legend: Name the colours below the picture.
        scan: The scan of a stored result, if it has moved or was analysed by someone else. The
            3D view can do without it.
        ax: Draw one panel into these axes, and not into a new figure.

    >>> from pneumoct import analyze
    >>> from pneumoct.demo.simulation import small_sample
    >>> figure = plot(analyze(small_sample()), plane="coronal", montage=3, overlays=["laa_910"])
    >>> figure.savefig("figure.png")
    >>> len(figure.axes)
    3
    """
    planes = {title.lower(): axis for axis, title in enumerate(PLANES)} | {_3D: None}
    axis = planes[_chosen("plane", plane, planes)]
    unused = (
        {"slice": slice, "montage": montage, "window": window} if axis is None else {"view": view}
    )
    for keyword, value in unused.items():
        if value is not None:
            raise InputError(f"`{keyword}` has no effect with the `plane` {plane!r}.")
    if slice is not None and montage is not None:
        raise InputError("Give either `slice` or `montage`.")
    if isinstance(result, str | os.PathLike):
        result = read_result(result)
    ct, found = _scan_and_masks(result, scan, needs_hu=axis is not None)
    volume = DisplayVolume.of(ct, found)
    if axis is None:
        viewpoints, chosen = _viewpoints(view), _overlays(result, found, volume, overlays)
        if flat := [
            one.name for one in chosen if isinstance(one, BandOverlay) or one.name not in STYLES
        ]:
            raise InputError(f"{flat[0]!r} cannot be shown in 3D. These can: {_listed(STYLES)}.")
        if not (layers := [one for one in chosen if isinstance(one, Layer) and one.bounds]):
            raise InputError("There is nothing to show in 3D: the `overlays` are empty.")
        _check_panels(len(viewpoints), ax)
        return surface_figure(layers, volume.spacing_mm, viewpoints, legend=legend, ax=ax)
    if slice is None:
        indices = [volume.key_voxel[axis]] if montage is None else _spread(volume, axis, montage)
    else:
        volume = _whole_along(axis, volume, ct, found)
        indices = _indices(slice, axis, volume.scan_shape[axis])
    _check_panels(len(indices), ax)
    chosen = _overlays(result, found, volume, overlays)
    return slice_figure(volume, axis, indices, _window(window), chosen, legend=legend, ax=ax)


def _scan_and_masks(
    result: object, scan: CTVolume | str | os.PathLike[str] | None, *, needs_hu: bool
) -> tuple[CTVolume, Segmentation]:
    """Both supine."""
    if isinstance(result, Analysis):
        if scan is not None:
            raise InputError("`scan` has no effect on a fresh analysis, which holds its scan.")
        return result.segmentation.supine(result.ct)
    if not isinstance(result, StoredResult):
        raise InputError(
            f"`result` is a {type(result).__name__}. Give what `analyze` or `read_result` "
            "returned, or a result's folder."
        )
    if isinstance(scan, CTVolume):
        ct = as_scan_of(result, scan)
    elif needs_hu or scan is not None or not _masks_stand_alone(result):
        ct = find_scan(result, scan)
    else:
        grid = result.masks[LOBES.name].geometry
        ct = CTVolume.from_array(np.zeros(grid.shape, np.uint8), grid)
    masks = {name: LabelMap(one, ct.geometry) for name, one in stored_masks(ct, result).items()}
    return Segmentation(masks, {}, turn_degrees=result.document.provenance.turn_degrees).supine(ct)


def _masks_stand_alone(result: StoredResult) -> bool:
    """Whether they are as they were measured, and their files tell how the patient lay."""
    complete = result.masks.keys() == {*REQUIRED, *result.document.provenance.masks}
    return complete and not result.edited and not result.read_options.orientation


def _whole_along(
    axis: int, volume: DisplayVolume, ct: CTVolume, found: Segmentation
) -> DisplayVolume:
    """A slice that the user names may lie beyond the lungs."""
    box = tuple(
        np.s_[0 : ct.hu.shape[n]] if n == axis else side for n, side in enumerate(volume.box)
    )
    return DisplayVolume.around(ct.hu, volume.spacing_mm, scan_layers(found), box=box)


def _indices(numbers: object, axis: int, count: int) -> list[int]:
    indices = []
    for number in _each(numbers):
        if not (_is_whole(number) and 1 <= number <= count):
            raise InputError(
                f"There is no {PLANES[axis].lower()} `slice` {number!r}. They are numbered from 1 "
                f"to {count}."
            )
        indices.append(int(number) - 1 if axis else count - int(number))
    return indices


def _spread(volume: DisplayVolume, axis: int, count: int) -> list[int]:
    """The middles of equal shares of the planes that show lung, in the order of their numbers."""
    if not (_is_whole(count) and count > 0):
        raise InputError(f"`montage` is the number of slices to show, such as 9, not {count!r}.")
    _check_panels(count, None)
    with_lung = np.flatnonzero(volume.lungs.max(axis=tuple(n for n in range(3) if n != axis)))
    shares = np.array_split(with_lung if axis else with_lung[::-1], min(count, len(with_lung)))
    return [int(share[len(share) // 2]) for share in shares]


def _overlays(
    result: Result,
    found: Segmentation,
    volume: DisplayVolume,
    names: str | Iterable[str] | None,
) -> list[Layer | BandOverlay]:
    if names is None:
        return [layer for layer in volume.layers.values() if layer.shown]
    known: dict[str, Layer | BandOverlay] = {one.name: one for one in band_overlays(result.bands)}
    for name, mask in found.masks.items():
        layer = Layer.of(STRUCTURES[name], mask.labels[volume.box])
        known[name] = replace(layer, outline=True) if name == LUNGS.name else layer
    # As the report's button calls them.
    known.setdefault(LESIONS.title.lower(), known[LESIONS.name])
    wanted = _each(names)
    if absent := [name for name in STRUCTURES if name in wanted and name not in known]:
        raise InputError(f"This result has no {absent[0]}. Analyse the scan with `{absent[0]}`.")
    return [known[_chosen("overlays", name, known)] for name in wanted]


def _window(window: object) -> Window:
    named = {title.lower(): one for title, one in WINDOWS.items()}
    if window is None or isinstance(window, str):
        return named[_chosen("window", "lung" if window is None else window, named)]
    if not (pair := _pair(window)) or pair[1] <= 0:
        raise InputError(f"`window` needs a level and a width above 0 in HU, not {window!r}.")
    return Window(*pair)


def _viewpoints(views: object) -> list[Viewpoint]:
    if views is None:
        return [Viewpoint()]
    return [
        Viewpoint(*pair) if (pair := _pair(view)) else _VIEWS[_chosen("view", view, _VIEWS)]
        for view in ([views] if _pair(views) else _each(views))
    ]


def _check_panels(count: int, ax: Axes | None) -> None:
    if not count:
        raise InputError("An empty list leaves nothing to show.")
    if count > MOST_PANELS:
        raise LimitError(f"A figure has at most {MOST_PANELS} panels.")
    if ax is not None and not isinstance(ax, Axes):
        raise InputError(f"`ax` must be one Matplotlib Axes, not a {type(ax).__name__}.")
    if ax is not None and count > 1:
        raise InputError(f"`ax` takes one panel, not {count}. Call `plot` once for each.")


def _chosen(keyword: str, given: object, names: Iterable[str]) -> str:
    """The name that is meant, whatever its case, and whether a space, _ or - joins its words."""

    def plain(name: str) -> str:
        return re.sub("[ _-]", "", name).lower()

    for spelt in (str, plain):
        for name in names:
            if isinstance(given, str) and spelt(name) == spelt(given):
                return name
    raise InputError(f"`{keyword}` cannot be {given!r}. Choose from {_listed(names)}.")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))


def _each(given: object) -> list[object]:
    """The items of a list, up to one more than a figure could show, or else the one item."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return list(islice(cast(Iterable[object], given), MOST_PANELS + 1)) if is_list else [given]


def _is_whole(number: object) -> TypeGuard[int]:
    return isinstance(number, Integral) and not isinstance(number, bool)


def _pair(given: object) -> tuple[float, float] | None:
    """Two finite numbers, or None."""
    numbers = list(given) if isinstance(given, Sequence | np.ndarray) else []
    if len(numbers) == 2 and all(isinstance(n, Real) and math.isfinite(n) for n in numbers):
        return float(numbers[0]), float(numbers[1])
    return None
