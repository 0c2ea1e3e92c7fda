"""The drawn structures as a DICOM SEG. Its segments are BINARY, since lesions overlap lobes."""

import struct
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import highdicom
import numpy as np
from highdicom.seg import Segmentation, SegmentDescription
from highdicom.spatial import get_volume_positions
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.tag import ItemTag, Tag
from pydicom.valuerep import format_number_as_ds

from pneumoct.analysis import Analysis
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.source import SourceImage, SourceImages
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import LabelMap
from pneumoct.volume.structures import LUNG, LUNGS, VESSELS, Part, Structure

SERIES_NUMBER = 9001

# A label of 0 stands for all of a structure. The figures of both lungs refer to this segment.
BOTH_LUNGS = Part(0, "Both lungs", (197, 165, 145), LUNG)

Segments = list[tuple[Structure, Part]]


class SegmentFrame(NamedTuple):
    """One segment on one image. `position` numbers the images that have frames, from 1."""

    segment: int
    position: int
    image: SourceImage


def write_segmentation(
    analysis: Analysis, source: SourceImages, path: Path
) -> tuple[Segmentation, Segments]:
    """Returns the SEG without its frames, and what its segments show, in their order.

    An empty part gets no segment, since 3D Slicer gives the names to those that it loads in order.
    """
    masks = analysis.masks
    parts = [(drawn, part) for drawn in analysis.segmentation.drawn for part in drawn.parts]
    parts.append((LUNGS, BOTH_LUNGS))
    frames = _frames(masks, parts, source)
    numbers = {old: new for new, old in enumerate(sorted({f.segment for f in frames}), 1)}
    segments = [parts[number - 1] for number in numbers]
    frames = [frame._replace(segment=numbers[frame.segment]) for frame in frames]
    descriptions = [
        _description(number, structure, part, _algorithm_type(analysis, structure))
        for number, (structure, part) in enumerate(segments, 1)
    ]
    segmentation = _without_frames(descriptions, source, frames)

    def plane(frame: SegmentFrame) -> Array:
        structure, part = segments[frame.segment - 1]
        return _inside(masks[structure.name].labels[frame.image.grid_slice], part)

    with path.open("wb") as file:
        segmentation.save_as(file, enforce_file_format=True)
        write_functional_groups(file, frames)
        write_pixels(file, map(plane, frames), len(frames) * plane(frames[0]).size)
    return segmentation, segments


def _inside(labels: Array, part: Part) -> Array:
    return labels == int(part.label) if part.label else labels > 0


def _frames(
    masks: dict[str, LabelMap], parts: Segments, source: SourceImages
) -> list[SegmentFrame]:
    """Segment by segment, and against the slices' normal, as highdicom orders them."""
    normal = np.cross(*np.reshape(source.header.ImageOrientationPatient, (2, 3)))
    frames, position = [], 1
    for image in sorted(source.images, key=lambda one: -normal @ np.array(one.position_mm, float)):
        planes = {
            name: np.ascontiguousarray(mask.labels[image.grid_slice])
            for name, mask in masks.items()
        }
        drawn = [
            SegmentFrame(number, position, image)
            for number, (structure, part) in enumerate(parts, 1)
            if _inside(planes[structure.name], part).any()
        ]
        frames += drawn
        position += bool(drawn)
    return sorted(frames)


def _without_frames(
    descriptions: list[SegmentDescription], source: SourceImages, frames: list[SegmentFrame]
) -> Segmentation:
    """highdicom writes the header for one tiny image. What tells of the frames is replaced."""
    stand_in = deepcopy(source.header)
    stand_in.Rows = stand_in.Columns = 4
    segmentation = Segmentation(
        [stand_in],
        np.ones((1, 4, 4, len(descriptions)), np.uint8),
        "BINARY",
        descriptions,
        content_label="LOBES_OPACITIES",
        content_description=f"Lobes, opacities and pleura; {codes.RESEARCH_USE}",
        content_qualification="RESEARCH",
        **codes.new_series(SERIES_NUMBER, "lobes and opacities"),
    )
    del segmentation.PerFrameFunctionalGroupsSequence, segmentation.PixelData
    del segmentation.SourceImageSequence
    segmentation.Rows, segmentation.Columns = source.header.Rows, source.header.Columns
    segmentation.NumberOfFrames = len(frames)
    images = {frame.image.instance_uid: frame.image for frame in frames}
    references = [_reference(image) for image in images.values()]
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = references

    measures = segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.pop("SpacingBetweenSlices", None)
    positions_mm = [list(map(float, image.position_mm)) for image in source.images]
    even_step_mm, _ = get_volume_positions(positions_mm, source.header.ImageOrientationPatient)
    if even_step_mm:
        measures.SpacingBetweenSlices = format_number_as_ds(float(even_step_mm))
    return segmentation


def _reference(image: SourceImage) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = image.class_uid, image.instance_uid
    return item


