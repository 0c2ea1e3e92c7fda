"""The drawn structures as a DICOM SEG. Its segments are BINARY, since lesions overlap lobes."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from pydicom.uid import SegmentationStorage, generate_uid

from pneumoct.analysis import Analysis
from pneumoct.report.dicom import codes
from pneumoct.report.dicom.encoding import Attributes, as_file, code, element, header
from pneumoct.report.dicom.instances import inherited, new_instance, reference
from pneumoct.report.dicom.source import LOSSY, SourceImage, SourceImages
from pneumoct.version import __version__
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import LabelMap
from pneumoct.volume.structures import LUNG, LUNGS, VESSELS, Part, Structure

SERIES_NUMBER = 9001

# A label of 0 stands for all of a structure. The figures of both lungs refer to this segment.
BOTH_LUNGS = Part(0, "Both lungs", (197, 165, 145), LUNG)
# Slices are evenly spaced if no step differs from their mean by this share.
_EVEN_STEPS = 0.01
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence", "Referenced Segment Number"),
    ("ImagePositionPatient", "PlanePositionSequence", "Image Position Patient"),
)

Segments = list[tuple[Structure, Part]]


class SegmentFrame(NamedTuple):
    """One segment on one image. `position` numbers the images that have frames, from 1."""

    segment: int
    position: int
    image: SourceImage


def write_segmentation(
    analysis: Analysis, source: SourceImages, path: Path
) -> tuple[Attributes, Segments]:
    """Returns the SEG without its pixels, and what its segments show, in their order.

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
    segmentation = _without_pixels(descriptions, source, frames)

    def plane(frame: SegmentFrame) -> Array:
        structure, part = segments[frame.segment - 1]
        return _inside(masks[structure.name].labels[frame.image.grid_slice], part)

    with path.open("wb") as file:
        file.write(as_file(segmentation))
        write_pixels(file, map(plane, frames), len(frames) * plane(frames[0]).size)
    return segmentation, segments


def _inside(labels: Array, part: Part) -> Array:
    return labels == int(part.label) if part.label else labels > 0


def _heights_mm(source: SourceImages) -> Array:
    """Of each image, along the slices' normal."""
    normal = np.cross(*np.reshape(source.header.ImageOrientationPatient, (2, 3)))
    return np.array([image.position_mm for image in source.images], float) @ normal


def _frames(
    masks: Mapping[str, LabelMap], parts: Segments, source: SourceImages
) -> list[SegmentFrame]:
    """Segment by segment, and against the slices' normal."""
    frames, position = [], 1
    for index in np.argsort(-_heights_mm(source), kind="stable"):
        image = source.images[index]
        planes = {
            name: np.ascontiguousarray(mask.labels[image.grid_slice])
            for name, mask in masks.items()
        }
        filled = {name: plane for name, plane in planes.items() if plane.max()}
        drawn = [
            SegmentFrame(number, position, image)
            for number, (structure, part) in enumerate(parts, 1)
            if structure.name in filled and _inside(filled[structure.name], part).any()
        ]
        frames += drawn
        position += bool(drawn)
    return sorted(frames)


def _without_pixels(
    descriptions: list[Attributes], source: SourceImages, frames: list[SegmentFrame]
) -> Attributes:
    image, organisation = source.header, {"DimensionOrganizationUID": generate_uid(None)}
    measures = inherited(image, "SliceThickness", "PixelSpacing")
    steps_mm = np.diff(np.sort(_heights_mm(source)))
    if len(steps_mm) and np.allclose(steps_mm, steps_mm.mean(), _EVEN_STEPS):
        measures["SpacingBetweenSlices"] = f"{steps_mm.mean():.9g}"
    classes = {frame.image.instance_uid: frame.image.class_uid for frame in frames}
    of_image = cache(_of_image)
    return {
        **new_instance(image, SegmentationStorage, "SEG", SERIES_NUMBER, "lobes and opacities"),
        **inherited(image, "FrameOfReferenceUID", "PositionReferenceIndicator", "Rows", "Columns"),
        "LossyImageCompression": "00",
        **inherited(image, *LOSSY if image.get("LossyImageCompression") == "01" else ()),
        "ImageType": ["DERIVED", "PRIMARY"],
        "ContentLabel": "LOBES_OPACITIES",
        "ContentDescription": f"Lobes, opacities and pleura; {codes.RESEARCH_USE}",
        "ContentQualification": "RESEARCH",
        "SegmentationType": "BINARY",
        "SegmentsOverlap": "YES",
        "SegmentSequence": descriptions,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "PresentationLUTShape": "IDENTITY",
        "BitsAllocated": 1,
        "BitsStored": 1,
        "HighBit": 0,
        "PixelRepresentation": 0,
        "NumberOfFrames": len(frames),
        "ReferencedSeriesSequence": [
            {
                "SeriesInstanceUID": image.SeriesInstanceUID,
                "ReferencedInstanceSequence": [
                    reference(kind, uid) for uid, kind in classes.items()
                ],
            }
        ],
        "DimensionOrganizationSequence": [organisation],
        "DimensionIndexSequence": [
            organisation
            | {
                "DimensionIndexPointer": index,
                "FunctionalGroupPointer": group,
                "DimensionDescriptionLabel": title,
            }
            for index, group, title in _DIMENSIONS
        ],
        "SharedFunctionalGroupsSequence": [
            {
                "PlaneOrientationSequence": [inherited(image, "ImageOrientationPatient")],
                "PixelMeasuresSequence": [measures],
            }
        ],
        "PerFrameFunctionalGroupsSequence": [_groups(f, *of_image(f.image)) for f in frames],
    }


