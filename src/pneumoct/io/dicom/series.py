"""From a folder or archive of DICOM files to one regular volume."""

import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.dicom.choice import Choice, choose, listed, named_by
from pneumoct.io.dicom.files import FileSet, files_beside, open_files
from pneumoct.io.dicom.headers import Frame, Survey, survey
from pneumoct.io.dicom.pixels import rescaled_planes
from pneumoct.io.dicom.stacks import Stack, assemble
from pneumoct.io.hounsfield import PADDING_BELOW_HU
from pneumoct.io.naming import shown
from pneumoct.io.stored import StoredVolume, check_size
from pneumoct.notes import Code, Note
from pneumoct.volume.geometry import Array, Geometry
from pneumoct.volume.images import AIR_HU, DicomOrigin

# Positions are stored as short decimals. A slice this near its place on the grid is on it.
_ON_GRID_STEPS = 0.1
_ON_GRID_MM = 0.06
_NAMED_FILES = 5
_OTHER_ARCHIVE = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|7z|rar|iso)$", re.IGNORECASE)


@dataclass(frozen=True)
class Contents:
    """What an input holds. `given` is the image that was named, if it stands for its series."""

    name: str
    files: FileSet
    found: Survey
    stacks: list[Stack]
    given: Frame | None

    @property
    def usable(self) -> list[Stack]:
        return [stack for stack in self.stacks if not stack.problem]

    def choose(self, wanted: str | int | list[Stack] | None) -> Choice:
        return choose(self.stacks, self.given if wanted is None else wanted, self.name)


@contextmanager
def open_series(
    path: Path | FileSet, wanted: str | int | None, *, only_ct: bool, mask_uids: Set[str]
) -> Iterator[StoredVolume]:
    """Unless a series is `wanted`, one that `mask_uids` name goes before any other."""
    with open_files(path) as files:
        contents = find_stacks(files, path)
        is_chosen = wanted is not None or contents.given is not None
        others = (stack for stack in contents.stacks if stack.problem)
        if not only_ct and (is_chosen or named_by(others, mask_uids) or not contents.usable):
            contents = _with_other_modalities(contents)
        drawn_on = [] if is_chosen else named_by(contents.usable, mask_uids)
        # No rule can choose among MR or PET series.
        if not (is_chosen or drawn_on) and any(s.acquisition.modality for s in contents.usable[1:]):
            found = listed([stack.summary for stack in contents.usable])
            raise InputError(
                f"{contents.name} holds several series. Pick one with `series`:{found}"
            )
        yield plan_volume(contents, contents.choose(drawn_on or wanted))


def _with_other_modalities(contents: Contents) -> Contents:
    frames = {frame: _as_measurable(frame) for frame in contents.found.frames}
    stacks = assemble(list(frames.values()), contents.files)
    return replace(contents, stacks=stacks, given=contents.given and frames[contents.given])


def _as_measurable(frame: Frame) -> Frame:
    if frame.modality not in ("MR", "PT", "NM"):
        return frame
    acquisition = replace(frame.acquisition, modality=frame.modality)
    return replace(frame, acquisition=acquisition, why_not_densities=None, padding=())


def is_one_slice(path: Path) -> bool:
    """Whether this is a DICOM file of one image, which stands for the series around it."""
    return path.is_file() and len(survey(FileSet(path.parent, [path.name])).frames) == 1


def find_stacks(files: FileSet, path: Path | FileSet) -> Contents:
    name, given_file = shown(str(path), "The input"), None
    if isinstance(path, Path) and is_one_slice(path):
        files, given_file = files_beside(path), path.name
    found = survey(files)
    if not found.frames:
        if archive := _OTHER_ARCHIVE.search(str(path)):
            raise InputError(
                f"{name} is a {archive[0]} archive, which is not supported. Unpack it."
            )
        damage = f" Unreadable: {_named(files, found.damaged)}." if found.damaged else ""
        raise InputError(
            f"{name} holds no readable DICOM image.{damage} Give a DICOM folder or zip, "
            "or a .nii, .nii.gz, .nrrd, .mha or .mhd file."
        )
    given = next((frame for frame in found.frames if frame.file == given_file), None)
    return Contents(name, files, found, assemble(found.frames, files), given)


