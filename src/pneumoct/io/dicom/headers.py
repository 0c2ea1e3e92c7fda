"""One record for each image in a DICOM file, read without touching the pixels."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, BinaryIO

from pydicom import Dataset, uid

from pneumoct import limits
from pneumoct.errors import LimitError
from pneumoct.io.demographics import parse_age_years, parse_sex
from pneumoct.io.dicom import protocol
from pneumoct.io.dicom.dataset import (
    START_BYTES,
    DamageError,
    ImagePart,
    ParsedValues,
    as_number,
    as_numbers,
    as_texts,
    frame_groups,
    is_dicom,
    read_dataset,
    value_of,
)
from pneumoct.io.dicom.files import FileSet
from pneumoct.io.stored import printable
from pneumoct.volume.images import Acquisition

# As single and double floats, which only parametric maps have, and as integers.
_PIXEL_DATA = {0x7FE00008, 0x7FE00009, 0x7FE00010}
_DIRECTORY_RECORDS = 0x00041220
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_DATED = ("Study", "Series", "Acquisition")
# Codes of an image's derivation (PS3.16, CID 7203), as the words that an image type would have.
_DERIVATIONS = {
    **dict.fromkeys(("113078", "113048"), "MAXIMUM"),
    **dict.fromkeys(("113079", "113051"), "MINIMUM"),
    **dict.fromkeys(("113074", "113075"), "VRT"),
    **{"113042": "ADDITION", "113062": "SUBTRACTION", "113049": "MEAN"},
    **{"113053": "MULTIPLICATION", "113046": "DIVISION"},
}
_GATING = (
    *("NominalPercentageOfCardiacPhase", "NominalPercentageOfRespiratoryPhase"),
    *("NominalCardiacTriggerDelayTime", "NominalRespiratoryTriggerDelayTime", "TriggerTime"),
)
# Siemens writes TP40PC0400 among its scan options, and several makers "40%" in a comment.
_PHASE_IN_TEXT = re.compile(r"\bTP(\d{1,4})|(\d{1,3}(?:\.\d)?) ?%")

_ID_KEYWORDS = ("PatientID", "OtherPatientIDs", "AccessionNumber")
_IDENTITY_KEYWORDS = ("PatientName", "PatientBirthDate", *_ID_KEYWORDS)


@dataclass(frozen=True, eq=False)
class Frame:
    """One image. `patient` is the id and the name; these and the dates are never shown.

    `padding` holds the stored value that pads the image, or both ends of a range of them.
    `gating` has each number by which a scanner may mark the phase of a heartbeat or a breath.
    """

    file: str
    index: int
    image_part: ImagePart | None
    syntax: str
    lossy: bool
    patient: tuple[str, ...] = field(repr=False)
    birth_date: str = field(repr=False)
    study_moment: datetime | None = field(repr=False)
    study_uid: str
    series_uid: str
    instance_uid: str
    modality: str
    maybe_chest: bool
    image_type: tuple[str, ...]
    why_not_densities: str | None
    monoenergetic: bool
    is_average: bool
    acquisition: Acquisition
    instance_number: float | None
    acquisition_number: float | None
    phase: float | None
    gating: tuple[float | None, ...]
    time: str
    size: tuple[int, int]
    position_mm: tuple[float, ...] | None
    cosines: tuple[float, ...] | None
    spacing_mm: tuple[float, ...] | None
    slope: float
    intercept: float | None
    padding: tuple[float, ...]


@dataclass
class Survey:
    """What a set of files holds: images, damaged DICOM files with the fault, and the rest."""

    frames: list[Frame] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)


def survey(files: FileSet) -> Survey:
    found, parsed = Survey(), ParsedValues()
    for name in files.names:
        try:
            # Anonymisers leave malformed values everywhere; those that matter are checked here.
            with files.open(name) as file, warnings.catch_warnings(action="ignore"):
                if is_dicom(start := file.read(START_BYTES)):
                    found.frames += _read_frames(file, name, parsed)
                else:
                    found.foreign[name] = "it is not DICOM" if start else "it is empty"
        except LimitError:
            raise
        except Exception as error:  # pydicom raises a dozen unrelated types on damaged input
            is_ours = isinstance(error, DamageError)
            found.damaged[name] = str(error) if is_ours else "its header cannot be read"
        if len(found.frames) > limits.MAXIMUM_FILES:
            raise LimitError(f"There are more than the limit of {limits.MAXIMUM_FILES:,} images.")
    return found


def _read_frames(file: BinaryIO, name: str, parsed: ParsedValues) -> list[Frame]:
    has_pixels = False

    def at_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal has_pixels
        has_pixels = tag in _PIXEL_DATA
        return has_pixels

    dataset = read_dataset(file, stop_when=at_pixels)
    if not has_pixels:
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        is_image = "Rows" in dataset or kind in (uid.CTImageStorage, uid.EnhancedCTImageStorage)
        if (
            is_image
            or len(dataset) == 0
            or ("Modality" not in dataset and _DIRECTORY_RECORDS not in dataset)
        ):
            raise DamageError("it ends before its pixel data")
        return []
    count = int(as_number(value_of(dataset, "NumberOfFrames")) or 1)
    if count > limits.MAXIMUM_SLICES:
        raise LimitError(f"A file claims {count:,} frames; the limit is {limits.MAXIMUM_SLICES:,}.")
    groups = frame_groups(dataset)
    if "PerFrameFunctionalGroupsSequence" in dataset and len(groups) != count:
        raise DamageError("its NumberOfFrames contradicts its list of frames")
    # A multi-frame file without functional groups does not say where its frames lie.
    placed = len(groups) == count
    return [
        _frame(name, index, dataset, group, parsed, placed=placed)
        for index, group in enumerate(groups)
    ]


def _frame(
    name: str,
    index: int,
    dataset: Dataset,
    groups: dict[str, Any],
    parsed: ParsedValues,
    *,
    placed: bool,
) -> Frame:
    def value(keyword: str) -> Any:
        return groups[keyword] if keyword in groups else parsed.value_of(dataset, keyword)

    def text(keyword: str) -> str:
        return " ".join(as_texts(value(keyword)))

    def number(keyword: str) -> float | None:
        return as_number(value(keyword))

    def shown(words: str) -> str | None:
        return printable(words) or None

    def phase_in(keyword: str) -> float | None:
        found = _PHASE_IN_TEXT.search(text(keyword))
        return float(found[1] or found[2]) if found else None

    def of_items(sequence: str, keyword: str) -> list[str]:
        return [str(value_of(item, keyword) or "") for item in value(sequence) or []]

    for keyword in ("RescaleSlope", "RescaleIntercept"):
        stated = text(keyword) or (keyword in dataset and dataset.get_item(keyword).value)
        if stated and (number(keyword) is None or number("RescaleSlope") == 0):
            raise DamageError(f"its {keyword} is no usable number")
    for keyword in ("Rows", "Columns"):
        if number(keyword) is None:
            raise DamageError(f"its {keyword} is missing or no usable number")
    identities = _identity_words(
        {keyword: as_texts(value(keyword)) for keyword in _IDENTITY_KEYWORDS}
    )
    description = text("SeriesDescription")
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    agent = text("ContrastBolusAgent") or " ".join(
        meaning or "yes" for meaning in of_items("ContrastBolusAgentSequence", "CodeMeaning")
    )
    image_type = tuple(word.upper() for word in as_texts(value("FrameType") or value("ImageType")))
    # Enhanced images say elsewhere too how they were made.
    made_by = (
        *image_type,
        text("VolumeBasedCalculationTechnique"),
        *(_DERIVATIONS.get(code, "") for code in of_items("DerivationCodeSequence", "CodeValue")),
    )
    units = "".join(of_items("ModalityLUTSequence", "ModalityLUTType")) or text("RescaleType")
    padding = number("PixelPaddingValue"), number("PixelPaddingRangeLimit")
    series_number, intercept = number("SeriesNumber"), number("RescaleIntercept")
    moments = (_moment(text(f"{of}Date"), text(f"{of}Time")) for of in _DATED)
    return Frame(
        file=name,
        index=index,
        image_part=ImagePart.of(dataset),
        syntax=str(syntax),
        lossy=text("LossyImageCompression") == "01" or syntax in _ALWAYS_LOSSY,
        patient=(text("PatientID"), text("PatientName")),
        birth_date=text("PatientBirthDate"),
        study_moment=next(filter(None, moments), None),
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        instance_uid=text("SOPInstanceUID"),
        modality=(shown(text("Modality")) or "").upper(),
        maybe_chest=protocol.may_be_chest(description, text("BodyPartExamined")),
        image_type=image_type,
        why_not_densities=protocol.why_not_densities(
            description, made_by, printable(units).upper()
        ),
        monoenergetic=protocol.is_monoenergetic(description, image_type)
        or bool(number("MonoenergeticEnergyEquivalent"))
        or any(of_items("MultienergyCTCharacteristicsSequence", "MonoenergeticEnergyEquivalent")),
        is_average=protocol.is_average(description, made_by),
        acquisition=Acquisition(
            series_number=None if series_number is None else int(series_number),
            description=shown(_without_identities(description, identities)),
            scanner=shown(f"{text('Manufacturer')} {text('ManufacturerModelName')}"),
            kernel=shown(text("ConvolutionKernel")),
            slice_thickness_mm=_positive(number("SliceThickness")),
            kvp=_positive(number("KVP")),
            contrast=protocol.has_contrast(agent, description, text("ContrastBolusRoute")),
            age_years=_age_years(text("PatientAge"), text("PatientBirthDate"), text("StudyDate")),
            sex=parse_sex(text("PatientSex")),
        ),
        instance_number=number("InstanceNumber"),
        acquisition_number=number("AcquisitionNumber"),
        phase=number("TemporalPositionIndex") or number("TemporalPositionIdentifier"),
        gating=(*map(number, _GATING), *map(phase_in, ("ScanOptions", "ImageComments"))),
        time=text("AcquisitionTime") or text("ContentTime"),
        size=(int(value("Rows")), int(value("Columns"))),
        position_mm=as_numbers(value("ImagePositionPatient"), 3) if placed else None,
        cosines=as_numbers(value("ImageOrientationPatient"), 6),
        spacing_mm=as_numbers(value("PixelSpacing"), 2),
        slope=number("RescaleSlope") or 1.0,
        intercept=intercept,
        padding=tuple(limit for limit in padding if limit is not None),
    )


def _age_years(age: str, born: str, scanned: str) -> float | None:
    if years := parse_age_years(age.zfill(4) if age.endswith("M") else age):
        return years
    # Anonymisers often set the birth date to 1900, or to the day of the scan.
    if re.fullmatch(r"\d{16}", born + scanned) and "19010101" < born < scanned:
        return parse_age_years(str((int(scanned) - int(born)) // 10_000))
    return None


def _moment(date: str, time: str) -> datetime | None:
    """Old scanners write dots and colons. A time that is missing or malformed is midnight."""
    day, clock = date.replace(".", ""), time.replace(":", "").partition(".")[0]
    for stated in (f"{day}T{clock}", day):
        with suppress(ValueError):
            return datetime.fromisoformat(stated).replace(tzinfo=None)
    return None


def _positive(number: float | None) -> float | None:
    return number if number and number > 0 else None


def _identity_words(values: dict[str, list[str]]) -> tuple[str, ...]:
    """The words that name the patient, from the values of each of `_IDENTITY_KEYWORDS`."""
    words = re.findall(r"[^\W_]+", " ".join(values["PatientName"]))
    # Descriptions run the parts together, as in LiWei.
    words += ["".join(words[:2]), "".join(words[1::-1])]
    words += [value for keyword in _ID_KEYWORDS for value in values[keyword]]
    if born := re.fullmatch(r"(\d{4})(\d\d)(\d\d)", "".join(values["PatientBirthDate"])):
        year, month, day = born.groups()
        orders = ((year, month, day), (day, month, year), (month, day, year))
        words += [mark.join(order) for order in orders for mark in ("", "-", ".", "/", "_")]
    return tuple(word for word in dict.fromkeys(words) if len(word) > 1)


def _without_identities(text: str, identities: Iterable[str]) -> str:
    for word in sorted(identities, key=len, reverse=True):
        pattern = re.escape(word)
        # A short word goes only where it stands alone: "Li" is in "Liver", and "25" in "1.25 mm".
        if len(word) <= 3 and word.isdecimal():
            pattern = rf"(?<!\d)(?<!\d\.){pattern}(?!\.?\d)"
        elif len(word) <= 3 and word.isascii():
            pattern = rf"(?<![a-z]){pattern}(?![a-z])"
        text = re.sub(pattern, "***", text, flags=re.IGNORECASE)
    return text
