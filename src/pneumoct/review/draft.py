"""The editor's own files in a result's review/: unsaved edits, and the saved clicks on fissures."""

import hashlib
import io
import json
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, cast, get_args

import numpy as np

from pneumoct.errors import InputError
from pneumoct.io.output import publish_file
from pneumoct.io.stored_json import refuse_later_format, stored_json
from pneumoct.models.document import Document
from pneumoct.results.reader_work import DRAFT, DRAFT_STEPS
from pneumoct.results.stored import REVIEW
from pneumoct.review.codes import CODE_COUNT, VoxelChange, with_labels
from pneumoct.review.history import Fissures, Move, Step
from pneumoct.volume.geometry import Array

_DRAFT_VERSION, _FISSURES_VERSION = 2, 1
_UNDONE, _FISSURES = "undone", "fissures.json"


class _StoredFissures(Document):
    format: Literal["pneumoct-fissures"] = "pneumoct-fissures"
    format_version: int = _FISSURES_VERSION
    fissures: Fissures


def read_fissures(result_folder: Path) -> Fissures:
    if not (path := result_folder / REVIEW / _FISSURES).exists():
        return {}
    with stored_json(path, "pneumoct-fissures", _FISSURES_VERSION, "clicks on fissures") as stored:
        return _StoredFissures.model_validate(stored).fissures


def write_fissures(result_folder: Path, fissures: Fissures) -> None:
    path = result_folder / REVIEW / _FISSURES
    if fissures:
        publish_file(path, _StoredFissures(fissures=fissures).model_dump_json(), overwrite=True)
    else:
        path.unlink(missing_ok=True)


class Draft:
    """The steps since the last save. Each is on the disk before the editor shows it as done.

    It is a numbered file for each edit, undo and redo, with the new codes of the voxels that it
    changed, in a folder that is named after the scan's voxels. Replaying it twice does no harm, so
    a kill during a save leaves nothing to repair. Steps that lead back to the saved masks are set
    aside: they count as no edits, but a discard can still be undone.
    """

    def __init__(self, result_folder: Path, hu: Array) -> None:
        sample = np.ascontiguousarray(hu[::4, ::8, ::8], "<f4")
        self.scan = hashlib.sha256(f"{hu.shape}".encode() + sample.tobytes()).hexdigest()[:16]
        self._folder, self._voxels = result_folder / REVIEW / DRAFT / self.scan, hu.size
        self._undone = result_folder / REVIEW / _UNDONE

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(DRAFT_STEPS))

    def append(self, step: Step, move: Move, saved: str) -> None:
        """`saved` is the digest of the saved masks, here and below."""
        if not self.files() and self._aside(saved).is_dir():
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.parent.mkdir(exist_ok=True)
            self._aside(saved).rename(self._folder)
        content, files = io.BytesIO(), self.files()
        clicks = step.fissures is not None and _StoredFissures(fissures=step.fissures)
        np.savez_compressed(
            content,
            format_version=_DRAFT_VERSION,
            move=move,
            gaps=np.diff(step.change.indices, prepend=np.uint32(0)),
            codes=step.change.codes,
            fissures=clicks.model_dump_json() if clicks else "",
            tool=json.dumps(step.tool),
        )
        number = int(files[-1].stem) + 1 if files else 1
        publish_file(self._folder / f"{number:06}.npz", content.getvalue(), overwrite=False)

    def steps(self, saved: str) -> Iterator[tuple[Step, Move]]:
        for path in self.files() or sorted(self._aside(saved).glob(DRAFT_STEPS)):
            try:
                yield self._read(path)
            except (OSError, ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"The unsaved edit {path} is damaged. Remove it to go on without it."
                ) from error

    def set_aside(self, saved: str) -> None:
        if self.files():
            shutil.rmtree(self._undone, ignore_errors=True)
            self._undone.mkdir(exist_ok=True)
            self._folder.rename(self._aside(saved))
        # Version 0.4 put new scans over drafts. Those are kept, but are no edits of these masks.
        for other in {step.parent for step in self._folder.parent.glob(f"*/{DRAFT_STEPS}")}:
            other.rename(other.parent.with_name(f"{DRAFT}-of-scan-{other.name}"))

    def drop(self, files: list[Path]) -> None:
        """Steps that are saved. The oldest go first: what a kill leaves still ends as they do."""
        for path in files:
            path.unlink(missing_ok=True)

    def _aside(self, saved: str) -> Path:
        return self._undone / f"{self.scan}-{saved[:16]}"

    def _read(self, path: Path) -> tuple[Step, Move]:
        with np.load(path, allow_pickle=False) as stored:
            refuse_later_format(path, version := int(stored["format_version"]), _DRAFT_VERSION)
            move, codes = str(stored["move"]), stored["codes"]
            if codes.dtype != np.uint8:
                raise ValueError("no codes")
            if version == 1:
                step = Step(VoxelChange(stored["indices"], _from_bit_fields(codes)))
            else:
                clicks = str(stored["fissures"])
                step = Step(
                    VoxelChange(stored["gaps"].cumsum(dtype=np.uint32), codes),
                    _StoredFissures.model_validate_json(clicks).fissures if clicks else None,
                    json.loads(str(stored["tool"])),
                )
        indices = step.change.indices
        if (
            move not in get_args(Move)
            or not isinstance(step.tool, dict)
            or (indices.dtype, indices.shape) != (np.uint32, codes.shape)
            or indices.max(initial=0) >= self._voxels
            or codes.max(initial=0) >= CODE_COUNT
        ):
            raise ValueError("not a change of this scan")
        return step, cast(Move, move)


def _from_bit_fields(codes: Array) -> Array:
    """Up to version 0.5 a code had three bits for the lobe, two for opacity and two for pleura."""
    labels = {"lobes": codes & 7, "lesions": codes >> 3 & 3, "pleura": codes >> 5}
    return with_labels(np.zeros_like(codes), labels)
