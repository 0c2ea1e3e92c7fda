"""Finding the studies in a folder tree."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.dicom.files import FileSet, open_files, walk_folders
from pneumoct.io.dicom.headers import Frame, survey
from pneumoct.io.dicom.stacks import grouped
from pneumoct.io.nifti import HEADER_SUFFIXES, VOXEL_SUFFIXES, file_of_pair
from pneumoct.io.volume_files import is_volume_file

# If these many files, spread over a folder, are of one study, the rest are not read yet.
_SAMPLED_FILES = 6
# These pack a single file.
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz", ".lz4", ".lzma", ".z")
_BUNDLED = (
    *(".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst", ".cpio", ".zip", ".zipx", ".7z"),
    *(".rar", ".arj", ".lzh", ".cab", ".iso", ".dmg"),
)
# Compressed or not, these are no scan of their own.
_COMPANIONS = {".csv", ".tsv", ".txt", ".json", ".xml", ".log", ".raw"}
# How gzip, bzip2, xz, Zstandard, 7z and RAR files begin.
_SIGNATURES = (b"\x1f\x8b\x08", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf", b"Rar!")
_TAR_SIGNATURE, _TAR_OFFSET = b"ustar", 257
_ZIP_SIGNATURE = b"PK\x03\x04"


@dataclass
class FoundStudy:
    """`parts` are its folders or files and `first_file` is one of its files, from the tree's root.

    A study without `images` is a single file, or a folder in which nothing is readable.
    """

    parts: list[str]
    first_file: str
    patient: tuple[str, ...] = ()
    uid: str = ""
    images: set[object] = field(default_factory=set)
    moment: datetime | None = None
    birth_date: str = ""

    @property
    def is_file(self) -> bool:
        return self.parts == [self.first_file] and not self.images


def find_studies(root: Path, *, skip: Path) -> list[FoundStudy]:
    """`skip` is the output folder, which may lie inside the tree."""
    studies: list[FoundStudy] = []
    latest: dict[object, FoundStudy] = {}
    for folder, names in walk_folders(root, skip=skip):
        kinds = grouped(names, lambda name: _kind(root / name))
        studies += [_in_one_file(root, name) for name in kinds.get("whole", [])]
        # Slices that were compressed one by one are one case.
        studies += [FoundStudy([name], name) for name in kinds.get("compressed", [])[:1]]
        for found in _studies_in(root, folder, kinds.get("slice", [])):
            # One study may fill several folders. The same images again are a case of their own.
            earlier = latest.get((found.patient, found.uid)) if found.uid else None
            if earlier and earlier.images.isdisjoint(found.images):
                earlier.parts += found.parts
                earlier.images |= found.images
            else:
                studies.append(found)
                latest[found.patient, found.uid] = found
    return sorted(studies, key=lambda study: study.parts[0])


def study_moment(path: Path) -> datetime | None:
    """When a DICOM input's study was made, by a few of its files."""
    with suppress(InputError, OSError), open_files(path) as files:
        return None if is_volume_file(path) else _moment(survey(_sample(files)).frames)
    return None


def _with_headers(study: FoundStudy, frames: list[Frame]) -> FoundStudy:
    first = frames[0]
    return replace(
        study, patient=first.patient, birth_date=first.birth_date, moment=_moment(frames)
    )


def _moment(frames: list[Frame]) -> datetime | None:
    """None if the images are of several studies."""
    moments = [frame.study_moment for frame in frames if frame.study_moment]
    return min(moments) if moments and len(_by_study(frames)) == 1 else None


def _kind(path: Path) -> str:
    name = path.name.lower()
    if name.endswith(VOXEL_SUFFIXES) and file_of_pair(path, HEADER_SUFFIXES):
        return "second half of a .hdr"
    if name.endswith(".zip") or is_volume_file(path):
        return "whole"
    if is_unread_archive(path):
        return "compressed" if name.endswith(tuple(f".dcm{s}" for s in _COMPRESSED)) else "whole"
    return "slice"


def _in_one_file(root: Path, file: str) -> FoundStudy:
    # If an archive is unreadable, its case will say so.
    with suppress(InputError, OSError), open_files(root / file) as files:
        if files.archive and (frames := survey(_sample(files)).frames):
            return _with_headers(FoundStudy([file], file, uid=frames[0].study_uid), frames)
    return FoundStudy([file], file)


def _sample(files: FileSet) -> FileSet:
    places = np.linspace(0, len(files.names) - 1, min(_SAMPLED_FILES, len(files.names)))
    return replace(files, names=[files.names[int(place)] for place in places])


def _studies_in(root: Path, folder: str, names: list[str]) -> Iterator[FoundStudy]:
    """What is DICOM but unreadable is a study too. Its case will say what is wrong."""
    try:
        found = survey(_sample(FileSet(root, names)))
        if len(_by_study(found.frames)) != 1 and len(names) > _SAMPLED_FILES:
            found = survey(FileSet(root, names))
    except InputError:
        yield FoundStudy([folder], names[0])
        return
    groups = _by_study(found.frames)
    if found.damaged and not groups:
        yield FoundStudy([folder], next(iter(found.damaged)))
    for (_, uid), frames in groups.items():
        files = [*dict.fromkeys(frame.file for frame in frames), *found.damaged]
        images: set[object] = {
            (frame.series_uid, frame.acquisition.series_number, frame.position_mm)
            for frame in frames
        }
        parts = [folder] if len(groups) == 1 else files
        yield _with_headers(FoundStudy(parts, files[0], uid=uid, images=images), frames)


def _by_study(frames: list[Frame]) -> dict[tuple[tuple[str, ...], str], list[Frame]]:
    """A UID that an anonymiser made anew for each file marks no study."""
    useless = len(frames) > 2 and len({frame.study_uid for frame in frames}) == len(frames)
    return grouped(frames, lambda frame: (frame.patient, "" if useless else frame.study_uid))


def is_unread_archive(path: Path) -> bool:
    """Each becomes a refused case, so that no scan goes missing unseen."""
    before_last, last = ["", "", *(suffix.lower() for suffix in path.suffixes)][-2:]
    if last in (".zip", ".dcm") or is_volume_file(path) or path.is_dir():
        return False
    if (before_last if last in _COMPRESSED else last) in _COMPANIONS:
        return False
    # The last but one counts too, for parts and downloads such as scans.7z.001 and scans.zip.part.
    if {before_last, last} & {*_COMPRESSED, *_BUNDLED}:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    # Workbooks and documents are zips too, and their suffixes say so.
    bare_zip = start.startswith(_ZIP_SIGNATURE) and not any(c.isalpha() for c in last)
    return (
        bare_zip or start.startswith(_SIGNATURES) or start.startswith(_TAR_SIGNATURE, _TAR_OFFSET)
    )
