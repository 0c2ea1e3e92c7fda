"""Parsing one DICOM file, and reading its values however an anonymiser left them."""

import math
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, BinaryIO, NamedTuple

from pydicom import Dataset, FileMetaDataset, filereader
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import DeflatedExplicitVRLittleEndian

from pneumoct import limits
from pneumoct.errors import LimitError

START_BYTES = 1024

# Files without the preamble begin with group 0002 or 0008.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")
_FIRST_OF_IMAGE_PART, _SHORT_HEADER_BYTES = Tag("SamplesPerPixel"), 8
# Deflate packs by 1,032 times at most.
_HARMLESS_DEFLATED_BYTES = limits.MAXIMUM_INFLATED_BYTES // 1032


class DamageError(Exception):
    """What is wrong with a file, as a clause that begins with "it" or "its"."""


class UnsupportedError(Exception):
    """What a file does that is valid but not read, or which of its tags is unusable."""


def is_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM" or start[:2] in _BARE_STARTS


def read_dataset(
    file: BinaryIO, stop_when: Callable[[int, str | None, int], bool] | None = None
) -> Dataset:
    file.seek(0)
    if DeflatedExplicitVRLittleEndian.encode() in file.read(START_BYTES):
        _check_inflated_size(file)
    file.seek(0)
    return filereader.read_partial(file, stop_when=stop_when, force=True)


class ImagePart(NamedTuple):
    """Where a file's pixels begin to be described, so that what comes before is parsed once."""

    start: int
    is_implicit: bool
    is_little_endian: bool
    syntax: str | None

    @classmethod
    def of(cls, dataset: Dataset) -> "ImagePart | None":
        first = dataset.get_item(_FIRST_OF_IMAGE_PART, keep_deferred=True)
        syntax = dataset.file_meta.get("TransferSyntaxUID")
        is_deflated = syntax == DeflatedExplicitVRLittleEndian
        if is_deflated or not isinstance(first, RawDataElement) or first.VR not in (None, "US"):
            return None
        start = first.value_tell - _SHORT_HEADER_BYTES
        return cls(start, first.is_implicit_VR, first.is_little_endian, syntax)

    def read(self, file: BinaryIO) -> Dataset:
        file.seek(self.start)
        dataset = filereader.read_dataset(file, self.is_implicit, self.is_little_endian)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.add_new("TransferSyntaxUID", "UI", self.syntax)
        return dataset


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a deflated file whole, with no bound."""
    if len(file.read(_HARMLESS_DEFLATED_BYTES)) < _HARMLESS_DEFLATED_BYTES:
        return
    # The deflated part begins where group 0002 ends.
    file.seek(0)
    filereader.read_preamble(file, force=True)
    filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    stream, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not stream.eof and (chunk := file.read(65536)):
        if (size := size + len(stream.decompress(chunk))) > limits.MAXIMUM_INFLATED_BYTES:
            raise LimitError(
                "A deflated DICOM file would unpack to more than the limit of "
                f"{limits.MAXIMUM_INFLATED_BYTES >> 30} GB."
            )


def value_of(dataset: Dataset, keyword: str) -> Any:
    """None if the tag is absent or cannot be parsed, so that only tags that matter stop a file."""
    try:
        return dataset.get(keyword)
    except Exception:  # pydicom parses on first use, and raises a dozen unrelated types
        return None


class ParsedValues:
    """`value_of`, which parses only once the many values that a series' files have in common."""

    def __init__(self) -> None:
        self._values: dict[tuple[object, ...], Any] = {}

    def value_of(self, dataset: Dataset, keyword: str) -> Any:
        stored = dataset.get_item(_tag_of(keyword), keep_deferred=True)
        if not isinstance(stored, RawDataElement):
            return None if stored is None else stored.value
        encoding = (stored.VR, stored.is_little_endian, str(dataset.original_character_set))
        if (key := (keyword, stored.value, *encoding)) not in self._values:
            self._values[key] = value_of(dataset, keyword)
        return self._values[key]


_tag_of = cache(Tag)


def frame_groups(dataset: Dataset) -> list[dict[str, Any]]:
    """For each frame, the attributes inside its own and the shared functional groups."""
    shared = _flattened((dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    return [shared | _flattened(groups) for groups in per_frame]


def _flattened(groups: Dataset) -> dict[str, Any]:
    items = (
        macro.value[0] for macro in groups if macro.VR == "SQ" and macro.keyword and macro.value
    )
    return {element.keyword: element.value for item in items for element in item}


def code_meaning(dataset: Dataset, keyword: str) -> str:
    """The words of a code sequence's first item, after those of its modifiers, such as "Left"."""
    code = (dataset.get(keyword) or [Dataset()])[0]
    items = (*(code.get("SegmentedPropertyTypeModifierCodeSequence") or ()), code)
    return " ".join(str(item.get("CodeMeaning") or "") for item in items).strip()


def as_texts(value: object) -> list[str]:
    values = value if isinstance(value, MultiValue | list) else [value]
    return [str(item).strip() for item in values if item is not None]


def as_numbers(value: object, count: int) -> tuple[float, ...] | None:
    try:
        # Software that runs in a European locale writes decimal commas.
        numbers = tuple(float(text.replace(",", ".")) for text in as_texts(value))
    except ValueError:
        return None
    usable = len(numbers) == count and all(math.isfinite(n) and abs(n) < 1e12 for n in numbers)
    return numbers if usable else None


def as_number(value: object) -> float | None:
    numbers = as_numbers(value, 1)
    return numbers[0] if numbers else None
