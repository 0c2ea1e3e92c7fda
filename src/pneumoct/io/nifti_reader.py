"""Reading NIfTI files and nibabel images."""

import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.affines import voxel_sizes
from nibabel.analyze import AnalyzeHeader
from nibabel.arrayproxy import ArrayProxy
from nibabel.spatialimages import HeaderDataError, SpatialImage
from nibabel.wrapstruct import WrapStructError

from pneumoct.errors import InputError
from pneumoct.io.naming import fault_of, shown
from pneumoct.io.nifti import HEADER_SUFFIXES, RAS_TO_LPS, SCANNER, VOXEL_SUFFIXES, file_of_pair
from pneumoct.io.stored import StoredVolume
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Geometry

# By the low three bits of xyzt_units. Unknown units are taken as millimetres.
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
# The higher values of sform_code and qform_code are templates: Talairach, MNI and others.
_ALIGNED = 2
# Enough for a voxel size that was rounded to two decimals.
_SAME_SIZE_TOLERANCE = 0.006
_MAXIMUM_TRAILING_ZEROS = 2**24
_DAMAGE: tuple[type[Exception], ...] = (
    HeaderDataError,
    WrapStructError,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    cast(type[Exception], isal_zlib.error),  # its stub declares an instance
)
_TILT_REPAIRED = Note(
    Code.HEADER_REPAIRED,
    "The header is that of dcm2niix's uncorrected file of a tilted scan, whose slices it puts too "
    "close together. Their true distance was used. The file that ends in _Tilt_1 needs no repair.",
)
# An entry of Caret's label table, the header extension in which TotalSegmentator names its labels.
_LABEL = re.compile(r'<Label Key="(\d{1,5})"[^<>]*>(?:<!\[CDATA\[(.{0,200}?)\]\]>|([^<]*))</Label>')


def open_nifti(path: Path) -> StoredVolume:
    name = shown(path.name)
    header_path, voxel_path = (
        file_of_pair(path, ends) for ends in (HEADER_SUFFIXES, VOXEL_SUFFIXES)
    )
    if not (header_path and voxel_path):
        missing = ".img" if header_path else ".hdr"
        raise InputError(f"{name} is half of a pair: its {missing} file is missing.")
    try:
        with _open(header_path) as file:
            kind = _header_class(file.read(1024), paired=header_path != voxel_path)
            file.seek(0)
            header = kind.from_fileobj(file, check=False)
        # The check would turn a voxel size of 0 into 1.
        pixdim = np.abs(header.get_zooms()[:3])
        if header_path == voxel_path:
            # By the standard, an offset that points into the header means its end.
            header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
        header.check_fix()
        proxy = ArrayProxy(str(voxel_path), header)
        affine = header.get_best_affine()
        return _stored(name, header, proxy, affine, pixdim, lambda: _streamed(proxy))
    except _DAMAGE as error:
        raise InputError(f"{name} is not a readable NIfTI file: {fault_of(error)}.") from error


def from_nibabel(image: SpatialImage) -> StoredVolume:
    def planes() -> Iterator[Array]:
        yield from np.asarray(image.dataobj).reshape(image.shape[:3]).T

    pixdim = np.abs(image.header.get_zooms()[:3])
    return _stored("The nibabel image", image.header, image.dataobj, image.affine, pixdim, planes)


def _label_names(header: AnalyzeHeader) -> dict[int, str]:
    contents = (extension.content for extension in getattr(header, "extensions", ()))
    entries = _LABEL.findall(b"".join(contents).decode(errors="replace"))
    return {int(key): raw or html.unescape(escaped) for key, raw, escaped in entries if int(key)}


def _open(path: Path) -> BinaryIO:
    """By content, since browsers unpack a download and leave it its name."""
    with path.open("rb") as file:
        compressed = file.read(3) == b"\x1f\x8b\x08"
    return igzip.open(path) if compressed else path.open("rb")


def _header_class(start: bytes, *, paired: bool) -> Any:
    kinds = (
        (nibabel.nifti1.Nifti1PairHeader, nibabel.nifti2.Nifti2PairHeader)
        if paired
        else (nibabel.Nifti1Header, nibabel.Nifti2Header)
    )
    for kind in (*kinds, *[nibabel.Spm2AnalyzeHeader] * paired):
        if kind.may_contain_header(start):
            return kind
    raise ValueError("it does not begin with a NIfTI header")


def _stored(
    name: str,
    header: AnalyzeHeader,
    voxels: ArrayProxy | Array,
    affine: Array,
    pixdim: Array,
    read: Callable[[], Iterator[Array]],
) -> StoredVolume:
    shape = tuple(int(size) for size in voxels.shape)
    if len(shape) < 3 or any(size != 1 for size in shape[3:]):
        raise InputError(f"{name} has shape {shape}. Give one three-dimensional volume.")
    if voxels.dtype.kind not in "biuf":
        raise InputError(f"{name} holds colour or complex voxels, not CT numbers.")
    affine, unoriented = _placement(name, header, affine, pixdim)
    notes = []
    if (lengthened := _with_true_tilt_step(header, affine)) is not None:
        affine, notes = lengthened, [_TILT_REPAIRED]
    geometry = Geometry(shape[2::-1], (RAS_TO_LPS @ affine)[:, [2, 1, 0, 3]])

    def planes() -> Iterator[Array]:
        try:
            yield from read()
        except _DAMAGE as error:
            raise InputError(
                f"{name} is truncated or damaged ({fault_of(error)}). Copy it again."
            ) from error

    is_scaled = (getattr(voxels, "slope", 1), getattr(voxels, "inter", 0)) != (1, 0)
    return StoredVolume(
        name,
        geometry,
        planes,
        unoriented,
        notes=tuple(notes),
        layers=(_label_names(header),),
        voxel_type=np.float32 if is_scaled and voxels.dtype.name != "float64" else None,
    )


