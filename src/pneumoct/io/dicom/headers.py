"""One record for each image in a DICOM file, read without touching the pixels."""

from __future__ import annotations

import math
import re
import warnings
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.multival import MultiValue
from pydicom.uid import CTImageStorage, DeflatedExplicitVRLittleEndian, EnhancedCTImageStorage

from pneumoct import limits
from pneumoct.errors import LimitError
from pneumoct.io.demographics import parse_age_years, parse_sex
from pneumoct.io.dicom import protocol
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.dicom.identities import KEYWORDS, identity_words, without_identities
from pneumoct.volume.images import Acquisition

_PIXEL_DATA = 0x7FE00010
# Files without the preamble begin with group 0002 or 0008.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")
# pydicom inflates such a file whole, with no bound.
_MAXIMUM_DEFLATED_BYTES = 2**20
_TEXT_LENGTH = 64


@dataclass(frozen=True, eq=False)
class Frame:
    """One image. `patient` and `identities` tell patients apart and are never shown."""

    file: str
    index: int
    pixel_offset: int
    syntax: str
    compressed: bool
    lossy: bool
    patient: tuple[str, ...] = field(repr=False)
    identities: tuple[str, ...] = field(repr=False)
    study_uid: str
    series_uid: str
    instance_uid: str
    modality: str
    maybe_chest: bool
    image_type: tuple[str, ...]
    units: str
    acquisition: Acquisition
    instance_number: float | None
    acquisition_number: float | None
    phase: float | None
    size: tuple[int, int]
    position_mm: tuple[float, ...] | None
    cosines: tuple[float, ...] | None
    spacing_mm: tuple[float, ...] | None
    slope: float
    intercept: float | None
    padding: float | None


@dataclass
class Survey:
    """What a set of files holds: images, damaged DICOM files with the fault, and the rest."""

    frames: list[Frame] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)


def survey(files: FileSet) -> Survey:
    found = Survey()
    for name in files.names:
        try:
            # Anonymisers leave malformed values everywhere; those that matter are checked here.
            with files.open(name) as file, warnings.catch_warnings(action="ignore"):
                start = file.read(1024)
                if start[128:132] == b"DICM" or start[:2] in _BARE_STARTS:
                    found.frames += _read_frames(file, name, start)
                else:
                    found.foreign[name] = "it is not DICOM" if start else "it is empty"
        except LimitError:
            raise
        except Exception as error:  # pydicom raises a dozen unrelated types on damaged input
            is_ours = isinstance(error, _DamageError)
            found.damaged[name] = str(error) if is_ours else "its header cannot be read"
        if len(found.frames) > limits.MAXIMUM_FILES:
            raise LimitError(f"There are more than the limit of {limits.MAXIMUM_FILES:,} images.")
    return found


class _DamageError(Exception):
    pass


