"""A reader's work on a result. Corrected masks are the result's own; the rest lies in review/:

verdict.json   the rating and the remark
original/      result.json and the masks as they were before the first correction
draft/         edits that are not saved yet
lock           held while any of these, or the result, is being changed
"""

import hashlib
import io
import json
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import numpy as np
from pydantic import Field

from pneumoct.errors import InputError
from pneumoct.io.output import file_sha256, json_text, publish_file, text_sha256
from pneumoct.io.result_files import RESULT
from pneumoct.io.stored_json import refuse_later_format, stored_json
from pneumoct.models.document import Document
from pneumoct.notes import Code
from pneumoct.results.stored import (
    MASK_FILES,
    REVIEW,
    StoredResult,
    finish_saving,
    locked,
    read_result,
)
from pneumoct.volume.geometry import Array
from pneumoct.volume.structures import OPTIONAL, REQUIRED, STRUCTURES

_VERDICT_VERSION = 1
RATINGS = {
    1: "Unusable",
    2: "Major errors",
    3: "Minor errors",
    4: "Good",
    5: "As I would draw it",
}
UNUSABLE_RATING, APPROVING_RATINGS = 1, (4, 5)
LONGEST_REMARK = 2000

Rating = Annotated[int, Field(ge=min(RATINGS), le=max(RATINGS))]
Remark = Annotated[str, Field(max_length=LONGEST_REMARK)]

_VERDICT, _ORIGINAL = f"{REVIEW}/verdict.json", f"{REVIEW}/original"

_DRAFT_VERSION = 1
# A voxel's code holds all of its labels, in seven bits.
CODE_COUNT = 128
Move = Literal["edit", "undo", "redo"]

_DRAFT = "draft"
# Not the copies that a file manager or a syncing service may put beside them.
_STEPS = "[0-9]" * 6 + ".npz"


class Verdict(Document):
    """A reader's judgement. It is `outdated` while the masks are not those that were rated."""

    rating: Rating | None = None
    remark: Remark = ""
    outdated: bool = False

    @property
    def approved(self) -> bool:
        return self.rating in APPROVING_RATINGS and not self.outdated

    @property
    def unusable(self) -> bool:
        return self.rating == UNUSABLE_RATING and not self.outdated

    def warnings(self, codes: Iterable[str]) -> list[str]:
        """The codes of a result's warnings, which may have been written before this verdict."""
        dropped = () if self.rating == UNUSABLE_RATING else (Code.RATED_UNUSABLE,)
        standing = (code for code in codes if code not in dropped and not self.settles(code))
        return list(dict.fromkeys((*[Code.RATED_UNUSABLE.value] * self.unusable, *standing)))

    def settles(self, code: str) -> bool:
        """Whether a note only asked for a look at the masks, which an approval has given."""
        return self.approved and code in (Code.PNEUMOTHORAX_SUSPECTED, Code.CENTRAL_OPACITY)


class _StoredVerdict(Document):
    format: Literal["pneumoct-verdict"] = "pneumoct-verdict"
    format_version: int = _VERDICT_VERSION
    rating: Rating | None = None
    remark: Remark = ""
    masks: str = Field(default="", description="The `masks_key` of the masks that were rated.")


class Protected(Enum):
    """What no run may replace, for the sake of a reader's work."""

    NOTHING = auto()
    # A remark, a low rating or an outdated one is about this scan. Its masks may get better.
    SCAN = auto()
    # They are corrected, here or in another program, are being edited, are approved, or have had a
    # warning settled.
    SCAN_AND_MASKS = auto()


def protected(folder: Path) -> Protected:
    try:
        verdict = read_verdict(folder)
    except InputError:
        # It may have been an approval.
        return Protected.SCAN_AND_MASKS
    try:
        stored = read_result(folder)
        source = stored.document.provenance
        corrected = bool(source.edits or source.settled or stored.edited)
    except InputError:
        corrected = (folder / _ORIGINAL).is_dir()
    if corrected or verdict.approved or has_draft(folder):
        return Protected.SCAN_AND_MASKS
    return Protected.SCAN if verdict.rating or verdict.remark else Protected.NOTHING


def masks_key(folder: Path) -> str:
    """Changes with the files of a result's masks, whichever program writes them."""
    finish_saving(folder)
    paths = {name: folder / structure.file_name for name, structure in STRUCTURES.items()}
    digests = {name: file_sha256(path) for name, path in paths.items() if path.is_file()}
    optional = [(name, digests[name]) for name in OPTIONAL if name in digests]
    return text_sha256(json.dumps([*map(digests.get, REQUIRED), *optional]))


def read_verdict(folder: Path) -> Verdict:
    stored = _stored_verdict(folder)
    outdated = bool(stored.rating) and (has_draft(folder) or stored.masks != masks_key(folder))
    return Verdict(rating=stored.rating, remark=stored.remark, outdated=outdated)


def is_rated_unusable(folder: Path) -> bool:
    """Of the saved masks, whatever unsaved edits they have."""
    stored = _stored_verdict(folder)
    return stored.rating == UNUSABLE_RATING and stored.masks == masks_key(folder)