def plan_volume(contents: Contents, choice: Choice) -> StoredVolume:
    """The grid for the chosen stack, with everything that had to be mended to get it."""
    files, stack = contents.files, choice.stack
    name = f"Series {stack.key}"
    notes = _file_notes(contents, stack) + _stack_notes(contents.stacks, choice)
    unscaled = {f.file: "it has no RescaleIntercept" for f in stack.frames if f.intercept is None}
    if unscaled and any(frame.intercept for frame in stack.frames):
        raise InputError(f"{name} has slices whose HU are unknown: {_named(files, unscaled)}.")
    heights = stack.heights_mm - stack.heights_mm[0]
    step_mm = stack.step_mm or 1.0
    tolerance_mm = max(_ON_GRID_MM, _ON_GRID_STEPS * step_mm)
    even = np.abs(heights - np.linspace(0, heights[-1], len(heights))).max() <= tolerance_mm
    count = len(heights) if even else _slice_count(heights, step_mm)
    check_size(name, (count, *stack.first.size))
    geometry = _geometry(files, stack, count, name)
    grid_mm = np.linspace(0, heights[-1], count)
    places = zip(stack.frames, np.rint(heights / grid_mm[1]).astype(int).tolist(), strict=True)
    volume = StoredVolume(
        name,
        geometry,
        lambda: rescaled_planes(files, stack.frames),
        acquisition=stack.acquisition,
        notes=tuple(notes),
        dicom=DicomOrigin(
            files.root,
            tuple((frame.file, frame.index, n) for frame, n in places),
            instance_uids=tuple(frame.instance_uid for frame in stack.frames),
            positions_mm=tuple(frame.position_mm for frame in stack.frames),
            patient_id=stack.first.patient[0],
            patient_name=stack.first.patient[1],
            birth_date=stack.first.birth_date,
            study_moment=stack.first.study_moment,
            series_key=stack.key,
        ),
    )
    if even:
        return volume
    gaps_mm = np.diff(heights)
    message = (
        f"Slices are missing or unevenly spaced (up to {gaps_mm.max():.1f} mm apart, usually "
        f"{step_mm:.3g} mm). The {len(heights)} slices were interpolated at their true positions "
        f"to {count} even ones, on which the masks lie."
    )
    # The slices on both banks of a gap are marked too, so that lung which ends in it counts.
    banks = [np.searchsorted(heights, grid_mm + side * step_mm / 2) - 1 for side in (-1, 1)]
    bridged_mm = gaps_mm[np.clip(banks, 0, len(gaps_mm) - 1)].max(axis=0)
    return replace(
        volume,
        planes=lambda: _interpolated(volume.planes(), heights, grid_mm, tolerance_mm),
        notes=(*notes, Note(Code.SLICES_INTERPOLATED, message)),
        bridged_mm=bridged_mm,
    )


def _slice_count(heights: Array, step_mm: float) -> int:
    # The mean of the ordinary steps, since each single one carries the header's rounding.
    gaps_mm = np.diff(heights)
    return round(heights[-1] / gaps_mm[np.abs(gaps_mm / step_mm - 1) < 0.25].mean()) + 1


def _geometry(files: FileSet, stack: Stack, count: int, name: str) -> Geometry:
    """The slice step runs from the first position to the last, so gantry tilt is kept as shear."""
    positions = np.array([frame.position_mm for frame in stack.frames])
    along_row, along_column = np.reshape(np.array(stack.first.cosines), (2, 3))
    # PixelSpacing gives the distance between rows first (DICOM PS3.3, 10.7.1.3).
    between_rows_mm, between_columns_mm = np.array(stack.first.spacing_mm)
    span = positions[-1] - positions[0]
    shares = (stack.heights_mm - stack.heights_mm[0]) / stack.length_mm
    astray_mm = np.linalg.norm(positions - positions[0] - shares[:, None] * span, axis=1)
    if astray_mm.max() > max(between_rows_mm, between_columns_mm):
        farthest = files.shown(stack.frames[astray_mm.argmax()].file)
        raise InputError(
            f"{name} is not one straight stack: {farthest} lies "
            f"{astray_mm.max():.1f} mm to the side. Export the original axial series."
        )
    steps = (
        span / (count - 1),
        between_rows_mm * along_column / np.linalg.norm(along_column),
        between_columns_mm * along_row / np.linalg.norm(along_row),
    )
    return Geometry.from_steps((count, *stack.first.size), np.array(steps), positions[0])


