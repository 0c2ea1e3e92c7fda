"""The files of a folder tree or zip archive. Archives are read in place, never unpacked."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO, cast

from pneumoct import limits
from pneumoct.errors import InputError, LimitError
from pneumoct.io.naming import fault_of, shown
from pneumoct.volume.images import DicomOrigin

# A member this small cannot be a bomb, however well it packs.
_HARMLESS_BYTES = 16 * 2**20
_INDEX_ENTRY = b"PK\x01\x02"
# What drives and servers keep for themselves. Some cannot be read, and some hold deleted scans.
_SYSTEM_FOLDERS = {
    *("__macosx", "lost+found", "system volume information"),
    *("$recycle.bin", "#recycle", "@eadir"),
}


@dataclass(frozen=True)
class FileSet:
    """Files by their path, with forward slashes, inside `root`."""

    root: Path
    names: list[str]
    archive: zipfile.ZipFile | None = None

    def __str__(self) -> str:
        return str(self.root)

    def shown(self, name: str) -> str:
        """How an error names one of the files."""
        return shown(name, f"file {self.names.index(name) + 1} of {len(self.names)}")

    def open(self, name: str) -> BinaryIO:
        if self.archive:
            return cast(BinaryIO, self.archive.open(name))
        return (self.root / name).open("rb")


@contextmanager
def open_files(path: Path | FileSet) -> Iterator[FileSet]:
    if isinstance(path, FileSet):
        yield path
    elif path.is_dir():
        yield FileSet(path, list_folder(path))
    elif not path.is_file():
        raise InputError(f"{shown(path.name)} is neither a file nor a folder.")
    elif path.name.upper() == "DICOMDIR":
        yield FileSet(path.parent, list_folder(path.parent))
    elif path.suffix.lower() == ".zip":
        with _open_archive(path) as archive:
            yield FileSet(path, _list_archive(path, archive), archive)
    else:
        yield FileSet(path.parent, [path.name])


def open_origin(origin: DicomOrigin) -> AbstractContextManager[FileSet]:
    """The files that a scan was read from, without searching its folder again."""
    names = list(dict.fromkeys(name for name, _, _ in origin.frames))
    return open_files(FileSet(origin.path, names) if origin.path.is_dir() else origin.path)


def list_folder(root: Path) -> list[str]:
    names: list[str] = []
    for count, (_, inside) in enumerate(walk_folders(root)):
        names += inside
        _check_count(root, len(names) + count)
    return sorted(names)


def files_beside(path: Path) -> FileSet:
    """The files in the same folder, and not in those below it."""
    _, names = next(walk_folders(path.parent))
    return FileSet(path.parent, sorted({*names, path.name}))


def walk_folders(root: Path, *, skip: Path | None = None) -> Iterator[tuple[str, list[str]]]:
    """Each folder of a tree with its own files, both relative to `root`, following links once."""

    def unreadable(error: OSError) -> None:
        raise InputError(f"{shown(error.filename, 'A folder')} cannot be read: {error.strerror}.")

    visited = {str(skip)} - {os.path.realpath(root)}
    for folder, subfolders, files in os.walk(root, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        inside = Path(folder).relative_to(root)
        if len(inside.parts) > limits.MAXIMUM_FOLDER_DEPTH:
            raise LimitError(
                f"{shown(root, 'The input')} nests folders past the limit of "
                f"{limits.MAXIMUM_FOLDER_DEPTH}."
            )
        _check_count(Path(folder), len(files))
        subfolders[:] = sorted(name for name in subfolders if not is_clutter(name))
        paths = (Path(folder, name) for name in sorted(files) if not is_clutter(name))
        # Pipes would block; a broken link is kept, to be reported as a lost slice.
        yield (
            inside.as_posix(),
            [(inside / p.name).as_posix() for p in paths if p.is_file() or not p.exists()],
        )


def _open_archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"{shown(path.name)} is not a readable zip archive: {fault_of(error)}."
        ) from error


def _list_archive(path: Path, archive: zipfile.ZipFile) -> list[str]:
    name = shown(path.name)
    members = [member for member in archive.infolist() if not member.is_dir()]
    _check_count(path, len(members))
    for member in members:
        as_path = PureWindowsPath(member.filename)
        if as_path.anchor or ".." in as_path.parts:
            raise InputError(
                f"{name} holds a path outside its own folder: {shown(member.filename, 'withheld')}"
            )
        if member.flag_bits & 1:
            raise InputError(f"{name} is protected by a password. Unpack it first.")
    unpacked = sum(member.file_size for member in members)
    allowed = max(_HARMLESS_BYTES, limits.MAXIMUM_ARCHIVE_RATIO * path.stat().st_size)
    if unpacked > min(allowed, limits.MAXIMUM_ARCHIVE_BYTES):
        raise LimitError(
            f"{name} would unpack to {unpacked / 2**20:,.0f} MB. The limits are "
            f"{limits.MAXIMUM_ARCHIVE_BYTES >> 30} GB and {limits.MAXIMUM_ARCHIVE_RATIO} times "
            "the archive's size."
        )
    if not all(_is_listed_rightly(archive, member) for member in archive.infolist()):
        raise InputError(f"{name} is damaged: the archive's index is corrupt. Copy it again.")
    kept = [m for m in members if not any(map(is_clutter, PurePosixPath(m.filename).parts))]
    if any(archive.getinfo(member.filename).CRC != member.CRC for member in kept):
        raise InputError(
            f"{name} holds different files under one name. Pack it again, with its folders."
        )
    return sorted({member.filename for member in kept})


def _is_listed_rightly(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    """The index has no checksum, so damage can rename a file, or make its entry hide the next."""
    if _INDEX_ENTRY in member.extra + member.comment:
        return False
    try:
        # Opening compares the entry with the header that stands before the file itself.
        if member.file_size:
            archive.open(member).close()
    except (zipfile.BadZipFile, OSError, ValueError):
        return False
    except RuntimeError:
        # An unsupported compression is reported if the file is needed.
        pass
    return True


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def _check_count(path: Path, count: int) -> None:
    if count > limits.MAXIMUM_FILES:
        raise LimitError(
            f"{shown(path, 'The input')} holds more than the limit of {limits.MAXIMUM_FILES:,} "
            "files. Give the folder of one study."
        )