def write_verdict(folder: Path, verdict: Verdict) -> None:
    """Store a verdict on the masks that the folder holds. An outdated one stays with its own."""
    with locked(folder):
        masks = _stored_verdict(folder).masks if verdict.outdated else masks_key(folder)
        _store(folder, _StoredVerdict(rating=verdict.rating, remark=verdict.remark, masks=masks))


@contextmanager
def rating_carried_over(folder: Path) -> Iterator[None]:
    """For writing the same masks again, whose files another release may have packed otherwise."""
    verdict, before = _stored_verdict(folder), masks_key(folder)
    yield
    if verdict.masks == before and (after := masks_key(folder)) != before:
        _store(folder, verdict.model_copy(update={"masks": after}))


def original_result(stored: StoredResult) -> StoredResult:
    """The result as it was before any correction, or itself if it was copied without that."""
    kept = stored.folder / _ORIGINAL
    has_original = stored.document.provenance.edits and (kept / RESULT).is_file()
    return read_result(kept) if has_original else stored


def keep_original(stored: StoredResult) -> None:
    """Copy a result that is about to be corrected, unless an earlier correction has."""
    if original_result(stored) is stored:
        shutil.rmtree(kept := stored.folder / _ORIGINAL, ignore_errors=True)
        for name in (*MASK_FILES, RESULT):
            if (file := stored.folder / name).is_file():
                publish_file(kept / name, file.read_bytes(), overwrite=True)


def _stored_verdict(folder: Path) -> _StoredVerdict:
    if not (path := folder / _VERDICT).exists():
        return _StoredVerdict()
    with stored_json(path, "pneumoct-verdict", _VERDICT_VERSION, "a reader's verdict") as stored:
        return _StoredVerdict.model_validate(stored)


def _store(folder: Path, verdict: _StoredVerdict) -> None:
    publish_file(folder / _VERDICT, json_text(verdict.model_dump()), overwrite=True)


@dataclass(frozen=True, eq=False)
class VoxelChange:
    """New codes for some voxels, by their flat indices."""

    indices: Array
    codes: Array

    @classmethod
    def between(cls, before: Array, after: Array) -> "VoxelChange":
        indices = np.flatnonzero(before != after)
        return cls(indices, after.take(indices))

    def where_it_alters(self, codes: Array) -> "VoxelChange":
        alters = codes.take(self.indices) != self.codes
        return VoxelChange(self.indices[alters].astype(np.uint32), self.codes[alters])


def has_draft(result_folder: Path) -> bool:
    return any((result_folder / REVIEW / _DRAFT).glob(f"*/{_STEPS}"))


class Draft:
    """Edits that are not saved yet. Each is on the disk before the editor shows it as done.

    It is a numbered file for each edit, undo and redo, with the new codes of the voxels that it
    changed, in a folder that is named after the scan's voxels. Replaying it twice does no harm, so
    a kill during a save leaves nothing to repair.
    """

    def __init__(self, result_folder: Path, hu: Array) -> None:
        sample = np.ascontiguousarray(hu[::4, ::8, ::8], "<f4")
        scan = hashlib.sha256(f"{hu.shape}".encode() + sample.tobytes()).hexdigest()[:16]
        self._folder, self._voxels = result_folder / REVIEW / _DRAFT / scan, hu.size

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(_STEPS))

    def append(self, change: VoxelChange, move: Move) -> None:
        content, files = io.BytesIO(), self.files()
        np.savez(content, format_version=_DRAFT_VERSION, move=move, **vars(change))
        number = int(files[-1].stem) + 1 if files else 1
        publish_file(self._folder / f"{number:06}.npz", content.getvalue(), overwrite=False)

    def steps(self) -> Iterator[tuple[VoxelChange, Move]]:
        for path in self.files():
            try:
                yield self._read(path)
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"The unsaved edit {path} is damaged. Remove it to go on without it."
                ) from error

    def clear(self) -> None:
        """The oldest go first: what a kill then leaves still ends as the saved masks do."""
        for path in self.files():
            path.unlink()
        # Version 0.4 put new scans over drafts. Those are kept, but are no edits of these masks.
        for other in {step.parent for step in self._folder.parent.glob(f"*/{_STEPS}")}:
            other.rename(other.parent.with_name(f"{_DRAFT}-of-scan-{other.name}"))

    def _read(self, path: Path) -> tuple[VoxelChange, Move]:
        with np.load(path, allow_pickle=False) as stored:
            refuse_later_format(path, int(stored["format_version"]), _DRAFT_VERSION)
            indices, codes, move = stored["indices"], stored["codes"], str(stored["move"])
            if (
                move not in get_args(Move)
                or (indices.dtype, codes.dtype, indices.shape) != (np.uint32, np.uint8, codes.shape)
                or indices.max(initial=0) >= self._voxels
                or codes.max(initial=0) >= CODE_COUNT
            ):
                raise ValueError("not a change of this scan")
        return VoxelChange(indices, codes), cast(Move, move)
