"""NRRD and MetaImage files, and SimpleITK images."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.stored import StoredVolume
from pneumoct.volume.geometry import Array, Geometry

SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")

_HEADER_BYTES = 65536
# ITK fills in 1 mm and LPS where these fields are absent, so only the header itself can tell.
_SPACING_FIELD = re.compile(rb"^(space directions:|spacings:|Element(Spacing|Size) *=)", re.M)
_ORIENTATION_FIELD = re.compile(
    rb"^(space: *(left|right|[LR][AP]S)|(TransformMatrix|Orientation|Rotation) *=)", re.M | re.I
)


_COMPRESSED_FIELD = re.compile(rb"^(encoding: *gz|CompressedData *= *true)", re.M | re.I)
_DATA_FILE_FIELD = re.compile(rb"^(?:data ?file:|ElementDataFile *=) *(.*?)\r?\n", re.M)


def open_itk(path: Path) -> StoredVolume:
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in SUFFIXES[:2] else "MetaImageIO")

    def guarded(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except (RuntimeError, UnicodeError) as error:
            reason = str(error).strip().splitlines()[-1]
            raise InputError(f"{path.name} is truncated or damaged ({reason}).") from error

    guarded(reader.ReadImageInformation)
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if not _SPACING_FIELD.search(header):
        raise InputError(f"{path.name} gives no voxel size. Convert the scan again.")

    def planes() -> Iterator[Array]:
        image = guarded(reader.Execute)
        if _COMPRESSED_FIELD.search(header):
            _verify_checksum(path, header, SimpleITK.GetArrayViewFromImage(image))
        return _planes(image)

    return StoredVolume(
        path.name,
        _geometry(reader, reader.GetNumberOfComponents(), path.name),
        planes,
        None if _ORIENTATION_FIELD.search(header) else "its header gives no orientation",
    )


def _verify_checksum(path: Path, header: bytes, voxels: Array) -> None:
    """ITK hands back whatever a damaged stream inflates to."""
    named = _DATA_FILE_FIELD.search(header)
    if named and named[1].upper() != b"LOCAL":
        data, start = path.parent / os.fsdecode(named[1]), 0
    else:
        end_of_header = named or re.search(rb"\n\r?\n", header)
        data, start = path, end_of_header.end() if end_of_header else 0
    if not data.is_file():
        # The voxels are spread over a list of files.
        return
    stream, size, checksum = zlib.decompressobj(zlib.MAX_WBITS | 32), 0, 0
    with data.open("rb") as file, suppress(zlib.error):
        file.seek(start)
        while size <= voxels.nbytes and not stream.eof and (chunk := file.read(_HEADER_BYTES)):
            inflated = stream.decompress(chunk)
            size, checksum = size + len(inflated), zlib.crc32(inflated, checksum)
    # The file may be in the other byte order.
    if not stream.eof or (
        checksum != zlib.crc32(voxels.data) and checksum != zlib.crc32(voxels.byteswap().data)
    ):
        raise InputError(f"{data.name} is truncated or damaged (its checksum fails).")


def from_simpleitk(image: Any) -> StoredVolume:
    name = "The SimpleITK image"
    geometry = _geometry(image, image.GetNumberOfComponentsPerPixel(), name)
    return StoredVolume(name, geometry, lambda: _planes(image))


def _geometry(image: Any, components: int, name: str) -> Geometry:
    size = image.GetSize()
    if len(size) < 3 or any(extra != 1 for extra in size[3:]) or components != 1:
        raise InputError(
            f"{name} has size {size} with {components} values a voxel. "
            "Give one three-dimensional volume."
        )
    directions = np.reshape(image.GetDirection(), (len(size), len(size)))[:3, :3]
    steps = (directions * image.GetSpacing()[:3]).T
    return Geometry.from_steps(size[2::-1], steps[::-1], np.array(image.GetOrigin()[:3]))


def _planes(image: Any) -> Iterator[Array]:
    import SimpleITK

    # The view lives only as long as the image, which this generator holds.
    for plane in SimpleITK.GetArrayViewFromImage(image).reshape(image.GetSize()[2::-1]):
        yield plane.copy()
