"""Reading a CT or a mask from wherever the user has it."""

import glob
import math
import os
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.demographics import parse_sex
from pneumoct.io.dicom.files import FileSet, files_beside, list_folder
from pneumoct.io.hounsfield import read_hounsfield, refuse_other_scales
from pneumoct.io.masks import MaskSource, merged, read_mask_layers, source_uids
from pneumoct.io.naming import split_selection
from pneumoct.io.nifti import HEADER_SUFFIXES, VOXEL_SUFFIXES
from pneumoct.io.read_ahead import ScanBeingRead, can_fork, forked
from pneumoct.io.stored import StoredVolume
from pneumoct.io.volume_files import VolumeSource, existing, is_volume_file, open_volume
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Geometry, reorient
from pneumoct.volume.images import CTVolume, InputGrid, LabelMap, ReadOptions

ScanSource: TypeAlias = VolumeSource | FileSet

_DIRECTIONS = {"L": (1, 0, 0), "R": (-1, 0, 0), "P": (0, 1, 0), "A": (0, -1, 0)}
_DIRECTIONS |= {"S": (0, 0, 1), "I": (0, 0, -1)}
_TILT_NOTED_DEGREES = 0.5
# These hold their voxels in a file beside them.
_DETACHED = (".mhd", ".nhdr", *HEADER_SUFFIXES, *VOXEL_SUFFIXES)


def read_ct(
    source: ScanSource,
    *,
    series: str | int | None = None,
    orientation: str | None = None,
    hu_offset: float | None = None,
    window: tuple[float, float] | None = None,
    age_years: float | None = None,
    sex: str | None = None,
    masks: Iterable[MaskSource] = (),
) -> CTVolume:
    """Read a CT as Hounsfield units, in the canonical orientation.

    Args:
        source: A DICOM folder, zip or file, a volume file, or a SimpleITK or nibabel image. One
            slice of a DICOM series stands for the whole series in its folder.
        series: A DICOM series, by the key that `inspect_scan` shows, its UID or its description.
        orientation: Overrules the header with the direction of each file axis, such as "LPS".
        hu_offset: Is added to every value.
        window: The level and width of a scan that is stored as 0 to 255.
        age_years: Stands in for the header's.
        sex: Stands in for the header's: "F", "M" or "other".
        masks: Masks of this scan. Without `series`, one that a SEG or RTSTRUCT among them was
            drawn on is read.

    >>> from pneumoct.demo.simulation import SAMPLE_CT
    >>> read_ct(SAMPLE_CT).geometry.axis_codes
    'LPS'
    """
    stated = ReadOptions(orientation, hu_offset, window, age_years, sex)
    return _read(source, _Request.of(True, series, masks, **vars(stated)))


def read_image(source: ScanSource, **options: Any) -> CTVolume:
    """As `read_ct`, with its options, for an image in any units, such as MR or PET."""
    return _read(source, _Request.of(False, **options))


@contextmanager
def read_ahead(path: Path, **options: Any) -> Iterator[os.PathLike[str]]:
    """For a command that has yet to import most of the package: begin to read its scan now.

    Give what is yielded to `read_ct`, with the same options.
    """
    if not can_fork():
        yield path
        return
    request = _Request.of(True, **options)
    with forked(lambda: _read(path, request)) as wait:
        yield ScanBeingRead(path, request, cache(wait))


class _Request(NamedTuple):
    only_ct: bool
    series: str | int | None
    masks: Set[MaskSource]
    stated: ReadOptions

    @classmethod
    def of(
        cls,
        only_ct: bool,
        series: str | int | None = None,
        masks: Iterable[MaskSource | None] = (),
        **stated: Any,
    ) -> "_Request":
        paths = {mask for mask in masks if isinstance(mask, str | os.PathLike)}
        return cls(only_ct, series, paths, ReadOptions(**stated))


def _read(source: ScanSource, request: _Request) -> CTVolume:
    if isinstance(source, ScanBeingRead) and source.options == request:
        return source.wait()
    only_ct, series, masks, options = request
    orientation, sex = options.orientation, options.sex
    slope, offset, stated = _stated_intensity(options.hu_offset, options.window)
    if sex is not None and not parse_sex(sex):
        raise InputError(f"The sex must be F, M or other, not {sex!r}.")
    with opened(source, series, only_ct=only_ct, masks=masks) as stored:
        grid = input_grid(stored, orientation)
        hu, unknown, file_values, repairs = read_hounsfield(
            stored, slope=slope, offset=offset, every_digit=not only_ct
        )
    if only_ct:
        refuse_other_scales(hu, grid.true, stored.name)
    notes = [*stored.notes, *repairs, *stated]
    if orientation:
        message = f"The axes were taken to point {orientation.upper()}, as stated by the user."
        notes.append(Note(Code.ORIENTATION_STATED, message))
    if (tilt := math.degrees(math.asin(grid.true.shear))) > _TILT_NOTED_DEGREES:
        message = f"The slices are tilted by {tilt:.1f} degrees. Volumes allow for the tilt."
        notes.append(Note(Code.GANTRY_TILT, message))
    geometry = grid.true.to_canonical()
    patient: dict[str, Any] = {"age_years": options.age_years, "sex": sex and parse_sex(sex)}
    return CTVolume(
        reorient(hu, grid.true, geometry),
        geometry,
        grid,
        replace(stored.acquisition, **{k: v for k, v in patient.items() if v is not None}),
        tuple(notes),
        None if unknown is None else reorient(unknown, grid.true, geometry),
        None if stored.bridged_mm is None else _by_voxel(stored.bridged_mm, grid.true),
        stored.dicom,
        Path(source).absolute()
        if isinstance(source, str | os.PathLike) and not stored.dicom
        else None,
        file_values,
        options,
    )