def _interpolated(
    planes: Iterator[Array], heights: Array, grid_mm: Array, tolerance_mm: float
) -> Iterator[Array]:
    index, below, above = 0, next(planes), next(planes)
    for height in grid_mm:
        while height > heights[index + 1] and index + 2 < len(heights):
            index, below, above = index + 1, above, next(planes)
        from_below, to_above = height - heights[index], heights[index + 1] - height
        if min(from_below, to_above) <= tolerance_mm:
            yield below if from_below < to_above else above
        else:
            share = from_below / (from_below + to_above)
            low, high = (np.where(p < PADDING_BELOW_HU, AIR_HU, p) for p in (below, above))
            yield np.rint(low * (1 - share) + high * share)


def unreadable_files(found: Survey, stack: Stack) -> dict[str, str]:
    """The fault of each file that is damaged DICOM, or is named as the stack's files are."""
    paths = [PurePosixPath(frame.file) for frame in stack.frames]
    endings = {_ending(path) for path in paths}
    suspects = found.damaged | {
        name: fault
        for name, fault in found.foreign.items()
        if _ending(PurePosixPath(name)) in endings - {"word"} | {".dcm"}
        or (fault == "it is empty" and _ending(PurePosixPath(name)) in endings)
    }
    return {n: fault for n, fault in suspects.items() if not n.upper().endswith("DICOMDIR")}


def _file_notes(contents: Contents, stack: Stack) -> list[Note]:
    """Refuse an unreadable file that may be one of the stack's slices, and note the others."""
    suspects = unreadable_files(contents.found, stack)
    folders = {PurePosixPath(frame.file).parent for frame in stack.frames}
    if lost := {n: fault for n, fault in suspects.items() if PurePosixPath(n).parent in folders}:
        raise InputError(
            f"Series {stack.key} may have lost slices: {_named(contents.files, lost)}. Copy the "
            "files again, or move them away to go on without."
        )
    if not suspects:
        return []
    # Notes go into reports, and file names may be patients' names.
    faults = "; ".join(sorted(set(suspects.values())))
    message = (
        f"{len(suspects)} file(s) in other folders could not be read ({faults}). "
        "`pneumoct inspect` names them."
    )
    return [Note(Code.UNREADABLE_FILES, message)]


def _ending(path: PurePosixPath) -> str:
    if any(c.isalpha() for c in path.suffix):
        return path.suffix.lower()
    return "numbered" if any(c.isdigit() for c in path.name) else "word"


def _stack_notes(stacks: list[Stack], choice: Choice) -> list[Note]:
    stack, notes = choice.stack, []
    if sum(len(other.frames) for other in stacks) > len(stack.frames) + len(stack.left_out):
        message = (
            f"Of {len(stacks)} series, {stack.summary} was used ({choice.verdicts[stack.key]})."
        )
        notes.append(Note(Code.SERIES_CHOSEN, message))
    if stack.left_out:
        message = (
            f"{len(stack.left_out)} other image(s) filed under this series were left out "
            f"({'; '.join(dict.fromkeys(stack.left_out))})."
        )
        notes.append(Note(Code.LOCALIZER_DROPPED, message))
    if stack.copies:
        message = f"{stack.copies} duplicate slice(s) were dropped."
        notes.append(Note(Code.DUPLICATES_DROPPED, message))
    if stack.first.monoenergetic:
        message = (
            "The series is a virtual monoenergetic image. Its densities, and so opacity and "
            "aeration, depend on the energy that was chosen."
        )
        notes.append(Note(Code.MONOENERGETIC, message))
    if stack.first.is_average:
        message = (
            "The series is named as an average. One over the phases of a breath blurs the lungs' "
            "bases and vessels into false opacity. Use a single phase."
        )
        notes.append(Note(Code.AVERAGE_IMAGE, message))
    if any(frame.lossy for frame in stack.frames):
        message = "The images were compressed with loss, which alters densities and texture."
        notes.append(Note(Code.LOSSY_COMPRESSION, message))
    return notes


def _named(files: FileSet, faults: dict[str, str]) -> str:
    named = [f"{files.shown(n)} ({fault})" for n, fault in list(faults.items())[:_NAMED_FILES]]
    more = f" and {len(faults) - len(named)} more" if len(faults) > len(named) else ""
    return ", ".join(named) + more
