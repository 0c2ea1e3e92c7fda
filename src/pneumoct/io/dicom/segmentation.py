"""The segments of a DICOM SEG: binary, fractional or a label map."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
from pydicom import Dataset

from pneumoct.errors import InputError
from pneumoct.io.dicom.dataset import DamageError, as_number, as_numbers, code_meaning, frame_groups
from pneumoct.io.dicom.frames import frame_decoders
from pneumoct.io.segment_names import is_placeholder, meaning_of
from pneumoct.io.segments import Segment
from pneumoct.io.stored import check_geometry, printable
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import DRAWN

# Positions are stored as short decimals. A frame this near a slice lies on it.
_ON_SLICE_STEPS = 0.2
_SAME_POSITION_MM = 0.02
# The categories (PS3.16, CID 7150) that hold no lesion: anatomical structure and physical object.
_NO_LESION_CATEGORIES = ("91723000", "123037004", "T-D000A", "260787004", "A-00004")


def read_segmentation(
    dataset: Dataset, ct: CTVolume | None, name: str, *, other_images: bool
) -> tuple[Geometry, Iterator[Segment]]:
    """A SEG leaves out empty slices. With `ct`, its grid has all those of the scan.

    `other_images` says that it was drawn on another series.
    """
    groups = frame_groups(dataset)
    positions_mm = np.array([_numbers(group, "ImagePositionPatient", 3) for group in groups])
    geometry = _frame_grid(dataset, groups[0], positions_mm)
    # Where the scan's slices were uneven, its images do not lie on its grid either.
    uneven = ct is not None and ct.bridged_mm is not None
    if ct:
        # One or two frames show their series' step only if that is known to be another series.
        has_step = not uneven and (geometry.shape[0] > 2 or other_images)
        geometry = _on_slices_of(ct.input_grid.header, geometry, name, has_step=has_step)
    check_geometry(name, geometry)
    places = geometry.to_index(positions_mm)
    slices = np.rint(places[:, 0]).astype(int)
    astray = not uneven and np.abs(places[:, 0] - slices).max() > _ON_SLICE_STEPS
    beyond = slices.min() < 0 or slices.max() >= geometry.shape[0]
    if astray or beyond or np.abs(places[:, 1:]).max() > 0.5:
        if ct:
            raise _other_grid(
                name, ct.input_grid.header, _frame_grid(dataset, groups[0], positions_mm)
            )
        raise InputError(f"{name} has unevenly spaced frames, so it is read only with its scan.")
    return geometry, chain(_segments(dataset, groups, slices.tolist()), _absent_parts(dataset))


def _numbers(group: dict[str, Any], keyword: str, count: int) -> Array:
    if (numbers := as_numbers(group.get(keyword), count)) is None:
        raise DamageError(f"its {keyword} is missing or unusable")
    return np.array(numbers)


def _frame_grid(dataset: Dataset, group: dict[str, Any], positions_mm: Array) -> Geometry:
    along_row, along_column = _numbers(group, "ImageOrientationPatient", 6).reshape(2, 3)
    between_rows_mm, between_columns_mm = _numbers(group, "PixelSpacing", 2)
    normal = np.cross(along_row, along_column)
    heights_mm = positions_mm @ normal
    first, last = positions_mm[[heights_mm.argmin(), heights_mm.argmax()]]
    gaps_mm = np.diff(np.sort(heights_mm))
    gaps_mm = gaps_mm[gaps_mm > _SAME_POSITION_MM]
    stated = (as_number(group.get(key)) for key in ("SpacingBetweenSlices", "SliceThickness"))
    stated_mm = abs(next(filter(None, stated), 1.0))
    count, step = 1, normal * stated_mm
    if len(gaps_mm):
        # Frames farther apart than stated have had empty ones between them left out.
        steps_in_gap = gaps_mm.min() / stated_mm
        whole = max(1, round(steps_in_gap))
        step_mm = gaps_mm.min() / (whole if abs(steps_in_gap - whole) < _ON_SLICE_STEPS else 1)
        count = int(np.rint(gaps_mm / step_mm).sum()) + 1
        step = (last - first) / (count - 1)
    steps = np.array([step, along_column * between_rows_mm, along_row * between_columns_mm])
    return Geometry.from_steps((count, dataset.Rows, dataset.Columns), steps, first)


def _on_slices_of(scan: Geometry, mask: Geometry, name: str, *, has_step: bool) -> Geometry:
    """The mask's rows and columns, on each of the scan's slices."""
    to_index = np.linalg.inv(scan.steps_mm)
    in_scan_steps = np.abs(mask.steps_mm @ to_index)
    axis = int(in_scan_steps[1:].sum(axis=0).argmin())
    # Drawn on thicker slices, it would fill only some of these.
    if has_step and in_scan_steps[0, axis] > 1.5:
        raise _other_grid(name, scan, mask)
    step = scan.steps_mm[axis]
    origin_mm = mask.origin_mm - ((mask.origin_mm - scan.origin_mm) @ to_index)[axis] * step
    shape = (scan.shape[axis], *mask.shape[1:])
    return Geometry.from_steps(shape, np.array([step, *mask.steps_mm[1:]]), origin_mm)


def _other_grid(name: str, scan: Geometry, mask: Geometry) -> InputError:
    return InputError(
        f"{name} is not on the scan's grid.\n  scan: {scan}\n  mask: {mask}\n"
        "Give the series that it was drawn on."
    )


def _segments(
    dataset: Dataset, groups: list[dict[str, Any]], slices: list[int]
) -> Iterator[Segment]:
    decoders = frame_decoders(dataset)
    if len(decoders) != len(groups):
        raise DamageError("its frame count contradicts its list of frames")
    items = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
    frames = list(zip(groups, slices, decoders, strict=True))
    if dataset.SegmentationType == "LABELMAP":
        background = as_number(dataset.get("PixelPaddingValue")) or 0
        planes = {index: decode() for _, index, decode in frames}
        for number in sorted(items.keys() - {background, 0}):
            drawn = ((index, plane == number) for index, plane in planes.items())
            yield _segment(items[number], {n: inside for n, inside in drawn if inside.any()})
        return
    # A fraction counts from a half. Some writers store a plain mask as fractions of 0 and 1.
    half = 0.5
    if dataset.SegmentationType == "FRACTIONAL" and any(decode().max() > 1 for decode in decoders):
        half = (as_number(dataset.get("MaximumFractionalValue")) or 255) / 2
    numbers = [group.get("ReferencedSegmentNumber") for group in groups]
    if not all(number in items for number in numbers):
        raise DamageError("a frame's ReferencedSegmentNumber names no segment")
    for number, item in items.items():
        planes = {}
        for (_, index, decode), of_frame in zip(frames, numbers, strict=True):
            if of_frame == number:
                planes[index] = (decode() >= half) | planes.get(index, False)
        yield _segment(item, planes)


def _segment(item: Dataset, planes: dict[int, Array]) -> Segment:
    """It goes by its label, or else by its coded type, with the side that only a code may give."""
    label = str(item.get("SegmentLabel") or "")
    kind = code_meaning(item, "SegmentedPropertyTypeCodeSequence")
    region = code_meaning(item, "AnatomicRegionSequence")
    types = [f"{region} {kind}", kind] if meaning_of(kind) else []
    categories = item.get("SegmentedPropertyCategoryCodeSequence") or ()
    if any(category.get("CodeValue") in _NO_LESION_CATEGORIES for category in categories):
        types.append("ORGAN")
    is_bare = is_placeholder(label) or kind.casefold().endswith(label.casefold())
    name = kind if is_bare and meaning_of(kind) else label
    return Segment(int(item.SegmentNumber), printable(name), planes, tuple(types))


def _absent_parts(dataset: Dataset) -> Iterator[Segment]:
    """Our own SEG lists only what was found, so what it does not list is known to be empty."""
    if dataset.get("ManufacturerModelName") == "pneumoct":
        labels = {item.SegmentNumber: item.get("SegmentLabel") for item in dataset.SegmentSequence}
        names = (drawn.segment_label(part) for drawn in DRAWN for part in drawn.parts)
        absent = (name for name in names if name not in labels.values())
        yield from (Segment(n, name, {}) for n, name in enumerate(absent, max(labels) + 1))
