"""A reader's work on a result. Corrected masks are the result's own; the rest lies in review/:

verdict.json   the rating and the remark
original/      result.json and the masks as they were before the first correction
draft/         edits that are not saved yet
undone/        edits that were discarded or undone, which the editor can bring back
fissures.json  the clicks through which the saved fissures pass
lock           held while any of these, or the result, is being changed
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pneumoct.errors import InputError
from pneumoct.io.output import file_sha256, json_text, publish_file, text_sha256
from pneumoct.io.result_files import RESULT
from pneumoct.io.stored_json import stored_json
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

DRAFT = "draft"
# Not the copies that a file manager or a syncing service may put beside them.
DRAFT_STEPS = "[0-9]" * 6 + ".npz"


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
    verdict = verdict_on_saved_masks(folder)
    edited = verdict.rating and has_draft(folder)
    return verdict.model_copy(update={"outdated": True}) if edited else verdict


def verdict_on_saved_masks(folder: Path) -> Verdict:
    """Unsaved edits do not outdate it."""
    stored = _stored_verdict(folder)
    outdated = bool(stored.rating) and stored.masks != masks_key(folder)
    return Verdict(rating=stored.rating, remark=stored.remark, outdated=outdated)


def is_rated_unusable(folder: Path) -> bool:
    return verdict_on_saved_masks(folder).unusable


def write_verdict(folder: Path, verdict: Verdict) -> None:
    """Store a verdict on the masks that the folder holds. An outdated one stays with its own."""
    with locked(folder):
        masks = _stored_verdict(folder).masks if verdict.outdated else masks_key(folder)
        _store(folder, _StoredVerdict(rating=verdict.rating, remark=verdict.remark, masks=masks))


def write_remark(folder: Path, remark: str) -> None:
    """The caller sees to it that the folder is locked."""
    _store(folder, _stored_verdict(folder).model_copy(update={"remark": remark}))


@contextmanager
def rating_carried_over(folder: Path) -> Iterator[None]:
    """For writing the same masks again, whose files another release may have packed otherwise."""
    before = masks_key(folder)
    yield
    after, verdict = masks_key(folder), _stored_verdict(folder)
    if verdict.masks == before != after:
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


def has_draft(result_folder: Path) -> bool:
    return any((result_folder / REVIEW / DRAFT).glob(f"*/{DRAFT_STEPS}"))
