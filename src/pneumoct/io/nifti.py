"""The names of NIfTI files, and writing them. `nifti_reader` reads them, with nibabel.

nibabel and what it imports take a tenth of a second, which a DICOM scan need not wait for.
"""

import html
import re
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip

from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import LabelMap

# A pair keeps its header and its voxels in two files, either of which may be compressed.
HEADER_SUFFIXES = (".hdr", ".hdr.gz")
VOXEL_SUFFIXES = (".img", ".img.gz")
SUFFIXES = (".nii", ".nii.gz", *HEADER_SUFFIXES, *VOXEL_SUFFIXES)
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# The value of sform_code and qform_code for the scanner's own coordinates.
SCANNER = 1

# The codes of nifti1.h.
_DATA_TYPES = {
    **{"uint8": 2, "int16": 4, "int32": 8, "float32": 16, "float64": 64},
    **{"int8": 256, "uint16": 512, "uint32": 768, "int64": 1024, "uint64": 1280},
}
_MILLIMETRES, _CARET_EXTENSION, _HEADER_BYTES = 2, 30, 348


def file_of_pair(path: Path, suffixes: tuple[str, ...]) -> Path | None:
    """The file that holds the header, or the voxels, of `path`, unless it is missing."""
    ending = re.search(r"\.(hdr|img)(\.gz)?$", path.name, re.IGNORECASE)
    if not ending or ending[0].lower() in suffixes:
        return path
    stem = path.name[: ending.start()]
    others = (path.with_name(stem + suffix) for suffix in (*suffixes, *map(str.upper, suffixes)))
    return next(filter(Path.is_file, others), None)


def write_labels(path: Path, mask: LabelMap) -> None:
    """The mask's names, if it has any, go into a header extension, as TotalSegmentator's do."""
    write_volume(path, mask.labels.astype(np.uint8, copy=False), mask.geometry, mask.names)


def write_volume(
    path: Path, voxels: Array, geometry: Geometry, names: Mapping[int, str] | None = None
) -> None:
    """The sform is exact; the qform, which cannot shear, is the nearest rectangular grid."""
    with path.open("wb") as raw, igzip.IGzipFile("", "wb", 1, raw, mtime=0) as file:
        file.write(_header(voxels, geometry, _label_table(names) if names else b""))
        for plane in voxels:
            file.write(np.ascontiguousarray(plane, voxels.dtype.newbyteorder("<")).data)


def _header(voxels: Array, geometry: Geometry, extension: bytes) -> bytes:
    affine = (RAS_TO_LPS @ geometry.affine[:, [2, 1, 0, 3]])[:3]
    steps = affine[:, :3]
    sizes_mm, handedness = np.linalg.norm(steps, axis=0), np.sign(np.linalg.det(steps))
    rotation = _quaternion(steps / sizes_mm * (1, 1, handedness))
    if extension:
        extension += bytes(-(len(extension) + 8) % 16)
        extension = struct.pack("<2i", len(extension) + 8, _CARET_EXTENSION) + extension
    header = bytearray(_HEADER_BYTES + 4)
    fields: tuple[tuple[Any, ...], ...] = (
        (0, "i", _HEADER_BYTES),
        (40, "8h", 3, *voxels.shape[::-1], 1, 1, 1, 1),  # dim
        (70, "2h", _DATA_TYPES[voxels.dtype.name], 8 * voxels.itemsize),
        (76, "8f", handedness, *sizes_mm, 1, 1, 1, 1),  # pixdim
        (108, "3f", len(header) + len(extension), 1, 0),  # vox_offset, scl_slope, scl_inter
        (123, "B", _MILLIMETRES),
        (252, "2h18f", SCANNER, SCANNER, *rotation, *affine[:, 3], *affine.ravel()),
        (344, "4s?", b"n+1", bool(extension)),
    )
    for offset, layout, *values in fields:
        struct.pack_into(f"<{layout}", header, offset, *values)
    return bytes(header) + extension


def _quaternion(axes: Array) -> Array:
    """Its parts b, c and d, for the rotation that is nearest to these unit columns."""
    # The unit quaternion q that makes q' K q largest makes the trace of R' axes so too.
    twist, trace = (axes - axes.T)[(2, 0, 1), (1, 2, 0)], np.trace(axes)
    k = np.block([[trace, twist], [twist[:, None], axes + axes.T - trace * np.eye(3)]])
    best = np.linalg.eigh(k).eigenvectors[:, -1]
    return best[1:] * (-1 if best[0] < 0 else 1)


def _label_table(names: Mapping[int, str]) -> bytes:
    labels = "".join(
        f'<Label Key="{int(label)}">{html.escape(name)}</Label>' for label, name in names.items()
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?><CaretExtension><VolumeInformation Index="0">'
        f"<LabelTable>{labels}</LabelTable></VolumeInformation></CaretExtension>"
    ).encode()
