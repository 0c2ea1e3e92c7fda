"""NRRD and MetaImage files, and SimpleITK images."""

import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.naming import shown
from pneumoct.io.stored import StoredVolume, check_layers
from pneumoct.volume.geometry import Array, Geometry

if TYPE_CHECKING:
    from SimpleITK import Image, ImageFileReader

SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")

# Slicer writes about 600 bytes of header for each segment.
_HEADER_BYTES = 2**20
_CHUNK_BYTES = 65536
# ITK fills in 1 mm and LPS where these fields are absent, so only the header itself can tell.
_SPACING_FIELD = re.compile(rb"^(space directions:|spacings:|Element(Spacing|Size) *=)", re.M)
_ORIENTATION_FIELD = re.compile(
    rb"^(space: *(left|right|[LR][AP]S)|(TransformMatrix|Orientation|Rotation) *=)", re.M | re.I
)
# ITK takes every length as millimetres.
_UNITS_FIELD = re.compile(rb"^(?:(?:space ?)?units:(?!=)|DistanceUnits *=)(.*)", re.M | re.I)
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "µm": 0.001}
_MM_PER_UNIT |= {"millimeter": 1.0, "centimeter": 10.0, "meter": 1000.0, "micron": 0.001}
_BZIP2_FIELD = re.compile(rb"^encoding: *bz", re.M | re.I)
_COMPRESSED_FIELD = re.compile(rb"^(encoding: *gz|CompressedData *= *true)", re.M | re.I)
_END_OF_HEADER = re.compile(rb"\ANRRD(?s:.*?)\n\r?\n|^ElementDataFile *=.*\n", re.M)
_DATA_FILE_FIELD = re.compile(rb"^(?:data ?file:|ElementDataFile *=) *(.*?)\r?\n", re.M)


def open_itk(path: Path) -> StoredVolume:
    import SimpleITK

    name = shown(path.name)
    reader: Any = SimpleITK.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in SUFFIXES[:2] else "MetaImageIO")

    def guarded(step: Callable[[], Any]) -> Any:
        try:
            return step()
        except (RuntimeError, UnicodeError) as error:
            # ITK quotes the path.
            reason = shown(str(error).strip().splitlines()[-1], "ITK cannot read it")
            raise InputError(f"{name} is truncated or damaged ({reason}).") from error

    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    header = header[: end.end()] if (end := _END_OF_HEADER.search(header)) else header
    if _BZIP2_FIELD.search(header):
        raise InputError(f"{name} is packed with bzip2, which is not supported. Use gzip.")
    guarded(reader.ReadImageInformation)
    if not _SPACING_FIELD.search(header):
        raise InputError(f"{name} gives no voxel size. Convert the scan again.")

    def planes() -> Iterator[Array]:
        image = guarded(reader.Execute)
        if _COMPRESSED_FIELD.search(header):
            _verify_checksum(path, header, SimpleITK.GetArrayViewFromImage(image))
        return _planes(image)

    return StoredVolume(
        name,
        _geometry(reader, name, _mm_per_unit(header, name)),
        planes,
        None if _ORIENTATION_FIELD.search(header) else "its header gives no orientation",
        layers=_segment_names(reader, reader.GetNumberOfComponents(), name),
    )


def itk_header(source: Any) -> "Image | ImageFileReader | None":
    """A SimpleITK image, or a reader of a volume file's header. None if ITK has no 3D grid."""
    if isinstance(source, str | os.PathLike):
        import SimpleITK

        path, source = os.fspath(source), SimpleITK.ImageFileReader()
        source.SetFileName(path)
        try:
            source.ReadImageInformation()
        except (RuntimeError, UnicodeError):
            return None
    return source if hasattr(source, "GetDirection") and source.GetDimension() == 3 else None