def as_ct(source: ScanSource | CTVolume, masks: Iterable[MaskSource] = ()) -> CTVolume:
    return source if isinstance(source, CTVolume) else read_ct(source, masks=masks)


def read_mask(source: MaskSource, ct: CTVolume | None = None) -> LabelMap:
    """Read a mask whose segments do not overlap, with their names if it gives any.

    Args:
        source: Anything that `read_mask_layers` takes.
        ct: The scan that the mask was drawn on. Only an RTSTRUCT cannot do without it.

    >>> from pneumoct.demo.simulation import SAMPLE_LOBES
    >>> int(read_mask(SAMPLE_LOBES).labels.max())
    5
    """
    return merged(read_mask_layers(source, ct))


def files_of(path: Path) -> list[Path]:
    """Every file on which reading `path` may depend."""
    path = split_selection(path)[0]
    if path.is_dir() or path.name.upper() == "DICOMDIR":
        folder = path if path.is_dir() else path.parent
        return [folder / name for name in list_folder(folder)]
    if not is_volume_file(path):
        from pneumoct.io.dicom.series import is_one_slice

        if is_one_slice(path):
            return [path.parent / name for name in files_beside(path).names]
    elif path.name.lower().endswith(_DETACHED):
        stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
        return sorted({path, *path.parent.glob(f"{glob.escape(stem)}.*")})
    return [path]


@contextmanager
def opened(
    source: ScanSource,
    series: str | int | None = None,
    *,
    only_ct: bool = True,
    masks: Iterable[MaskSource] = (),
) -> Iterator[StoredVolume]:
    """The headers of a source, whose voxels can be read while the context lasts."""
    source = existing(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(source, FileSet) or (isinstance(source, Path) and not is_volume_file(source)):
        from pneumoct.io.dicom.series import open_series

        uids = {uid for mask in masks for uid in source_uids(mask)}
        with open_series(source, series, only_ct=only_ct, mask_uids=uids) as stored:
            yield stored
    elif series is not None:
        raise InputError("`series` applies to DICOM input only.")
    elif len((stored := open_volume(source)).layers) > 1:
        raise InputError(f"{stored.name} is a segmentation, not a scan.")
    else:
        yield stored


def _by_voxel(by_slice: Array, geometry: Geometry) -> Array:
    spread = np.broadcast_to(by_slice[:, None, None], geometry.shape)
    return reorient(spread, geometry, geometry.to_canonical())


def input_grid(stored: StoredVolume, orientation: str | None) -> InputGrid:
    header = stored.geometry
    if orientation is None:
        if stored.unoriented:
            raise InputError(
                f"{stored.name} cannot be told from its mirror image: {stored.unoriented}. State "
                "where its three axes point with `orientation`, for example LPS."
            )
        return InputGrid(header, header)
    directions = _stated_directions(orientation)
    # Turning the whole grid keeps its tilt, and so its voxel volume.
    claimed = np.array([_DIRECTIONS[letter] for letter in header.axis_codes])
    true = Geometry.from_steps(
        header.shape, header.steps_mm @ claimed.T @ directions, header.origin_mm
    )
    if stored.unoriented:
        return InputGrid(true, true)
    return InputGrid(header, true, confirmed=orientation.upper() == header.axis_codes)


def check_read_options(options: ReadOptions) -> None:
    """Refuse what is wrong for any scan, before many are read."""
    _stated_intensity(options.hu_offset, options.window)
    if options.orientation is not None:
        _stated_directions(options.orientation)


def _stated_directions(orientation: str) -> Array:
    directions = np.array([_DIRECTIONS.get(letter, (0, 0, 0)) for letter in orientation.upper()])
    if len(directions) != 3 or not np.abs(directions).sum(axis=0).all():
        raise InputError(
            f"The orientation {orientation!r} needs one letter each of L or R, P or A, and S or I."
        )
    return directions


def _stated_intensity(
    hu_offset: float | None, window: tuple[float, float] | None
) -> tuple[float, float, list[Note]]:
    if hu_offset is not None and window is not None:
        raise InputError("Give `hu_offset` or `window`, not both.")
    if window is not None:
        level, width = window
        if not (math.isfinite(level) and 0 < width < math.inf):
            raise InputError(f"The window needs a level and a positive width, not {window}.")
        message = (
            f"HU were rebuilt from a window of level {level:g} and width {width:g}. "
            "Densities outside it are lost."
        )
        return width / 255, level - width / 2, [Note(Code.INTENSITY_STATED, message)]
    if hu_offset:
        if not math.isfinite(hu_offset):
            raise InputError(f"The HU offset must be a number, not {hu_offset}.")
        return (
            1,
            hu_offset,
            [Note(Code.INTENSITY_STATED, f"{hu_offset:g} was added to every value.")],
        )
    return 1, 0, []
