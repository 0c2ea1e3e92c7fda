"""DICOM SEG and RTSTRUCT files, and whether they belong to a scan."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID

from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.dicom.contours import read_contours
from pneumoct.io.dicom.dataset import START_BYTES, is_dicom, read_dataset, value_of
from pneumoct.io.dicom.files import open_origin
from pneumoct.io.dicom.segmentation import read_segmentation
from pneumoct.io.naming import fault_of, shown
from pneumoct.io.segment_names import meaning_of
from pneumoct.io.segments import MaskLayer, Segment, in_layers
from pneumoct.notes import Code, Note
from pneumoct.volume.images import CTVolume, DicomOrigin
from pneumoct.volume.structures import ABNORMALITY

# The patient and the UIDs come before this tag.
_IMAGE_GROUP = 0x00280000
_FORMATS = "a NIfTI, NRRD or MetaImage file, a folder of them, or a DICOM SEG or RTSTRUCT"
_REFERENCES = ("ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence")
# Both references come before the contours, which come before a SEG's frames.
_FIRST_OF_THE_DRAWING = 0x30060039
_OTHER_IMAGES = Note(
    Code.MASK_MISMATCH,
    "A mask was drawn on another series or phase than the one that was measured. What it outlines "
    "may lie elsewhere here.",
)

_Link = Literal["same images", "other images", "same frame"]


def read_dicom_mask(path: Path, ct: CTVolume | None) -> list[MaskLayer]:
    name = shown(path.name, "The mask")
    with _opened(path, name) as dataset:
        if "SegmentSequence" not in dataset and "StructureSetROISequence" not in dataset:
            raise InputError(f"{name} is no mask. Give {_FORMATS}.")
        link = _link(dataset, ct.dicom, name) if ct and ct.dicom else None
        if "SegmentSequence" in dataset:
            geometry, segments = read_segmentation(
                dataset, ct, name, other_images=link == "other images"
            )
        elif ct:
            geometry, segments = read_contours(
                dataset, ct, name, linked=link is not None, same_images=link == "same images"
            )
        else:
            raise InputError(f"{name} is an RTSTRUCT, which is read only with its scan.")
        if ct and ct.dicom and ct.bridged_mm is not None:
            segments = _across_gaps(segments, geometry.shape[0], ct.dicom)
        if link == "other images":
            segments = (replace(one, notes=(_OTHER_IMAGES, *one.notes)) for one in segments)
        if layers := in_layers(segments, geometry, name):
            return _without_default_types(layers)
    raise InputError(f"{name} holds no segment.")


def referenced_uids(path: Path) -> set[str]:
    with _opened(path, shown(path.name, "The mask"), _FIRST_OF_THE_DRAWING) as dataset:
        return _referenced(dataset, "SeriesInstanceUID", "ReferencedSOPInstanceUID")


@contextmanager
def _opened(path: Path, name: str, stop_tag: int = 2**32) -> Iterator[Dataset]:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            readable = is_dicom(file.read(START_BYTES))
            yield read_dataset(file, lambda tag, *_: tag >= stop_tag) if readable else Dataset()
    except PneumoctError:
        raise
    except Exception as error:  # pydicom and the decoders raise a dozen unrelated types
        raise InputError(f"{name} cannot be read as a mask: {fault_of(error)}.") from error


def _referenced(mask: Dataset, *keywords: str) -> set[str]:
    items = (item for sequence in _REFERENCES for item in value_of(mask, sequence) or [])
    elements = (element for item in items for element in item.iterall())
    return {str(found.value) for found in elements if found.keyword in keywords and found.value}


def _link(mask: Dataset, origin: DicomOrigin, name: str) -> _Link | None:
    """How the mask's UIDs tie it to the scan. One that is tied to another scan is refused."""
    images = []
    with open_origin(origin) as files:
        for image_name, _, _ in (origin.frames[0], origin.frames[-1]):
            with files.open(image_name) as file:
                images.append(read_dataset(file, stop_when=lambda tag, *_: tag >= _IMAGE_GROUP))

    def of_scan(keyword: str) -> str | None:
        """None where an anonymiser has emptied or mangled the UID, or made one for each file."""
        first, last = (UID(str(value_of(image, keyword) or "")) for image in images)
        return first if first == last and first.is_valid else None

    named_images = _referenced(mask, "ReferencedSOPInstanceUID")
    if named_images.intersection(origin.instance_uids):
        return "same images"
    series, named_series = of_scan("SeriesInstanceUID"), _referenced(mask, "SeriesInstanceUID")
    if series in named_series:
        # One series may hold several phases. An RTSTRUCT names its study as it does an image.
        return "other images" if len(named_images) > 1 else "same images"
    frame, frames = of_scan("FrameOfReferenceUID"), _referenced(mask, "FrameOfReferenceUID")
    frames |= {str(value_of(mask, "FrameOfReferenceUID") or "")} - {""}
    if frame in frames:
        return "other images" if series and named_series else "same frame"
    patients = {str(value_of(dataset, "PatientID") or "") for dataset in (mask, images[0])}
    if (frame and frames) or len(patients - {""}) > 1:
        differing = "frame of reference" if frame and frames else "patient"
        raise InputError(
            f"{name} belongs to another scan: its {differing} is not this one's. Give the scan "
            "that it was drawn on; if they were anonymised, both must be in the same run."
        )
    return None


def _without_default_types(layers: list[MaskLayer]) -> list[MaskLayer]:
    """Some programs give all segments one type, such as ORGAN, whatever they are."""
    types = layers[0].types
    first = next(iter(types.values()))
    meaning = meaning_of("", first)
    is_abnormality = meaning and meaning.structure and meaning.structure.category is ABNORMALITY
    is_default = len(set(types.values())) == 1 and (len(types) > 1 or "ORGAN" in first)
    if is_default and not is_abnormality:
        return [replace(layer, types={}) for layer in layers]
    return layers


def _across_gaps(
    segments: Iterable[Segment], slice_count: int, origin: DicomOrigin
) -> Iterator[Segment]:
    """Nobody could draw on the slices that were interpolated, so they follow the nearest image."""
    imaged = np.unique([grid_slice for _, _, grid_slice in origin.frames])
    nearest = [int(imaged[np.abs(imaged - index).argmin()]) for index in range(slice_count)]
    for segment in segments:
        planes = {n: segment.planes[m] for n, m in enumerate(nearest) if m in segment.planes}
        yield replace(segment, planes=planes | segment.planes)
