"""The structures of a DICOM RTSTRUCT, filled in on the scan's grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from pydicom import Dataset

from pneumoct.errors import InputError
from pneumoct.io.dicom.dataset import DamageError, code_meaning
from pneumoct.io.segments import Segment
from pneumoct.io.stored import printable
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Box, Geometry
from pneumoct.volume.images import CTVolume

_PLAIN, _XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
# Positions are stored as short decimals. A point this near a slice lies on it.
_ON_SLICE_STEPS = 0.25
_SAME_PLANE_MM = 0.1
# Contours farther apart than this are of separate structures, and not on neighbouring slices.
_THICKEST_SLICE_MM = 10.5
# Planes lie on consecutive slices if they are no more than this apart.
_CONSECUTIVE_STEPS = 1.1
# A slice half-way between two planes goes to the same one, whatever the rounding.
_TIE_STEPS = 1e-3

# Pixel centres are tested this far to one side, so that none lies exactly on a contour.
_NUDGE = 1e-3
_ON_CENTRE_PIXELS = 0.05
# A contour lies within another even if this share of it juts out, as smoothing can make it.
_JUTTING_SHARE = 0.02
# Two contours that are nearer than this all round are one, stored twice.
_THINNEST_WALL_PIXELS = 0.1


@dataclass(frozen=True, eq=False)
class _Roi:
    """One region of interest. Each outline's points are in mm, or (slice, row, column)."""

    name: str
    types: tuple[str, ...]
    outlines: list[Array]
    is_xor: bool


def read_contours(
    dataset: Dataset, ct: CTVolume, name: str, *, linked: bool, same_images: bool
) -> tuple[Geometry, Iterator[Segment]]:
    """`linked` says that UIDs tie the file to the scan, so its slices may be another series'.

    `same_images` says that they are not.
    """
    rois = _rois(dataset)
    outlines_mm = [outline for roi in rois.values() for outline in roi.outlines]
    grid = _sliced_like(ct.input_grid.header, outlines_mm)
    to_index = np.linalg.inv(grid.steps_mm)
    rois = {
        number: replace(roi, outlines=[(mm - grid.origin_mm) @ to_index for mm in roi.outlines])
        for number, roi in rois.items()
    }
    outlines = [outline for roi in rois.values() for outline in roi.outlines]
    if outlines and (fault := _misfit(outlines, grid, linked=linked or ct.bridged_mm is not None)):
        raise InputError(
            f"{name} belongs to another scan: its contours {fault}.\n"
            f"  scan: {ct.input_grid.header}\nGive the series that it was drawn on."
        )
    planes = {number: _by_height(roi.outlines, grid) for number, roi in rois.items()}
    gaps = {number: _gaps(by_height, grid) for number, by_height in planes.items()}
    every_gap = [gap for of_roi in gaps.values() for gap in of_roi]
    series_thickness = 1.0 if same_images else _thickness(every_gap)
    # Labels start at 1, and ROI numbers may start at 0.
    shift = max(0, 1 - min(rois, default=1))

    def segment(number: int) -> Segment:
        roi = rois[number]
        thickness = series_thickness
        # Whoever drew it may have skipped slices, which a single gap does not show.
        if thickness == 1 and len(gaps[number]) > 1:
            thickness = _thickness(gaps[number])
        drawn = _slices(roi, planes[number], grid.shape, thickness)
        notes = _notes(roi, number + shift, grid, thickness)
        return Segment(number + shift, roi.name, drawn, roi.types, notes)

    return grid, map(segment, rois)


def _rois(dataset: Dataset) -> dict[int, _Roi]:
    types: dict[int, tuple[str, ...]] = {}
    for item in dataset.get("RTROIObservationsSequence") or []:
        stated = code_meaning(item, "RTROIIdentificationCodeSequence")
        types[item.get("ReferencedROINumber")] = (stated, str(item.get("RTROIInterpretedType")))
    contours: dict[int, list[Dataset]] = {}
    for item in dataset.ROIContourSequence:
        contours.setdefault(int(item.ReferencedROINumber), []).extend(
            contour
            for contour in item.get("ContourSequence") or []
            if contour.get("ContourGeometricType") in (_PLAIN, _XOR)
        )
    names = {int(roi.ROINumber): roi.get("ROIName") for roi in dataset.StructureSetROISequence}
    if not contours.keys() <= names.keys():
        raise DamageError("it has contours of a structure that it does not list")
    return {
        number: _Roi(
            printable(str(name or "")),
            types.get(number, ()),
            [_points_mm(contour) for contour in contours.get(number, [])],
            any(contour.ContourGeometricType == _XOR for contour in contours.get(number, [])),
        )
        for number, name in names.items()
    }


def _points_mm(contour: Dataset) -> Array:
    # Unparsed: pydicom is slow on millions of numbers, and leaves a list over 64 kB as bytes.
    data = contour.get_item("ContourData")
    text = data.value.rstrip(b"\0 ") if data is not None and data.value else b""
    points = np.array(text.split(b"\\") if text else [], float)
    if not len(points) or len(points) % 3 or not (np.abs(points) < 1e6).all():
        raise DamageError("a contour's ContourData is missing or unusable")
    return points.reshape(-1, 3)


