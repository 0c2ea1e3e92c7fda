"""What an input holds and which series would be measured, from its headers alone."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from pneumoct.errors import InputError
from pneumoct.io.dicom.files import open_files
from pneumoct.io.dicom.series import find_stacks, plan_volume, unreadable_files
from pneumoct.io.dicom.stacks import Stack
from pneumoct.io.reading import input_grid, opened
from pneumoct.io.volume_files import existing, is_volume_file
from pneumoct.notes import Note
from pneumoct.volume.geometry import Geometry
from pneumoct.volume.images import Acquisition


@dataclass(frozen=True)
class FoundSeries:
    """One stack of DICOM images.

    Attributes:
        key: What selects it as `series`.
        patient: Counted from 1 within the input, as `study` is within the patient.
        plane: "axial", "coronal" or "sagittal", or None if the headers do not place it.
        size: Columns, rows and images.
        spacing_mm: In the same order, as far as known.
        acquisition: Its description, kernel, contrast and so on.
        used: Whether it is the one that would be measured.
        verdict: Why it would be, or why not.
    """

    key: str
    patient: int
    study: int
    plane: str | None
    size: tuple[int, int, int]
    spacing_mm: tuple[float, ...]
    acquisition: Acquisition
    used: bool = False
    verdict: str | None = None


@dataclass(frozen=True)
class Inspection:
    """What `inspect_scan` found.

    Attributes:
        series: Every DICOM series. A volume file has none.
        geometry: The grid that would be measured, unless there is a refusal.
        notes: What would be mended on reading.
        unreadable: The fault of each file that could not be read, by its path inside the input.
        refusal: Why `read_ct` would refuse the input, if its headers show that it would.
    """

    series: tuple[FoundSeries, ...] = ()
    geometry: Geometry | None = None
    notes: tuple[Note, ...] = ()
    unreadable: dict[str, str] = field(default_factory=dict)
    refusal: str | None = None


def inspect_scan(source: str | os.PathLike[str], *, series: str | int | None = None) -> Inspection:
    """List the series in an input, and say which would be used and why. No pixel is decoded.

    Args:
        source: A DICOM folder, zip or file, or a volume file.
        series: The series to use, as for `read_ct`.

    >>> from pneumoct.demo.simulation import SAMPLE_CT
    >>> found = inspect_scan(SAMPLE_CT)
    >>> len(found.geometry.shape), found.series, found.refusal
    (3, (), None)
    """
    if not is_volume_file(path := existing(source)):
        return _inspect_dicom(path, series)
    with opened(path, series) as stored:
        try:
            return Inspection(geometry=input_grid(stored, None).true)
        except InputError as error:
            return Inspection(refusal=str(error))


def _inspect_dicom(path: Path, series: str | int | None) -> Inspection:
    with open_files(path) as files:
        contents = find_stacks(files, path)
        listed = tuple(map(_described, contents.stacks))
        try:
            choice = contents.choose(series)
            listed = tuple(
                replace(one, used=one.key == choice.stack.key, verdict=choice.verdicts[one.key])
                for one in listed
            )
            volume = plan_volume(contents, choice)
        except InputError as error:
            return Inspection(listed, unreadable=contents.found.damaged, refusal=str(error))
    unreadable = unreadable_files(contents.found, choice.stack)
    return Inspection(listed, volume.geometry, volume.notes, unreadable)


def _described(stack: Stack) -> FoundSeries:
    rows, columns = stack.first.size
    spacing_mm = (*(stack.first.spacing_mm or ())[::-1], stack.step_mm)
    return FoundSeries(
        key=stack.key,
        patient=stack.patient,
        study=stack.study,
        plane=stack.plane,
        size=(columns, rows, len(stack.frames)),
        spacing_mm=tuple(mm for mm in spacing_mm if mm),
        acquisition=stack.acquisition,
        verdict=stack.problem,
    )
