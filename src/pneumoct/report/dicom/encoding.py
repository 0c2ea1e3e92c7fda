"""DICOM data sets as bytes, in Explicit VR Little Endian (PS3.5, sections 7.1.2 and 7.5).

The SEG of a thin scan has thousands of frames and the SR hundreds of items. As pydicom data sets,
and through highdicom, they took a third as long as the analysis. The tests read them with both.
"""

import struct
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydicom import DataElement
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import ItemTag
from pydicom.uid import PYDICOM_IMPLEMENTATION_UID, ExplicitVRLittleEndian

from pneumoct.volume.structures import Term

UTF_8 = "ISO_IR 192"
# By keyword. A value is text, a number, a list of them, None, or an element of another file. A
# sequence's is a list of `Attributes`, or of their bytes. A `Term` stands for a sequence of itself.
Attributes = Mapping[str, Any]

_BINARY = {"US": "H", "UL": "L", "FD": "d"}
_LONG = ("SQ", "OB", "UT")


def encoded(attributes: Attributes) -> bytes:
    return b"".join(
        element(keyword, attributes[keyword]) for keyword in sorted(attributes, key=_entry)
    )


def element(keyword: str, value: Any) -> bytes:
    if isinstance(value, DataElement):
        return _copied(value)
    if isinstance(value, Term):
        value = [code(value)]
    vr, values = _entry(keyword)[2], value if isinstance(value, list) else [value]
    if value is None:
        data = b""
    elif vr == "SQ":
        items = (item if isinstance(item, bytes) else encoded(item) for item in values)
        data = b"".join(struct.pack("<2HL", *divmod(ItemTag, 2**16), len(i)) + i for i in items)
    elif vr == "AT":
        data = struct.pack("<2H", *_entry(value)[:2])
    elif vr in _BINARY:
        data = struct.pack(f"<{len(values)}{_BINARY[vr]}", *values)
    else:
        data = value if vr == "OB" else "\\".join(map(str, values)).encode()
        data += (b"\0" if vr in ("UI", "OB") else b" ") * (len(data) % 2)
    return header(keyword, len(data)) + data


def header(keyword: str, length: int) -> bytes:
    """What stands before a value of this many bytes."""
    group, number, vr = _entry(keyword)
    return struct.pack("<2H2s2xL" if vr in _LONG else "<2H2sH", group, number, vr.encode(), length)


def code(term: Term, **more: Any) -> Attributes:
    return {
        "CodeValue": term.value,
        "CodingSchemeDesignator": term.scheme,
        "CodeMeaning": term.meaning,
        **more,
    }


def as_file(attributes: Attributes) -> bytes:
    """With the preamble and the file's meta information (PS3.10, section 7.1)."""
    meta = encoded(
        {
            "FileMetaInformationVersion": b"\0\1",
            "MediaStorageSOPClassUID": attributes["SOPClassUID"],
            "MediaStorageSOPInstanceUID": attributes["SOPInstanceUID"],
            "TransferSyntaxUID": ExplicitVRLittleEndian,
            "ImplementationClassUID": PYDICOM_IMPLEMENTATION_UID,
        }
    )
    start = bytes(128) + b"DICM" + element("FileMetaInformationGroupLength", len(meta)) + meta
    return start + encoded({**attributes, "SpecificCharacterSet": UTF_8})


def _copied(original: DataElement) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_little_endian, buffer.is_implicit_VR = True, False
    write_data_element(buffer, original, UTF_8)
    return buffer.getvalue()


@cache
def _entry(keyword: str) -> tuple[int, int, str]:
    """The group, element and VR. Pixel data of one bit is OB."""
    return *divmod(tag_for_keyword(keyword) or 0, 2**16), dictionary_VR(keyword)[:2]