def _placement(
    name: str, header: AnalyzeHeader, affine: Array, pixdim: Array
) -> tuple[Array, str | None]:
    """The true affine, and why its orientation cannot be used, if it cannot.

    `affine` is nibabel's choice: the sform if there is one, and otherwise the qform.
    """
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    sform_code, qform_code = (header["sform_code"], header["qform_code"]) if is_nifti else (0, 0)
    if not sform_code and not pixdim.all():
        raise InputError(f"{name} gives a voxel size of 0. Convert the scan again.")
    if not (sform_code or qform_code):
        return np.diag([*pixdim, 1.0]), "its header gives no orientation"
    scale = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1.0)
    to_mm = np.diag([scale, scale, scale, 1.0])
    never_set = not pixdim.all() or (
        (pixdim == 1).all() and (sform_code, qform_code) == (SCANNER, 0)
    )
    if sform_code and not never_set and not _has_voxel_size(affine, pixdim):
        # A template's millimetres are not the patient's, and a scale of exactly 1 is a filler.
        discredited = sform_code > _ALIGNED or (voxel_sizes(affine) == 1).all()
        if qform_code == SCANNER and discredited and not (pixdim == 1).all():
            return to_mm @ header.get_qform(), None
        by_sform, by_pixdim = (
            " x ".join(f"{size * scale:.4g}" for size in sizes)
            for sizes in (voxel_sizes(affine), pixdim)
        )
        raise InputError(
            f"{name} gives two voxel sizes: {by_sform} mm in its sform, and {by_pixdim} mm in its "
            f"{'qform and ' * bool(qform_code)}pixdim. Volumes depend on which is true. Convert "
            "the scan again, or correct the header."
        )
    if sform_code and qform_code and np.linalg.det(affine) * np.linalg.det(header.get_qform()) < 0:
        return (
            to_mm @ affine,
            "the two orientations in its header (sform and qform) mirror each other",
        )
    return to_mm @ affine, None


def _with_true_tilt_step(header: AnalyzeHeader, affine: Array) -> Array | None:
    """dcm2niix shears a tilted scan's sform, but makes its step as short as the planes are apart.

    Its qform has the same slices at their true distance. Other writers fit a qform to the sform,
    which turns the slices. None unless the header is of the first kind.
    """
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    if not (is_nifti and header["sform_code"] and header["qform_code"] == SCANNER):
        return None
    sform, qform = header.get_sform(), header.get_qform()
    same_slices = np.allclose(sform[:, :2], qform[:, :2], atol=1e-3)
    same_steps = np.allclose(voxel_sizes(sform), voxel_sizes(qform), rtol=1e-3)
    if not (same_slices and same_steps and np.linalg.det(sform)):
        return None
    stretch = np.linalg.det(qform) / np.linalg.det(sform)
    return affine * (1, 1, stretch, 1) if stretch > 1 + _SAME_SIZE_TOLERANCE else None


def _has_voxel_size(affine: Array, pixdim: Array) -> bool:
    """For tilted slices, pixdim is either the length of a step or the distance between planes."""
    steps = affine[:3, :3].T
    face_areas = np.linalg.norm(np.cross(steps[[1, 2, 0]], steps[[2, 0, 1]]), axis=1)
    with np.errstate(all="ignore"):
        sizes = np.array([voxel_sizes(affine), abs(np.linalg.det(steps)) / face_areas])
    return bool(np.isclose(sizes, pixdim, rtol=_SAME_SIZE_TOLERANCE, atol=0).any(axis=0).all())


def _streamed(proxy: ArrayProxy) -> Iterator[Array]:
    """Slice by slice, since scaling a whole scan in double precision takes gigabytes."""
    columns, rows, count = (int(size) for size in proxy.shape[:3])
    with _open(Path(proxy.file_like)) as file:
        file.seek(proxy.offset)
        for _ in range(count):
            data = file.read(rows * columns * proxy.dtype.itemsize)
            if len(data) < rows * columns * proxy.dtype.itemsize:
                raise EOFError("it ends before its last slice")
            plane = np.frombuffer(data, proxy.dtype).reshape(rows, columns)
            yield _scaled(plane, float(proxy.slope), float(proxy.inter))
        # gzip verifies its checksum only on reaching the end. Some writers pad with zeros.
        rest = file.read(_MAXIMUM_TRAILING_ZEROS)
        if len(rest.rstrip(b"\0")) >= min(columns, rows) or file.read(1):
            raise ValueError("it holds more voxels than its header states")


def _scaled(plane: Array, slope: float, intercept: float) -> Array:
    if (slope, intercept) == (1, 0):
        return plane
    # Whole numbers stay whole, which spares later steps the search for fractions and NaN.
    whole = all(number.is_integer() and abs(number) < 2**14 for number in (slope, intercept))
    kind = np.int32 if whole and plane.itemsize <= 2 else float
    return np.multiply(plane, kind(slope), dtype=kind) + kind(intercept)
