"""One case that is open in the editor.

The folder is the truth, and this is a copy of it in memory. Every request names the `version` of
the masks that its tab has seen, and is refused if another tab, server or run has changed them.

No request waits for a save, or the browser would hold actions that closing it loses. A save takes
a snapshot and is written in the background, while edits, ratings and remarks go on.
"""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Protocol

import numpy as np

from pneumoct.errors import InputError, PneumoctError
from pneumoct.io.result_files import RESULT
from pneumoct.notes import Code
from pneumoct.results.reader_work import (
    UNUSABLE_RATING,
    Verdict,
    original_result,
    verdict_on_saved_masks,
    write_remark,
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
from pneumoct.review.codes import LABELS, VoxelChange, packed, unpacked
from pneumoct.review.draft import Draft, read_fissures, write_fissures
from pneumoct.review.growing import Growth
from pneumoct.review.history import History, Move, Snapshot, Step
from pneumoct.review.tools import Canvas, Grow, Tool
from pneumoct.volume.geometry import Array
from pneumoct.volume.images import CTVolume
from pneumoct.volume.structures import STRUCTURES


class ChangedElsewhereError(PneumoctError):
    """The case is no longer as the tab that sent a request has seen it."""


class Writer(Protocol):
    """Where saves go. Both are called in the background."""

    def rewrite(
        self,
        ct: CTVolume,
        masks: dict[str, Array] | None,
        settled: Collection[str],
        unusable: bool | None,
    ) -> None:
        """Measure the masks, or else the folder's, and write the result. The folder is locked."""

    def finish(self) -> None:
        """Bring all else in step, once the folder is free."""


@dataclass(frozen=True, eq=False)
class _Save:
    """`steps` are the draft's files that it makes needless. `rating` is given to its masks."""

    history: History
    masks: Snapshot
    steps: list[Path]
    settled: frozenset[str]
    rating: Verdict | None


class OpenCase:
    """`stored` is the saved result, and `history` has the masks with their unsaved edits.

    `failure` is why the last save did not succeed.
    """

    stored: StoredResult
    structures: list[str]
    # Of the result's files and of the draft's last, as this copy has seen them.
    _known_stamps: tuple[str, str]

    def __init__(self, folder: Path, find_scan: Callable[[StoredResult], CTVolume]) -> None:
        self.folder, self._find_scan, self._in_use = folder, find_scan, RLock()
        self._saves: list[_Save] = []
        self._saver, self._saver_holds_folder = ThreadPoolExecutor(1), False
        self.failure: Exception | None = None
        self._original_codes: Array | None = None
        self._load(None)

    @property
    def version(self) -> str:
        return f"{self._draft.scan}-{self.history.digest[:16]}"

    @property
    def saving(self) -> bool:
        return bool(self._saves)

    @property
    def unsaved(self) -> bool:
        """Whether the result will still be behind, once the saves under way are written."""
        behind = not self._saves and self._result_is_behind(self._saved_verdict)
        return behind or self.history.digest != self._last_saved.digest

    @property
    def verdict(self) -> Verdict:
        """With the rating that a save under way will give."""
        verdict, rated = self._saved_verdict, self.history.saved
        for save in self._saves:
            if save.rating:
                verdict, rated = save.rating, save.masks
        changed = bool(verdict.rating) and rated.digest != self.history.digest
        remark = self._saved_verdict.remark
        return Verdict(rating=verdict.rating, remark=remark, outdated=verdict.outdated or changed)

    @property
    def settled(self) -> frozenset[str]:
        stored = frozenset(self.stored.document.provenance.settled)
        return self._saves[-1].settled if self._saves else stored

    @contextmanager
    def current(self) -> Iterator[None]:
        """Hold the case still, after catching up with its folder."""
        with self._in_use:
            if not self._saver_holds_folder:
                if self._stamps() != self._known_stamps:
                    self._load(self.ct)
                self._saved_verdict = verdict_on_saved_masks(self.folder)
            yield

    def plane(self, axis: int, index: int) -> bytes:
        """One slice's HU as 16-bit integers, and then its codes."""
        if axis not in range(3) or index not in range(self.ct.hu.shape[axis]):
            raise InputError("There is no such slice.")
        hu, codes = (np.moveaxis(part, axis, 0)[index] for part in (self.ct.hu, self.history.codes))
        whole = hu if hu.dtype == np.int16 else np.rint(hu).clip(-(2**15), 2**15 - 1)
        return whole.astype("<i2").tobytes() + codes.tobytes()

    def edit(self, version: str, tool: Tool, hidden: Collection[str] = ()) -> str | None:
        """Nothing changes in the `hidden` structures. Returns what the reader should know."""
        with self._changing(version):
            codes = self.history.codes
            step = tool.step(
                Canvas(self.ct, self.history, hidden, self._first_codes, self._growths)
            )
            wanted = step.change.where_it_alters(codes)
            if lacking := _altered(wanted, codes, LABELS.keys() - set(self.structures)):
                raise InputError(f"This result has no {lacking}.")
            change, unseen = wanted.sparing(codes, hidden), _altered(wanted, codes, hidden)
            if unseen and (step.fissures is not None or not len(change.indices)):
                raise InputError(f"That would change the hidden {unseen}. Show them first.")
            if len(change.indices) or tool.counts_without_effect:
                self._apply(replace(step, change=change), "edit")
            return f"The hidden {unseen} were left as they are." if unseen else None

    def change_reach(self, version: str, reach: int, hidden: Collection[str] = ()) -> str | None:
        """Make the last step anew, which grew from a click."""
        with self._changing(version):
            if (grown := Grow.last_in(self.history)) is None:
                raise InputError("Click first, and then change the reach.")
            self.undo(version)
            try:
                return self.edit(self.version, grown.model_copy(update={"reach": reach}), hidden)
            except InputError:
                self.redo(self.version)
                raise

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
            if (saved := self._last_saved).digest != self.history.digest:
                change = VoxelChange.between(self.history.codes, saved.codes)
                self._apply(Step(change, saved.fissures), "edit")
                self.failure = None

    def restore(self, version: str) -> None:
        """Go back to the masks before any correction, as an edit that can be undone."""
        with self._changing(version):
            change = VoxelChange.between(self.history.codes, self._first_codes())
            if len(change.indices) or self.history.fissures:
                self._apply(Step(change, {}), "edit")

    def save(self, version: str, writer: Writer) -> None:
        with self._changing(version):
            self._start_saving(writer, self.settled)

    def settle(self, version: str, codes: set[str], writer: Writer, *, settled: bool) -> None:
        """Confirm or overrule some warnings, or take that back, and save."""
        with self._changing(version):
            self._start_saving(writer, self.settled | codes if settled else self.settled - codes)

    def rate(self, version: str, before: int | None, rating: int | None, writer: Writer) -> None:
        """A rating is of saved masks, so these are saved first. An approval confirms free air."""
        with self._changing(version):
            if (other := self.verdict.rating) not in (before, rating, None):
                raise ChangedElsewhereError(
                    f"Another window has rated the case {other} meanwhile. Rate it again to "
                    "replace that."
                )
            verdict = Verdict(rating=rating, remark=self._saved_verdict.remark)
            settled, air = self.settled, {Code.PNEUMOTHORAX_SUSPECTED.value}
            if verdict.approved:
                settled |= air & {note.code for note in self.stored.notes}
            elif self.verdict.approved:
                settled -= air
            if (
                self._saves
                or self._edited_outside
                or self.history.digest != self._last_saved.digest
            ):
                self._start_saving(writer, settled, verdict)
                return
            write_verdict(self.folder, verdict)
            if self._result_is_behind(verdict) or settled != self.settled:
                self._start_saving(writer, settled)

    def remark(self, before: str, remark: str) -> None:
        with self._in_use, self._folder_lock(), self.current():
            if self._saved_verdict.remark not in (before, remark):
                raise ChangedElsewhereError("Another window has saved another remark meanwhile.")
            write_remark(self.folder, remark)
            self._saved_verdict = self._saved_verdict.model_copy(update={"remark": remark})

    def wait_for_saves(self) -> None:
        self._saver.submit(lambda: None).result()

    @property
    def _last_saved(self) -> Snapshot:
        return self._saves[-1].masks if self._saves else self.history.saved

    def _result_is_behind(self, verdict: Verdict) -> bool:
        noted = any(note.code == Code.RATED_UNUSABLE for note in self.stored.notes)
        return self._edited_outside or noted != verdict.unusable

    def _first_codes(self) -> Array:
        if self._original_codes is None:
            saved, original = self.history.saved.codes, original_result(self.stored)
            if original is self.stored:
                return saved
            masks = stored_masks(self.ct, original)
            # An optional structure may have been added since.
            later = unpacked(saved, set(self.structures) - masks.keys())
            self._original_codes = packed(later | masks)
        return self._original_codes

    def _folder_lock(self) -> AbstractContextManager[None]:
        return nullcontext() if self._saver_holds_folder else locked(self.folder)

    @contextmanager
    def _changing(self, version: str) -> Iterator[None]:
        with self._in_use, self._folder_lock(), self.current():
            if version != self.version:
                raise ChangedElsewhereError(
                    "The case was changed elsewhere, so your last action was not carried out. "
                    "You now see the case as it is."
                )
            yield
            self._tidy_draft()

    def _apply(self, step: Step, move: Move) -> None:
        step = replace(step, change=step.change.where_it_alters(self.history.codes))
        if not self.history.leaves_lung(step.change):
            raise InputError("That would leave no lung to measure.")
        self._draft.append(step, move, self.history.saved.digest)
        self.history.apply(step, move)
        self._known_stamps = self._known_stamps[0], self._stamps()[1]

    def _tidy_draft(self) -> None:
        if not self._saves and self.history.digest == self.history.saved.digest:
            self._draft.set_aside(self.history.digest)
            self._known_stamps = self._known_stamps[0], self._stamps()[1]

    def _start_saving(
        self, writer: Writer, settled: frozenset[str], rating: Verdict | None = None
    ) -> None:
        last = self._last_saved
        masks = last if last.digest == self.history.digest else self.history.snapshot()
        self._saves.append(save := _Save(self.history, masks, self._draft.files(), settled, rating))
        self.failure = None
        self._saver.submit(self._carry_out, save, writer)

    def _carry_out(self, save: _Save, writer: Writer) -> None:
        failure = None
        try:
            with self._holding_folder():
                self._write(save, writer)
            writer.finish()
        except Exception as error:  # whatever it is, the reader must learn that nothing was saved
            failure = error
        with self._in_use:
            self._saves.remove(save)
            self.failure = failure

    @contextmanager
    def _holding_folder(self) -> Iterator[None]:
        """Lock the folder on behalf of this case's requests too, which then need not wait."""
        with ExitStack() as held:
            with self._in_use:
                held.enter_context(locked(self.folder))
                with self.current():
                    self._saver_holds_folder = True
            try:
                yield
            finally:
                with self._in_use:
                    self._saver_holds_folder = False
                    held.close()

    def _write(self, save: _Save, writer: Writer) -> None:
        if save.history is not self.history:
            raise ChangedElsewhereError("The case was changed elsewhere meanwhile.")
        changed = save.masks.digest != self.history.saved.digest
        settles = save.settled != set(self.stored.document.provenance.settled)
        if changed or settles or not save.rating or self._result_is_behind(save.rating):
            masks = unpacked(save.masks.codes, self.structures) if changed else None
            unusable = save.rating.rating == UNUSABLE_RATING if save.rating else None
            writer.rewrite(self.ct, masks, save.settled, unusable)
        write_fissures(self.folder, save.masks.fissures)
        with self._in_use:
            self.history.saved, self.stored = save.masks, read_result(self.folder)
            self._edited_outside = False
            self._draft.drop(dropped := save.steps.copy())
            # Their numbers are free again, for steps that no save holds yet.
            for other in self._saves:
                other.steps[:] = [step for step in other.steps if step not in dropped]
            if self._saves == [save] and self.history.digest == save.masks.digest:
                self._draft.set_aside(save.masks.digest)
            self._known_stamps = self._stamps()
            if save.rating:
                remark = self._saved_verdict.remark
                write_verdict(self.folder, Verdict(rating=save.rating.rating, remark=remark))
            self._saved_verdict = verdict_on_saved_masks(self.folder)

    def _load(self, ct: CTVolume | None) -> None:
        finish_saving(self.folder)
        # Taken first, so that a change during the reading is noticed afterwards.
        result_stamps, stored = self._result_stamps(), read_result(self.folder)
        if ct is None or ct.read_options != stored.read_options or not is_same_scan(stored, ct):
            ct = self._find_scan(stored)
        draft, masks = Draft(self.folder, ct.hu), stored_masks(ct, stored)
        stamps = result_stamps, file_stamps(draft.files()[-1:])
        # Without a correction, the masks may be a later run's.
        clicks = read_fissures(self.folder) if stored.document.provenance.edits else {}
        history = History(packed(masks), clicks)
        for step, move in draft.steps(history.digest):
            history.apply(step, move)
        self.ct, self.history, self._draft, self._known_stamps = ct, history, draft, stamps
        self._original_codes = None
        self._growths: dict[object, Growth] = {}
        self.structures = [name for name in LABELS if name in masks]
        self._edited_outside = bool(stored.edited)
        # Without the masks that it has read, which would double the memory.
        self.stored = StoredResult(stored.document, stored.folder)
        self._saved_verdict = verdict_on_saved_masks(self.folder)

    def _result_stamps(self) -> str:
        return file_stamps(self.folder / name for name in (RESULT, *MASK_FILES))

    def _stamps(self) -> tuple[str, str]:
        return self._result_stamps(), file_stamps(self._draft.files()[-1:])


def _altered(change: VoxelChange, codes: Array, structures: Collection[str]) -> str:
    """The titles of those of the structures that it alters."""
    return " and ".join(
        STRUCTURES[name].title.lower()
        for name in structures
        if len(change.sparing(codes, [name]).indices) < len(change.indices)
    )
