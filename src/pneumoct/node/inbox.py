"""Received studies on disk. All state is in files, so that a restart finds it as it was."""

import hashlib
import os
import shutil
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pneumoct.batch.case import case_name
from pneumoct.errors import LimitError
from pneumoct.io.output import flush, publish_file

# Results must still fit when no more images do.
RESERVED_BYTES = 2**30
# A sender that broke off gets this many quiet periods to come back.
PATIENCE_WITH_BROKEN_TRANSFERS = 20


@dataclass(frozen=True)
class ReceivedStudy:
    """A folder of images. Empty files beside it mark its progress, each with its time.

    `received` is touched with each image, and `open` lasts until a sender has ended properly.
    `settled-DIGEST` is an object that was sent or given up, and `put-off-DIGEST` one to send again.
    `offered-DIGEST` is a state of the result whose objects were taken up for sending.
    """

    path: Path

    @property
    def images(self) -> Path:
        return self.path / "images"

    @property
    def case(self) -> str:
        return (self.path / "case").read_text("utf-8")

    def time_of(self, mark: str) -> float | None:
        try:
            return (self.path / mark).stat().st_mtime
        except FileNotFoundError:
            return None

    def set(self, mark: str) -> None:
        (self.path / mark).touch()

    def clear(self, *marks: str) -> None:
        for mark in marks:
            (self.path / mark).unlink(missing_ok=True)


class Inbox:
    def __init__(self, path: Path, limit_bytes: int) -> None:
        self.path, self.limit_bytes = path, limit_bytes
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for leftover in (*path.glob("*/*.partial"), *path.glob("*.deleted")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._used_bytes = _size(path)
        self._senders: dict[object, set[ReceivedStudy]] = defaultdict(set)
        self._lock = threading.Lock()

    def store(self, sender: object, study_key: str, image_key: str, content: bytes) -> None:
        """Returns once the image would survive a power cut. Names are digests of the keys."""
        study = ReceivedStudy(self.path / _digest(study_key))
        target, partial = (
            study.images / f"{_digest(image_key)}.dcm",
            study.path / f"{uuid.uuid4().hex}.partial",
        )
        with self._lock:
            free_bytes = min(
                self.limit_bytes - self._used_bytes,
                shutil.disk_usage(self.path).free - RESERVED_BYTES,
            )
            if len(content) > free_bytes:
                if study.path.exists():
                    study.set("open")
                raise LimitError("there is no room for more images")
            self._senders[sender].add(study)
            if not (study.path / "case").exists():
                study.images.mkdir(parents=True, exist_ok=True)
                publish_file(study.path / "case", case_name(uuid.uuid4().hex), overwrite=True)
                flush(self.path)
            study.clear("analysed", "finished")
            study.set("open")
            study.set("received")
            try:
                partial.write_bytes(content)
                flush(partial)
                replaced_bytes = target.stat().st_size if target.exists() else 0
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            self._used_bytes += len(content) - replaced_bytes
            flush(study.images)
            flush(study.path)

    def add_without_images(self, case: str) -> None:
        """A study whose images were deleted, but whose result is to be sent again."""
        study = ReceivedStudy(self.path / _digest(case))
        publish_file(study.path / "case", case, overwrite=True)
        for mark in ("analysed", "finished", "received"):
            study.set(mark)

    def hang_up(self, sender: object, *, properly: bool) -> None:
        with self._lock:
            for study in self._senders.pop(sender, ()):
                if properly and not self._is_arriving(study):
                    study.clear("open")

    def studies(self) -> list[ReceivedStudy]:
        return [
            ReceivedStudy(marker.parent)
            for marker in sorted(self.path.glob("*/received"))
            if marker.parent.suffix != ".deleted"
        ]

    def is_complete(self, study: ReceivedStudy, quiet_seconds: float) -> bool:
        with self._lock:
            wait = quiet_seconds * (PATIENCE_WITH_BROKEN_TRANSFERS if study.time_of("open") else 1)
            return (
                not self._is_arriving(study)
                and time.time() - (study.time_of("received") or 0) >= wait
            )

    def mark(self, study: ReceivedStudy, mark: str, *, as_of: float | None) -> None:
        """Unless an image has come in since the time of reception `as_of`."""
        with self._lock:
            if study.time_of("received") == as_of:
                study.set(mark)

    def delete(self, study: ReceivedStudy) -> bool:
        """Unless an image has come in since it was finished."""
        with self._lock:
            if not study.time_of("finished"):
                return False
            deleted = study.path.rename(self.path / f"{uuid.uuid4().hex}.deleted")
            self._used_bytes -= _size(deleted)
            shutil.rmtree(deleted)
            return True

    def _is_arriving(self, study: ReceivedStudy) -> bool:
        return any(study in studies for studies in self._senders.values())


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*.dcm"))
