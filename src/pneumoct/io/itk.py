"""NRRD and MetaImage files, and SimpleITK images."""

import re
from collections.abc import Callable, Iterator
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
    return StoredVolume(
        path.name,
        _geometry(reader, reader.GetNumberOfComponents(), path.name),
        lambda: _planes(guarded(reader.Execute)),
        None if _ORIENTATION_FIELD.search(header) else "its header gives no orientation",
    )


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