def _sliced_like(grid: Geometry, outlines_mm: list[Array]) -> Geometry:
    """The same grid, with the axis first across which the contours lie."""
    to_index = np.linalg.inv(grid.steps_mm)
    extents = sum((np.ptp(points @ to_index, axis=0) for points in outlines_mm), np.zeros(3))
    order = sorted(range(3), key=lambda axis: axis != extents.round(1).argmin())
    shape = tuple(grid.shape[axis] for axis in order)
    return Geometry.from_steps(shape, grid.steps_mm[order], grid.origin_mm)


def _misfit(outlines: list[Array], geometry: Geometry, *, linked: bool) -> str | None:
    points = np.concatenate(outlines)
    if max(np.ptp(outline[:, 0]) for outline in outlines) > 2 * _ON_SLICE_STEPS:
        return "are tilted against the slices"
    inside = ((points > -1) & (points < geometry.shape)).all(axis=1).mean()
    if inside == 0 or (inside < 0.5 and not linked):
        return "lie outside this one"
    if not linked and np.abs(points[:, 0] - np.rint(points[:, 0])).max() > _ON_SLICE_STEPS:
        return "lie between the slices"
    return None


def _by_height(outlines: list[Array], grid: Geometry) -> dict[float, list[Array]]:
    """The polygons of each plane, by its rising height in slices."""
    planes: dict[float, list[Array]] = {}
    plane = -np.inf
    heights = [float(outline[:, 0].mean()) for outline in outlines]
    for index in np.argsort(heights):
        if (heights[index] - plane) * grid.spacing_mm[0] > _SAME_PLANE_MM:
            plane = round(heights[index], 2)
        planes.setdefault(plane, []).append(outlines[index][:, 1:])
    return planes


def _gaps(planes: dict[float, list[Array]], grid: Geometry) -> list[float]:
    """In slices, between the planes that lie over each other closely enough to be of one body."""
    points = {height: np.concatenate(polygons) for height, polygons in planes.items()}
    boxes = {height: (plane.min(axis=0), plane.max(axis=0)) for height, plane in points.items()}
    return [
        above - below
        for below, above in pairwise(planes)
        if (above - below) * grid.spacing_mm[0] <= _THICKEST_SLICE_MM
        and (boxes[below][0] <= boxes[above][1]).all()
        and (boxes[above][0] <= boxes[below][1]).all()
    ]


def _thickness(gaps: list[float]) -> float:
    """The slices that a plane stands for: several, on a thicker series or if some were skipped."""
    if min(gaps, default=1) <= _CONSECUTIVE_STEPS:
        return 1.0
    return max(gap for gap in gaps if gap < _CONSECUTIVE_STEPS * min(gaps))


def _slices(
    roi: _Roi, planes: dict[float, list[Array]], shape: tuple[int, ...], thickness: float
) -> dict[int, Array]:
    """Each slice takes the nearest plane of contours, if one is within reach."""
    if not planes:
        return {}
    heights, slices = np.array(list(planes)), {}
    on_centres = lie_on_centres(np.concatenate(roi.outlines)[:, 1:])
    for index in range(shape[0]):
        distances = np.abs(heights - index - _TIE_STEPS)
        if distances.min() <= thickness / 2:
            polygons = planes[heights[distances.argmin()]]
            slices[index] = filled(polygons, shape[1:], xor=roi.is_xor, on_centres=on_centres)
    return slices


def _notes(roi: _Roi, label: int, grid: Geometry, thickness: float) -> tuple[Note, ...]:
    """A segment goes by its number, since its name may be the patient's."""
    messages = []
    points = np.concatenate(roi.outlines or [np.zeros((1, 3))])
    # From the edge's centres, a whole step leads to a voxel that is not there.
    if np.maximum(-points, points + 1 - grid.shape).max() > 1 - _ON_SLICE_STEPS:
        messages.append(f"Segment {label} of a mask reaches past the scan, and is cut off there.")
    if thickness > 1:
        messages.append(
            f"Segment {label} of a mask is drawn every {thickness * grid.spacing_mm[0]:.3g} mm. "
            "The slices in between follow the nearest contour."
        )
    return tuple(Note(Code.MASK_MISMATCH, message) for message in messages)


def lie_on_centres(points: Array) -> bool:
    """Whether outlines were traced through a mask's outermost pixels, as OpenCV traces them."""
    return bool(np.abs(points - np.rint(points)).max() < _ON_CENTRE_PIXELS)