def _algorithm_type(analysis: Analysis, structure: Structure) -> str:
    provenance = analysis.document.provenance
    if edit := provenance.edits.get(structure.name):
        return "SEMIAUTOMATIC" if edit.first_made_by == "network" else "MANUAL"
    return "AUTOMATIC" if provenance.masks[structure.name] == "network" else "MANUAL"


def _description(number: int, structure: Structure, part: Part, how: str) -> SegmentDescription:
    family = codes.MULTI_SCALE_FILTERING if structure is VESSELS else codes.ARTIFICIAL_INTELLIGENCE
    algorithm = highdicom.AlgorithmIdentificationSequence("pneumoct", family, __version__)
    label = structure.segment_label(part)
    segment = SegmentDescription(
        number,
        label,
        CodedConcept(*structure.category),
        CodedConcept(*part.term),
        how,
        None if how == "MANUAL" else algorithm,
        tracking_uid=highdicom.UID(),
        tracking_id=label,
        anatomic_regions=[CodedConcept(*structure.region)],
        display_color=highdicom.color.CIELabColor.from_rgb(*part.colour),
    )
    if part.side:
        kind = segment.SegmentedPropertyTypeCodeSequence[0]
        side = CodedConcept.from_code(codes.SIDES[part.side])
        kind.SegmentedPropertyTypeModifierCodeSequence = [side]
    return segment


def write_functional_groups(file: BinaryIO, frames: Sequence[SegmentFrame]) -> None:
    """Encoded here, in Explicit VR Little Endian (PS3.5, sections 7.1.2 and 7.5).

    A thin-slice scan has thousands of frames. As pydicom datasets they would take seconds and a
    gigabyte.
    """
    file.write(_sequence("PerFrameFunctionalGroupsSequence", *map(_groups, frames)))


def write_pixels(file: BinaryIO, planes: Iterable[Array], pixel_count: int) -> None:
    """Binary planes follow each other bit by bit, so one may start inside a byte."""
    length = 2 * -(-pixel_count // 16)
    file.write(_header("PixelData", length, "OB"))
    end, left_over = file.tell() + length, np.zeros(0, bool)
    for plane in planes:
        bits = np.concatenate([left_over, plane.ravel()]) if len(left_over) else plane.ravel()
        whole_bytes, left_over = np.split(bits, [len(bits) // 8 * 8])
        file.write(np.packbits(whole_bytes, bitorder="little").tobytes())
    file.write(np.packbits(left_over, bitorder="little").tobytes().ljust(end - file.tell(), b"\0"))


def _groups(frame: SegmentFrame) -> bytes:
    """Elements stand in the order of their tags."""
    image = frame.image
    source = (
        _text("ReferencedSOPClassUID", image.class_uid)
        + _text("ReferencedSOPInstanceUID", image.instance_uid)
        + (_text("ReferencedFrameNumber", str(image.frame)) if image.frame else b"")
        + _text("SpatialLocationsPreserved", "YES")
        + _code("PurposeOfReferenceCodeSequence", *codes.SOURCE_IMAGE[:3])
    )
    derivation = _sequence("SourceImageSequence", source)
    derivation += _code("DerivationCodeSequence", *codes.SEGMENTATION[:3])
    indices = _element("DimensionIndexValues", struct.pack("<2L", frame.segment, frame.position))
    segment = _element("ReferencedSegmentNumber", struct.pack("<H", frame.segment))
    position = _text("ImagePositionPatient", "\\".join(image.position_mm))
    return (
        _sequence("DerivationImageSequence", derivation)
        + _sequence("FrameContentSequence", indices)
        + _sequence("PlanePositionSequence", position)
        + _sequence("SegmentIdentificationSequence", segment)
    )


@cache
def _code(keyword: str, value: str, scheme: str, meaning: str) -> bytes:
    item = _text("CodeValue", value) + _text("CodingSchemeDesignator", scheme)
    return _sequence(keyword, item + _text("CodeMeaning", meaning))


def _sequence(keyword: str, *items: bytes) -> bytes:
    starts = (struct.pack("<2HL", ItemTag.group, ItemTag.element, len(item)) for item in items)
    return _element(keyword, b"".join(map(bytes.__add__, starts, items)))


def _text(keyword: str, text: str) -> bytes:
    """Padded to an even length."""
    padding = "\0" if _entry(keyword)[2] == "UI" else " "
    return _element(keyword, (text + padding * (len(text) % 2)).encode("ascii"))


def _element(keyword: str, value: bytes) -> bytes:
    return _header(keyword, len(value), _entry(keyword)[2]) + value


def _header(keyword: str, length: int, vr: str) -> bytes:
    layout = "<2H2s2xL" if vr in ("SQ", "OB") else "<2H2sH"
    return struct.pack(layout, *_entry(keyword)[:2], vr.encode(), length)


@cache
def _entry(keyword: str) -> tuple[int, int, str]:
    """The group, element and VR."""
    return Tag(keyword).group, Tag(keyword).element, dictionary_VR(keyword)