def _read_frames(file: BinaryIO, name: str, start: bytes) -> list[Frame]:
    if (
        DeflatedExplicitVRLittleEndian.encode() in start
        and len(file.read(_MAXIMUM_DEFLATED_BYTES)) == _MAXIMUM_DEFLATED_BYTES
    ):
        raise _DamageError("it is deflated and over 1 MB; convert it with dcmconv +te")
    file.seek(0)
    has_pixels = False

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal has_pixels
        has_pixels = tag == _PIXEL_DATA
        return has_pixels

    dataset = read_partial(file, stop_when=at_pixels, force=True)
    if not has_pixels:
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        is_image = "Rows" in dataset or kind in (CTImageStorage, EnhancedCTImageStorage)
        if (
            is_image
            or len(dataset) == 0
            or ("Modality" not in dataset and 0x00041220 not in dataset)
        ):
            raise _DamageError("it ends before its pixel data")
        return []
    count = int(_number(dataset.get("NumberOfFrames")) or 1)
    if count > limits.MAXIMUM_SLICES:
        raise LimitError(f"{name} claims {count:,} frames; the limit is {limits.MAXIMUM_SLICES:,}.")
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    if "PerFrameFunctionalGroupsSequence" in dataset and len(per_frame) != count:
        raise _DamageError("its frame count contradicts its list of frames")
    shared = _flattened((dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
    # A multi-frame file without functional groups does not say where its frames lie.
    placed = len(per_frame) == count
    return [
        _frame(name, index, file.tell(), dataset, shared | _flattened(groups), placed=placed)
        for index, groups in enumerate(per_frame)
    ]


def _flattened(groups: Dataset) -> dict[str, Any]:
    """The attributes inside an enhanced image's functional groups."""
    items = (
        macro.value[0] for macro in groups if macro.VR == "SQ" and macro.keyword and macro.value
    )
    return {element.keyword: element.value for item in items for element in item}


def _frame(
    name: str, index: int, offset: int, dataset: Dataset, groups: dict[str, Any], *, placed: bool
) -> Frame:
    def value(keyword: str) -> Any:
        return groups[keyword] if keyword in groups else dataset.get(keyword)

    def text(keyword: str) -> str:
        return " ".join(_texts(value(keyword)))

    def number(keyword: str) -> float | None:
        return _number(value(keyword))

    def shown(words: str) -> str | None:
        return "".join(c if c.isprintable() else " " for c in words.strip())[:_TEXT_LENGTH] or None

    for keyword in ("RescaleSlope", "RescaleIntercept"):
        if text(keyword) and (number(keyword) is None or number("RescaleSlope") == 0):
            raise _DamageError(f"its {keyword} is no usable number")
    identities = identity_words({keyword: _texts(value(keyword)) for keyword in KEYWORDS})
    description = text("SeriesDescription")
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    agent = text("ContrastBolusAgent") or ("yes" if value("ContrastBolusAgentSequence") else "")
    series_number, intercept = number("SeriesNumber"), number("RescaleIntercept")
    return Frame(
        file=name,
        index=index,
        pixel_offset=offset,
        syntax=str(syntax),
        compressed=bool(syntax and syntax.is_transfer_syntax and syntax.is_compressed),
        lossy=text("LossyImageCompression") == "01",
        patient=(text("PatientID"), text("PatientName")),
        identities=identities,
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        instance_uid=text("SOPInstanceUID"),
        modality=(shown(text("Modality")) or "").upper(),
        maybe_chest=protocol.may_be_chest(description, text("BodyPartExamined")),
        image_type=tuple(word.upper() for word in _texts(value("FrameType") or value("ImageType"))),
        units=(shown(text("RescaleType")) or "").upper(),
        acquisition=Acquisition(
            series_number=None if series_number is None else int(series_number),
            description=shown(without_identities(description, identities)),
            scanner=shown(f"{text('Manufacturer')} {text('ManufacturerModelName')}"),
            kernel=shown(text("ConvolutionKernel")),
            slice_thickness_mm=_positive(number("SliceThickness")),
            kvp=_positive(number("KVP")),
            contrast=protocol.has_contrast(agent, description),
            age_years=_age_years(text("PatientAge"), text("PatientBirthDate"), text("StudyDate")),
            sex=parse_sex(text("PatientSex")),
        ),
        instance_number=number("InstanceNumber"),
        acquisition_number=number("AcquisitionNumber"),
        phase=number("TemporalPositionIndex") or number("TemporalPositionIdentifier"),
        size=(int(dataset.Rows), int(dataset.Columns)),
        position_mm=_numbers(value("ImagePositionPatient"), 3) if placed else None,
        cosines=_numbers(value("ImageOrientationPatient"), 6),
        spacing_mm=_numbers(value("PixelSpacing"), 2),
        slope=number("RescaleSlope") or 1.0,
        intercept=intercept,
        padding=number("PixelPaddingValue"),
    )


def _age_years(age: str, born: str, scanned: str) -> float | None:
    if years := parse_age_years(age):
        return years
    # Anonymisers often set the birth date to 1900, or to the day of the scan.
    if re.fullmatch(r"\d{16}", born + scanned) and "19010101" < born < scanned:
        return parse_age_years(str((int(scanned) - int(born)) // 10_000))
    return None


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, MultiValue | list) else [value]
    return [str(item).strip() for item in values if item is not None]


def _numbers(value: Any, count: int) -> tuple[float, ...] | None:
    try:
        numbers = tuple(float(text) for text in _texts(value))
    except ValueError:
        return None
    usable = len(numbers) == count and all(math.isfinite(n) and abs(n) < 1e12 for n in numbers)
    return numbers if usable else None


def _number(value: Any) -> float | None:
    numbers = _numbers(value, 1)
    return numbers[0] if numbers else None


def _positive(number: float | None) -> float | None:
    return number if number and number > 0 else None