def _algorithm_type(analysis: Analysis, structure: Structure) -> str:
    provenance = analysis.document.provenance
    if edit := provenance.edits.get(structure.name):
        return "SEMIAUTOMATIC" if edit.first_made_by == "network" else "MANUAL"
    return "AUTOMATIC" if provenance.masks[structure.name] == "network" else "MANUAL"


def _description(number: int, structure: Structure, part: Part, how: str) -> Attributes:
    side = (
        {"SegmentedPropertyTypeModifierCodeSequence": codes.SIDES[part.side]} if part.side else {}
    )
    lab = cv2.cvtColor(np.array([[part.colour]], np.float32) / 255, cv2.COLOR_RGB2Lab)[0, 0]
    segment = {
        "SegmentNumber": number,
        "SegmentLabel": structure.segment_label(part),
        "TrackingID": structure.segment_label(part),
        "TrackingUID": generate_uid(None),
        "SegmentedPropertyCategoryCodeSequence": structure.category,
        "SegmentedPropertyTypeCodeSequence": [code(part.term, **side)],
        "AnatomicRegionSequence": structure.region,
        "SegmentAlgorithmType": how,
        # Each of L, a and b fills 16 bits (PS3.3, section C.10.7.1.1).
        "RecommendedDisplayCIELabValue": [
            round(n) for n in np.add(lab, (0, 128, 128)) * (655.35, 257, 257)
        ],
    }
    if how == "MANUAL":
        return segment
    family = codes.MULTI_SCALE_FILTERING if structure is VESSELS else codes.ARTIFICIAL_INTELLIGENCE
    return segment | {
        "SegmentAlgorithmName": "pneumoct",
        "SegmentationAlgorithmIdentificationSequence": [
            {
                "AlgorithmFamilyCodeSequence": family,
                "AlgorithmName": "pneumoct",
                "AlgorithmVersion": __version__,
            }
        ],
    }


def _of_image(image: SourceImage) -> tuple[bytes, bytes]:
    """What all the frames on one image say of their source, and of their position."""
    source = reference(
        image.class_uid,
        image.instance_uid,
        SpatialLocationsPreserved="YES",
        PurposeOfReferenceCodeSequence=codes.SOURCE_IMAGE,
        **{"ReferencedFrameNumber": image.frame} if image.frame else {},
    )
    derivation = {"SourceImageSequence": [source], "DerivationCodeSequence": codes.SEGMENTATION}
    position = {"ImagePositionPatient": list(image.position_mm)}
    return element("DerivationImageSequence", [derivation]), element(
        "PlanePositionSequence", [position]
    )


def _groups(frame: SegmentFrame, derivation: bytes, position: bytes) -> bytes:
    """Elements stand in the order of their tags."""
    content = element(
        "FrameContentSequence", [{"DimensionIndexValues": [frame.segment, frame.position]}]
    )
    segment = element("SegmentIdentificationSequence", [{"ReferencedSegmentNumber": frame.segment}])
    return derivation + content + position + segment


def write_pixels(file: BinaryIO, planes: Iterable[Array], pixel_count: int) -> None:
    """Binary planes follow each other bit by bit, so one may start inside a byte."""
    length = 2 * -(-pixel_count // 16)
    file.write(header("PixelData", length))
    end, left_over = file.tell() + length, np.zeros(0, bool)
    for plane in planes:
        bits = np.concatenate([left_over, plane.ravel()]) if len(left_over) else plane.ravel()
        whole_bytes, left_over = np.split(bits, [len(bits) // 8 * 8])
        file.write(np.packbits(whole_bytes, bitorder="little").tobytes())
    file.write(np.packbits(left_over, bitorder="little").tobytes().ljust(end - file.tell(), b"\0"))
