"""One case that is open in the editor.

The folder is the truth, and this is a copy of it in memory. Every request names the `version` that
its tab has seen. If another tab, server or batch has changed the folder since, it is refused.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import RLock

import numpy as np

from pneumoct.analysis import Analysis
from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.output import text_sha256
from pneumoct.io.result_files import RESULT
from pneumoct.results.folder import ResultFolder
from pneumoct.results.reader_work import (
    Draft,
    Move,
    Verdict,
    VoxelChange,
    original_result,
    read_verdict,
    write_verdict,
)
from pneumoct.results.remeasure import stored_masks
from pneumoct.results.scans import is_same_scan
from pneumoct.results.stored import (
    MASK_FILES,
    StoredResult,
    file_stamps,
    finish_saving,
    locked,
    read_result,
)
from pneumoct.review.codes import History, packed, unpacked
from pneumoct.review.tools import Tool
from pneumoct.volume.images import CTVolume


class ChangedElsewhereError(PneumoctError):
    """The case is no longer as the tab that sent a request has seen it."""


class OpenCase:
    """`stored` is the saved result, and `history` has the masks with their unsaved edits."""

    version: str

    def __init__(self, folder: Path, find_scan: Callable[[StoredResult], CTVolume]) -> None:
        self.folder, self._find_scan, self._in_use = folder, find_scan, RLock()
        self._load(None)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Hold the case still, after catching up with its folder."""
        with self._in_use:
            if self._version_on_disk() != self.version:
                self._load(self.ct)
            yield

    def plane(self, axis: int, index: int) -> bytes:
        """One slice's HU as 16-bit integers, and then its codes."""
        if axis not in range(3) or index not in range(self.ct.hu.shape[axis]):
            raise InputError("There is no such slice.")
        hu, codes = (np.moveaxis(part, axis, 0)[index] for part in (self.ct.hu, self.history.codes))
        whole = hu if hu.dtype == np.int16 else np.rint(hu).clip(-(2**15), 2**15 - 1)
        return whole.astype("<i2").tobytes() + codes.tobytes()

    def edit(self, version: str, tool: Tool) -> None:
        with self._changing(version):
            self._apply(tool.change(self.ct, self.history.codes), "edit")

    def undo(self, version: str) -> None:
        with self._changing(version):
            if self.history.undoable:
                self._apply(self.history.undoable[-1], "undo")

    def redo(self, version: str) -> None:
        with self._changing(version):
            if self.history.redoable:
                self._apply(self.history.redoable[-1], "redo")

    def discard(self, version: str) -> None:
        """Go back to the saved masks, as an edit that can be undone."""
        with self._changing(version):
            self._apply(VoxelChange.between(self.history.codes, self.history.saved), "edit")

    def restore(self, version: str) -> None:
        """Go back to the masks before any correction, as an edit that can be undone."""
        with self._changing(version):
            original = original_result(read_result(self.folder))
            first = packed(stored_masks(self.ct, original))
            self._apply(VoxelChange.between(self.history.codes, first), "edit")

    def save(self, version: str, output: ResultFolder, model: Path | None) -> Analysis:
        with self._changing(version):
            masks = unpacked(self.history.codes) if self.history.unsaved else None
            result = output.save(self.ct, masks, model=model)
            self.history.mark_saved()
            self.stored, self.edited_outside = read_result(self.folder), False
            return result

    def rate(self, version: str, before: int | None, rating: int | None) -> None:
        with self._changing(version):
            verdict = read_verdict(self.folder)
            if verdict.rating != before:
                raise ChangedElsewhereError("The case was rated in another tab meanwhile.")
            if self.history.unsaved or self.edited_outside:
                raise InputError("A rating is of the saved masks. Save them first.")
            write_verdict(self.folder, Verdict(rating=rating, remark=verdict.remark))

    def remark(self, before: str, remark: str) -> None:
        with locked(self.folder):
            verdict = read_verdict(self.folder)
            if verdict.remark not in (before, remark):
                raise ChangedElsewhereError(
                    f"Another tab has saved this remark meanwhile: “{verdict.remark}”. Yours is "
                    "not saved. Type on to replace that one."
                )
            write_verdict(self.folder, verdict.model_copy(update={"remark": remark}))

    @contextmanager
    def _changing(self, version: str) -> Iterator[None]:
        with self._in_use, locked(self.folder), self.current():
            if version != self.version:
                raise ChangedElsewhereError(
                    "The case was changed elsewhere, so your last action was not carried out. "
                    "You now see the case as it is."
                )
            yield
            if not self.history.unsaved:
                self._draft.clear()
            self.version = self._version_on_disk()

    def _apply(self, change: VoxelChange, move: Move) -> None:
        change = change.where_it_alters(self.history.codes)
        if move == "edit" and not len(change.indices):
            return
        if not self.history.leaves_lung(change):
            raise InputError("That would leave no lung to measure.")
        self._draft.append(change, move)
        self.history.apply(change, move)

    def _load(self, ct: CTVolume | None) -> None:
        finish_saving(self.folder)
        # Taken first, so that a change during the reading is noticed afterwards.
        stamps, stored = self._result_stamps(), read_result(self.folder)
        if ct is None or ct.read_options != stored.read_options or not is_same_scan(stored, ct):
            ct = self._find_scan(stored)
        draft = Draft(self.folder, ct.hu)
        version = text_sha256(stamps + file_stamps(draft.files()[-1:]))
        history = History(packed(stored_masks(ct, stored)))
        for change, move in draft.steps():
            history.apply(change, move)
        self.ct, self.history, self._draft, self.version = ct, history, draft, version
        self.edited_outside = bool(stored.edited)
        # Without the masks that it has read, which would double the memory.
        self.stored = StoredResult(stored.document, stored.folder)

    def _result_stamps(self) -> str:
        return file_stamps(self.folder / name for name in (RESULT, *MASK_FILES))

    def _version_on_disk(self) -> str:
        return text_sha256(self._result_stamps() + file_stamps(self._draft.files()[-1:]))
