"""Writing a set of files so that it appears whole or not at all, and harms no other file.

One JSON file of the set is its record: it holds the digest of each of the others, and so tells
an untouched earlier output, which may be replaced, from a user's own or edited file.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pneumoct.errors import InputError, OutputError

_STAGING = ".pneumoct-partial-"
# Writing takes seconds, so a staging folder this old was left by a run that was killed.
_ABANDONED_SECONDS = 600


class ForeignFileError(OutputError):
    """Output would replace `names`, which pneumoct did not write or which were edited since."""

    names: tuple[str, ...] = ()


def json_text(document: object) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def text_sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    record: str
    names: Collection[str]
    overwrite: bool = False

    def check(self) -> list[str]:
        """Refuse to replace anything but an earlier output, and list what would be replaced."""
        with _as_output_error(self.path):
            nearest = next(
                folder for folder in (self.path, *self.path.absolute().parents) if folder.exists()
            )
            if not nearest.is_dir():
                raise OutputError(f"{nearest} is a file. Give a folder for the output.")
            if not os.access(nearest, os.W_OK):
                raise OutputError(f"{nearest} is not writable. Give another output folder.")
            recorded = self._recorded()
            present = [
                name
                for name in dict.fromkeys(
                    (self.record, *self.names, *(name for name, _ in recorded))
                )
                if os.path.lexists(self.path / name)
            ]
            ours = [
                name
                for name in present
                if (self.path / name).is_file()
                and (name, file_sha256(self.path / name)) in recorded
            ]
            foreign = [n for n in present if n not in ours and n in (self.record, *self.names)]
            if foreign and (not self.overwrite or any((self.path / n).is_dir() for n in foreign)):
                error = ForeignFileError(
                    f"{self.path} holds {', '.join(foreign)}, which pneumoct did not write or "
                    "which has been edited since. Give another folder, or pass `overwrite`."
                )
                error.names = tuple(foreign)
                raise error
            return [name for name in present if name in ours or name in foreign]

    def publish(self, document: dict[str, Any], write: Callable[[Path], None]) -> None:
        """Have `write` fill an empty folder, then put its files in place with their record."""
        earlier = self.check()
        folder = self.path.resolve()
        with _as_output_error(self.path):
            folder.parent.mkdir(parents=True, exist_ok=True)
            whole = _can_swap(folder, earlier)
            with _staging(folder.parent if whole else folder) as staging:
                (new := staging / "new").mkdir()
                write(new)
                digests = {path.name: file_sha256(path) for path in sorted(new.iterdir())}
                (new / self.record).write_text(json_text(document | {"files": digests}), "utf-8")
                for path in new.iterdir():
                    flush(path)
                if whole and _can_swap(folder, earlier):
                    leaving = (
                        [(folder, staging / f"old-{_name_key(folder)}")] if folder.exists() else []
                    )
                    if leaving:
                        shutil.copymode(folder, new)
                    _move_all([*leaving, (new, folder)])
                    return
                # The record leaves first and arrives last, so it never vouches for a part.
                (staging / "old").mkdir()
                leaving = [(folder / name, staging / "old" / name) for name in earlier]
                arriving = [(new / name, folder / name) for name in (*digests, self.record)]
                _move_all([*leaving, *arriving])

    def finish_interrupted(self) -> None:
        """Complete or undo an exchange that a kill cut short. No other writer may be at work."""
        with _as_output_error(self.path):
            if not self.path.exists():
                for old in self.path.parent.glob(f"{_STAGING}*/old-{_name_key(self.path)}"):
                    old.rename(self.path)
                    return
            for left in sorted(self.path.glob(f"{_STAGING}*/old/{self.record}"), reverse=True):
                new = left.parent.with_name("new")
                if (self.path / self.record).exists() or not (new / self.record).exists():
                    continue
                for path in sorted(new.iterdir(), key=lambda file: file.name == self.record):
                    path.replace(self.path / path.name)
                shutil.rmtree(new.parent)

    def publish_texts(self, document: dict[str, Any], files: Mapping[str, str | bytes]) -> None:
        def write(staging: Path) -> None:
            for name, content in files.items():
                (staging / name).write_bytes(_as_bytes(content))

        self.publish(document, write)

    def _recorded(self) -> set[tuple[str, str]]:
        """Names and digests from the record, and from those of runs that were cut short."""
        recorded = set()
        for path in (self.path / self.record, *self.path.glob(f"{_STAGING}*/*/{self.record}")):
            try:
                document = json.loads(path.read_bytes())
                if document["format"].startswith("pneumoct-"):
                    files = document["files"] | {self.record: file_sha256(path)}
                    recorded |= {(n, digest) for n, digest in files.items() if n == Path(n).name}
            except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
                continue
        return recorded


def check_file(path: Path, *, overwrite: bool) -> None:
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give a file name.")
    if os.path.lexists(path) and not overwrite:
        raise OutputError(f"{path} exists. Give another name, or pass `overwrite`.")


def check_optional_file(output: str | os.PathLike[str] | None, *, overwrite: bool) -> None:
    if output:
        check_file(Path(output), overwrite=overwrite)
    elif overwrite:
        raise InputError("`overwrite` has no effect without `output`.")


def publish_file(path: Path, content: str | bytes, *, overwrite: bool) -> None:
    """Write one file, whole or not at all."""
    check_file(path, overwrite=overwrite)
    with _as_output_error(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _staging(path.parent) as staging:
            (staged := staging / path.name).write_bytes(_as_bytes(content))
            flush(staged)
            staged.replace(path)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All or none: Windows, for one, will not move a file that another program has open."""
    with ExitStack() as undoing:
        for source, target in moves:
            source.rename(target)
            undoing.callback(target.rename, source)
        undoing.pop_all()


def _name_key(folder: Path) -> str:
    return text_sha256(ascii(folder.name))[:16]


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _can_swap(folder: Path, earlier: list[str]) -> bool:
    """Whether the folder itself can be exchanged, which no kill can leave half done."""
    if not folder.exists():
        return True
    return (
        # Windows will not move a folder in which any program stands, such as a terminal.
        os.name != "nt"
        and set(os.listdir(folder)) <= set(earlier)
        and not os.path.ismount(folder)
        and folder != Path.cwd()
        and os.access(folder.parent, os.W_OK)
    )


@cache
def _clear_abandoned(parent: Path) -> None:
    """Once for each process, or a batch would list its folders again for every case."""
    for other in parent.glob(f"{_STAGING}*"):
        started = other.name.removeprefix(_STAGING).split("-")[0]
        if started.isdecimal() and time.time() - int(started) > _ABANDONED_SECONDS:
            shutil.rmtree(other, ignore_errors=True)


@contextmanager
def _staging(parent: Path) -> Iterator[Path]:
    _clear_abandoned(parent)
    staging = parent / f"{_STAGING}{int(time.time())}-{uuid.uuid4().hex[:8]}"
    staging.mkdir()
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if path.is_dir() and os.name == "nt":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _as_output_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{path} cannot be written: {error.strerror or error}.") from error