def _mm_per_unit(header: bytes, name: str) -> float:
    field = _UNITS_FIELD.search(header)
    words = re.findall(r"[^\W\d]+", field[1].decode(errors="replace").lower()) if field else []
    units = {word.removesuffix("s").replace("metre", "meter") for word in words} or {"mm"}
    if len(units) > 1 or not units <= set(_MM_PER_UNIT):
        raise InputError(
            f"{name} gives lengths in {', '.join(sorted(units))[:40]}, which is not supported. "
            "Save it in mm, cm or m."
        )
    return _MM_PER_UNIT[units.pop()]


def _segment_names(
    image: "Image | ImageFileReader", layer_count: int, name: str
) -> tuple[dict[int, str], ...]:
    """From the fields of 3D Slicer's .seg.nrrd. Any other file has one layer and no names."""
    keys = (key for key in image.GetMetaDataKeys() if key.startswith("Segment") and key.isascii())
    fields: dict[str, Any] = {key: image.GetMetaData(key) for key in keys}
    segments = [found for key in fields if (found := re.fullmatch(r"(Segment(\d+)_)Name", key))]
    if layer_count > 1 and not segments:
        raise InputError(
            f"{name} has {layer_count} values a voxel. Give one three-dimensional volume."
        )
    check_layers(name, image.GetSize(), layer_count)
    layers: tuple[dict[int, str], ...] = tuple({} for _ in range(layer_count))
    for segment in segments:
        # Slicer 4.10 and earlier gave each segment a layer of its own, and wrote neither field.
        layer = fields.get(f"{segment[1]}Layer") or (segment[2] if layer_count > 1 else "0")
        label = fields.get(f"{segment[1]}LabelValue", "1")
        try:
            layers[int(layer)][int(label)] = fields[segment[0]]
        except (ValueError, IndexError) as error:
            raise InputError(f"{name} has an unusable {segment[1]}Layer or LabelValue.") from error
    return layers


def _verify_checksum(path: Path, header: bytes, voxels: Array) -> None:
    """ITK hands back whatever a damaged stream inflates to."""
    named = _DATA_FILE_FIELD.search(header)
    if named and named[1].upper() != b"LOCAL":
        data, start = path.parent / os.fsdecode(named[1]), 0
    else:
        data, start = path, len(header)
    if not data.is_file():
        # The voxels are spread over a list of files.
        return
    stream, size, checksum = zlib.decompressobj(zlib.MAX_WBITS | 32), 0, 0
    with data.open("rb") as file, suppress(zlib.error):
        file.seek(start)
        while size <= voxels.nbytes and not stream.eof and (chunk := file.read(_CHUNK_BYTES)):
            inflated = stream.decompress(chunk)
            size, checksum = size + len(inflated), zlib.crc32(inflated, checksum)
    # The file may be in the other byte order.
    if not stream.eof or (
        checksum != zlib.crc32(voxels.data) and checksum != zlib.crc32(voxels.byteswap().data)
    ):
        raise InputError(f"{shown(data.name)} is truncated or damaged (its checksum fails).")


def from_simpleitk(image: "Image") -> StoredVolume:
    name = "The SimpleITK image"
    layers = _segment_names(image, image.GetNumberOfComponentsPerPixel(), name)
    return StoredVolume(name, _geometry(image, name), lambda: _planes(image), layers=layers)


def _geometry(image: "Image | ImageFileReader", name: str, mm_per_unit: float = 1.0) -> Geometry:
    size = image.GetSize()
    if len(size) < 3 or any(extra != 1 for extra in size[3:]):
        raise InputError(f"{name} has size {size}. Give one three-dimensional volume.")
    directions = np.reshape(image.GetDirection(), (len(size), len(size)))[:3, :3]
    steps_mm = (directions * image.GetSpacing()[:3]).T * mm_per_unit
    origin_mm = np.array(image.GetOrigin()[:3]) * mm_per_unit
    return Geometry.from_steps(size[2::-1], steps_mm[::-1], origin_mm)


def _planes(image: "Image") -> Iterator[Array]:
    import SimpleITK

    # The view lives only as long as the image, which this generator holds.
    for plane in SimpleITK.GetArrayViewFromImage(image).reshape(*image.GetSize()[2::-1], -1):
        yield (plane if plane.shape[-1] > 1 else plane[..., 0]).copy()
