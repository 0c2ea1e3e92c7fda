"""The structures of a DICOM RTSTRUCT, filled in on the scan's grid."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from pydicom import Dataset

from pneumoct.errors import InputError
from pneumoct.io.dicom.dataset import DamageError, code_meaning
from pneumoct.io.dicom.polygons import filled, lie_on_centres
from pneumoct.io.segments import Segment
from pneumoct.io.stored import printable
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Geometry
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