def filled(polygons: list[Array], shape: tuple[int, ...], *, xor: bool, on_centres: bool) -> Array:
    """The pixels whose centres lie inside, and with `on_centres` those on the outlines too.

    With `xor`, each polygon inverts what it covers. Otherwise polygons add up, and only one that
    lies within another is a hole (DICOM PS3.3, C.8.8.6). Points are (row, column). OpenCV's fill
    takes every pixel that an outline touches, which inflates small structures.
    """
    plane = np.zeros(shape, bool)
    sizes = np.array([len(points) for points in polygons])
    firsts, starts = np.cumsum(sizes) - sizes, np.concatenate(polygons)
    starts = np.rint(starts) if on_centres else starts
    ends = np.roll(starts, -1, axis=0)
    ends[firsts + sizes - 1] = starts[firsts]
    shapes = _polygons(starts, ends, firsts, shape)
    if xor:
        for polygon in shapes:
            plane[polygon.box] ^= polygon.inside
    else:
        solid = np.zeros(shape, bool)
        # A traced wall of one pixel has no thickness: both its outlines run through its centres.
        for polygon, holes in _with_holes(
            shapes, 0 if on_centres else _THINNEST_WALL_PIXELS
        ).items():
            solid[polygon.box] = polygon.inside
            for hole in holes:
                solid[hole.box] &= ~hole.inside
            plane[polygon.box] |= solid[polygon.box]
    if on_centres:
        spans = (ends - starts).astype(int)
        counts = np.gcd(*spans.T).clip(1)
        edges, steps = _counted(counts)
        centres = starts[edges].astype(int) + (spans // counts[:, None])[edges] * steps[:, None]
        plane[tuple(centres[((centres >= 0) & (centres < shape)).all(axis=1)].T)] = True
    return plane


@dataclass(frozen=True, eq=False)
class _Polygon:
    """`inside` has the pixels of `box`, which is the part of the plane that the polygon spans."""

    box: Box
    inside: Array
    area: float
    perimeter: float

    def holds(self, other: "_Polygon") -> bool:
        sides = zip(self.box, other.box, strict=True)
        shared = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in sides]
        if any(start >= stop for start, stop in shared):
            return False
        count = np.count_nonzero(self._within(shared) & other._within(shared))
        return bool(count and count >= (1 - _JUTTING_SHARE) * np.count_nonzero(other.inside))

    def _within(self, ends: list[tuple[int, int]]) -> Array:
        sides = zip(ends, self.box, strict=True)
        return self.inside[tuple(slice(a - side.start, b - side.start) for (a, b), side in sides)]


def _polygons(starts: Array, ends: Array, firsts: Array, shape: tuple[int, ...]) -> list[_Polygon]:
    """From the edges of all, of which each polygon's begin at its index in `firsts`."""
    areas = np.abs(np.add.reduceat(starts[:, 0] * ends[:, 1] - starts[:, 1] * ends[:, 0], firsts))
    perimeters = np.add.reduceat(np.linalg.norm(ends - starts, axis=1), firsts)
    starts, ends = starts - _NUDGE, ends - _NUDGE
    lows, highs = (
        np.ceil(extreme.reduceat(starts, firsts)).clip(0, shape).astype(int)
        for extreme in (np.minimum, np.maximum)
    )
    # Along each row, every edge that is crossed leads in or out.
    top, bottom = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, shape[0]).astype(int)
    edges, steps = _counted(bottom - top)
    rows, start, end = top[edges] + steps, starts[edges], ends[edges]
    share = (rows - start[:, 0]) / (end[:, 0] - start[:, 0])
    columns = np.ceil(start[:, 1] + share * (end[:, 1] - start[:, 1])).clip(0, shape[1]).astype(int)
    bounds, polygons = pairwise([*np.searchsorted(edges, firsts), len(edges)]), []
    for low, high, area, perimeter, (a, b) in zip(
        lows, highs, areas, perimeters, bounds, strict=True
    ):
        crossings = np.zeros(high - low + (0, 1), np.uint8)
        np.bitwise_xor.at(crossings, (rows[a:b] - low[0], columns[a:b] - low[1]), 1)
        inside = np.bitwise_xor.accumulate(crossings, axis=1)[:, :-1].view(bool)
        box = tuple(map(slice, low.tolist(), high.tolist()))
        polygons.append(_Polygon(box, inside, area / 2, perimeter))
    return polygons


def _with_holes(polygons: list[_Polygon], thinnest_wall: float) -> dict[_Polygon, list[_Polygon]]:
    """Each solid polygon with its holes. A polygon within a hole is solid again."""
    polygons = sorted(polygons, key=lambda polygon: -polygon.area)
    boxes = np.array([[(side.start, side.stop) for side in polygon.box] for polygon in polygons])
    depths: dict[_Polygon, int] = {}
    solids: dict[_Polygon, list[_Polygon]] = {}
    for index, polygon in enumerate(polygons):
        low, high = boxes[index].T
        near = ((boxes[:index, :, 0] < high) & (boxes[:index, :, 1] > low)).all(axis=1)
        larger = (polygons[other] for other in np.flatnonzero(near))
        around = [other for other in larger if other in depths and other.holds(polygon)]
        if any(other.area - polygon.area <= thinnest_wall * polygon.perimeter for other in around):
            continue
        depths[polygon] = depth = max((depths[other] + 1 for other in around), default=0)
        if depth % 2 == 0:
            solids[polygon] = []
        for other in around if depth % 2 else ():
            solids.get(other, []).append(polygon)
    return solids


def _counted(counts: Array) -> tuple[Array, Array]:
    """Each index as often as its count says, and beside it the numbers from 0 up to that count."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]
