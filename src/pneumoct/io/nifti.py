"""NIfTI files and nibabel images."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from pneumoct.errors import InputError
from pneumoct.io.stored import StoredVolume
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import LabelMap

SUFFIXES = (".nii", ".nii.gz", ".hdr", ".img")

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# By the low three bits of xyzt_units. Unknown units are taken as millimetres.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_DAMAGE = (
    ImageFileError,
    HeaderDataError,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    zlib.error,
)


def open_nifti(path: Path) -> StoredVolume:
    try:
        image = nibabel.load(path)
        with ImageOpener(str(path.with_suffix(".hdr") if path.suffix == ".img" else path)) as file:
            as_written = type(image.header).from_fileobj(file, check=False)
        return _stored(image, as_written, path.name, from_file=True)
    except _DAMAGE as error:
        raise InputError(f"{path.name} is not a readable NIfTI file: {error}") from error


def from_nibabel(image: Any) -> StoredVolume:
    return _stored(image, image.header, "The nibabel image", from_file=False)


def write_labels(path: Path, mask: LabelMap) -> None:
    """The sform is exact; the qform, which cannot shear, is the nearest rectangular grid."""
    affine = _RAS_TO_LPS @ mask.geometry.affine[:, [2, 1, 0, 3]]
    header = nibabel.Nifti1Header()
    header.set_data_shape(mask.labels.shape[::-1])
    header.set_data_dtype(np.uint8)
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header.set_slope_inter(1, 0)
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
        header.write_to(file)
        for plane in mask.labels:
            file.write(np.ascontiguousarray(plane, np.uint8).data)


def _stored(image: Any, as_written: Any, name: str, *, from_file: bool) -> StoredVolume:
    shape = tuple(int(size) for size in image.shape)
    if len(shape) < 3 or any(size != 1 for size in shape[3:]):
        raise InputError(f"{name} has shape {shape}. Give one three-dimensional volume.")
    if image.dataobj.dtype.kind not in "biuf":
        raise InputError(f"{name} holds colour or complex voxels, not CT numbers.")
    affine, unoriented = _placement(image, as_written, name)
    geometry = Geometry(shape[2::-1], (_RAS_TO_LPS @ affine)[:, [2, 1, 0, 3]])

    def planes() -> Iterator[Array]:
        try:
            yield from (
                _streamed(image) if from_file else np.asarray(image.dataobj).reshape(shape[:3]).T
            )
        except _DAMAGE as error:
            raise InputError(f"{name} is truncated or damaged ({error}). Copy it again.") from error

    return StoredVolume(name, geometry, planes, unoriented)


def _placement(image: Any, as_written: Any, name: str) -> tuple[Array, str | None]:
    header = image.header
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    # nibabel turns a spacing of 0 into 1 without failing.
    if not (is_nifti and header["sform_code"]) and not all(as_written.get_zooms()[:3]):
        raise InputError(f"{name} gives a voxel size of 0. Convert the scan again.")
    if not is_nifti or not (header["sform_code"] or header["qform_code"]):
        return np.diag([*header.get_zooms()[:3], 1.0]), "its header gives no orientation"
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    affine = np.diag([scale, scale, scale, 1.0]) @ image.affine
    if header["sform_code"] and header["qform_code"]:
        sform, qform = header.get_sform()[:3, :3], header.get_qform()[:3, :3]
        if np.linalg.det(sform) * np.linalg.det(qform) < 0:
            return affine, "the two orientations in its header (sform and qform) mirror each other"
    return affine, None


def _streamed(image: Any) -> Iterator[Array]:
    """Slice by slice, since scaling a whole scan in double precision takes gigabytes."""
    proxy = image.dataobj
    columns, rows, count = (int(size) for size in proxy.shape[:3])
    with ImageOpener(proxy.file_like) as file:
        file.seek(proxy.offset)
        for _ in range(count):
            data = file.read(rows * columns * proxy.dtype.itemsize)
            if len(data) < rows * columns * proxy.dtype.itemsize:
                raise EOFError("it ends before its last slice")
            plane = np.frombuffer(data, proxy.dtype).reshape(rows, columns)
            unscaled = (proxy.slope, proxy.inter) == (1, 0)
            yield plane if unscaled else plane * np.float64(proxy.slope) + np.float64(proxy.inter)
        # gzip verifies its checksum only on reaching the end.
        if len(file.read(columns * rows)) >= min(columns, rows):
            raise ValueError("it holds more voxels than its header states")
