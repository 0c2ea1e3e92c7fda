"""Opening a volume that is one file, or one image in memory."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from pneumoct.errors import InputError
from pneumoct.io import itk, nifti
from pneumoct.io.naming import shown
from pneumoct.io.stored import StoredVolume


class ItkImage(Protocol):
    """A SimpleITK image. The library is slow to load, so its own class is not named."""

    def GetDirection(self) -> tuple[float, ...]: ...  # noqa: N802


class NibabelImage(Protocol):
    """Likewise, a nibabel image."""

    @property
    def affine(self) -> Any: ...


VolumeSource: TypeAlias = str | os.PathLike[str] | ItkImage | NibabelImage


def existing(source: str | os.PathLike[str]) -> Path:
    if not os.path.exists(source):
        raise InputError(f"{shown(source, 'The input')} does not exist.")
    return Path(source)


def is_volume_file(path: Path) -> bool:
    if not (path.name.lower().endswith(nifti.SUFFIXES + itk.SUFFIXES) and path.is_file()):
        return False
    # Some scanners call their DICOM slices .img too.
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() != ".img" or file.read(132)[128:] != b"DICM"
    return True


def open_volume(source: VolumeSource) -> StoredVolume:
    if isinstance(source, Path) and not source.name.lower().endswith(nifti.SUFFIXES):
        return itk.open_itk(source)
    if hasattr(source, "GetDirection"):
        return itk.from_simpleitk(source)
    from nibabel.spatialimages import SpatialImage

    from pneumoct.io import nifti_reader

    if isinstance(source, Path):
        return nifti_reader.open_nifti(source)
    if isinstance(source, SpatialImage) and source.affine is not None:
        return nifti_reader.from_nibabel(source)
    raise InputError(
        f"This {type(source).__name__} has no geometry. "
        "Give a path, or a SimpleITK or nibabel image with its affine."
    )
