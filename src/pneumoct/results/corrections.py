"""What a reader adds to a result folder. All of it lies in the subfolder review/:

    verdict.json   the rating and the remark
    original/      result.json and the masks as they were before the first correction
    draft/         edits that are not saved yet
    lock           held while any of these, or the result, is being changed

The corrected masks themselves are the result's own, and its `provenance.edits` says so.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from filelock import FileLock
from pydantic import Field, ValidationError

from pneumoct.errors import InputError, OutputError
from pneumoct.io.output import OutputFolder, flush, json_text, publish_file, text_sha256
from pneumoct.io.result_files import RESULT
from pneumoct.io.stored_json import first_problem, refuse_later_format
from pneumoct.models.document import Document
from pneumoct.results.stored import StoredResult, read_result
from pneumoct.volume.structures import STRUCTURES

REVIEW = "review"
FORMAT_VERSION = 1
RATINGS = {
    1: "Unusable",
    2: "Major errors",
    3: "Minor errors",
    4: "Good",
    5: "As I would draw it",
}
APPROVED_FROM_RATING = 4
LONGEST_REMARK = 2000

Rating = Annotated[int, Field(ge=min(RATINGS), le=max(RATINGS))]
Remark = Annotated[str, Field(max_length=LONGEST_REMARK)]

_VERDICT, _ORIGINAL = "verdict.json", "original"
_MASK_FILES = tuple(structure.file_name for structure in STRUCTURES.values())


class Verdict(Document):
    """A reader's judgement. It is `outdated` if a later run has replaced the masks it was of."""

    rating: Rating | None = None
    remark: Remark = ""
    outdated: bool = False

    @property
    def approved(self) -> bool:
        return (self.rating or 0) >= APPROVED_FROM_RATING and not self.outdated


class _StoredVerdict(Document):
    format: Literal["pneumoct-verdict"] = "pneumoct-verdict"
    format_version: int = FORMAT_VERSION
    rating: Rating | None
    remark: Remark
    masks: str = Field(description="The `masks_key` of the result that was judged.")


def read_verdict(folder: Path) -> Verdict:
    path = folder / REVIEW / _VERDICT
    if not path.exists():
        return Verdict()
    try:
        stored = _StoredVerdict.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} is damaged. {first_problem(error)}.") from error
    refuse_later_format(path, stored.format_version, FORMAT_VERSION)
    outdated = stored.rating is not None and stored.masks != masks_key(folder)
    return Verdict(rating=stored.rating, remark=stored.remark, outdated=outdated)


def write_verdict(folder: Path, verdict: Verdict) -> None:
    """Store a verdict on the masks that the folder holds now, unless it is `outdated`."""
    masks = "" if verdict.outdated else masks_key(folder)
    stored = _StoredVerdict(rating=verdict.rating, remark=verdict.remark, masks=masks)
    publish_file(folder / REVIEW / _VERDICT, json_text(stored.model_dump()), overwrite=True)


def masks_key(folder: Path) -> str:
    """Changes with a result's masks, and not with its reports."""
    files = _record(folder).get("files", {})
    return text_sha256(json.dumps([files.get(name) for name in _MASK_FILES]))


def corrected_structures(folder: Path) -> list[str]:
    """The names of the masks that a reader has changed and saved."""
    return list(_record(folder).get("provenance", {}).get("edits", {}))


def is_corrected(folder: Path) -> bool:
    return bool(corrected_structures(folder))


def original_result(stored: StoredResult) -> StoredResult:
    """The result as it was before any correction, or itself if it was copied without that."""
    kept = stored.folder / REVIEW / _ORIGINAL
    return read_result(kept) if _has_original(stored.folder) else stored


def keep_original(folder: Path) -> None:
    """Copy a result that is about to be corrected for the first time."""
    if _has_original(folder):
        return
    kept = folder / REVIEW / _ORIGINAL
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    for name in (*_MASK_FILES, RESULT):
        if (folder / name).is_file():
            flush(shutil.copyfile(folder / name, kept / name))


def _has_original(folder: Path) -> bool:
    return is_corrected(folder) and (folder / REVIEW / _ORIGINAL / RESULT).is_file()


def is_reviewed(folder: Path) -> bool:
    return (folder / REVIEW).is_dir()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other threads and processes from changing the result. One thread may nest this."""
    with ExitStack() as held:
        try:
            (folder / REVIEW).mkdir(exist_ok=True)
            held.enter_context(FileLock(folder.resolve() / REVIEW / "lock", is_singleton=True))
        except OSError as error:
            raise OutputError(
                f"{folder} cannot be changed: {error.strerror}. Work on a copy of it."
            ) from error
        yield


def finish_saving(folder: Path) -> None:
    """Wait for a save that is exchanging the files, or complete one that was killed at that."""
    if is_reviewed(folder) and not (folder / RESULT).exists():
        with locked(folder):
            OutputFolder(folder, RESULT, ()).finish_interrupted()


def _record(folder: Path) -> dict[str, Any]:
    """result.json, unchecked, since a cohort's index reads a thousand of them."""
    finish_saving(folder)
    try:
        record = json.loads((folder / RESULT).read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}
